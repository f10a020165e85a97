/* The receiving end of a bulk transfer: asks for the data, and has chunks land straight in the
 * buffer, or fetches with the provider's copy. If a copy fails, it asks again and allows none. */
#include "session/internal.h"

struct cts sink_prepare(struct session *session, struct transfer *sink, bool allows_copy)
{
    const struct link *const link = session->link;
    struct cts cts = {sink->contiguous, session->epoch, false, NO_DATA};
    session->sinks += !list_linked(&sink->session_node);
    transfer_begin(session, sink);
    copy_deregister(session, sink);
    sink->is_sink = true;
    sink->done = sink->furthest = sink->probed = sink->contiguous;
    sink->allows_copy = allows_copy;
    cts.may_map = allows_copy && copy_may_map(session, sink) &&
                  ((link_abilities(link) & WEFT_CAN_READ) || session_is_self(session));
    if (!allows_copy || !link || !copy_is_worthwhile(session, sink))
        return cts;
    cts.may_fetch = link_abilities(link) & WEFT_CAN_READ;
    /* Without a fence, a write could outlive its link, and land by a key that a region shares. */
    if ((link_abilities(link) & WEFT_CAN_WRITE) && (link_abilities(link) & WEFT_FENCES))
        cts.key = copy_register(session, sink, WEFT_ACCESS_PUT);
    return cts;
}

void sink_send_cts(struct session *session, struct transfer *sink, bool allows_copy)
{
    const struct cts cts = sink_prepare(session, sink, allows_copy);
    const unsigned flags = cts_flags(&cts) | (sink->cancelable ? RECORD_NO_ZERO_COPY : 0);
    const struct record record = {RECORD_CTS, (uint8_t)flags, 0, sink->remote_id};
    const uint64_t words[] = {sink->id, sink->length, cts.offset, cts.epoch};
    if (session->link)
        session_control(session, record, words, COUNT_OF(words), cts.key);
    session_mark_dirty(session);
}

void sink_expect_push(struct session *session, struct transfer *sink)
{
    sink_prepare(session, sink, false);
    session->pushed_sink = sink->id;
}

/* NULL unless the operation with this id still lacks data. */
static struct transfer *find_sink(const struct session *session, uint64_t id)
{
    struct transfer *const sink = session->all->up->sink(peer_of(session), id);
    return sink && sink->done < sink->length ? sink : NULL;
}

static bool has_room(const struct transfer *sink, uint64_t offset, uint64_t length)
{
    return length > 0 && offset <= sink->length && length <= sink->length - MAX(offset, sink->done);
}

static void report_if_filled(struct session *session, struct transfer *sink)
{
    if (sink->done == sink->length && !(sink->gpu && gpu_is_busy(sink->gpu)))
        session->all->up->filled(peer_of(session), sink);
}

static void arrived(struct session *session, struct transfer *sink, uint64_t offset,
                    uint64_t length)
{
    sink->done += length;
    sink->furthest = MAX(sink->furthest, offset + length);
    if (sink->done == sink->furthest)
        sink->contiguous = sink->done;
    else if (offset == sink->contiguous)
        sink->contiguous += length;
    report_if_filled(session, sink);
}

void sink_write(struct session *session, struct transfer *sink, const uint8_t *data)
{
    sink_prepare(session, sink, false);
    gpu_write(sink->gpu, data, sink->length);
    arrived(session, sink, 0, sink->length);
}

/* ---- Chunks. The sink is looked up for every piece, since it may end between two. ---- */

bool sink_on_chunk(struct link *link, const uint8_t *head, size_t length)
{
    struct session *const session = session_of(link);
    if (length < CHUNK_HEADER)
        return false;
    uint64_t id = load64(head + CHUNK_SINK_AT);
    if (head[FRAME_FLAGS_AT] & CHUNK_PUSHED) {
        id = session->pushed_sink;
        session->pushed_sink = 0;
    }
    struct transfer *const sink = find_sink(session, id);
    /* An unknown id might come to name a new operation before the payload has passed. */
    const uint64_t offset = load64(head + CHUNK_OFFSET_AT);
    link_expect_payload(link, sink ? id : 0, offset, sink && sink->visible);
    if (!sink)
        return true;
    quantum_count_chunk(session->all, frame_payload_length(head));
    sink->remote_id = load64(head + CHUNK_SOURCE_AT);
    sink->zero_copy |= head[FRAME_FLAGS_AT] & CHUNK_ZERO_COPY;
    if (!has_room(sink, offset, frame_payload_length(head)))
        return false;
    transfer_probe(session, sink, offset + frame_payload_length(head));
    return true;
}

struct iovec sink_place(struct link *link, uint64_t id, uint64_t offset)
{
    struct transfer *const sink = find_sink(session_of(link), id);
    if (sink && sink->gpu)
        return gpu_place(sink->gpu, offset, link_payload_left(link));
    return sink ? span_at(&sink->span, offset) : (struct iovec){NULL, SIZE_MAX};
}

void sink_landed(struct link *link, uint64_t id, uint64_t offset, size_t length)
{
    struct transfer *const sink = find_sink(session_of(link), id);
    if (sink && sink->gpu)
        gpu_landed(sink->gpu, offset, length);
    if (sink)
        arrived(session_of(link), sink, offset, length);
}

/* ---- Copies ---- */

/* The copy counts as arrived from its start, since it does not depend on the link. A closing
 * session has closed its mappings already. */
static bool fetch_mapped(struct session *session, struct transfer *sink, uint64_t length)
{
    uint8_t *const share = gpu_share_of(sink->gpu);
    /* Then the source need not wait for this endpoint, which its own thread may be driving. */
    if (gpu_is_own(share))
        session_control(session, (struct record){.type = RECORD_UNMAPPED}, NULL, 0,
                        (struct iovec){share, GPU_NAME_SIZE});
    if (!session->link || session->closing ||
        !gpu_fetch(sink->gpu, session->number, sink->copy_offset, length))
        return false;
    sink->zero_copy = true;
    return true;
}

void sink_copied(struct session *session, struct transfer *sink, int error)
{
    const uint64_t length = sink->copy_length;
    sink->copy_length = 0;
    if (!sink->allows_copy)
        return;
    if (error || (sink->by_mapping && !fetch_mapped(session, sink, length))) {
        sink_send_cts(session, sink, false);
        return;
    }
    link_bytes(session->link)->received += length;
    arrived(session, sink, sink->copy_offset, length);
}

/* An endpoint that sends to itself puts the share in place of the key. */
static int read_share(struct session *session, struct transfer *sink, uint64_t offset,
                      uint64_t length, struct iovec key)
{
    const struct weft_copy copy = {.local = gpu_share_of(sink->gpu),
                                   .length = GPU_SHARE_SIZE,
                                   .key = key.iov_base,
                                   .key_length = (uint32_t)key.iov_len,
                                   .token = sink->id};
    sink->copy_offset = offset;
    sink->copy_length = length;
    if (!session_is_self(session))
        return link_copy(session->link, &copy);
    memcpy(copy.local, key.iov_base, MIN(key.iov_len, GPU_SHARE_SIZE));
    sink_copied(session, sink, 0);
    return 0;
}

void sink_on_gpu_change(struct session *session, struct transfer *sink)
{
    if (!gpu_take_refusal(sink->gpu)) {
        report_if_filled(session, sink);
        return;
    }
    sink->contiguous = sink->copy_offset;
    sink_send_cts(session, sink, false);
}

bool sink_on_copy_record(struct session *session, struct record *record)
{
    struct link *const link = session->link;
    struct reader *const body = &record->body;
    const uint64_t source_id = read_number(body, WORD), epoch = read_number(body, WORD);
    const uint64_t offset = read_number(body, WORD), length = read_number(body, WORD);
    struct transfer *const sink = find_sink(session, record->word);
    if (body->overrun || (body->left > WEFT_NATIVE_KEY_MAX && !session_is_self(session)))
        return false;
    if (!sink || !link || epoch != session->epoch)
        return true;
    sink->remote_id = source_id;
    /* If the sink's own fetch failed too, it has sent the new CTS already. */
    if (record->flags == COPY_RESEND_CTS && (sink->allows_copy || sink->awaits_source)) {
        sink->awaits_source = false;
        sink_send_cts(session, sink, false);
    }
    if (record->flags == COPY_RESEND_CTS || !sink->allows_copy)
        return true;
    if (!has_room(sink, offset, length) || sink->span.parts[0].iov_len < sink->length)
        return false;
    if (record->flags == COPY_WRITTEN) {
        link_bytes(link)->received += length;
        arrived(session, sink, offset, length);
        return true;
    }
    const bool maps = record->flags == COPY_MAP && copy_may_map(session, sink) &&
                      offset == sink->done && length == sink->length - offset;
    if ((!maps && record->flags != COPY_FETCH) || sink->copy_length > 0)
        return false;
    sink->by_mapping = maps;
    const int error =
        (maps ? read_share : copy_post)(session, sink, offset, length, record_rest(record));
    if (error)
        sink_copied(session, sink, error);
    return true;
}
