/* Learns from userfaultfd when the pages behind an address change: by munmap, mremap, madvise, brk
 * or a mapping on top. One thread serves the whole process, and no page fault is trapped. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/list.h"

enum { WATCH_MAPPINGS_MAX = 4 };

struct watch {
    struct list node;
    uintptr_t start, end;               /* whole pages */
    uintptr_t ends[WATCH_MAPPINGS_MAX]; /* of its part in each mapping that it spans */
    atomic_bool stale;
};

/* Counts its users. Returns NULL, or why memory cannot be watched here. */
const char *monitor_open(void);
void monitor_close(void);
/* Grows whenever a watch becomes stale. */
uint64_t monitor_changes(void);
/* Has an edge then, for EPOLLET. Nobody reads it. */
int monitor_descriptor(void);

/* Fails unless the memory is private and anonymous: any other can change without an event, as when
 * another process truncates its file. */
bool watch_start(struct watch *watch, uintptr_t start, uintptr_t end);
void watch_stop(struct watch *watch);
/* Whether the pages are certainly those of watch_start(). It costs a system call. */
bool watch_holds(struct watch *watch);
