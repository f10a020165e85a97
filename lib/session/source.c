/* The sending end of a bulk transfer. Where the provider can copy, the source writes, or has the
 * sink fetch. Otherwise it sends chunks, which name their sink and offset and are striped over the
 * rails. Chunks are not kept for replay: after a reconnect the sink sends another CTS. */
#include "session/internal.h"

enum {
    PAGE = 4096,
    CHUNK_MAX = 1 << 20,
    STRIPE_MAX = 256 << 10,
    LONG_QUANTUM = 2 << 20, /* for each flush, so that a long transfer leaves time to receive */
    SHORT_QUANTUM = 256 << 10,
    SHORT_QUANTUM_FOR = 256 << 20,
    RAILS_AFTER = 16 << 20,
    PUSH_MAX = 512 << 10,
    PUSH_PAUSE = 16,
};
_Static_assert((int)CHUNK_HEADER <= (int)PAYLOAD_HEAD_MAX, "a link has room for one");

/* ---- The quantum ---- */

/* No one quantum serves both: the short one costs up to a quarter of the bandwidth, and the long
 * one makes small messages wait four times as long. So it is short only once those are seen. */
void quantum_count_chunk(struct sessions *all, size_t length)
{
    all->short_quantum_for -= MIN(all->short_quantum_for, length);
    if (all->saw_small_message)
        all->short_quantum_for = SHORT_QUANTUM_FOR;
    all->saw_small_message = false;
    providers_hurry(all->providers, all->short_quantum_for > 0);
}

void session_note_small_message(struct session *session)
{
    session->all->saw_small_message = true;
}

/* Forgets a small message that arrived while no transfer was under way, since none delayed it. */
void transfer_begin(struct session *session, struct transfer *transfer)
{
    session->all->saw_small_message &= !list_empty(&session->transfers);
    list_append_once(&session->transfers, &transfer->session_node);
}

/* ---- Copies ---- */

static void send_copy_record(struct session *session, const struct transfer *source,
                             enum copy_step step, uint64_t offset, uint64_t length,
                             struct iovec key)
{
    const uint64_t words[] = {source->id, session->epoch, offset, length};
    session_control(session, (struct record){RECORD_COPY, (uint8_t)step, 0, source->remote_id},
                    words, COUNT_OF(words), key);
}

void source_request_cts(struct session *session, const struct transfer *source)
{
    send_copy_record(session, source, COPY_RESEND_CTS, 0, 0, NO_DATA);
}

void source_copied(struct session *session, struct transfer *source, int error)
{
    const uint64_t length = source->copy_length;
    source->copy_length = 0;
    if (error) {
        source_request_cts(session, source);
        return;
    }
    link_bytes(session->link)->sent += length;
    send_copy_record(session, source, COPY_WRITTEN, source->copy_offset, length, NO_DATA);
}

/* Where a copy takes a CPU, each side does half. Returns false if the data must go in chunks. */
static bool start_copy(struct session *session, struct transfer *source, const struct cts *cts)
{
    struct link *const link = session->link;
    const uint32_t abilities = link_abilities(link);
    if (!copy_is_worthwhile(session, source) || source->copy_length > 0 ||
        cts->key.iov_len > WEFT_NATIVE_KEY_MAX)
        return false;
    /* If both sides are receiving, both CPUs have work, and halves would only double the calls. */
    const bool busy = (abilities & WEFT_COPIES_BY_CPU) && cts->may_fetch && session->sinks > 0;
    const bool writes = cts->key.iov_len > 0 && (abilities & WEFT_CAN_WRITE) && !busy;
    const uint64_t rest = source->length - source->done;
    uint64_t fetched = !writes ? rest : abilities & WEFT_COPIES_BY_CPU ? rest / 2 / PAGE * PAGE : 0;
    const struct iovec key =
        fetched && cts->may_fetch ? copy_register(session, source, WEFT_ACCESS_GET) : NO_DATA;
    if (key.iov_len == 0)
        fetched = 0;
    link_bytes(link)->sent += fetched;
    if (fetched > 0)
        send_copy_record(session, source, COPY_FETCH, source->done, fetched, key);
    if (writes && session->link) {
        const int error =
            copy_post(session, source, source->done + fetched, rest - fetched, cts->key);
        if (error)
            source_copied(session, source, error);
    }
    return fetched > 0 || writes;
}

/* A share opens the whole allocation. So another process must read it from this one's memory, which
 * the kernel allows only to one that could take the allocation anyway. Returns the key for that. */
static struct iovec expose_share(struct session *session, struct transfer *source)
{
    const struct iovec share = {gpu_share_of(source->gpu), GPU_SHARE_SIZE};
    if (session_is_self(session))
        return gpu_share(source->gpu) ? share : NO_DATA;
    if (!source->in_region || !(link_abilities(session->link) & WEFT_CAN_READ) ||
        !gpu_share(source->gpu))
        return NO_DATA;
    struct weft_exposure *const registration = source->registration =
        session_register(session, share, WEFT_ACCESS_GET, NULL);
    source->by_mapping = registration && session->all->up->note_share(peer_of(session), source);
    if (source->by_mapping)
        return (struct iovec){registration->key, registration->key_length};
    copy_deregister(session, source);
    return NO_DATA;
}

/* Nothing here can stop the sink's copy, so it is like a zero-copy send, and ends with a FIN. */
static bool offer_mapping(struct session *session, struct transfer *source, const struct cts *cts)
{
    const uint64_t rest = source->length - source->done;
    const struct iovec key = cts->may_map && source->immutable && copy_may_map(session, source)
                                 ? expose_share(session, source)
                                 : NO_DATA;
    if (key.iov_len == 0)
        return false;
    link_bytes(session->link)->sent += rest;
    send_copy_record(session, source, COPY_MAP, source->done, rest, key);
    return true;
}

void source_withdraw_share(struct session *session, struct transfer *source)
{
    copy_deregister(session, source);
}

/* ---- Starting and halting ---- */

void source_halt(struct session *session, struct transfer *source)
{
    if (source->gpu && source_has_unsent(source))
        session_mark_dirty(session); /* for the sources that waited behind its copy */
    list_remove(&source->flow_node);
    if (session->push == source)
        session->push = NULL;
    connection_disown(session->connection, source);
    if (source->gpu)
        gpu_stop(source->gpu);
}

bool source_has_unsent(const struct transfer *source)
{
    return list_linked(&source->flow_node);
}

void source_start(struct flow *flow, struct transfer *source, const struct cts *cts)
{
    struct session *const session = flow->session;
    transfer_begin(session, source);
    if (cts->epoch != session->epoch)
        return;
    source_halt(session, source);
    copy_deregister(session, source);
    source->by_mapping = false;
    if (cts->offset != source->contiguous)
        source->stalls = 0;
    source->done = source->contiguous = source->probed = cts->offset;
    if (!session->link || offer_mapping(session, source, cts) || start_copy(session, source, cts))
        return;
    source->zero_copy =
        source->immutable && !source->gpu && link_prefers_zero_copy(session->link, source->length);
    list_append(&flow->sources, &source->flow_node);
    list_append_once(&session->source_flows, &flow->sources_node);
    session_mark_dirty(session);
}

/* ---- Chunks ---- */

/* Channels take turns. Within one, transfers finish in order. */
static struct transfer *next_source(struct session *session)
{
    const struct flow *first_unready = NULL;
    while (!list_empty(&session->source_flows)) {
        struct flow *const flow =
            CONTAINER_OF(list_shift(&session->source_flows), struct flow, sources_node);
        if (list_empty(&flow->sources))
            continue;
        list_append(&session->source_flows, &flow->sources_node);
        if (!first_source(flow)->gpu || staged_read_ahead(flow))
            return first_source(flow);
        if (flow == first_unready)
            break;
        first_unready = first_unready ? first_unready : flow;
    }
    return NULL;
}

static bool has_more(const struct session *session)
{
    LIST_EACH (node, &session->source_flows) {
        const struct flow *const flow = CONTAINER_OF(node, struct flow, sources_node);
        if (!list_empty(&flow->sources) && staged_is_ready(first_source(flow)))
            return true;
    }
    return false;
}

/* A zero-copy transfer ends with a round trip for the FIN. In a stream, the next transfer hides
 * that delay. A single transfer must be much longer before zero copy pays. When both sides send at
 * once it must be longer still, because each CPU is busy copying what it receives. */
static bool is_better_copied(const struct session *session, const struct transfer *source)
{
    enum { LONE_FACTOR = 16, EXCHANGE_FACTOR = 64 };
    const struct list *const first = session->transfers.next, *const last = session->transfers.prev;
    const bool exchange = session->sinks == 1 && first->next == last;
    return (first == last || exchange) &&
           !link_prefers_zero_copy(session->link,
                                   source->length / (exchange ? EXCHANGE_FACTOR : LONE_FACTOR));
}

/* Only the kernel reads a zero-copy chunk, and at a bad page it fails the link. So such memory is
 * probed only after that has happened. */
static bool may_send(struct session *session, struct transfer *source, uint64_t end)
{
    if (source->pushed)
        return true;
    if (UNLIKELY(session->chunk_epoch != session->epoch) && !source_take_lead(session, source))
        return false;
    if (source->zero_copy && !source->interrupted)
        source->probed = end;
    return transfer_probe(session, source, end);
}

/* `corked` bytes will go on this link in a row, so a shorter chunk is sent with WEFT_SEND_MORE.
 * Returns the chunk's length, or 0 if the transfer has failed instead. */
static size_t send_chunk(struct session *session, struct link *link, struct transfer *source,
                         size_t most, size_t corked)
{
    uint8_t head[CHUNK_HEADER];
    struct iovec payload =
        source->gpu ? gpu_staged(source->gpu, source->done) : span_at(&source->span, source->done);
    const size_t length = MIN(payload.iov_len, MIN(source->length - source->done, most));
    payload.iov_len = length;
    source->zero_copy = source->zero_copy && !is_better_copied(session, source);
    if (!may_send(session, source, source->done + length))
        return 0;
    const uint32_t flags =
        (source->zero_copy ? CHUNK_ZERO_COPY : 0) | (source->pushed ? CHUNK_PUSHED : 0);
    frame_stamp(session, head, FRAME_CHUNK | flags << 8, CHUNK_HEADER, length, session->sent);
    store64(head + CHUNK_SINK_AT, source->remote_id);
    store64(head + CHUNK_SOURCE_AT, source->id);
    store64(head + CHUNK_OFFSET_AT, source->done);
    source->done += length;
    quantum_count_chunk(session->all, length);
    if (source->done == source->length)
        list_remove(&source->flow_node);
    const uint32_t more =
        !has_more(session) ? 0 : LINK_SEND_GOES_ON | (length < corked ? WEFT_SEND_MORE : 0);
    link_send_payload(link, (struct iovec){head, sizeof head}, payload,
                      more | (source->zero_copy ? WEFT_SEND_LEND : 0), source);
    if (source->gpu && !link_is_blocked(link))
        staged_free_sent(session, source);
    return length;
}

/* A blocked link shows that the network is the limit, not the CPU. Short stripes then cost nothing,
 * and a long one on a slow rail would delay the end of its transfer. */
static size_t stripe_length(struct link *const links[], size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (link_is_blocked(links[i]))
            return STRIPE_MAX / 4;
    return STRIPE_MAX;
}

/* In an exchange both sides open a rail at once, on the same route. Stripes over those two would
 * add no bandwidth, and each stripe ends in a short packet. */
static size_t drop_repeated_routes(struct link *links[], size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const struct weft_route *const route = link_route(links[i]);
        bool repeats = false;
        for (size_t j = 0; j < kept; j++)
            repeats |= link_route(links[j])->device == route->device &&
                       ip_equal(&link_route(links[j])->remote, &route->remote);
        if (!repeats)
            links[kept++] = links[i];
    }
    return kept;
}

/* Each link gets a chunk whenever it has room, and so a share in proportion to its speed. */
bool sources_send(struct session *session)
{
    struct link *links[RAILS_MAX + 1];
    const size_t count =
        drop_repeated_routes(links, connection_bulk_links(session->connection, links));
    const size_t quantum = session->all->short_quantum_for ? SHORT_QUANTUM : LONG_QUANTUM;
    size_t sent = 0;
    for (size_t blocked = 0; blocked < count && sent < quantum;) {
        struct link *const link = links[session->next_rail++ % count];
        struct transfer *const source = link_is_blocked(link) ? NULL : next_source(session);
        blocked = source ? 0 : blocked + 1;
        if (!source)
            continue;
        const size_t length =
            count == 1 ? send_chunk(session, link, source, MIN(CHUNK_MAX, quantum), quantum - sent)
                       : send_chunk(session, link, source, stripe_length(links, count), 0);
        if (length == 0)
            return true; /* the record that tells the sink */
        sent += length;
    }
    session->bulk_bytes += (uint32_t)sent;
    if (session->bulk_bytes >= RAILS_AFTER) {
        session->bulk_bytes = 0;
        connection_open_rails(session->connection);
    }
    return sent >= quantum;
}

/* ---- Pushing ---- */

bool source_wants_push(struct session *session, uint64_t length)
{
    const struct link *const link = session->link;
    if (length <= session->eager_limit || length > PUSH_MAX || !link || link_abilities(link))
        return false;
    if (session->push_pause == 0)
        return true;
    session->push_pause--;
    return false;
}

void source_push(struct session *session, struct transfer *source)
{
    source->pushed = true;
    session->push = source;
}

/* In one chunk, and never on a rail, where it could overtake its RTS. */
void source_send_push(struct session *session)
{
    struct transfer *const source = session->push;
    session->push = NULL;
    send_chunk(session, session->link, source, PUSH_MAX, 0);
}

/* Without the pause, a receiver that probes first would get every such message twice. */
void source_push_missed(struct session *session, struct transfer *source)
{
    source_halt(session, source);
    session->push_pause = PUSH_PAUSE;
}
