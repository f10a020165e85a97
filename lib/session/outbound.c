/* Batching records into frames, handing those to the link, and keeping them until acknowledged. */
#include "session/session.h"

enum {
    FRAME_CAPACITY_MAX = POOL_LARGEST - sizeof(struct frame),
    LONG_BURST = 8,
    DESERTED_BURST = 32,
    NEAR_BATCH_RECORDS = 32,
    NEAR_BATCH_BYTES = 4096,
};
_Static_assert(FRAME_CAPACITY_MAX <= (int)HEAD_MAX && FRAME_CAPACITY_MAX > EAGER_LIMIT_MAX + 256,
               "a frame holds any eager message, and any peer takes it");

static struct pool *pool_of(const struct session *session)
{
    return &session->all->base->pool;
}

static struct frame *frame_at(struct session *session, struct list *node)
{
    return node == &session->log ? NULL : CONTAINER_OF(node, struct frame, place);
}

static struct frame *frame_create(struct session *session, size_t capacity)
{
    const size_t size = pool_footprint(sizeof(struct frame) + MIN(capacity, FRAME_CAPACITY_MAX));
    struct frame *const frame = pool_take(pool_of(session), size);
    if (frame)
        frame->capacity = (uint32_t)(size - sizeof *frame);
    return frame;
}

static void frame_free(struct session *session, struct frame *frame)
{
    list_remove(&frame->place);
    pool_give(pool_of(session), frame, sizeof *frame + frame->capacity);
}

/* A frame starts small, as most hold one record, and a batch moves to a much larger one. */
FLATTEN uint8_t *session_extend_slowly(struct session *session, size_t size)
{
    struct frame *const last = session->batch;
    const bool grows = last && last->length + size <= FRAME_CAPACITY_MAX;
    const size_t length = (grows ? last->length : FRAME_HEADER) + size;
    struct frame *const frame = frame_create(session, last ? length * 8 : length);
    if (!frame)
        return NULL;
    list_append(&session->log, &frame->place);
    frame->length = (uint32_t)length;
    session->log_bytes += size;
    session->batch = frame;
    if (!session->unsent || (grows && session->unsent == last))
        session->unsent = frame;
    if (grows) {
        frame->number = last->number;
        memcpy(frame->bytes, last->bytes, last->length);
        frame_free(session, last);
    } else {
        frame->number = session->next_number++;
        session->log_bytes += FRAME_HEADER;
    }
    session_touch(session);
    return frame->bytes + length - size;
}

void session_control(struct session *session, const struct record *record, const uint64_t *words,
                     size_t count, struct iovec data)
{
    if (session->state != SESSION_OPEN || session->said_goodbye)
        return;
    uint8_t *body = session_append(session, record, count * WORD + data.iov_len);
    if (!body && pool_spend_reserve(pool_of(session)))
        body = session_append(session, record, count * WORD + data.iov_len);
    if (!body) {
        session_fail_memory(session);
        return;
    }
    for (size_t i = 0; i < count; i++)
        store64(body + i * WORD, words[i]);
    gather(body + count * WORD, &data, data.iov_len);
}

void session_await_write(struct session *session, struct ticket *ticket)
{
    ticket->frame = session->next_number - 1;
    list_append(&session->tickets, &ticket->place);
}

static void report_written(struct session *session, uint32_t before)
{
    while (!list_empty(&session->tickets)) {
        struct ticket *const ticket = CONTAINER_OF(session->tickets.next, struct ticket, place);
        if (!number_before(ticket->frame, before))
            return;
        list_shift(&session->tickets);
        session->all->up->written(session, ticket);
    }
}

void session_acknowledged(struct session *session, uint32_t ack)
{
    if (number_before(session->sent, ack)) {
        session_fail_garbled(session);
        return;
    }
    struct frame *frame;
    while ((frame = frame_at(session, session->log.next)) && number_before(frame->number, ack)) {
        if (session->contact.link)
            link_disown(session->contact.link, frame);
        if (session->unsent == frame)
            session->unsent = frame_at(session, frame->place.next);
        session->log_bytes -= frame->length;
        frame_free(session, frame);
        session->unstall = true;
    }
    /* A goodbye may follow in this very frame, and would fail sends that have in fact arrived. */
    report_written(session, ack);
    if (session->unstall && !list_empty(&session->stalled_lanes))
        session_touch(session);
}

void session_rewind(struct session *session)
{
    session->unsent = frame_at(session, session->log.next);
}

void session_drop_log(struct session *session)
{
    LIST_EACH (node, &session->log)
        frame_free(session, CONTAINER_OF(node, struct frame, place));
    session->unsent = session->batch = NULL;
    session->log_bytes = 0;
}

static void send_frame(struct session *session, struct link *link, bool more)
{
    struct frame *const frame = session->unsent;
    session->unsent = frame_at(session, frame->place.next);
    if (frame == session->batch)
        session->batch = NULL;
    if (frame->number == session->sent)
        session->sent++;
    session_stamp(session, frame->bytes, FRAME_RECORDS, frame->length, 0, frame->number);
    link_send(link, &(struct iovec){frame->bytes, frame->length}, 1, more ? WEFT_SEND_MORE : 0,
              frame);
}

struct frame *session_lone_frame(struct session *session, size_t size)
{
    struct frame *const frame = frame_create(session, FRAME_HEADER + size);
    if (frame)
        frame->length = (uint32_t)(FRAME_HEADER + size);
    return frame;
}

/* The books are kept afterwards, while the frame travels. */
void session_send_lone(struct session *session, struct frame *frame)
{
    const uint32_t length = frame->length;
    session_stamp(session, frame->bytes, FRAME_RECORDS, length, 0, session->next_number);
    link_send(session->contact.link, &(struct iovec){frame->bytes, length}, 1, 0, frame);
    frame->number = session->next_number++;
    session->sent = session->next_number;
    session->log_bytes += length;
    list_append(&session->log, &frame->place);
}

void session_post(struct session *session, enum frame_kind kind)
{
    uint8_t head[FRAME_HEADER];
    session_stamp(session, head, kind, FRAME_HEADER, 0, session->sent);
    link_post(session->contact.link, head, sizeof head);
}

static uint32_t first_unsent(const struct session *session)
{
    return session->unsent ? session->unsent->number : session->sent;
}

void session_note_written(struct session *session)
{
    report_written(session, first_unsent(session));
}

/* A link that is blocked may have taken only a part of the last frame. */
static void note_taken(struct session *session, const struct link *link)
{
    report_written(session, first_unsent(session) - link->out.blocked);
}

/* Records go before chunks, so a small message waits for one chunk at most. */
static void transmit(struct session *session, struct link *link)
{
    note_taken(session, link);
    while (session->unsent && !link->out.blocked) {
        send_frame(session, link, session->unsent->place.next != &session->log || session->push);
        note_taken(session, link);
    }
    if (UNLIKELY(session->push) && !link->out.blocked)
        bulk_push(session);
    const bool more = !list_empty(&session->bulk_lanes) && bulk_send(session);
    list_remove(&session->dirty_place);
    if (session->ack_debt >= ACK_DEBT_MAX && !link->out.blocked)
        session_post(session, FRAME_ACK);
    if (more)
        session_touch(session);
}

static bool can_transmit(const struct session *session)
{
    return session->contact.link && !session->contact.parked;
}

FLATTEN void session_pump(struct session *session)
{
    if (session->unstall && !list_empty(&session->stalled_lanes))
        lanes_unstall(session);
    if (session->leaving && session->state < SESSION_ENDING)
        session_consider_goodbye(session);
    if (can_transmit(session)) {
        transmit(session, session->contact.link);
        return;
    }
    list_remove(&session->dirty_place);
    if (session->state == SESSION_OPEN)
        session_consider_dialling(session);
    else if (session->state == SESSION_ENDING)
        session_end(session);
}

NOINLINE static void pump_dirty(struct sessions *all)
{
    path_reap(&all->path);
    list_append(&all->dirty, &all->round_end);
    while (all->dirty.next != &all->round_end)
        session_pump(CONTAINER_OF(all->dirty.next, struct session, dirty_place));
    list_remove(&all->round_end);
}

void sessions_pump(struct sessions *all)
{
    all->round++;
    if (!list_empty(&all->dirty))
        pump_dirty(all);
}

/* In the middle of a burst. The session stays dirty, so the next pump completes their sends. */
FLATTEN NOINLINE static void send_before(struct session *session, const struct frame *end)
{
    struct link *const link = session->contact.link;
    while (session->unsent && session->unsent != end && !link->out.blocked)
        send_frame(session, link, false);
}

/* The first send since the last poll goes at once, and the rest of its burst in one call. But a
 * system call costs as much as a hundred batched sends, so after a long burst the first waits too.
 * For a caller that sends and then computes, only a long burst of system calls is worth holding. */
bool session_holds(const struct session *session)
{
    const struct sessions *const all = session->all;
    const bool near = session->contact.link && session_is_near(session);
    const bool in_burst = session->burst_round == all->round;
    if (!all->base->settings.batch)
        return false;
    if (UNLIKELY(all->deserted))
        return in_burst && !near && session->burst >= DESERTED_BURST;
    return in_burst || (session->burst >= LONG_BURST && !near);
}

void session_count_send(struct session *session)
{
    struct sessions *const all = session->all;
    if (session->burst_round == all->round) {
        session->burst++;
        return;
    }
    all->deserted -= all->deserted > 0 && session->burst > 1;
    session->burst = 1;
    session->burst_round = all->round;
}

/* Through shared memory the receiver can work while the burst goes on. */
static bool is_worth_a_frame(const struct session *session)
{
    return session->batch &&
           (session->burst % NEAR_BATCH_RECORDS == 0 ||
            session->batch->length >= NEAR_BATCH_BYTES) &&
           session_is_near(session);
}

void session_release(struct session *session)
{
    if (UNLIKELY(!list_linked(&session->dirty_place)))
        return;
    const bool held = session_holds(session);
    session_count_send(session);
    if (UNLIKELY(!held || !can_transmit(session)))
        session_pump(session);
    else if (is_worth_a_frame(session))
        send_before(session, NULL);
    else if (UNLIKELY(session->unsent != session->batch))
        send_before(session, session->batch);
}

uint8_t *session_join_burst(struct session *session, size_t size)
{
    const struct frame *const last = session->batch;
    if (UNLIKELY(!last || last->length + size >= MIN(last->capacity, NEAR_BATCH_BYTES) ||
                 session->burst_round != session->all->round ||
                 (session->burst + 1) % NEAR_BATCH_RECORDS == 0 ||
                 !session->all->base->settings.batch))
        return NULL;
    session->burst++;
    return session_extend(session, size);
}
