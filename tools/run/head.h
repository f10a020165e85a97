/* Runs a job through an agent on each of its hosts. */
#ifndef TOOLS_RUN_HEAD_H
#define TOOLS_RUN_HEAD_H

#include "remote.h"

/* Returns the job's exit status. If a signal ends the job, the caller dies of that signal once the
 * ranks are gone. */
int be_head(const struct request *request);

#endif
