/* The hosts of a job: read from a file or a list, and given their ranks. Mistakes are usage
 * errors. */
#ifndef TOOLS_RUN_HOSTS_H
#define TOOLS_RUN_HOSTS_H

#include <stdbool.h>
#include <stdint.h>

enum { RANKS_MAX = 4096, HOSTS_MAX = 256, HOST_NAME_BYTES = 320 };

struct host {
    char name[HOST_NAME_BYTES]; /* as ssh takes it: HOST or USER@HOST */
    uint32_t slots, max_slots;
    uint32_t first, count; /* its ranks */
};

struct hosts {
    uint32_t count;
    uint32_t range_names; /* how many names ranges have given, repeats too */
    struct host all[HOSTS_MAX];
};

void hosts_read_file(struct hosts *hosts, const char *file);
void hosts_read_list(struct hosts *hosts, const char *text);

/* Fills the slots in order, drops the hosts that get no rank, and returns the size of the job.
 * With `ranks` 0 every slot gets one. */
uint32_t hosts_place(struct hosts *hosts, uint32_t ranks, bool oversubscribe);

/* Its name without the user's. */
const char *host_machine(const struct host *host);

#endif
