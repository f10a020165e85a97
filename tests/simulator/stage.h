/* For tests with many endpoints on the simulator's clock, and a provider of their own. */
#pragma once

#include "network.h"

#define CHECK(condition) ((condition) ? (void)0 : stop(#condition))

_Noreturn void stop(const char *condition);
weft_endpoint *open_endpoint(unsigned host);

/* A provider's `arm`. */
bool pass_time(void *self);
