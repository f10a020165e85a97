/* Bulk data: cut into chunks that name their operation and offset, spread over the rails, and
 * landed straight in place. Chunks are not kept for replay: after a break the sink pulls the rest
 * again. */
#include <errno.h>

#include "session/session.h"

enum {
    CHUNK_MAX = 1 << 20,
    STRIPE_MAX = 256 << 10,
    LONG_TURN = 2 << 20, /* for each pump, so that a long transfer leaves time to read */
    SHORT_TURN = 256 << 10,
    HURRIED_FOR = 256 << 20,
    WIDEN_AFTER = 16 << 20,
    PUSH_MAX = 512 << 10,
    PUSH_PAUSE = 16,
};
_Static_assert(sizeof((struct link *)NULL)->out.head >= CHUNK_HEADER, "a link has room for one");

/* Short turns cost a tenth of the bandwidth, so they are taken only after a small message has come
 * in the midst of a transfer. */
static void note_chunk(struct sessions *all, size_t length)
{
    all->hurried_left =
        all->chatter ? HURRIED_FOR : all->hurried_left - MIN(all->hurried_left, length);
    all->chatter = false;
    all->path.dialler->core.hurried = all->hurried_left > 0;
}

/* ---- Beginning and ending ---- */

static void begin(struct session *session, struct transfer *transfer)
{
    session->all->chatter &= !list_empty(&session->transfers);
    list_append_once(&session->transfers, &transfer->session_place);
}

struct pull bulk_expect(struct session *session, struct transfer *sink, bool by_copy)
{
    struct pull pull = {sink->whole, session->contact.epoch, false, {NULL, 0}};
    session->sinks += !list_linked(&sink->session_place);
    begin(session, sink);
    copy_withdraw(session, sink);
    sink->is_sink = true;
    sink->done = sink->furthest = sink->whole;
    sink->by_copy = by_copy;
    if (by_copy && session->contact.link)
        copy_invite(session, sink, &pull);
    return pull;
}

void bulk_pull(struct session *session, struct transfer *sink, bool by_copy)
{
    const struct pull pull = bulk_expect(session, sink, by_copy);
    const struct record record = {RECORD_PULL, pull.may_fetch ? RECORD_MAY_FETCH : 0, 0,
                                  sink->remote_id};
    const uint64_t words[] = {sink->id, sink->length, pull.offset, pull.epoch};
    if (session->contact.link)
        session_control(session, &record, words, COUNT_OF(words), pull.key);
    session_touch(session);
}

static void halt_source(struct session *session, struct transfer *source)
{
    list_remove(&source->place);
    if (session->push == source)
        session->push = NULL;
    LIST_EACH (node, &session->contact.companions) {
        link_disown(CONTAINER_OF(node, struct link, place), source);
        if (!session->contact.link)
            return;
    }
    if (session->contact.link)
        link_disown(session->contact.link, source);
}

void bulk_start(struct lane *lane, struct transfer *source, const struct pull *pull)
{
    struct session *const session = lane->session;
    begin(session, source);
    if (pull->epoch != session->contact.epoch)
        return;
    halt_source(session, source);
    copy_withdraw(session, source);
    source->done = pull->offset;
    if (!session->contact.link || copy_start(session, source, pull))
        return;
    const uint32_t lend_from = session->contact.link->provider->calls.lend_from;
    source->lent = source->may_lend && lend_from > 0 && source->length >= lend_from;
    list_append(&lane->transfers, &source->place);
    list_append_once(&session->bulk_lanes, &lane->bulk_place);
    session_touch(session);
}

void bulk_stop(struct session *session, struct transfer *transfer)
{
    session->sinks -= transfer->is_sink && list_linked(&transfer->session_place);
    list_remove(&transfer->session_place);
    if (!transfer->is_sink)
        halt_source(session, transfer);
    copy_withdraw(session, transfer);
    /* Nothing short of that stops a copy. */
    if (transfer->copy_length > 0 && session->contact.link)
        link_failed(session->contact.link, ECANCELED);
    transfer->copy_length = 0;
}

void bulk_suspend_all(struct session *session)
{
    session->push = NULL;
    session->pushed_sink = 0;
    LIST_EACH (node, &session->transfers) {
        struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_place);
        list_remove(&transfer->place);
        copy_withdraw(session, transfer);
        transfer->copy_length = 0;
    }
}

void bulk_resume_all(struct session *session)
{
    LIST_EACH (node, &session->transfers) {
        struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_place);
        const bool lacking = transfer->is_sink && transfer->done < transfer->length;
        transfer->adrift = lacking && transfer->of_get;
        if (lacking && !transfer->of_get)
            bulk_pull(session, transfer, transfer->by_copy);
        else if (transfer->of_get && !transfer->is_sink)
            copy_ask_for_pull(session, transfer);
    }
}

/* ---- Sending ---- */

/* Channels take turns; within one, transfers finish in order. */
static struct transfer *next_source(struct session *session)
{
    while (!list_empty(&session->bulk_lanes)) {
        struct lane *const lane =
            CONTAINER_OF(list_shift(&session->bulk_lanes), struct lane, bulk_place);
        if (!list_empty(&lane->transfers)) {
            list_append(&session->bulk_lanes, &lane->bulk_place);
            return CONTAINER_OF(lane->transfers.next, struct transfer, place);
        }
    }
    return NULL;
}

static bool has_more(const struct session *session)
{
    LIST_EACH (node, &session->bulk_lanes)
        if (!list_empty(&CONTAINER_OF(node, struct lane, bulk_place)->transfers))
            return true;
    return false;
}

/* Unless this chunk uses up `corked`, another follows on the same link at once. */
static size_t send_chunk(struct session *session, struct link *link, struct transfer *source,
                         size_t most, size_t corked)
{
    uint8_t *const head = link->out.head;
    struct iovec parts[] = {{head, CHUNK_HEADER}, span_at(&source->span, source->done)};
    const size_t length = MIN(parts[1].iov_len, MIN(source->length - source->done, most));
    parts[1].iov_len = length;
    const uint32_t flags = (source->lent ? CHUNK_LENT : 0) | (source->pushed ? CHUNK_PUSHED : 0);
    session_stamp(session, head, FRAME_CHUNK | flags << 8, CHUNK_HEADER, length, session->sent);
    store64(head + CHUNK_SINK_AT, source->remote_id);
    store64(head + CHUNK_SOURCE_AT, source->id);
    store64(head + CHUNK_OFFSET_AT, source->done);
    source->done += length;
    note_chunk(session->all, length);
    if (source->done == source->length)
        list_remove(&source->place);
    const uint32_t more = length < corked && has_more(session) ? WEFT_SEND_MORE : 0;
    link_send(link, parts, COUNT_OF(parts), more | (source->lent ? WEFT_SEND_LEND : 0), source);
    return length;
}

/* The session's own link is left to small messages once a rail goes the same way. */
static size_t bulk_links(const struct contact *contact, struct link *links[RAILS_MAX + 1])
{
    size_t count = 0;
    bool relieved = false;
    LIST_EACH (node, &contact->companions) {
        struct link *const rail = CONTAINER_OF(node, struct link, place);
        if (rail->state == LINK_LIVE && count < RAILS_MAX) {
            links[count++] = rail;
            relieved |= rail->route.device == contact->link->route.device;
        }
    }
    if (!relieved)
        links[count++] = contact->link;
    return count;
}

/* When the network is the limit there is time for short stripes, and a long one on a slow rail
 * would hold up the end of its transfer. */
static size_t stripe_length(struct link *const links[], size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (links[i]->out.blocked)
            return STRIPE_MAX / 4;
    return STRIPE_MAX;
}

/* Each link gets a chunk whenever it has room, and so a share in proportion to its speed. */
bool bulk_send(struct session *session)
{
    struct link *links[RAILS_MAX + 1];
    const size_t count = bulk_links(&session->contact, links);
    const size_t turn = session->all->hurried_left ? SHORT_TURN : LONG_TURN;
    size_t sent = 0;
    for (size_t blocked = 0; blocked < count && sent < turn;) {
        struct link *const link = links[session->stripe++ % count];
        struct transfer *const source = link->out.blocked ? NULL : next_source(session);
        blocked = source ? 0 : blocked + 1;
        if (source)
            sent += count == 1
                        ? send_chunk(session, link, source, MIN(CHUNK_MAX, turn), turn - sent)
                        : send_chunk(session, link, source, stripe_length(links, count), 0);
    }
    session->bulk_bytes += sent;
    if (session->bulk_bytes >= WIDEN_AFTER) {
        session->bulk_bytes = 0;
        carrier_widen(&session->all->path, &session->contact);
    }
    return sent >= turn;
}

/* ---- Pushing ---- */

bool bulk_wants_push(struct session *session, uint64_t length)
{
    const struct link *const link = session->contact.link;
    if (length <= session->eager_limit || length > PUSH_MAX || !link || link->handle->abilities)
        return false;
    if (session->push_pause == 0)
        return true;
    session->push_pause--;
    return false;
}

/* In one chunk, and never on a rail, where it could overtake its envelope. */
void bulk_push(struct session *session)
{
    struct transfer *const source = session->push;
    session->push = NULL;
    send_chunk(session, session->contact.link, source, PUSH_MAX, 0);
}

void bulk_expect_push(struct session *session, struct transfer *sink)
{
    bulk_expect(session, sink, false);
    session->pushed_sink = sink->id;
}

void bulk_push_missed(struct session *session, struct transfer *source)
{
    halt_source(session, source);
    session->push_pause = PUSH_PAUSE;
}

/* ---- Receiving ---- */

/* Looked up for every piece, since the operation may end between two of them. */
static struct transfer *sink_of(const struct link *link)
{
    struct session *const session = session_of(link);
    struct transfer *const sink = session->all->up->sink(session, link->in.transfer);
    return sink && sink->done < sink->length ? sink : NULL;
}

bool bulk_has_room(const struct transfer *sink, uint64_t offset, uint64_t length)
{
    return length > 0 && offset <= sink->length && length <= sink->length - MAX(offset, sink->done);
}

bool bulk_on_chunk(struct link *link, const uint8_t *head, size_t length)
{
    if (length < CHUNK_HEADER)
        return false;
    link->in.transfer = load64(head + CHUNK_SINK_AT);
    if (head[FRAME_FLAGS_AT] & CHUNK_PUSHED) {
        link->in.transfer = session_of(link)->pushed_sink;
        session_of(link)->pushed_sink = 0;
    }
    link->in.offset = load64(head + CHUNK_OFFSET_AT);
    struct transfer *const sink = sink_of(link);
    if (!sink) {
        /* The number might come to name a new operation before the payload has passed. */
        link->in.transfer = 0;
        return true;
    }
    sink->remote_id = load64(head + CHUNK_SOURCE_AT);
    note_chunk(session_of(link)->all, link->in.payload_left);
    sink->lent |= head[FRAME_FLAGS_AT] & CHUNK_LENT;
    return bulk_has_room(sink, link->in.offset, link->in.payload_left);
}

struct iovec bulk_place(struct link *link)
{
    struct transfer *const sink = sink_of(link);
    return sink ? span_at(&sink->span, link->in.offset) : (struct iovec){NULL, SIZE_MAX};
}

void bulk_arrived(struct session *session, struct transfer *sink, uint64_t offset, uint64_t length)
{
    sink->done += length;
    sink->furthest = MAX(sink->furthest, offset + length);
    if (sink->done == sink->furthest)
        sink->whole = sink->done;
    else if (offset == sink->whole)
        sink->whole += length;
    if (sink->done == sink->length)
        session->all->up->filled(session, sink);
}

void bulk_landed(struct link *link, size_t length)
{
    struct transfer *const sink = sink_of(link);
    link->in.offset += length;
    if (sink)
        bulk_arrived(session_of(link), sink, link->in.offset - length, length);
}
