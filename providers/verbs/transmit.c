/* A link's send queue: bytes and copies go in as chains of requests, one doorbell for each. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs.h"

enum {
    CHAIN_MAX = 16,
    SIGNAL_EVERY = 16,
    SEND_SLOTS = SEND_DEPTH - 1, /* the last is kept for the close message */
    COPY_SLOTS = SEND_DEPTH - 16,
    COPYING_MAX = 4 << 20, /* bounds what a small message waits behind */
    STAGE_MAX = 32 << 10,  /* up to here, copying is taken to be cheaper than registering */
};

struct chain {
    struct verbs_link *link;
    uint32_t count;
    bool holds; /* a buffer or a copy, which only a signalled completion frees */
    struct ibv_send_wr requests[CHAIN_MAX];
    struct ibv_sge parts[CHAIN_MAX];
};

static uint32_t in_flight(const struct verbs_link *link)
{
    return link->posted - link->completed;
}

/* A link may hold at most a quarter as many buffers as are free, so that stopped peers cannot take
 * them all. */
static uint8_t *buffer_take(struct verbs_link *link)
{
    struct device *const device = link->device;
    if (link->buffers * 4 >= device->free_count)
        return NULL;
    link->buffers++;
    return device->free[--device->free_count];
}

static void wake_starved(struct device *device)
{
    device->starved = false;
    for (size_t i = 0; i < LINK_BUCKETS; i++)
        LIST_EACH (node, &device->links[i]) {
            struct verbs_link *const link = CONTAINER_OF(node, struct verbs_link, node);
            if (link->blocked)
                link_set_due(link);
        }
}

static void buffer_give(struct verbs_link *link, uint8_t *buffer)
{
    struct device *const device = link->device;
    link->buffers--;
    device->free[device->free_count++] = buffer;
    if (device->starved)
        wake_starved(device);
}

/* Fills in what every request has. An lkey is not needed for IBV_SEND_INLINE. */
static inline void prepare(struct verbs_link *link, struct ibv_send_wr *request,
                           struct ibv_sge *part, enum ibv_wr_opcode opcode, unsigned flags)
{
    if (++link->posted - link->signalled >= SIGNAL_EVERY || (flags & IBV_SEND_SIGNALED)) {
        link->signalled = link->posted;
        flags |= IBV_SEND_SIGNALED;
    }
    request->wr_id = link->posted;
    request->next = NULL;
    request->sg_list = part;
    request->num_sge = part != NULL;
    request->opcode = opcode;
    request->send_flags = flags;
}

static inline bool post(struct verbs_link *link, struct ibv_send_wr *requests)
{
    struct ibv_send_wr *refused;
    const int error = ibv_post_send(link->pair, requests, &refused);
    if (error)
        link_fail(link, EIO, "the device refused a request", "See the kernel's log");
    return !error;
}

static void chain_start(struct chain *chain, struct verbs_link *link)
{
    chain->link = link;
    chain->count = 0;
    chain->holds = false;
}

static void chain_post(struct chain *chain)
{
    if (chain->count == 0)
        return;
    if (chain->holds) {
        chain->requests[chain->count - 1].send_flags |= IBV_SEND_SIGNALED;
        chain->link->signalled = chain->link->posted;
    }
    post(chain->link, chain->requests);
    chain_start(chain, chain->link);
}

static struct ibv_send_wr *chain_add(struct chain *chain, enum ibv_wr_opcode opcode, unsigned flags,
                                     struct ibv_sge part, struct slot slot)
{
    struct verbs_link *const link = chain->link;
    if (chain->count == CHAIN_MAX)
        chain_post(chain);
    struct ibv_send_wr *const request = &chain->requests[chain->count];
    chain->parts[chain->count] = part;
    link->slots[link->posted % SEND_DEPTH] = slot;
    prepare(link, request, &chain->parts[chain->count], opcode, flags);
    if (chain->count++ > 0)
        request[-1].next = request;
    chain->holds |= slot.buffer || slot.copying;
    return request;
}

/* ---- Bytes ---- */

/* Returns how many bytes it added. With no buffer to be had, they go inline a few at a time. */
static size_t add_send(struct chain *chain, struct cursor *at)
{
    struct verbs_link *const link = chain->link;
    uint8_t *const buffer = buffer_take(link);
    if (buffer) {
        const uint32_t length = (uint32_t)cursor_gather(at, buffer, BUFFER_SIZE);
        chain_add(chain, IBV_WR_SEND, 0,
                  (struct ibv_sge){(uintptr_t)buffer, length, link->device->region->lkey},
                  (struct slot){.buffer = buffer});
        return length;
    }
    if (link->buffers > 0)
        return 0;
    if (link->inline_max == 0) {
        link->device->starved = true;
        return 0;
    }
    const struct iovec fragment = cursor_take(at, link->inline_max);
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
    chain_start(&chain, link);
    for (size_t added = 1; added > 0 && cursor_has_more(&at); taken += added)
        added =
            link->state == LINK_OPEN && in_flight(link) < SEND_SLOTS ? add_send(&chain, &at) : 0;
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
    if (count != 1 || parts->iov_len == 0 || parts->iov_len > link->inline_max ||
        link->state != LINK_OPEN || in_flight(link) >= SEND_SLOTS)
        return send_in_fragments(link, parts, count);
    struct ibv_sge part = {(uintptr_t)parts->iov_base, (uint32_t)parts->iov_len, 0};
    struct ibv_send_wr request;
    prepare(link, &request, &part, IBV_WR_SEND, IBV_SEND_INLINE);
    post(link, &request);
    return part.length;
}

bool transmit_close(struct verbs_link *link, enum close_kind kind)
{
    struct ibv_send_wr request = {.imm_data = htobe32(kind)};
    prepare(link, &request, NULL, IBV_WR_SEND_WITH_IMM, IBV_SEND_SIGNALED);
    return post(link, &request);
}

/* ---- Copies ---- */

static void transfer_free(struct verbs_link *link, struct transfer *transfer)
{
    const struct weft_core *const core = link->device->verbs->core;
    if (transfer->registration)
        registration_return(transfer->registration);
    core->release(core, transfer, sizeof *transfer);
}

static void transfer_end(struct verbs_link *link, struct transfer *transfer)
{
    const uint64_t token = transfer->token;
    const int error = transfer->error;
    transfer_free(link, transfer);
    link->device->verbs->core->copied(&link->link, token, error);
}

/* Returns false if the transfer has to wait for a buffer, or has failed. It can fail only with no
 * fragment in flight, since a link that holds buffers waits for those instead of registering. */
static bool add_fragment(struct chain *chain, struct transfer *transfer)
{
    struct verbs_link *const link = chain->link;
    struct device *const device = link->device;
    const bool inlined = transfer->write && transfer->left <= link->inline_max;
    struct slot slot = {0};
    if (!inlined && !transfer->registration && !registration_borrow(device, transfer)) {
        const bool small = transfer->left <= STAGE_MAX;
        slot.buffer = small ? buffer_take(link) : NULL;
        if (!slot.buffer && ((small && link->buffers > 0) || !registration_make(device, transfer)))
            return false;
    }
    slot.copying = (uint32_t)MIN(transfer->left, slot.buffer ? BUFFER_SIZE : link->fragment_max);
    slot.ends = slot.copying == transfer->left ? transfer : NULL;
    struct ibv_sge part = {(uintptr_t)transfer->local, slot.copying, 0};
    if (slot.buffer) {
        part = (struct ibv_sge){(uintptr_t)slot.buffer, slot.copying, device->region->lkey};
        if (transfer->write)
            memcpy(slot.buffer, transfer->local, slot.copying);
        else
            slot.unstage = transfer->local;
    } else if (!inlined) {
        part.lkey = transfer->registration->region->lkey;
    }
    const unsigned flags = inlined ? IBV_SEND_INLINE : slot.buffer ? 0 : IBV_SEND_SIGNALED;
    struct ibv_send_wr *const request =
        chain_add(chain, transfer->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, flags, part, slot);
    request->wr.rdma.remote_addr = transfer->remote;
    request->wr.rdma.rkey = (uint32_t)transfer->rkey;
    transfer->local += slot.copying;
    transfer->remote += slot.copying;
    transfer->left -= slot.copying;
    link->copying += slot.copying;
    return true;
}

static void start_copies(struct verbs_link *link)
{
    struct chain chain;
    chain_start(&chain, link);
    while (!list_empty(&link->waiting) && link->state == LINK_OPEN &&
           in_flight(link) < COPY_SLOTS && link->copying < COPYING_MAX) {
        struct transfer *const transfer = CONTAINER_OF(link->waiting.next, struct transfer, node);
        if (!add_fragment(&chain, transfer) && !transfer->error)
            break;
        if (transfer->left == 0 || transfer->error)
            list_remove(&transfer->node);
        if (transfer->error) {
            list_append(&link->refused, &transfer->node);
            link_set_due(link);
        }
    }
    chain_post(&chain);
}

int verbs_copy(void *self, struct weft_link *handle, const struct weft_copy *copy)
{
    const struct weft_core *const core = ((const struct verbs *)self)->core;
    struct verbs_link *const link = (struct verbs_link *)handle;
    struct transfer wanted = {
        .local = copy->local, .left = copy->length, .write = copy->write, .token = copy->token};
    const int error =
        link->state == LINK_OPEN ? key_resolve(copy, &wanted.remote, &wanted.rkey) : ENOTCONN;
    if (error)
        return -error;
    struct transfer *const transfer = core->allocate(core, sizeof *transfer);
    if (!transfer)
        return -ENOMEM;
    *transfer = wanted;
    list_append(&link->waiting, &transfer->node);
    start_copies(link);
    return 0;
}

/* ---- Completions ---- */

/* Empties the oldest slot, and returns the transfer that it ends, if any. */
static struct transfer *retire(struct verbs_link *link, bool succeeded)
{
    struct slot *const oldest = &link->slots[link->completed++ % SEND_DEPTH];
    if (!oldest->buffer && !oldest->copying)
        return NULL;
    const struct slot slot = *oldest;
    *oldest = (struct slot){0};
    link->copying -= slot.copying;
    if (slot.buffer && slot.unstage && succeeded)
        memcpy(slot.unstage, slot.buffer, slot.copying);
    if (slot.buffer)
        buffer_give(link, slot.buffer);
    return slot.ends;
}

void transmit_completed(struct verbs_link *link, uint32_t number)
{
    if (number - link->completed > in_flight(link))
        return;
    while (link->completed != number) {
        struct transfer *const ended = retire(link, true);
        if (ended)
            transfer_end(link, ended);
    }
    if (link->state == LINK_OPEN)
        transmit_resume(link);
    else if (in_flight(link) == 0)
        link_stop_lingering(link);
}

/* Copies go first, and leave some slots for bytes, so neither starves the other. */
void transmit_resume(struct verbs_link *link)
{
    while (!list_empty(&link->refused))
        transfer_end(link, CONTAINER_OF(list_shift(&link->refused), struct transfer, node));
    if (!list_empty(&link->waiting))
        start_copies(link);
    if (link->blocked && link->state == LINK_OPEN) {
        link->blocked = false;
        link->device->verbs->core->link_writable(&link->link);
    }
}

void transmit_abandon(struct verbs_link *link)
{
    link->blocked = false;
    while (in_flight(link) > 0) {
        struct transfer *const ended = retire(link, false);
        if (ended)
            transfer_free(link, ended);
    }
    while (!list_empty(&link->waiting))
        transfer_free(link, CONTAINER_OF(list_shift(&link->waiting), struct transfer, node));
    while (!list_empty(&link->refused))
        transfer_free(link, CONTAINER_OF(list_shift(&link->refused), struct transfer, node));
}
