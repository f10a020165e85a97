/* Direct copies between simulated hosts: out of order, failing half-way, and landing as late as the
 * provider's contract allows. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "network.h"

enum { EXPOSURES_MAX = 1 << 14 };

struct exposure {
    struct weft_exposure public;
    const struct end *end;
    uint8_t *base;
    size_t length;
    uint32_t access;
    bool withdrawn;
    bool shared; /* a region that some other peer has too, so its key outlives this link */
};

struct copy {
    struct list place;
    struct weft_copy order;
    const struct exposure *target;
    bool done; /* but not reported */
    int error;
    unsigned odds;  /* of landing at each step, once abandoned */
    uint8_t data[]; /* of a write that was abandoned */
};

static struct exposure exposures[EXPOSURES_MAX];
static uint32_t exposure_count;
static struct list ghosts = {&ghosts, &ghosts};

int memory_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
                  struct weft_exposure **exposure)
{
    (void)self;
    if (exposure_count == EXPOSURES_MAX || one_in(world.copy_odds * 2))
        return -ENOMEM;
    struct exposure *const made = &exposures[exposure_count];
    *made = (struct exposure){{sizeof exposure_count, {0}},
                              CONTAINER_OF(link, struct end, link),
                              base,
                              length,
                              access,
                              false};
    made->shared = length > TRANSFER_MAX && one_in(2);
    memcpy(made->public.key, &exposure_count, sizeof exposure_count);
    exposure_count++;
    *exposure = &made->public;
    return 0;
}

void memory_withdraw(void *self, struct weft_exposure *exposure)
{
    (void)self;
    struct exposure *const made = CONTAINER_OF(exposure, struct exposure, public);
    if (made->withdrawn || made->end->state == END_GONE)
        fail("memory was withdrawn twice, or after its link had gone");
    made->withdrawn = true;
}

int copy_begin(void *self, struct weft_link *link, const struct weft_copy *order)
{
    (void)self;
    struct end *const end = CONTAINER_OF(link, struct end, link);
    uint32_t number;
    memcpy(&number, order->key, sizeof number);
    const struct exposure *const target = &exposures[number];
    if (target->end != end->other || order->length == 0 ||
        order->offset + order->length > target->length ||
        !(target->access & (order->write ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET)) ||
        !(link->abilities & (order->write ? WEFT_CAN_WRITE : WEFT_CAN_READ)))
        fail("a copy on end %u is not covered by its key", end->number);
    struct copy *const copy =
        one_in(world.copy_odds * 2) ? NULL : malloc(sizeof *copy + order->length);
    if (!copy)
        return -ENOMEM;
    *copy = (struct copy){.order = *order, .target = target};
    list_append(&end->copies, &copy->place);
    trace("end %u starts to %s %zu bytes", end->number, order->write ? "write" : "read",
          order->length);
    /* Not one of the schedule's few faults, which are mostly spent before any key is granted. */
    if (world.now < world.faults_until && one_in(world.abilities & WEFT_FENCES ? 16 : 6))
        end_cut(end);
    return 0;
}

void copies_forget(const void *base)
{
    for (uint32_t i = 0; i < exposure_count; i++)
        exposures[i].shared &= exposures[i].base != base;
}

static bool may_touch(const struct exposure *target)
{
    return (!target->withdrawn || target->shared) &&
           (target->end->state != END_GONE || !(world.abilities & WEFT_FENCES));
}

static void perform(struct copy *copy)
{
    const struct weft_copy *const order = &copy->order;
    uint8_t *const remote = copy->target->base + order->offset;
    const bool allowed = may_touch(copy->target);
    copy->error = !allowed || one_in(world.copy_odds) ? EFAULT : 0;
    const size_t length = !allowed ? 0 : copy->error ? below(order->length) : order->length;
    memcpy(order->write ? remote : order->local, order->write ? order->local : remote, length);
    copy->done = true;
    ++*(copy->error ? &tally->failed_copies : &tally->copies);
}

void copies_progress(struct end *end)
{
    LIST_EACH (node, &end->copies) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, place);
        if (!copy->done && !end->cut && one_in(2))
            perform(copy);
        if (!copy->done || end->cut || one_in(2))
            continue;
        list_remove(node);
        trace("end %u ends a copy with error %d", end->number, copy->error);
        end->port->core->copied(&end->link, copy->order.token, copy->error);
        free(copy);
    }
}

void copies_abandon(struct end *end)
{
    LIST_EACH (node, &end->copies) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, place);
        list_remove(node);
        if (copy->order.write && !copy->done) {
            memcpy(copy->data, copy->order.local, copy->order.length);
            copy->odds = 8 + (unsigned)any_scale(7);
            list_append(&ghosts, node);
        } else {
            free(copy);
        }
    }
}

void copies_haunt(void)
{
    LIST_EACH (node, &ghosts) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, place);
        if (!one_in(copy->odds))
            continue;
        if (may_touch(copy->target)) {
            trace("a late write of %zu bytes lands", copy->order.length);
            memcpy(copy->target->base + copy->order.offset, copy->data, copy->order.length);
            tally->late_writes++;
        }
        list_remove(node);
        free(copy);
    }
}

void copies_end(void)
{
    LIST_EACH (node, &ghosts)
        free(CONTAINER_OF(node, struct copy, place));
    list_init(&ghosts);
    while (exposure_count > 0)
        if (!exposures[--exposure_count].withdrawn)
            fail("memory was never withdrawn");
}
