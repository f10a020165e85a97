/* Telling whether another process of this host has ended. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct process_id {
    uint64_t scope; /* the running kernel and the namespaces in which `pid` holds; 0 if unknown */
    uint32_t pid;
};

struct process_id process_self(void);
/* False if the kernel will not say, or has given the number to another process since. */
bool process_has_ended(uint32_t pid);
