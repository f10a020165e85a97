/* Stands in front of the system calls that copy between processes. With TEST_COPIES=N in the
 * environment it forbids them once N have moved data, as a container might. */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

struct copy_watch {
    atomic_ulong read, written; /* bytes of data, which a cookie is not */
    atomic_ulong copies, refusals;
    atomic_ulong allowed;
    _Atomic pid_t pid;            /* if not 0, copies of data go to this process instead */
    void (*before)(void);         /* runs once, ahead of the next copy of data */
    struct iovec *_Atomic target; /* of the write that is about to begin */
};

extern struct copy_watch copy_watch;
