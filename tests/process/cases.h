/* The groups of tests of weft in a process and on loopback, one for each file. */
#ifndef CASES_H
#define CASES_H

#include "harness.h"

#define LARGE (MIB + 4099)

extern const struct test_case setting_cases[], argument_cases[], port_cases[], join_cases[],
    link_cases[], unauthenticated_cases[], embedding_cases[], send_cases[];

/* Rank 0 reserves ports for the whole case; every rank gets the first of them. */
unsigned share_ports(unsigned count);
/* Adds the server at this loopback port. */
weft_peer add_server(weft_endpoint *endpoint, unsigned port);
/* Checks that two new endpoints can still talk. */
void check_weft_still_works(void);

#endif
