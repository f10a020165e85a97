/* The process's one connection to a PMI-1 server: a line of NAME=VALUE words each way. */
#pragma once

#include "job/job.h"

enum { PMI_LINE_MAX = 1024, PMI_NAME_MAX = 256 };

struct pmi {
    uint32_t rank, size;
    uint32_t value_max; /* with the terminator */
    char space[PMI_NAME_MAX + 1];
    char reply[2 * PMI_LINE_MAX];
};

/* Connects the first time. On success this thread has the connection until pmi_release(). */
int pmi_take(const struct bootstrap *bootstrap, const struct pmi **pmi);
void pmi_release(void);

/* Sends a command, and waits for the reply named `answer`. */
PRINTF(3)
int pmi_ask(const struct bootstrap *bootstrap, const char *answer, const char *format, ...);
/* A value of the last reply, which ends at a space or with the text; "" if there is none. */
const char *pmi_field(const char *name);
