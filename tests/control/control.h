/* The groups of this suite, one for each file, and what they share. */
#pragma once

#include "cases.h"

/* A rank with this setting is as good as frozen while it is in hear(). */
#define FROZEN "keeper=off"
#define KEY "key=a-key-for-this-test"

extern const struct test_case barrier_cases[], bound_cases[], cancel_cases[], deadline_cases[],
    lifecycle_cases[], mesh_cases[], observing_cases[];

/* Rank 0 reserves them, and all ranks get the first. */
unsigned share_ports(unsigned count);
weft_peer add_server(weft_endpoint *endpoint, const char *host, unsigned port);
weft_counts counts_of(weft_endpoint *endpoint, weft_peer peer);
/* Cancels it, checks that the next poll has its event, and overwrites its buffer. */
int cancel_now(struct op *op);
