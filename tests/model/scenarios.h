/* Each list ends with a scenario that has no name. */
#pragma once

#include "atomics.h"

extern const struct scenario lock_scenarios[], shm_scenarios[];
