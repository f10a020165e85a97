/* Starts the ranks of a job, and sees to it that none outlives a failure. */
#ifndef TOOLS_SUPERVISOR_H
#define TOOLS_SUPERVISOR_H

#include <stdint.h>

/* Runs `program` with each WEFT_RANK below `ranks`, and returns the job's exit status. If a signal
 * ends the job, the caller dies of that signal once the ranks are gone. */
int supervise(uint32_t ranks, char **program);

#endif
