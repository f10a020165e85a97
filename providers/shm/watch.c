/* Looking for new messages without the core's lock. */
#include "shm.h"

_Static_assert(RINGS < LINE, "a ring's number fits below a position");

bool shm_watch(void *self)
{
    struct shm *const shm = self;
    _Atomic uint64_t *mark = shm->watch.marks;
    for (const struct fastbox *fastbox = shm->polled; fastbox; fastbox = fastbox->next) {
        const uint64_t number = (uint64_t)(fastbox - shm->fastboxes) + 1;
        atomic_store_explicit(mark++, fastbox->reader.position + number, memory_order_release);
    }
    atomic_store_explicit(mark, 0, memory_order_release);
    atomic_store_explicit(&shm->watch.segment, shm->segment, memory_order_release);
    return shm->segment != NULL;
}

bool shm_is_idle(const void *self)
{
    const struct watch *const watch = &((const struct shm *)self)->watch;
    const struct segment *const segment = atomic_load(&watch->segment);
    uint64_t mark;
    for (const _Atomic uint64_t *at = watch->marks; (mark = atomic_load(at)) != 0; at++)
        if (ring_has_fragment(&segment->rings[mark % LINE - 1], mark - mark % LINE))
            return false;
    return atomic_load(&segment->fifo.newest) == 0;
}
