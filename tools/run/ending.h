/* How a rank ended, which of several failures is the cause, and the words for it. */
#ifndef TOOLS_RUN_ENDING_H
#define TOOLS_RUN_ENDING_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

/* From the first failure to ending the job, so that an earlier one can still be heard of. */
#define SETTLE_TIME (100 * MILLISECOND)

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

struct ending {
    uint32_t rank;
    int32_t status; /* as wait() gives it, or a negative errno if the rank could not be started */
    uint64_t time;
};

/* Keeps the likelier cause of a job's failure. A `cause` with status 0 is none yet. */
void ending_weigh(struct ending *cause, const struct ending *ending);

/* These say why the job ends, and return its exit status. `host` may be NULL. */
int report_ending(const struct ending *cause, const char *program, const char *host, bool others);
int report_interruption(int signal);

#endif
