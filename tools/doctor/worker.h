/* What the first rank of each host does on rank 0's orders. */
#ifndef DOCTOR_WORKER_H
#define DOCTOR_WORKER_H

#include "control.h"
#include "probe.h"

struct worker {
    const struct control *control;
    const json_t *survey;
    const char *settings; /* of the target and the probes */
    struct target *target;
    struct prober *prober;
};

/* The orders are {"listen": KEY}, {"try": PATHS}, {"try_rdma": true} and {"measure": INDEX}.
 * Returns the reply. */
json_t *worker_obey(struct worker *worker, const json_t *order);

/* Reports to rank 0, and obeys until that says goodbye. Returns NULL, or why it was cut off. */
const char *worker_attend(struct worker *worker);

void worker_close(const struct worker *worker);

#endif
