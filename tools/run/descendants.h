/* Signals a whole tree of processes, whichever groups and sessions they have moved to. */
#ifndef TOOLS_DESCENDANTS_H
#define TOOLS_DESCENDANTS_H

#include <stdbool.h>
#include <sys/types.h>

/* Sends a signal to every descendant of this process. False if /proc cannot tell who they are. */
bool signal_descendants(pid_t ancestor, int number);

#endif
