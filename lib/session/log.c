/* The replay log: batches records into frames, hands those to the link, and keeps them until they
 * are acked. */
#include "session/internal.h"

enum { FRAME_CAPACITY_MAX = POOL_LARGEST - sizeof(struct frame) };
_Static_assert(FRAME_CAPACITY_MAX <= (int)HEAD_MAX && FRAME_CAPACITY_MAX > EAGER_LIMIT_MAX + 256,
               "a frame holds any eager message, and any peer takes it");

static struct frame *frame_at(const struct session *session, struct list *node)
{
    return node == &session->log ? NULL : CONTAINER_OF(node, struct frame, node);
}

static struct frame *frame_create(struct session *session, size_t length, size_t capacity)
{
    const size_t size = sizeof(struct frame) + MIN(capacity, FRAME_CAPACITY_MAX);
    struct frame *const frame = pool_take(&session->all->base->pool, size);
    if (frame) {
        frame->length = (uint32_t)length;
        frame->capacity = (uint32_t)(pool_footprint(size) - sizeof *frame);
    }
    return frame;
}

static void frame_free(struct session *session, struct frame *frame)
{
    list_remove(&frame->node);
    pool_give(&session->all->base->pool, frame, sizeof *frame + frame->capacity);
}

/* ---- Adding records ---- */

size_t session_unacked_bytes(const struct session *session)
{
    return session->unacked_bytes;
}

bool session_has_room(const struct session *session)
{
    return LIKELY(session->state == SESSION_OPEN && session->unacked_bytes < LOG_WINDOW);
}

/* Most frames hold one record, so a frame starts small, and a batch moves to a much larger one. */
FLATTEN NOINLINE static uint8_t *extend_in_new_frame(struct session *session, size_t size)
{
    struct frame *const last = session->batch;
    const bool grows = last && last->length + size <= FRAME_CAPACITY_MAX;
    const size_t length = (grows ? last->length : FRAME_HEADER) + size;
    struct frame *const frame = frame_create(session, length, last ? length * 8 : length);
    if (!frame)
        return NULL;
    list_append(&session->log, &frame->node);
    session->unacked_bytes += size;
    session->batch = frame;
    session->direct = NULL;
    if (!session->unsent || (grows && session->unsent == last))
        session->unsent = frame;
    if (grows) {
        frame->number = last->number;
        copy_bytes(frame->bytes, last->bytes, last->length);
        frame_free(session, last);
    } else {
        frame->number = session->next_number++;
        session->unacked_bytes += FRAME_HEADER;
    }
    session_mark_dirty(session);
    return frame->bytes + length - size;
}

uint8_t *session_extend(struct session *session, size_t size)
{
    struct frame *const last = session->batch;
    if (UNLIKELY(!last || last->length + size > last->capacity))
        return extend_in_new_frame(session, size);
    last->length += (uint32_t)size;
    session->unacked_bytes += size;
    return last->bytes + last->length - size;
}

/* The session gets dirty as if the record had a frame, since its caller may count on a flush. */
NOINLINE static bool append_directly(struct session *session, struct record record,
                                     const uint64_t *words, size_t count, struct iovec data)
{
    uint8_t body[RECORD_WORDS_MAX * WORD];
    for (size_t i = 0; i < count; i++)
        store64(body + i * WORD, words[i]);
    session_mark_dirty(session);
    return session_inject(session, record, (struct iovec[]){{body, count * WORD}, data},
                          count * WORD + data.iov_len);
}

bool session_append(struct session *session, struct record record, const uint64_t *words,
                    size_t count, struct iovec data)
{
    if (session->direct && append_directly(session, record, words, count, data))
        return true;
    const size_t length = count * WORD + data.iov_len;
    uint8_t *const at = session_extend(session, RECORD_HEADER + length);
    if (!at)
        return false;
    uint8_t *const body = record_write(at, &record, length);
    for (size_t i = 0; i < count; i++)
        store64(body + i * WORD, words[i]);
    gather(body + count * WORD, &data, data.iov_len);
    return true;
}

void session_control(struct session *session, struct record record, const uint64_t *words,
                     size_t count, struct iovec data)
{
    if (session->state != SESSION_OPEN || session->said_goodbye)
        return;
    while (!session_append(session, record, words, count, data)) {
        if (!pool_spend_reserve(&session->all->base->pool)) {
            session_fail_memory(session);
            return;
        }
    }
}

uint8_t *session_reserve(struct session *session, size_t size)
{
    struct frame *const frame = frame_create(session, FRAME_HEADER + size, FRAME_HEADER + size);
    return frame ? frame->bytes + FRAME_HEADER : NULL;
}

/* ---- Sending frames ---- */

void frame_stamp(struct session *session, uint8_t *head, uint32_t kind_and_flags,
                 size_t head_length, size_t payload_length, uint32_t number)
{
    store32(head + FRAME_HEAD_LENGTH_AT, (uint32_t)head_length);
    store32(head + FRAME_PAYLOAD_LENGTH_AT, (uint32_t)payload_length);
    store32(head + FRAME_KIND_AT, kind_and_flags);
    store32(head + FRAME_EPOCH_AT, session->epoch);
    store32(head + FRAME_NUMBER_AT, number);
    store32(head + FRAME_ACK_AT, session->expected);
    session->ack_owed = 0;
}

void frame_post(struct session *session, uint32_t kind_and_flags)
{
    uint8_t head[FRAME_HEADER];
    session->direct = NULL;
    frame_stamp(session, head, kind_and_flags, FRAME_HEADER, 0, session->sent);
    link_post(session->link, head, sizeof head);
}

void log_send_next(struct session *session, struct link *link, bool more)
{
    struct frame *const frame = session->unsent;
    session->unsent = frame_at(session, frame->node.next);
    if (frame == session->batch)
        session->batch = NULL;
    if (frame->number == session->sent)
        session->sent++;
    frame_stamp(session, frame->bytes, FRAME_RECORDS, frame->length, 0, frame->number);
    link_send(link, frame->bytes, frame->length, more ? WEFT_SEND_MORE : 0, frame);
}

/* The frame joins the log after it has been sent, which keeps that work out of its latency. */
void log_send_reserved(struct session *session, uint8_t *record)
{
    struct frame *const frame = CONTAINER_OF(record - FRAME_HEADER, struct frame, bytes);
    const uint32_t length = frame->length;
    frame_stamp(session, frame->bytes, FRAME_RECORDS, length, 0, session->next_number);
    link_send(session->link, frame->bytes, length, 0, frame);
    frame->number = session->next_number++;
    session->sent = session->next_number;
    session->unacked_bytes += length;
    list_append(&session->log, &frame->node);
}

/* ---- Frames that have been written, and acked ---- */

void session_await_write(struct session *session, struct pending *pending)
{
    pending->frame = session->next_number - 1;
    list_append(&session->unwritten, &pending->node);
}

const struct list *session_unwritten(const struct session *session)
{
    return &session->unwritten;
}

static void report_written(struct session *session, uint32_t before)
{
    while (!list_empty(&session->unwritten)) {
        struct pending *const pending = CONTAINER_OF(session->unwritten.next, struct pending, node);
        if (!number_before(pending->frame, before))
            return;
        list_shift(&session->unwritten);
        session->all->up->written(peer_of(session), pending);
    }
}

/* A blocked link may have taken only a part of the last frame. */
static uint32_t first_unwritten(const struct session *session, bool blocked)
{
    return (session->unsent ? session->unsent->number : session->sent) - blocked;
}

void log_note_written(struct session *session, bool blocked)
{
    report_written(session, first_unwritten(session, blocked));
}

void log_acknowledge(struct session *session, uint32_t ack)
{
    if (number_before(session->sent, ack)) {
        session_fail_protocol(session);
        return;
    }
    struct frame *frame;
    while ((frame = frame_at(session, session->log.next)) && number_before(frame->number, ack)) {
        if (session->link)
            link_disown(session->link, frame);
        if (session->unsent == frame)
            session->unsent = frame_at(session, frame->node.next);
        session->unacked_bytes -= frame->length;
        frame_free(session, frame);
        session->retry_pending = true;
    }
    /* A goodbye may follow in this very frame, and would fail sends that have in fact arrived. */
    report_written(session, ack);
    if (session->retry_pending && !list_empty(&session->pending_flows))
        session_mark_dirty(session);
}

/* Until the peer has used the link, it may yet choose another. */
void log_settle_direct(struct session *session)
{
    struct link *const link = session->link;
    if (!link || !link_is_direct(link) || session->heard_epoch != session->epoch)
        return;
    session->unlogged = true;
    session->direct = session->unsent || link_is_blocked(link) ? NULL : link;
    log_acknowledge(session, first_unwritten(session, link_is_blocked(link)));
}

bool log_rewind(struct session *session, uint32_t expected)
{
    session->unsent = frame_at(session, session->log.next);
    session->unlogged &= number_before(expected, first_unwritten(session, false));
    return !session->unlogged;
}

void log_clear(struct session *session)
{
    LIST_EACH (node, &session->log)
        frame_free(session, frame_at(session, node));
    session->unsent = session->batch = NULL;
    session->unacked_bytes = 0;
}
