/* The controls and counts of the provider in card.c, which it exports as `card`. */
#pragma once

#include <stdatomic.h>

struct card {
    atomic_bool refuses_dmabuf, holds_copies;
    atomic_long refusals, local_registrations, unregistered_copies, waiting;
    atomic_long bytes; /* that this process's copies have moved */
};
