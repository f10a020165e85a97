/* The order in which a process uses a host's cards: the fastest first, of those the nearest to its
 * CPUs, and of equally near ones that which the fewest other processes have taken. */
#pragma once

#include <sched.h>
#include <stddef.h>
#include <stdint.h>

enum { CARDS_MAX = 64 };

struct card {
    const char *name; /* as in /sys/class/infiniband; one that is not there counts as far away */
    uint32_t port;    /* any number that tells its ports apart */
    uint32_t speed;   /* in any unit; 0 if it is unusable */

    /* The results. */
    uint32_t distance; /* NUMA's measure, in which 10 is local: the mean over the CPUs */
    uint32_t place;    /* from 0 for the card to use first; no two are equal */
};

/* Orders up to CARDS_MAX cards for the calling thread's CPUs. Returns -1, or a descriptor that
 * shows other processes that the first card is taken. Close it with the provider, and in `forked`.
 */
int cards_order(struct card *cards, size_t count);
/* The same for any CPUs, with `sysfs` in place of /sys. */
int cards_order_for(const char *sysfs, const cpu_set_t *cpus, struct card *cards, size_t count);
