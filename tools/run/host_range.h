/* Slurm's ranges in a host's name, such as rack[1-2]-node[01-04,09]. */
#ifndef TOOLS_RUN_HOST_RANGE_H
#define TOOLS_RUN_HOST_RANGE_H

#include <stddef.h>
#include <stdint.h>

/* How many names the pattern stands for, or 0 if it is malformed. It saturates at UINT32_MAX. */
uint32_t host_range_count(const char *pattern);
/* Writes one of those names, the last range varying fastest, and cuts it to fit. */
void host_range_name(const char *pattern, uint32_t index, char *name, size_t capacity);

#endif
