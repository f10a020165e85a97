/* A benchmark: the latency between ranks 0 and 1 before and after an all-to-all connects every
 * other rank, and the memory that is then shared. Run it under `weft run`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <weft.h>

enum { ROUNDS = 41, TRIPS = 20000 };
enum { TAG_PING, TAG_START, TAG_ALL, TAG_MEMORY, TAG_END };

static weft_endpoint *endpoint;
static weft_job job = WEFT_JOB_INIT;

static void must(int status)
{
    if (status >= 0)
        return;
    fprintf(stderr, "%s\n", weft_last_error());
    exit(1);
}

static void say(weft_peer peer, uint64_t tag, uint64_t word)
{
    must(weft_send(endpoint, peer, 0, tag, &word, sizeof word));
}

static uint64_t hear(weft_peer peer, uint64_t tag)
{
    uint64_t word = UINT64_MAX;
    must(weft_recv(endpoint, peer, 0, tag, &word, sizeof word, NULL));
    return word;
}

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double latency(void)
{
    double rounds[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        const double start = microseconds();
        for (uint64_t trip = 0; trip < TRIPS; trip++) {
            say(1 - job.rank, TAG_PING, job.rank == 0 ? trip : hear(0, TAG_PING));
            if (job.rank == 0 && hear(1, TAG_PING) != trip)
                abort();
        }
        rounds[round] = (microseconds() - start) / TRIPS / 2;
    }
    qsort(rounds, ROUNDS, sizeof *rounds, compare);
    return rounds[ROUNDS / 2];
}

static void all_to_all(void)
{
    for (weft_peer step = 1; step < job.size; step++) {
        const weft_peer from = (job.rank + job.size - step) % job.size;
        weft_peer_report report = WEFT_PEER_REPORT_INIT;
        say((job.rank + step) % job.size, TAG_ALL, job.rank);
        if (hear(from, TAG_ALL) != from || weft_peer_info(endpoint, from, &report) != WEFT_OK ||
            strcmp(report.provider, "shm") != 0)
            abort();
    }
}

/* This process's share of the shared pages that have been touched. */
static uint64_t shared_kib(void)
{
    char text[4096] = "";
    FILE *const file = fopen("/proc/self/smaps_rollup", "re");
    if (!file || fread(text, 1, sizeof text - 1, file) == 0 || !strstr(text, "Pss_Shmem:"))
        abort();
    fclose(file);
    return strtoull(strstr(text, "Pss_Shmem:") + strlen("Pss_Shmem:"), NULL, 10);
}

static void tell_others(uint64_t tag)
{
    for (weft_peer peer = 1; peer < job.size && job.rank == 0; peer++)
        say(peer, tag, 0);
    if (job.rank != 0)
        hear(0, tag);
}

int main(void)
{
    must(weft_open(NULL, &endpoint));
    must(weft_join(endpoint, &job));
    const double before = job.rank < 2 ? latency() : 0;
    tell_others(TAG_START);
    all_to_all();
    uint64_t total = shared_kib();
    if (job.rank != 0)
        say(0, TAG_MEMORY, total);
    for (weft_peer peer = 1; peer < job.size && job.rank == 0; peer++)
        total += hear(peer, TAG_MEMORY);
    const double after = job.rank < 2 ? latency() : 0;
    if (job.rank == 0)
        printf("latency_before %.3f us\nlatency_after %.3f us\nshared_touched %.0f KiB/rank\n",
               before, after, (double)total / job.size);
    tell_others(TAG_END);
    must(weft_close(endpoint));
    return 0;
}
