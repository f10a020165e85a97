/* The list of findings, as the JSON report holds it. */
#ifndef DOCTOR_FINDINGS_H
#define DOCTOR_FINDINGS_H

#include "support.h"

enum kind {
    KIND_SETTINGS,
    KIND_JOIN,
    KIND_UNREACHABLE,
    KIND_PORTS,
    KIND_NO_SPARE_PORT,
    KIND_DESCRIPTORS,
    KIND_LOCKED_MEMORY,
    KIND_RDMA_UNUSABLE,
    KIND_MISSING_PART,
    KIND_MIXED_VERSIONS,
    KIND_DUPLICATE_ADDRESS,
    KIND_DEAD_NETWORK,
    KIND_ONE_WAY,
    KIND_NAT,
    KIND_MTU,
    KIND_TCP_BESIDE_RDMA,
    KIND_SLOW_HOST,
    KIND_UNTESTED,
    KIND_CERTIFICATION,
};

/* Returns the finding, which is an earlier one if that says the same. */
json_t *finding_add(json_t *findings, enum kind kind, const char *text, const char *cure);
/* For an error of weft's, which ends with its own cure. */
json_t *finding_quote(json_t *findings, enum kind kind, const char *preface, const char *error);
void finding_concerns(json_t *finding, const char *host);

const char *finding_title(const json_t *finding);
bool finding_is_error(const json_t *finding);
size_t count_errors(const json_t *findings);

/* Adds a name to an array, unless it is there. */
void names_add(json_t *names, const char *name);
/* "a", "a and b", "a, b, c, d and 9 more" */
const char *names_phrase(const json_t *names);

#endif
