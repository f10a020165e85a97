/* Starts this host's ranks of a job, and sees to it that none outlives a failure. */
#ifndef TOOLS_RUN_SUPERVISOR_H
#define TOOLS_RUN_SUPERVISOR_H

#include "signals.h"

#include <stdint.h>

/* From SIGTERM to SIGKILL, by what ends the job. Schedulers send SIGTERM before they preempt. */
struct grace {
    uint64_t after_sigterm, otherwise;
};

/* Runs `program` with each WEFT_RANK below `ranks`, and returns the job's exit status. If a signal
 * ends the job, the caller dies of that signal once the ranks are gone. */
int supervise(uint32_t ranks, char **program, struct grace grace);

/* One host's share of a job whose fate is decided elsewhere. */
struct share {
    uint32_t first, count;
    int input;         /* rank 0's */
    int (*outputs)[2]; /* each rank's standard output and error */
    int reports;       /* gets a struct ending for each rank */
    struct grace grace;
};

/* For a child of `front`. It starts the ranks and stays: a signal or the end of `front` has it end
 * them and all their descendants. */
_Noreturn void supervise_share(const struct share *share, char **program,
                               const struct signals *signals, pid_t front);

#endif
