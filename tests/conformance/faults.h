/* What the preloaded library of faults counts. TEST_FAULTS in the environment picks them:
 *   short           every transfer on a stream socket or pipe is cut short, or interrupted
 *   no-vmsplice     vmsplice fails with EPERM, as under a seccomp filter
 *   no-splice       splice fails with ENOSYS, after vmsplice has filled the pipe */
#ifndef FAULTS_H
#define FAULTS_H

#include <stdatomic.h>

struct fault_counts {
    atomic_ulong short_writes, short_reads, short_splices, interruptions, refusals;
};

#endif
