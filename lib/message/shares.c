/* Which peers may have mapped an allocation of GPU memory, and getting them to close it.
 *
 * CUDA forbids freeing an allocation that another process has mapped. So only memory in a region is
 * shared, and deregistering an allocation's last region waits for the peers' answers. Neither side
 * says goodbye while a mapping between the two is open. */
#include <stdio.h>

#include "message/internal.h"

/* One peer has been given one allocation. */
struct share {
    struct index_entry entry; /* until it is revoked */
    struct list node;         /* in the engine's `shares`, and then in `revoked_shares` */
    struct peer *peer;
    struct gpu_allocation allocation;
};

/* An unmap record that has yet to be answered. */
struct unmap_request {
    struct list node;
    struct peer *peer;
    uint8_t name[GPU_NAME_SIZE];
};

static struct share *share_at(const struct list *node)
{
    return CONTAINER_OF(node, struct share, node);
}

/* With no peer, it finds the allocation's regions. */
static struct index_key key_of(uint64_t allocation, const struct peer *peer)
{
    return (struct index_key){allocation, peer ? (uint64_t)peer->number + 1 : 0};
}

static struct share *find(const struct peer *peer, uint64_t allocation)
{
    struct index_entry *const entry =
        index_first(&peer->engine->allocations, key_of(allocation, peer));
    return entry ? CONTAINER_OF(entry, struct share, entry) : NULL;
}

static void send_name(const struct peer *peer, enum record_type type,
                      const uint8_t name[GPU_NAME_SIZE])
{
    session_control(peer->session, (struct record){.type = (uint8_t)type}, NULL, 0,
                    (struct iovec){(void *)name, GPU_NAME_SIZE});
}

/* ---- The owner of the memory ---- */

void shares_add_region(struct engine *engine, struct region *region)
{
    index_add(&engine->allocations, &engine->base->pool, &region->by_allocation,
              key_of(region->gpu.allocation.id, NULL));
}

bool share_note(struct peer *peer, struct transfer *source)
{
    struct engine *const engine = peer->engine;
    const struct op *const op = CONTAINER_OF(source, struct op, transfer);
    const struct region *const region = region_find(engine, op->local_region);
    if (peer->removed || !region || !region->gpu.device || !region_holds(region, op->parts[0]))
        return false;
    if (find(peer, region->gpu.allocation.id))
        return true;
    struct share *const share = pool_allocate(&engine->base->pool, sizeof *share);
    if (!share)
        return false;
    share->peer = peer;
    share->allocation = region->gpu.allocation;
    list_append(&engine->shares, &share->node);
    index_add(&engine->allocations, &engine->base->pool, &share->entry,
              key_of(share->allocation.id, peer));
    return true;
}

static void mark_revoked(struct share *share)
{
    struct engine *const engine = share->peer->engine;
    index_remove(&engine->allocations, &share->entry);
    list_remove(&share->node);
    list_append(&engine->revoked_shares, &share->node);
}

static void revoke_share(struct share *share)
{
    uint8_t name[GPU_NAME_SIZE];
    mark_revoked(share);
    gpu_write_name(name, share->allocation.id);
    send_name(share->peer, RECORD_UNMAP, name);
}

static void destroy_revoked(struct share *share)
{
    list_remove(&share->node);
    pool_release(&share->peer->engine->base->pool, share, sizeof *share);
}

/* A peer that read its share only after it had answered would map the memory again. */
static void withdraw_unread(const struct engine *engine, const struct peer *peer,
                            const struct region *region)
{
    for (uint32_t i = 0; i < engine->ops.count; i++) {
        struct op *const op = engine->ops.slots[i].object;
        if (op && (op->flags & OP_SOURCE) && op->transfer.by_mapping &&
            (peer ? op->peer == peer : op->local_region == region->key))
            source_withdraw_share(op->peer->session, &op->transfer);
    }
}

void shares_remove_region(struct engine *engine, struct region *region)
{
    const uint64_t allocation = region->gpu.allocation.id;
    index_remove(&engine->allocations, &region->by_allocation);
    if (list_empty(&engine->shares))
        return;
    withdraw_unread(engine, NULL, region);
    if (index_first(&engine->allocations, key_of(allocation, NULL)))
        return;
    SESSIONS_EACH (number, engine->sessions) {
        const struct peer *const peer = sessions_find(engine->sessions, number);
        struct share *const share = peer ? find(peer, allocation) : NULL;
        if (share)
            revoke_share(share);
    }
}

/* A peer in this process maps nothing, and says so unasked. */
static void on_unmapped(struct peer *peer, uint64_t allocation)
{
    LIST_EACH (node, &peer->engine->revoked_shares) {
        if (share_at(node)->peer == peer && share_at(node)->allocation.id == allocation) {
            destroy_revoked(share_at(node));
            session_retry_pending(peer->session);
            return;
        }
    }
    struct share *const share = find(peer, allocation);
    if (share) {
        mark_revoked(share);
        destroy_revoked(share);
    }
}

bool engine_awaits_unmapping(const struct engine *engine, const void *address, struct phrase *peer)
{
    LIST_EACH (node, &engine->revoked_shares) {
        const struct share *const share = share_at(node);
        if ((uintptr_t)address - (uintptr_t)share->allocation.base < share->allocation.size) {
            *peer = session_name(share->peer->session);
            return true;
        }
    }
    return false;
}

bool peer_owes_unmapping(const struct peer *peer)
{
    LIST_EACH (node, &peer->engine->revoked_shares)
        if (share_at(node)->peer == peer)
            return true;
    return false;
}

/* ---- The peer that maps it ---- */

static struct unmap_request *request_at(const struct list *node)
{
    return CONTAINER_OF(node, struct unmap_request, node);
}

static void request_destroy(struct unmap_request *request)
{
    list_remove(&request->node);
    pool_release(&request->peer->engine->base->pool, request, sizeof *request);
}

static void on_unmap(struct peer *peer, const uint8_t name[GPU_NAME_SIZE])
{
    struct engine *const engine = peer->engine;
    gpu_unmap(engine->gpu, peer->number, name);
    if (!gpu_is_unmapping(engine->gpu, peer->number, name)) {
        send_name(peer, RECORD_UNMAPPED, name);
        return;
    }
    struct unmap_request *const request = pool_allocate(&engine->base->pool, sizeof *request);
    if (!request) {
        session_fail_memory(peer->session);
        return;
    }
    request->peer = peer;
    memcpy(request->name, name, GPU_NAME_SIZE);
    list_append(&engine->unmap_requests, &request->node);
}

void shares_on_mapping_closed(void *owner, uint32_t number)
{
    struct engine *const engine = owner;
    const struct peer *const peer = sessions_find(engine->sessions, number);
    if (!peer)
        return;
    LIST_EACH (node, &engine->unmap_requests) {
        struct unmap_request *const request = request_at(node);
        if (request->peer != peer || gpu_is_unmapping(engine->gpu, number, request->name))
            continue;
        send_name(peer, RECORD_UNMAPPED, request->name);
        request_destroy(request);
    }
    if (peer_is_open(peer))
        session_retry_pending(peer->session);
}

/* ---- Both ---- */

bool shares_on_record(struct peer *peer, const struct record *record)
{
    if (record->body.left != GPU_NAME_SIZE)
        return false;
    if (record->type == RECORD_UNMAP)
        on_unmap(peer, record->body.at);
    else
        on_unmapped(peer, gpu_allocation_named(record->body.at));
    return true;
}

void shares_close(struct peer *peer)
{
    struct engine *const engine = peer->engine;
    gpu_unmap(engine->gpu, peer->number, NULL);
    if (!list_empty(&engine->shares))
        withdraw_unread(engine, peer, NULL);
    LIST_EACH (node, &engine->shares)
        if (share_at(node)->peer == peer)
            revoke_share(share_at(node));
}

bool shares_are_closing(const struct peer *peer)
{
    return peer_owes_unmapping(peer) || gpu_is_unmapping(peer->engine->gpu, peer->number, NULL);
}

/* Otherwise weft_close() would tell the program that it may free the memory. */
static void report_timeout(const struct peer *peer)
{
    struct engine *const engine = peer->engine;
    if (!engine->shutting_down || engine->shutdown_status != WEFT_OK ||
        session_status(peer->session) != WEFT_ERR_TIMEOUT || !peer_owes_unmapping(peer))
        return;
    engine->shutdown_status = WEFT_ERR_TIMEOUT;
    if (asprintf(&engine->shutdown_why,
                 "%s has not closed its mapping of that GPU memory within close_timeout. Do not "
                 "free the memory while that peer is stopped.",
                 session_name(peer->session).text) < 0)
        engine->shutdown_why = NULL;
}

void shares_end(struct peer *peer)
{
    report_timeout(peer);
    shares_close(peer);
    LIST_EACH (node, &peer->engine->revoked_shares)
        if (share_at(node)->peer == peer)
            destroy_revoked(share_at(node));
    LIST_EACH (node, &peer->engine->unmap_requests)
        if (request_at(node)->peer == peer)
            request_destroy(request_at(node));
}
