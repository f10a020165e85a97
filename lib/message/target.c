/* Regions, and serving the puts, gets and atomics that peers aim at them. */
#include <inttypes.h>
#include <stdatomic.h>

#include "message/engine.h"

int region_register(struct engine *engine, void *base, size_t length, uint32_t access,
                    weft_key requested, weft_key *key)
{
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
        *key = engine->next_key++;
    *region = (struct region){.base = base, .length = length, .access = access};
    list_init(&region->grants);
    index_add(&engine->regions, pool, &region->by_key, (struct index_key){*key, 0});
    return WEFT_OK;
}

void regions_destroy(struct engine *engine)
{
    struct index *const regions = &engine->regions;
    for (size_t i = 0; regions->keys > 0; i++) {
        while (regions->buckets[i]) {
            struct region *const region = CONTAINER_OF(regions->buckets[i], struct region, by_key);
            index_remove(regions, &region->by_key);
            pool_release(&engine->base->pool, region, sizeof *region);
        }
    }
    index_destroy(regions, &engine->base->pool);
}

static void leave_region(struct op *op)
{
    if (op->region)
        op->region->users--;
    op->region = NULL;
}

/* A put that has landed whole has been told so, and only its notice still waits for the confirm. */
static void evict(struct engine *engine, struct op *op)
{
    if (op->role == OP_PUT_SINK && op->transfer.done == op->transfer.length) {
        leave_region(op);
        return;
    }
    decline(op->peer, op->transfer.remote_id, WEFT_ERR_KEY);
    op->event.status = WEFT_ERR_KEY;
    op_finish(engine, op);
}

int region_deregister(struct engine *engine, weft_key key)
{
    struct region *const region = region_find(engine, key);
    if (!region)
        return FAIL(WEFT_ERR_KEY,
                    "no region here has the key 0x%" PRIx64 ". Deregister each key once, on the "
                    "endpoint that made it.",
                    key);
    for (uint32_t i = 0; i < engine->ops.count && region->users > 0; i++) {
        struct op *const op = engine->ops.slots[i].object;
        if (op && (op->role == OP_PUT_SINK || op->role == OP_GET_SOURCE) && op->region == region)
            evict(engine, op);
    }
    direct_revoke(engine, key, region);
    index_remove(&engine->regions, &region->by_key);
    pool_release(&engine->base->pool, region, sizeof *region);
    return WEFT_OK;
}

/* What every request begins with, and where that points once it is checked. */
struct aim {
    struct peer *peer;
    uint64_t id;
    weft_key key;
    uint64_t offset, length;
    struct region *region;
    uint8_t *at;
    bool wants_key;
};

/* Refuses the request unless it is sound. */
static bool check(struct engine *engine, struct aim *aim, uint32_t access, size_t alignment)
{
    struct region *const region = region_find(engine, aim->key);
    int status = WEFT_OK;
    if (aim->peer->removed)
        status = WEFT_ERR_PEER_LEFT;
    else if (!region)
        status = WEFT_ERR_KEY;
    else if (!(region->access & access))
        status = WEFT_ERR_ACCESS;
    else if (aim->offset > region->length || aim->length > region->length - aim->offset ||
             ((uintptr_t)region->base + aim->offset) % alignment != 0)
        status = WEFT_ERR_RANGE;
    if (status != WEFT_OK) {
        reply(aim->peer, aim->id, status, region ? region->length : 0, (struct iovec){NULL, 0});
        return false;
    }
    engine->sessions.chatter |= aim->length <= GET_INLINE_MAX;
    if (aim->wants_key)
        direct_grant(engine, aim->peer, aim->key, region);
    aim->region = region;
    aim->at = aim->length ? region->base + aim->offset : NULL;
    return true;
}

static struct op *serve(struct engine *engine, const struct aim *aim, enum op_role role)
{
    struct op *const op = op_create(engine, role, WEFT_EVENT_NOTICE, aim->peer);
    if (!op) {
        decline(aim->peer, aim->id, WEFT_ERR_MEMORY);
        return NULL;
    }
    op->region = aim->region;
    op->region->users++;
    aim->peer->served++;
    op->part = (struct iovec){aim->at, aim->length};
    op->length = op->event.length = op->event.full_length = aim->length;
    op->event.tag = aim->key;
    return op;
}

static void release_notice(struct peer *peer)
{
    struct lane *const lane = lane_find(&peer->session, ONE_SIDED_CHANNEL);
    lane_release(lane, CURRENCY_ENVELOPES, 1);
}

void notice_polled(struct engine *engine, const struct op *notice)
{
    struct peer *const peer = engine->peers[notice->event.peer];
    if (peer)
        release_notice(peer);
}

void target_finished(struct engine *engine, struct op *op)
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

static bool on_put(struct engine *engine, struct lane *lane, struct aim *aim, struct record *record)
{
    const bool whole = record->flags & RECORD_INLINE, notify = record->flags & RECORD_NOTIFY;
    aim->length = read_number(&record->body, WORD);
    const uint64_t immediate = read_number(&record->body, WORD);
    if (record->body.overrun || record->body.left != (whole ? aim->length : 0) ||
        !lane_is_covered(lane, CURRENCY_ENVELOPES, notify))
        return false;
    struct op *const sink =
        check(engine, aim, WEFT_ACCESS_PUT, 1) ? serve(engine, aim, OP_PUT_SINK) : NULL;
    if (notify)
        lane_charge(lane, CURRENCY_ENVELOPES, 1, sink != NULL);
    if (!sink)
        return true;
    sink->flags = notify ? WEFT_NOTIFY : 0;
    sink->event.value = immediate;
    sink->event.flags = WEFT_IMMEDIATE;
    if (whole)
        scatter(sink->parts, record->body.at, aim->length);
    transfer_pull(engine, sink, whole ? 0 : aim->length, aim->id, false);
    return true;
}

/* Only steady memory is lent: others may be writing the rest. */
static bool on_get(struct engine *engine, struct lane *lane, struct aim *aim, struct record *record)
{
    aim->length = read_number(&record->body, WORD);
    const uint32_t epoch = (uint32_t)read_number(&record->body, WORD);
    const struct pull pull = {
        0, epoch, record->flags & RECORD_MAY_FETCH, {(void *)record->body.at, record->body.left}};
    if (record->body.overrun)
        return false;
    if (!check(engine, aim, WEFT_ACCESS_GET, 1))
        return true;
    if (aim->length <= GET_INLINE_MAX) {
        reply(aim->peer, aim->id, WEFT_OK, 0, (struct iovec){aim->at, aim->length});
        return true;
    }
    struct op *const source = serve(engine, aim, OP_GET_SOURCE);
    if (source && op_enlist(engine, source)) {
        op_prepare_transfer(source, aim->length, aim->id);
        source->flags |= OP_SOURCE;
        source->transfer.of_get = true;
        source->transfer.may_lend = aim->region->access & WEFT_ACCESS_STEADY;
        bulk_start(lane, &source->transfer, &pull);
        if (epoch != lane->session->contact.epoch)
            copy_ask_for_pull(lane->session, &source->transfer);
    } else if (source) {
        decline(aim->peer, aim->id, WEFT_ERR_MEMORY);
        op_fail_memory(engine, source);
    }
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

static bool on_atomic(struct engine *engine, struct aim *aim, struct record *record)
{
    const weft_atomic_op op = (weft_atomic_op)record->flags;
    const uint64_t operand = read_number(&record->body, WORD);
    const uint64_t compare = read_number(&record->body, WORD);
    aim->length = atomic_width(op);
    if (record->body.overrun)
        return false;
    if (op < WEFT_ADD32 || op > WEFT_COMPARE_SWAP64) {
        decline(aim->peer, aim->id, WEFT_ERR_UNSUPPORTED);
    } else if (check(engine, aim, WEFT_ACCESS_ATOMIC, aim->length)) {
        void *const word = aim->region->base + aim->offset;
        const uint64_t found = aim->length == sizeof(uint32_t)
                                   ? apply32(word, op, (uint32_t)operand, (uint32_t)compare)
                                   : apply64(word, op, operand, compare);
        reply(aim->peer, aim->id, WEFT_OK, found, (struct iovec){NULL, 0});
    }
    return true;
}

bool target_on_record(struct engine *engine, struct peer *peer, struct record *record)
{
    struct aim aim = {.peer = peer, .id = record->word};
    struct lane *const lane = lane_find(&peer->session, ONE_SIDED_CHANNEL);
    aim.wants_key = record->type != RECORD_ATOMIC && (record->flags & RECORD_WANTS_KEY);
    aim.key = read_number(&record->body, WORD);
    aim.offset = read_number(&record->body, WORD);
    if (!lane) {
        session_fail_memory(&peer->session);
        return true;
    }
    /* Far more than a peer can bring about that keeps to the limit and acknowledges. */
    if (peer->served > 4 * IN_FLIGHT_MAX || peer->session.log_bytes > (size_t)256 * LOG_WINDOW)
        return false;
    if (record->type == RECORD_PUT)
        return on_put(engine, lane, &aim, record);
    return record->type == RECORD_GET ? on_get(engine, lane, &aim, record)
                                      : on_atomic(engine, &aim, record);
}
