/* What the first rank of each host does on rank 0's orders. */
#ifndef DOCTOR_WORKER_H
#define DOCTOR_WORKER_H

#include "control.h"
#include "probe.h"
#include "trial.h"

struct worker {
    const struct control *control;
    const json_t *survey;
    const char *settings; /* of the target and the probes */
    bool probes_offer;    /* see probe.h */
    struct target *target;
    struct prober *prober;
    struct trial *trial;
};

/* The orders are {"listen": KEY, "probes_offer": BOOLEAN}, {"try": PATHS}, {"try_rdma": true},
 * {"measure": INDEX}, {"certify": PROVIDER, "address": TARGET} and {"check": NAME}. Returns the
 * reply. */
json_t *worker_obey(struct worker *worker, const json_t *order);

/* Reports to rank 0, and obeys until that says goodbye. `why` is NULL if it was dismissed.
 * Returns false if rank 0 has left or is stopped, so that no report will come. */
bool worker_attend(struct worker *worker, const char **why);

void worker_close(const struct worker *worker);

#endif
