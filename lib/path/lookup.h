/* Resolving a host name without blocking. */
#pragma once

#include "path/address.h"

enum { LOOKUP_RESULTS_MAX = 16 };

struct lookup_result {
    const char *failure; /* static, or NULL */
    size_t count;
    ip_address addresses[LOOKUP_RESULTS_MAX];
};

struct lookup;

/* Blocks unless the host is a literal address. */
void lookup_now(const struct server_name *name, struct lookup_result *result);

/* NULL without memory or threads. */
struct lookup *lookup_start(const struct server_name *name);
/* NULL until it has ended. */
const struct lookup_result *lookup_result(struct lookup *lookup);
void lookup_release(struct lookup *lookup);
