/* Regions, and serving the puts, gets and atomics that peers make on them. */
#include <inttypes.h>
#include <sodium.h>
#include <stdatomic.h>

#include "message/internal.h"

/* No key tells anything about another. SipHash spares each registration a call for random bytes. */
static weft_key make_key(struct engine *engine)
{
    _Static_assert(sizeof engine->key_seed == crypto_shorthash_KEYBYTES, "SipHash's key");
    uint8_t count[sizeof engine->keys_made], hash[crypto_shorthash_BYTES];
    store64(count, engine->keys_made++);
    crypto_shorthash(hash, count, sizeof count, engine->key_seed);
    return load64(hash);
}

int region_register(struct engine *engine, void *base, size_t length, uint32_t access,
                    const weft_memory *memory, weft_key *key)
{
    const weft_key requested = memory->requested_key;
    struct pool *const pool = &engine->base->pool;
    if (requested && region_find(engine, requested))
        return FAIL(WEFT_ERR_KEY,
                    "a region here has the key 0x%" PRIx64 " already. Deregister that one, or "
                    "request another key.",
                    requested);
    struct region *const region = pool_allocate(pool, sizeof *region);
    if (!region)
        return FAIL_MEMORY();
    *key = requested;
    while (*key == 0 || region_find(engine, *key))
        *key = make_key(engine);
    *region = (struct region){.key = *key, .base = base, .length = length, .access = access};
    region->only_peer = memory->peer;
    list_init(&region->rkeys);
    index_add(&engine->regions, pool, &region->by_key, (struct index_key){*key, 0});
    return WEFT_OK;
}

void region_set_gpu(struct engine *engine, weft_key key, const struct gpu_region *gpu)
{
    struct region *const region = region_find(engine, key);
    region->gpu = *gpu;
    shares_add_region(engine, region);
    engine->has_gpu_regions = true;
}

static void leave_region(struct op *op)
{
    if (op->region)
        op->region->users--;
    op->region = NULL;
}

/* A put whose transfer has ended has had its reply. Only its notice waits, for the FIN. */
static void abort_access(struct engine *engine, struct op *op)
{
    if (op->role == OP_PUT_SINK && !list_linked(&op->transfer.session_node)) {
        leave_region(op);
        return;
    }
    op->event.status = engine->exiting ? WEFT_ERR_PEER_LEFT : WEFT_ERR_KEY;
    send_reply(op->peer, op->transfer.remote_id, op->event.status, 0, NO_DATA);
    op_finish(engine, op);
}

static bool touches(const struct op *op, const struct region *region)
{
    return (op->role == OP_PUT_SINK || op->role == OP_GET_SOURCE) && op->region == region;
}

static void deregister(struct engine *engine, struct region *region)
{
    for (uint32_t i = 0; i < engine->ops.count && region->users > 0; i++) {
        struct op *const op = engine->ops.slots[i].object;
        if (op && touches(op, region))
            abort_access(engine, op);
    }
    LIST_EACH (node, &engine->settling)
        if (touches(op_at(node), region))
            leave_region(op_at(node));
    if (region->gpu.device)
        region_leave_gpu(engine, region);
    rkeys_revoke(region->key, region);
    index_remove(&engine->regions, &region->by_key);
    pool_release(&engine->base->pool, region, sizeof *region);
}

int region_deregister(struct engine *engine, weft_key key, struct iovec *memory)
{
    struct region *const region = region_find(engine, key);
    if (!region)
        return FAIL(WEFT_ERR_KEY,
                    "no region here has the key 0x%" PRIx64 ". Deregister each key once, on the "
                    "endpoint that made it.",
                    key);
    *memory = (struct iovec){region->base, region->length};
    deregister(engine, region);
    return WEFT_OK;
}

void regions_deregister_all(struct engine *engine)
{
    const struct index *const regions = &engine->regions;
    for (size_t i = 0; regions->keys > 0; i++)
        while (regions->buckets[i])
            deregister(engine, CONTAINER_OF(regions->buckets[i], struct region, by_key));
}

/* A peer's request. check() fills in the memory that it refers to. */
struct request {
    struct peer *peer;
    uint64_t id;
    weft_key key;
    uint64_t offset, length;
    struct region *region;
    uint8_t *at;
    bool wants_rkey;
};

static struct region *find_open_region(const struct peer *peer, weft_key key)
{
    struct region *const region = region_find(peer->engine, key);
    return region && (!(region->access & WEFT_ACCESS_ONE_PEER) ||
                      sessions_resolve(peer->engine->sessions, region->only_peer) == peer->number)
               ? region
               : NULL;
}

/* Replies with an error, unless the request is valid. */
static bool check(struct engine *engine, struct request *request, uint32_t access, size_t alignment)
{
    struct region *const region = find_open_region(request->peer, request->key);
    int status = WEFT_OK;
    if (request->peer->removed || engine->exiting)
        status = WEFT_ERR_PEER_LEFT;
    else if (!region)
        status = WEFT_ERR_KEY;
    else if (region->gpu.device && access == WEFT_ACCESS_ATOMIC)
        status = WEFT_ERR_UNSUPPORTED;
    else if (!(region->access & access))
        status = WEFT_ERR_ACCESS;
    else if (request->offset > region->length ||
             request->length > region->length - request->offset ||
             ((uintptr_t)region->base + request->offset) % alignment != 0)
        status = WEFT_ERR_RANGE;
    if (status != WEFT_OK) {
        send_reply(request->peer, request->id, status, region ? region->length : 0, NO_DATA);
        return false;
    }
    if (request->length <= GET_INLINE_MAX)
        session_note_small_message(request->peer->session);
    if (request->wants_rkey)
        rkey_send(request->peer, request->key, region);
    request->region = region;
    request->at = request->length ? region->base + request->offset : NULL;
    return true;
}

static void release_notice(struct peer *peer)
{
    flow_release(&channel_find(peer, RMA_CHANNEL)->flow, CREDIT_RTS, 1);
}

void target_notice_polled(struct engine *engine, const struct op *notice)
{
    struct peer *const peer = sessions_find(engine->sessions, notice->event.peer);
    if (peer)
        release_notice(peer);
}

static void finish(struct engine *engine, struct op *op)
{
    leave_region(op);
    op->peer->served--;
    if ((op->flags & WEFT_NOTIFY) && op->event.status == WEFT_OK) {
        op_complete(engine, op);
        return;
    }
    if (op->flags & WEFT_NOTIFY)
        release_notice(op->peer);
    op_free(engine, op);
}

static bool is_on_gpu(const struct request *request)
{
    return request->region->gpu.device && request->length > 0;
}

/* Without memory it refuses the request, and ends the operation. */
static bool set_up_transfer(struct op *op, uint32_t end, const struct request *request)
{
    if (!op_assign_id(op)) {
        send_reply(request->peer, request->id, WEFT_ERR_MEMORY, 0, NO_DATA);
        op_fail_memory(op);
        return false;
    }
    op_init_transfer(op, end, request->length, request->id);
    return true;
}

static struct op *serve(struct engine *engine, const struct request *request, enum op_role role)
{
    struct op *const op = op_create(engine, role, WEFT_EVENT_NOTICE, request->peer);
    if (!op || (is_on_gpu(request) && !op_set_gpu_region(op, request->region))) {
        if (op)
            op_free(engine, op);
        send_reply(request->peer, request->id, WEFT_ERR_MEMORY, 0, NO_DATA);
        return NULL;
    }
    op->finish = finish;
    op->region = request->region;
    op->region->users++;
    request->peer->served++;
    op->part = (struct iovec){request->at, request->length};
    op->length = op->event.length = op->event.full_length = request->length;
    op->event.tag = request->key;
    return op;
}

static bool on_put(struct engine *engine, struct flow *flow, struct request *request,
                   struct record *record)
{
    const bool whole = record->flags & RECORD_INLINE, notify = record->flags & RECORD_NOTIFY;
    request->length = read_number(&record->body, WORD);
    const uint64_t immediate = read_number(&record->body, WORD);
    if (record->body.overrun || record->body.left != (whole ? request->length : 0) ||
        notify > flow_rx_credit(flow, CREDIT_RTS))
        return false;
    struct op *const sink =
        check(engine, request, WEFT_ACCESS_PUT, 1) ? serve(engine, request, OP_PUT_SINK) : NULL;
    if (notify)
        flow_charge(flow, CREDIT_RTS, 1, sink != NULL);
    if (!sink)
        return true;
    sink->flags |= notify ? WEFT_NOTIFY : 0;
    sink->event.value = immediate;
    sink->event.flags = WEFT_IMMEDIATE;
    if (whole && is_on_gpu(request)) {
        if (set_up_transfer(sink, OP_SINK, request))
            sink_write(flow->session, &sink->transfer, record->body.at);
        return true;
    }
    if (whole)
        scatter(sink->parts, record->body.at, request->length);
    rendezvous_start(sink, whole ? 0 : request->length, request->id, false);
    return true;
}

/* Only memory with WEFT_ACCESS_STEADY goes by zero-copy sends: others may be writing the rest. */
static bool on_get(struct engine *engine, struct flow *flow, struct request *request,
                   struct record *record)
{
    request->length = read_number(&record->body, WORD);
    const uint32_t epoch = (uint32_t)read_number(&record->body, WORD);
    const struct cts cts = {0, epoch, record->flags & RECORD_MAY_FETCH, record_rest(record),
                            record->flags & RECORD_MAY_MAP};
    if (record->body.overrun)
        return false;
    if (!check(engine, request, WEFT_ACCESS_GET, 1))
        return true;
    if (request->length <= GET_INLINE_MAX && !is_on_gpu(request)) {
        send_reply(request->peer, request->id, WEFT_OK, 0,
                   (struct iovec){request->at, request->length});
        return true;
    }
    struct op *const source = serve(engine, request, OP_GET_SOURCE);
    if (!source || !set_up_transfer(source, OP_SOURCE, request))
        return true;
    if (request->length <= GET_INLINE_MAX) {
        gpu_read_ahead(source->gpu, 0, request->length, 1, true); /* op_on_gpu_change() replies */
        return true;
    }
    source->transfer.immutable = request->region->access & WEFT_ACCESS_STEADY;
    source_start(flow, &source->transfer, &cts);
    if (epoch != session_epoch(flow->session))
        source_request_cts(flow->session, &source->transfer);
    return true;
}

static uint64_t apply32(_Atomic uint32_t *word, weft_atomic_op op, uint32_t operand,
                        uint32_t compare)
{
    if (op == WEFT_ADD32)
        return atomic_fetch_add(word, operand);
    if (op == WEFT_SWAP32)
        return atomic_exchange(word, operand);
    atomic_compare_exchange_strong(word, &compare, operand);
    return compare;
}

static uint64_t apply64(_Atomic uint64_t *word, weft_atomic_op op, uint64_t operand,
                        uint64_t compare)
{
    if (op == WEFT_ADD64)
        return atomic_fetch_add(word, operand);
    if (op == WEFT_SWAP64)
        return atomic_exchange(word, operand);
    atomic_compare_exchange_strong(word, &compare, operand);
    return compare;
}

static bool on_atomic(struct engine *engine, struct request *request, struct record *record)
{
    const weft_atomic_op op = (weft_atomic_op)record->flags;
    const uint64_t operand = read_number(&record->body, WORD);
    const uint64_t compare = read_number(&record->body, WORD);
    request->length = atomic_width(op);
    if (record->body.overrun)
        return false;
    if (op < WEFT_ADD32 || op > WEFT_COMPARE_SWAP64) {
        send_reply(request->peer, request->id, WEFT_ERR_UNSUPPORTED, 0, NO_DATA);
    } else if (check(engine, request, WEFT_ACCESS_ATOMIC, request->length)) {
        void *const word = request->region->base + request->offset;
        const uint64_t found = request->length == sizeof(uint32_t)
                                   ? apply32(word, op, (uint32_t)operand, (uint32_t)compare)
                                   : apply64(word, op, operand, compare);
        send_reply(request->peer, request->id, WEFT_OK, found, NO_DATA);
    }
    return true;
}

bool target_on_record(struct peer *peer, struct record *record)
{
    struct request request = {.peer = peer, .id = record->word};
    struct channel *const channel = channel_for_record(peer, RMA_CHANNEL);
    request.wants_rkey = record->type != RECORD_ATOMIC && (record->flags & RECORD_WANTS_RKEY);
    request.key = read_number(&record->body, WORD);
    request.offset = read_number(&record->body, WORD);
    /* A peer that keeps to IN_FLIGHT_MAX and sends acks stays far below both bounds. */
    if (!channel || peer->served > 4 * IN_FLIGHT_MAX ||
        session_unacked_bytes(peer->session) > (size_t)256 * LOG_WINDOW)
        return false;
    if (record->type == RECORD_PUT)
        return on_put(peer->engine, &channel->flow, &request, record);
    return record->type == RECORD_GET ? on_get(peer->engine, &channel->flow, &request, record)
                                      : on_atomic(peer->engine, &request, record);
}
