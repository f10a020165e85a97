/* Bulk data that a provider copies straight between the two buffers. The source writes, or has the
 * sink fetch, or where a copy takes a CPU each does half. If a copy fails, the sink pulls again and
 * allows none. Everything here is void once its link has gone. */
#include "session/session.h"

enum { PAGE = 4096 };

static const struct iovec no_key = {NULL, 0};

static bool is_worth_copying(const struct link *link, const struct transfer *transfer)
{
    return link->handle->abilities && transfer->span.parts[0].iov_len >= transfer->length &&
           transfer->length - transfer->done >= link->handle->copy_from;
}

static struct iovec expose(struct link *link, struct transfer *transfer, uint32_t access)
{
    const struct provider *const provider = link->provider;
    if (provider->calls.expose(provider->self, link->handle, transfer->span.parts[0].iov_base,
                               transfer->length, access, &transfer->exposure) == 0)
        return (struct iovec){transfer->exposure->key, transfer->exposure->key_length};
    link->provider->why[0] = '\0';
    transfer->exposure = NULL;
    return no_key;
}

void copy_withdraw(struct session *session, struct transfer *transfer)
{
    if (!transfer->exposure)
        return;
    const struct provider *const provider = session->contact.link->provider;
    provider->calls.withdraw(provider->self, transfer->exposure);
    transfer->exposure = NULL;
}

void copy_invite(struct session *session, struct transfer *sink, struct pull *pull)
{
    struct link *const link = session->contact.link;
    if (!is_worth_copying(link, sink))
        return;
    pull->may_fetch = link->handle->abilities & WEFT_CAN_READ;
    /* A write that outlives its link could find the key alive, where a region shares it. */
    if ((link->handle->abilities & WEFT_CAN_WRITE) && (link->handle->abilities & WEFT_FENCES))
        pull->key = expose(link, sink, WEFT_ACCESS_PUT);
}

static void tell(struct session *session, const struct transfer *source, enum copy_step step,
                 uint64_t offset, uint64_t length, struct iovec key)
{
    const uint64_t words[] = {source->id, session->contact.epoch, offset, length};
    session_control(session, &(struct record){RECORD_COPY, (uint8_t)step, 0, source->remote_id},
                    words, COUNT_OF(words), key);
}

void copy_ask_for_pull(struct session *session, const struct transfer *source)
{
    tell(session, source, COPY_PULL_AGAIN, 0, 0, no_key);
}

static void begin_copy(struct session *session, struct transfer *transfer, uint64_t offset,
                       uint64_t length, struct iovec key)
{
    const struct link *const link = session->contact.link;
    const struct weft_copy copy = {.local = (char *)transfer->span.parts[0].iov_base + offset,
                                   .length = length,
                                   .write = !transfer->is_sink,
                                   .key = key.iov_base,
                                   .key_length = (uint32_t)key.iov_len,
                                   .offset = offset,
                                   .token = transfer->id};
    transfer->copy_at = offset;
    transfer->copy_length = length;
    const int error = -link->provider->calls.copy(link->provider->self, link->handle, &copy);
    if (error)
        copy_ended(session, transfer, error);
}

bool copy_start(struct session *session, struct transfer *source, const struct pull *pull)
{
    struct link *const link = session->contact.link;
    const uint32_t abilities = link->handle->abilities;
    if (!is_worth_copying(link, source) || source->copy_length > 0 ||
        pull->key.iov_len > WEFT_NATIVE_KEY_MAX)
        return false;
    /* In an exchange both CPUs have work already, and halves would only double the calls. */
    const bool busy = (abilities & WEFT_COPIES_BY_CPU) && pull->may_fetch && session->sinks > 0;
    const bool writes = pull->key.iov_len > 0 && (abilities & WEFT_CAN_WRITE) && !busy;
    const uint64_t half = (source->length - source->done) / 2 / PAGE * PAGE;
    uint64_t fetched = !writes                          ? source->length - source->done
                       : abilities & WEFT_COPIES_BY_CPU ? half
                                                        : 0;
    const struct iovec key =
        fetched && pull->may_fetch ? expose(link, source, WEFT_ACCESS_GET) : no_key;
    if (key.iov_len == 0)
        fetched = 0;
    if (fetched == 0 && !writes)
        return false;
    const uint64_t split = source->done + fetched;
    link->bytes_sent += fetched;
    if (fetched > 0)
        tell(session, source, COPY_FETCH, source->done, fetched, key);
    if (writes && session->contact.link)
        begin_copy(session, source, split, source->length - split, pull->key);
    return true;
}

void copy_ended(struct session *session, struct transfer *transfer, int error)
{
    struct link *const link = session->contact.link;
    const uint64_t length = transfer->copy_length;
    transfer->copy_length = 0;
    link->provider->why[0] = '\0';
    if (length == 0 || (transfer->is_sink && !transfer->by_copy))
        return;
    if (error && transfer->is_sink) {
        bulk_pull(session, transfer, false);
    } else if (error) {
        copy_ask_for_pull(session, transfer);
    } else if (transfer->is_sink) {
        link->bytes_received += length;
        bulk_arrived(session, transfer, transfer->copy_at, length);
    } else {
        link->bytes_sent += length;
        tell(session, transfer, COPY_WRITTEN, transfer->copy_at, length, no_key);
    }
}

bool copy_on_record(struct session *session, struct record *record)
{
    struct link *const link = session->contact.link;
    struct reader *const body = &record->body;
    const uint64_t source_id = read_number(body, WORD), epoch = read_number(body, WORD);
    const uint64_t offset = read_number(body, WORD), length = read_number(body, WORD);
    struct transfer *const sink = session->all->up->sink(session, record->word);
    if (body->overrun || body->left > WEFT_NATIVE_KEY_MAX)
        return false;
    if (!sink || !link || epoch != session->contact.epoch || sink->done == sink->length)
        return true;
    sink->remote_id = source_id;
    /* If its own fetch failed too, it has pulled again already. */
    if (record->flags == COPY_PULL_AGAIN && (sink->by_copy || sink->adrift)) {
        sink->adrift = false;
        bulk_pull(session, sink, false);
    }
    if (record->flags == COPY_PULL_AGAIN || !sink->by_copy)
        return true;
    if (!bulk_has_room(sink, offset, length) || sink->span.parts[0].iov_len < sink->length)
        return false;
    if (record->flags == COPY_WRITTEN) {
        link->bytes_received += length;
        bulk_arrived(session, sink, offset, length);
    } else if (record->flags == COPY_FETCH && link->provider->calls.copy &&
               sink->copy_length == 0) {
        begin_copy(session, sink, offset, length, (struct iovec){(void *)body->at, body->left});
    } else {
        return false;
    }
    return true;
}
