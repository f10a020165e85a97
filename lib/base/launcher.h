/* Which launcher started this process, and what its environment says of the job. */
#pragma once

#include <sys/types.h>

#include "base/settings.h"

/* Sets `launcher`, unless it is given or there is none, and from that launcher's variables
 * `rank`, `size` and `rendezvous`. weft_join reports any that are still missing. */
int launcher_apply(struct settings *settings);
/* The ancestor that set the innermost launcher's variables, or 0. */
pid_t launcher_process(void);
/* Whether this host runs more ranks than the job has CPUs here. With `local_ranks` of 0, it asks
 * the launcher's variables. False if that is unknown. */
bool launcher_oversubscribes(uint32_t local_ranks);
/* Under `weft run`, the path of a symlink that appears once a rank has exited. Else "". */
const char *launcher_exit_notice(const struct settings *settings);
