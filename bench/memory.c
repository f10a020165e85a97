/* What weft takes from the heap: for an idle endpoint, a small message and an idle peer. */
#include "bench.h"
#include "describe.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { QUIET_S = 2 }; /* weft trims its pools after about one */
enum { TRIPS = 5000, WINDOWS = 500 };
enum { DEFAULT_PEERS = 128, FIRST_PEERS = 8 };
enum { HUB, SPOKES };
enum { TAG_VISIT = 100, TAG_MEASURED };

struct heap {
    double counted; /* by weft */
    double in_use;  /* by the whole process, according to malloc; 0 if it cannot say */
};

static uint64_t read_counter(const struct bench *bench, const char *name)
{
    const char *failure;
    char *text = describe(bench->endpoint, &failure);
    if (!text)
        bench_fail(bench, BENCH_EXIT_ERROR, "%s", failure);
    char label[64];
    snprintf(label, sizeof label, "counter %s=", name);
    const char *line = strstr(text, label);
    if (!line)
        bench_fail(bench, BENCH_EXIT_ERROR, "the library has no counter \"%s\"", name);
    const uint64_t value = strtoull(line + strlen(label), NULL, 10);
    free(text);
    return value;
}

/* The hub's. The other rank stays silent until it has been measured. */
static struct heap heap_when_quiet(const struct bench *bench)
{
    struct heap heap = {0};
    bench_barrier(bench);
    if (bench->rank != HUB) {
        bench_check(bench,
                    weft_recv(bench->endpoint, HUB, DATA_CHANNEL, TAG_MEASURED, NULL, 0, NULL));
        return heap;
    }
    bench_rest(bench, QUIET_S);
    heap.counted = (double)read_counter(bench, "memory");
#ifdef HAVE_MALLINFO2
    const struct mallinfo2 info = mallinfo2();
    heap.in_use = (double)(info.uordblks + info.hblkhd);
#endif
    bench_check(bench, weft_send(bench->endpoint, SPOKES, DATA_CHANNEL, TAG_MEASURED, NULL, 0));
    return heap;
}

/* ---- Small messages ---- */

static uint64_t exchange_small_messages(const struct bench *bench)
{
    ping_pong(bench, TRIPS);
    stream(bench, 8, WINDOWS, CHECK_EVERY_BYTE);
    stream(bench, KIB, WINDOWS, CHECK_EVERY_BYTE);
    return 2 * ((uint64_t)TRIPS + (uint64_t)WINDOWS * USUAL_WINDOW);
}

/* Of both ranks, once a first pass has filled the pools. */
static uint64_t count_allocations(const struct bench *bench, uint64_t *messages)
{
    exchange_small_messages(bench);
    const uint64_t before = read_counter(bench, "allocations");
    *messages = exchange_small_messages(bench);
    return bench_sum(bench, read_counter(bench, "allocations") - before);
}

/* ---- Idle peers: rank 1 opens many endpoints, and each visits rank 0 ---- */

static weft_endpoint *visit(const struct bench *bench, const char *address, uint64_t number)
{
    weft_endpoint *spoke;
    weft_peer hub;
    uint64_t echo = ~number;
    bench_check(bench, weft_open(NULL, &spoke));
    bench_check(bench, weft_peer_add(spoke, address, &hub));
    bench_check(bench, weft_send(spoke, hub, DATA_CHANNEL, TAG_VISIT, &number, sizeof number));
    bench_check(bench, weft_recv(spoke, hub, DATA_CHANNEL, TAG_VISIT, &echo, sizeof echo, NULL));
    bench_expect(bench, echo == number, "a visit");
    return spoke;
}

/* Polls, because a blocking receive from any peer would outlast the death of rank 1. */
static void welcome(const struct bench *bench, uint64_t number)
{
    uint64_t word = ~number;
    weft_event events[EVENT_BATCH];
    bench_check(bench, weft_irecv(bench->endpoint, WEFT_ANY_PEER, DATA_CHANNEL, TAG_VISIT, &word,
                                  sizeof word, NULL, NULL));
    while (bench_poll(bench, events, WEFT_FOREVER) == 0)
        continue;
    bench_expect(bench, word == number, "a visit");
    bench_check(bench, weft_send(bench->endpoint, events[0].peer, DATA_CHANNEL, TAG_VISIT, &word,
                                 sizeof word));
}

static void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit); /* if that is too few, weft_open() says so */
    }
}

/* The slope between a few peers and many, so that what is paid only once does not count. */
static struct heap heap_per_peer(const struct bench *bench, uint32_t peers)
{
    char address[WEFT_ADDRESS_MAX] = "";
    if (bench->rank == HUB)
        bench_check(bench, weft_address(bench->endpoint, address));
    bench_share(bench, address, sizeof address);
    allow_many_descriptors();

    const uint32_t total = FIRST_PEERS + peers;
    weft_endpoint **spokes = bench_allocate(bench, total, sizeof(weft_endpoint *));
    struct heap few = {0};
    for (uint32_t i = 0; i < total; i++) {
        if (i == FIRST_PEERS)
            few = heap_when_quiet(bench);
        if (bench->rank == HUB)
            welcome(bench, i);
        else
            spokes[i] = visit(bench, address, i);
    }
    const struct heap many = heap_when_quiet(bench);
    for (uint32_t i = 0; i < total; i++)
        bench_check(bench, weft_close(spokes[i]));
    free(spokes);
    return (struct heap){(many.counted - few.counted) / peers, (many.in_use - few.in_use) / peers};
}

void measure_memory(struct bench *bench)
{
    const uint32_t peers = bench->options->peers ? bench->options->peers : DEFAULT_PEERS;
    report_progress(bench, "an idle endpoint");
    const double endpoint_heap = heap_when_quiet(bench).counted;
    const uint64_t resident = resident_bytes();
    if (resident == 0)
        bench_fail(bench, BENCH_EXIT_ERROR, "cannot read /proc/self/smaps_rollup");
    const int64_t growth = (int64_t)resident - (int64_t)bench->resident_at_start;
    report_progress(bench, "%u idle peers", peers);
    const struct heap peer = heap_per_peer(bench, peers);
    report_progress(bench, "small messages");
    uint64_t messages;
    const uint64_t allocations = count_allocations(bench, &messages);

    report_text(bench, "endpoint_heap %.0f KiB\n", endpoint_heap / KIB);
    report_text(bench, "endpoint_resident %" PRId64 " KiB\n", growth / KIB);
    report_text(bench, "process_resident %" PRIu64 " KiB\n", resident / KIB);
    report_text(bench, "peer_heap %.0f B\n", peer.counted);
    if (peer.in_use > 0)
        report_text(bench, "peer_malloc %.0f B\n", peer.in_use);
    report_text(bench, "small_messages %" PRIu64 " msg\n", messages);
    report_text(bench, "small_message_allocations %" PRIu64 " calls\n", allocations);
    report_result(bench, "{sI sI sI sI sI sI sI sI}", "endpoint_heap_bytes",
                  (json_int_t)endpoint_heap, "endpoint_resident_bytes", (json_int_t)growth,
                  "process_resident_bytes", (json_int_t)resident, "peers", (json_int_t)peers,
                  "peer_heap_bytes", (json_int_t)peer.counted, "peer_malloc_bytes",
                  (json_int_t)peer.in_use, "small_messages", (json_int_t)messages,
                  "small_message_allocations", (json_int_t)allocations);
}
