/* The pairing heap of timers. Trees are merged only when some timer may be due. */
#include "base/timers.h"

#include <sys/param.h>

static struct timer *first_of(const struct list *list)
{
    return CONTAINER_OF(list->next, struct timer, siblings);
}

void timers_init(struct timers *timers)
{
    list_init(&timers->roots);
    timers->due = NEVER;
}

void timer_init(struct timer *timer, void (*run)(struct timer *, uint64_t))
{
    *timer = (struct timer){.due = NEVER, .run = run};
    list_init(&timer->siblings);
    list_init(&timer->children);
}

static void detach(struct timers *timers, struct timer *timer)
{
    list_remove(&timer->siblings);
    while (!list_empty(&timer->children))
        list_append(&timers->roots, list_shift(&timer->children));
}

void timer_stop(struct timers *timers, struct timer *timer)
{
    detach(timers, timer);
    timer->due = NEVER;
}

void timer_by(struct timers *timers, struct timer *timer, uint64_t due)
{
    if (due >= timer->due)
        return;
    timer->due = due;
    timers->due = MIN(timers->due, due);
    list_remove(&timer->siblings);
    list_append(&timers->roots, &timer->siblings);
}

/* Merges the trees in pairs until one is left, and returns its root, or NULL. */
static struct timer *earliest(struct list *roots)
{
    while (roots->next != roots->prev) {
        struct timer *const one = CONTAINER_OF(list_shift(roots), struct timer, siblings);
        struct timer *const other = CONTAINER_OF(list_shift(roots), struct timer, siblings);
        const bool swap = other->due < one->due;
        list_append(swap ? &other->children : &one->children,
                    swap ? &one->siblings : &other->siblings);
        list_append(roots, swap ? &other->siblings : &one->siblings);
    }
    return list_empty(roots) ? NULL : first_of(roots);
}

void timers_expire(struct timers *timers, uint64_t now)
{
    struct list expired;
    struct timer *timer;
    list_init(&expired);
    while ((timer = earliest(&timers->roots)) && timer->due <= now) {
        detach(timers, timer);
        timer->due = 0; /* so that timer_by() leaves it here */
        list_append(&expired, &timer->siblings);
    }
    timers->due = timer ? timer->due : NEVER;
    while (!list_empty(&expired)) {
        timer = first_of(&expired);
        timer_stop(timers, timer);
        timer->run(timer, now);
    }
}
