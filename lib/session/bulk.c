/* Bulk data: cut into chunks that name their operation and offset, and landed straight in place. */
#include "session/session.h"

enum { CHUNK_MAX = 1 << 20 };

void bulk_start(struct lane *lane, struct transfer *source)
{
    struct session *const session = lane->session;
    if (session->state != SESSION_OPEN)
        return;
    const uint32_t lend_from = session->contact.link->provider->calls.lend_from;
    source->lent = source->may_lend && lend_from > 0 && source->length >= lend_from;
    list_append(&lane->transfers, &source->place);
    list_append_once(&session->bulk_lanes, &lane->bulk_place);
    session_touch(session);
}

void bulk_stop(struct session *session, struct transfer *source)
{
    list_remove(&source->place);
    if (session->contact.link)
        link_disown(session->contact.link, source);
}

/* Channels take turns; within one, transfers finish in order. */
static struct transfer *next_source(struct session *session)
{
    while (!list_empty(&session->bulk_lanes)) {
        struct lane *const lane = OWNER(list_shift(&session->bulk_lanes), struct lane, bulk_place);
        if (!list_empty(&lane->transfers)) {
            list_append(&session->bulk_lanes, &lane->bulk_place);
            return OWNER(lane->transfers.next, struct transfer, place);
        }
    }
    return NULL;
}

static bool has_more(const struct session *session)
{
    LIST_EACH (node, &session->bulk_lanes)
        if (!list_empty(&OWNER(node, struct lane, bulk_place)->transfers))
            return true;
    return false;
}

size_t bulk_send_chunk(struct session *session, struct link *link, size_t budget)
{
    struct transfer *const source = next_source(session);
    if (!source)
        return 0;
    struct iovec parts[] = {{session->head, CHUNK_HEADER}, span_at(&source->span, source->done)};
    const size_t length = MIN(parts[1].iov_len, MIN(source->length - source->done, CHUNK_MAX));
    parts[1].iov_len = length;
    session_stamp(session, session->head, FRAME_CHUNK | (source->lent ? CHUNK_LENT << 8 : 0),
                  CHUNK_HEADER, length, session->sent);
    store64(session->head + CHUNK_SINK_AT, source->remote_id);
    store64(session->head + CHUNK_SOURCE_AT, source->id);
    store64(session->head + CHUNK_OFFSET_AT, source->done);
    source->done += length;
    if (source->done == source->length)
        list_remove(&source->place);
    const uint32_t more = length < budget && has_more(session) ? WEFT_SEND_MORE : 0;
    link_send(link, parts, COUNT_OF(parts), more | (source->lent ? WEFT_SEND_LEND : 0), source);
    return length;
}

/* Looked up for every piece, since the operation may end between two of them. */
static struct transfer *sink_of(const struct link *link)
{
    struct session *const session = session_of(link);
    return session->all->up->sink(session, link->in.transfer);
}

bool bulk_on_chunk(struct link *link, const uint8_t *head, size_t length)
{
    if (length < CHUNK_HEADER)
        return false;
    link->in.transfer = load64(head + CHUNK_SINK_AT);
    link->in.offset = load64(head + CHUNK_OFFSET_AT);
    struct transfer *const sink = sink_of(link);
    if (!sink) {
        /* The number might come to name a new operation before the payload has passed. */
        link->in.transfer = 0;
        return true;
    }
    sink->remote_id = load64(head + CHUNK_SOURCE_AT);
    sink->lent |= head[FRAME_FLAGS_AT] & CHUNK_LENT;
    return link->in.offset <= sink->length &&
           link->in.payload_left <= sink->length - MAX(link->in.offset, sink->done);
}

struct iovec bulk_place(struct link *link)
{
    struct transfer *const sink = sink_of(link);
    return sink ? span_at(&sink->span, link->in.offset) : (struct iovec){NULL, SIZE_MAX};
}

void bulk_landed(struct link *link, size_t length)
{
    struct transfer *const sink = sink_of(link);
    link->in.offset += length;
    if (!sink)
        return;
    sink->done += length;
    if (sink->done == sink->length)
        session_of(link)->all->up->filled(session_of(link), sink);
}
