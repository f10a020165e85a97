/* A host's survey: what `weft info --json` says of it, and its limits. */
#ifndef DOCTOR_SURVEY_H
#define DOCTOR_SURVEY_H

#include <stdint.h>

#include "support.h"

/* Adds "name", "system", "link_limit", "descriptors", "descriptors_hard", "locked_memory" if it is
 * limited, and each interface's "mtu". If the settings cannot be met it adds the "failure"; and
 * "unfit", if even TCP opens only without one of them, which is then unset. If that one may have
 * limited who can connect, "must_not_listen" is true. Returns NULL, with weft_last_error(), if
 * unsetting one does not help. */
json_t *survey_host(void);

/* Adds "ephemeral_ports" and, with a range, its "range_ports", "free_ports" and whether it has the
 * "rendezvous_port". The doctor's ranks hold `held` of them. */
void survey_ports(json_t *survey, uint32_t held);

/* missing_parts.c. Adds "mpi", the kind of MPI whose mpirun is on the PATH, if there is one. */
void survey_mpi(json_t *survey);
bool lacks_part(const json_t *survey, const char *name);

const char *setting_of(const json_t *survey, const char *name);

/* Whether the host has the hardware for "verbs" or "ofi", be it usable or not. */
bool has_hardware(const json_t *survey, const char *provider);
bool has_rdma(const json_t *survey);
bool uses_rdma(const json_t *survey);
const json_t *provider_of(const json_t *survey, const char *provider);

enum { RDMA_PROVIDERS = 2 };
extern const char *const rdma_providers[RDMA_PROVIDERS];

/* Settings for each of the doctor's endpoints. It tells of trouble itself, unless a log is asked.
 */
const char *common_settings(void);

#endif
