/* A rail's send queue, which takes chains of requests with one doorbell for each, and a link's
 * bytes. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs.h"

enum {
    SIGNAL_EVERY = 16,
    /* The rest are kept for the close message, and for two messages about each further rail. */
    SEND_SLOTS = SEND_DEPTH - 1 - 2 * (RAILS_MAX - 1),
};

/* A link may hold at most a quarter as many buffers as are free, so that stopped peers cannot take
 * them all. */
uint8_t *buffer_take(struct verbs_link *link)
{
    struct buffers *const buffers = &link->device->buffers;
    if (link->buffers * 4 >= buffers->free_count)
        return NULL;
    link->buffers++;
    return buffers->free[--buffers->free_count];
}

static void wake_starved(struct device *device)
{
    device->buffers.starved = false;
    for (size_t i = 0; i < RAIL_BUCKETS; i++)
        LIST_EACH (node, &device->rails[i]) {
            struct verbs_link *const link = CONTAINER_OF(node, struct rail, node)->link;
            if (link->blocked)
                link_set_due(link);
        }
}

void buffer_give(struct verbs_link *link, uint8_t *buffer)
{
    struct buffers *const buffers = &link->device->buffers;
    link->buffers--;
    buffers->free[buffers->free_count++] = buffer;
    if (buffers->starved)
        wake_starved(link->device);
}

/* Fills in what every request has. An lkey is not needed for IBV_SEND_INLINE. */
static inline void prepare(struct rail *rail, struct ibv_send_wr *request, struct ibv_sge *part,
                           enum ibv_wr_opcode opcode, unsigned flags)
{
    if (++rail->posted - rail->signalled >= SIGNAL_EVERY || (flags & IBV_SEND_SIGNALED)) {
        rail->signalled = rail->posted;
        flags |= IBV_SEND_SIGNALED;
    }
    request->wr_id = rail->posted;
    request->next = NULL;
    request->sg_list = part;
    request->num_sge = part != NULL;
    request->opcode = opcode;
    request->send_flags = flags;
}

static inline bool post(struct rail *rail, struct ibv_send_wr *requests)
{
    struct ibv_send_wr *refused;
    const int error = ibv_post_send(rail->pair, requests, &refused);
    if (error)
        rail_fail(rail, EIO, "the device refused a request", "See the kernel's log");
    return !error;
}

void chain_start(struct chain *chain, struct rail *rail)
{
    chain->rail = rail;
    chain->count = 0;
    chain->holds = false;
}

void chain_post(struct chain *chain)
{
    if (chain->count == 0)
        return;
    if (chain->holds) {
        chain->requests[chain->count - 1].send_flags |= IBV_SEND_SIGNALED;
        chain->rail->signalled = chain->rail->posted;
    }
    post(chain->rail, chain->requests);
    chain_start(chain, chain->rail);
}

struct ibv_send_wr *chain_add(struct chain *chain, enum ibv_wr_opcode opcode, unsigned flags,
                              struct ibv_sge part, struct slot slot)
{
    struct rail *const rail = chain->rail;
    if (chain->count == CHAIN_MAX)
        chain_post(chain);
    struct ibv_send_wr *const request = &chain->requests[chain->count];
    chain->parts[chain->count] = part;
    rail->slots[rail->posted % SEND_DEPTH] = slot;
    prepare(rail, request, &chain->parts[chain->count], opcode, flags);
    if (chain->count++ > 0)
        request[-1].next = request;
    chain->holds |= slot.buffer || slot.transfer;
    return request;
}

void chain_add_scratch(struct chain *chain, enum ibv_wr_opcode opcode, uint32_t length,
                       struct slot slot)
{
    const struct rail *const rail = chain->rail;
    const struct queues *const queues = &rail->device->queues;
    struct ibv_send_wr *const request = chain_add(
        chain, opcode, IBV_SEND_SIGNALED,
        (struct ibv_sge){(uintptr_t)queues->scratch, length, queues->scratch_region->lkey}, slot);
    request->wr.rdma.remote_addr = rail->peer.scratch;
    request->wr.rdma.rkey = rail->peer.scratch_key;
}

/* ---- Bytes ---- */

/* Returns how many bytes it added. With no buffer to be had, they go inline a few at a time. */
static size_t add_send(struct chain *chain, struct cursor *at)
{
    struct verbs_link *const link = chain->rail->link;
    uint8_t *const buffer = buffer_take(link);
    if (buffer) {
        const uint32_t length = (uint32_t)cursor_gather(at, buffer, BUFFER_SIZE);
        chain_add(chain, IBV_WR_SEND, 0,
                  (struct ibv_sge){(uintptr_t)buffer, length, buffer_key(link->device, buffer)},
                  (struct slot){.buffer = buffer});
        return length;
    }
    if (link->buffers > 0)
        return 0;
    if (link->first.inline_max == 0) {
        link->device->buffers.starved = true;
        return 0;
    }
    const struct iovec fragment = cursor_take(at, link->first.inline_max);
    chain_add(chain, IBV_WR_SEND, IBV_SEND_INLINE,
              (struct ibv_sge){(uintptr_t)fragment.iov_base, (uint32_t)fragment.iov_len, 0},
              (struct slot){0});
    return fragment.iov_len;
}

NOINLINE static size_t send_in_fragments(struct verbs_link *link, const struct iovec *parts,
                                         size_t count)
{
    struct cursor at = {parts, parts + count, 0};
    struct chain chain;
    size_t taken = 0;
    chain_start(&chain, &link->first);
    for (size_t added = 1; added > 0 && cursor_has_more(&at); taken += added)
        added = link->state == LINK_OPEN && in_flight(&link->first) < SEND_SLOTS
                    ? add_send(&chain, &at)
                    : 0;
    chain_post(&chain);
    link->blocked = cursor_has_more(&at);
    return taken;
}

size_t verbs_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                  uint32_t flags)
{
    struct verbs_link *const link = (struct verbs_link *)handle;
    (void)self;
    (void)flags;
    if (count != 1 || parts->iov_len == 0 || parts->iov_len > link->first.inline_max ||
        link->state != LINK_OPEN || in_flight(&link->first) >= SEND_SLOTS)
        return send_in_fragments(link, parts, count);
    struct ibv_sge part = {(uintptr_t)parts->iov_base, (uint32_t)parts->iov_len, 0};
    struct ibv_send_wr request;
    prepare(&link->first, &request, &part, IBV_WR_SEND, IBV_SEND_INLINE);
    post(&link->first, &request);
    return part.length;
}

bool transmit_control(struct verbs_link *link, enum control kind, const void *body, size_t length)
{
    struct ibv_sge part = {(uintptr_t)body, (uint32_t)length, 0};
    struct ibv_send_wr request = {.imm_data = htobe32(kind)};
    prepare(&link->first, &request, body ? &part : NULL, IBV_WR_SEND_WITH_IMM,
            IBV_SEND_SIGNALED | (body ? IBV_SEND_INLINE : 0));
    return post(&link->first, &request);
}
