/* Copies, in fragments over a link's rails, and what a completed request sets free. */
#include <errno.h>
#include <string.h>

#include "verbs.h"

enum {
    COPY_SLOTS = SEND_DEPTH - 20,
    COPYING_MAX = 4 << 20, /* on a rail; bounds what a small message waits behind */
    STAGE_MAX = 32 << 10,  /* up to here, copying is taken to be cheaper than registering */
    STRIPE_ALIGNMENT = 4096,
    RAILS_AFTER = 4 << 20, /* so that a link which carries little has one queue pair */
};

static void transfer_free(struct verbs_link *link, struct transfer *transfer)
{
    const struct weft_core *const core = link->device->verbs->core;
    if (transfer->registration)
        registration_release(transfer->registration);
    core->release(core, transfer, sizeof *transfer);
}

static void transfer_end(struct verbs_link *link, struct transfer *transfer)
{
    const uint64_t token = transfer->token;
    const int error = transfer->error;
    transfer_free(link, transfer);
    link->device->verbs->core->copied(&link->link, token, error);
}

/* ---- Posting ---- */

static bool has_room(const struct rail *rail)
{
    return in_flight(rail) < COPY_SLOTS && rail->copying < COPYING_MAX;
}

/* The least busy of the rails that have room, or RAILS_MAX. */
static size_t choose_rail(const struct verbs_link *link, const struct transfer *transfer)
{
    size_t best = RAILS_MAX;
    for (size_t i = 0; transfer->rails >> i; i++)
        if ((transfer->rails >> i & 1) && has_room(link->rails[i]) &&
            (best == RAILS_MAX || link->rails[i]->copying < link->rails[best]->copying))
            best = i;
    return best;
}

/* A card acknowledges a write before it is in memory. Then a later send could overtake it by
 * another card, or a later write by relaxed ordering. No read overtakes it, so one follows. */
static void add_request(struct chain *chain, struct transfer *transfer, size_t rail, unsigned flags,
                        struct ibv_sge part, struct slot slot)
{
    const bool flushes = transfer->write && (rail > 0 || transfer->relaxed);
    struct ibv_send_wr *const request = chain_add(
        chain, transfer->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
        flushes ? flags & ~IBV_SEND_SIGNALED : flags, part, flushes ? (struct slot){0} : slot);
    request->wr.rdma.remote_addr = transfer->remote;
    request->wr.rdma.rkey = transfer->keys[rail];
    if (flushes)
        chain_add_scratch(chain, IBV_WR_RDMA_READ, 1, slot);
    transfer->local += slot.copying;
    transfer->remote += slot.copying;
    transfer->left -= slot.copying;
    transfer->fragments++;
    chain->rail->copying += slot.copying;
}

static void add_registered(struct chain *chain, struct transfer *transfer, size_t rail)
{
    const uint32_t length = (uint32_t)MIN(transfer->left, transfer->fragment_max);
    const struct ibv_mr *const region = transfer->registration->regions[chain->rail->device->index];
    add_request(chain, transfer, rail, IBV_SEND_SIGNALED,
                (struct ibv_sge){(uintptr_t)transfer->local, length, region->lkey},
                (struct slot){.transfer = transfer, .copying = length});
}

static void add_staged(struct chain *chain, struct transfer *transfer, uint8_t *buffer)
{
    const uint32_t length = (uint32_t)MIN(transfer->left, BUFFER_SIZE);
    if (transfer->write)
        memcpy(buffer, transfer->local, length);
    add_request(
        chain, transfer, 0, 0,
        (struct ibv_sge){(uintptr_t)buffer, length, buffer_key(chain->rail->device, buffer)},
        (struct slot){buffer, transfer->write ? NULL : transfer->local, transfer, length});
}

/* Call this once, when the transfer has its registration. */
static void plan_stripes(struct verbs_link *link, struct transfer *transfer)
{
    if (!registration_is_worth_striping(transfer->registration))
        transfer->unused_rails = 0;
    if (transfer->unused_rails)
        link->striped += transfer->left;
}

/* A rail may become ready while a long transfer is under way. */
static void add_ready_rails(const struct verbs_link *link, struct transfer *transfer)
{
    const uint32_t before = transfer->rails;
    for (size_t i = 1; i < RAILS_MAX; i++)
        if ((transfer->unused_rails >> i & 1) && link->rails[i] &&
            link->rails[i]->state == RAIL_READY &&
            registration_extend(transfer->registration, link->rails[i]->device))
            transfer->rails |= 1U << i;
    if (transfer->rails == before)
        return;
    transfer->unused_rails &= ~transfer->rails;
    const size_t share = howmany(transfer->left, (size_t)__builtin_popcount(transfer->rails));
    transfer->fragment_max = MIN(transfer->fragment_max, roundup(share, STRIPE_ALIGNMENT));
}

static bool fits_inline(const struct verbs_link *link, const struct transfer *transfer)
{
    return transfer->write && transfer->left <= link->first.inline_max;
}

/* For a short transfer with no registration. Returns false if it has to wait for a buffer, or has
 * failed. It can fail only with no fragment in flight, since a link that holds buffers waits for
 * those instead of registering. */
static bool add_unregistered(struct chain *chain, struct transfer *transfer)
{
    struct verbs_link *const link = chain->rail->link;
    const uint32_t length = (uint32_t)transfer->left;
    uint8_t *buffer;
    if (fits_inline(link, transfer))
        add_request(chain, transfer, 0, IBV_SEND_INLINE,
                    (struct ibv_sge){(uintptr_t)transfer->local, length, 0},
                    (struct slot){.transfer = transfer, .copying = length});
    else if ((buffer = buffer_take(link)))
        add_staged(chain, transfer, buffer);
    else if (link->buffers > 0 ||
             (transfer->error = registration_acquire(link->device, transfer->local, length,
                                                     !transfer->write, &transfer->registration)))
        return false;
    return true;
}

/* A long transfer is registered only when its turn comes, so that a queue of them pins little. */
static bool add_fragment(struct verbs_link *link, struct chain *chain, struct transfer *transfer)
{
    if (!transfer->registration && transfer->left > STAGE_MAX) {
        if (!has_room(&link->first) ||
            (transfer->error = registration_acquire(link->device, transfer->local, transfer->left,
                                                    !transfer->write, &transfer->registration)))
            return false;
        plan_stripes(link, transfer);
    }
    if (transfer->registration && transfer->unused_rails)
        add_ready_rails(link, transfer);
    const size_t rail = choose_rail(link, transfer);
    if (rail == RAILS_MAX)
        return false;
    if (chain->rail != link->rails[rail]) {
        chain_post(chain);
        chain_start(chain, link->rails[rail]);
    }
    if (!transfer->registration)
        return add_unregistered(chain, transfer);
    add_registered(chain, transfer, rail);
    return true;
}

static void start_copies(struct verbs_link *link)
{
    struct chain chain;
    chain_start(&chain, &link->first);
    while (!list_empty(&link->waiting) && link->state == LINK_OPEN) {
        struct transfer *const transfer = CONTAINER_OF(link->waiting.next, struct transfer, node);
        if (!add_fragment(link, &chain, transfer) && !transfer->error)
            break;
        if (transfer->left == 0 || transfer->error)
            list_remove(&transfer->node);
        if (transfer->error) {
            list_append(&link->refused, &transfer->node);
            link_set_due(link);
        }
    }
    chain_post(&chain);
    if (link->striped >= RAILS_AFTER && link->state == LINK_OPEN)
        rails_open(link);
}

/* Returns 0 or an errno. */
static int read_key(const struct weft_copy *copy, struct transfer *transfer)
{
    struct verbs_key key;
    if (copy->key_length != sizeof key)
        return EPROTO;
    memcpy(&key, copy->key, sizeof key);
    transfer->remote = le64toh(key.base) + copy->offset;
    transfer->relaxed = key.access & KEY_RELAXED;
    transfer->unused_rails = transfer->left >= STRIPE_FROM ? key.rails & ~1U : 0;
    for (size_t i = 0; i < RAILS_MAX; i++)
        transfer->keys[i] = le32toh(key.keys[i]);
    return key_check(copy, (uint64_t)le16toh(key.length_high) << 32 | le32toh(key.length_low),
                     key.access);
}

int verbs_copy(void *self, struct weft_link *handle, const struct weft_copy *copy)
{
    const struct verbs *const verbs = self;
    struct verbs_link *const link = (struct verbs_link *)handle;
    struct transfer wanted = {.local = copy->local,
                              .left = copy->length,
                              .fragment_max = link->fragment_max,
                              .rails = 1,
                              .write = copy->write,
                              .token = copy->token};
    const int error = link->state == LINK_OPEN ? read_key(copy, &wanted) : ENOTCONN;
    if (error)
        return -error;
    struct transfer *const transfer = verbs->core->allocate(verbs->core, sizeof *transfer);
    if (!transfer)
        return -ENOMEM;
    *transfer = wanted;
    transfer->relaxed &= (handle->abilities & WEFT_CAN_READ) != 0;
    /* The CPU copies what goes inline, which it cannot do from a GPU. */
    if (!fits_inline(link, transfer) || verbs->gpu_count > 0)
        transfer->registration =
            registration_find(link->device, copy->local, copy->length, !copy->write);
    if (transfer->registration)
        plan_stripes(link, transfer);
    list_append(&link->waiting, &transfer->node);
    start_copies(link);
    return 0;
}

/* ---- Completions ---- */

/* Empties the oldest slot, and returns the transfer that it ends, if any. */
static struct transfer *retire(struct rail *rail, bool succeeded)
{
    struct slot *const oldest = &rail->slots[rail->completed++ % SEND_DEPTH];
    if (!oldest->buffer && !oldest->transfer)
        return NULL;
    const struct slot slot = *oldest;
    *oldest = (struct slot){0};
    rail->copying -= slot.copying;
    if (slot.buffer && slot.unstage && succeeded)
        memcpy(slot.unstage, slot.buffer, slot.copying);
    if (slot.buffer)
        buffer_give(rail->link, slot.buffer);
    struct transfer *const transfer = slot.transfer;
    return transfer && --transfer->fragments == 0 && transfer->left == 0 ? transfer : NULL;
}

void rail_completed(struct rail *rail, uint32_t number)
{
    struct verbs_link *const link = rail->link;
    if (number - rail->completed > in_flight(rail))
        return;
    while (rail->completed != number) {
        struct transfer *const ended = retire(rail, true);
        if (ended)
            transfer_end(link, ended);
    }
    if (UNLIKELY(rail->state == RAIL_PROBING) && in_flight(rail) == 0)
        rail_set_ready(rail);
    if (link->state == LINK_OPEN)
        link_resume(link);
    else if (in_flight(&link->first) == 0)
        link_stop_lingering(link);
}

/* Copies go first, and leave some slots for bytes, so neither starves the other. */
void link_resume(struct verbs_link *link)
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

void link_abandon(struct verbs_link *link)
{
    link->blocked = false;
    for (size_t i = 0; i < RAILS_MAX; i++)
        while (link->rails[i] && in_flight(link->rails[i]) > 0) {
            struct transfer *const ended = retire(link->rails[i], false);
            if (ended)
                transfer_free(link, ended);
        }
    while (!list_empty(&link->waiting))
        transfer_free(link, CONTAINER_OF(list_shift(&link->waiting), struct transfer, node));
    while (!list_empty(&link->refused))
        transfer_free(link, CONTAINER_OF(list_shift(&link->refused), struct transfer, node));
}
