/* What the benchmarks share. Nothing here returns an error: each is explained and ends the rank. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "benchmarks.h"

#include <jansson.h>
#include <time.h>
#include <weft.h>

enum bench_exit {
    BENCH_EXIT_ERROR = 1,
    BENCH_EXIT_USAGE = 2,
    BENCH_EXIT_WRONG_DATA = 3,
    BENCH_EXIT_STALLED = 4,
};

enum { DATA_CHANNEL = 0, CONTROL_CHANNEL = 1 };
enum { EVENT_BATCH = 64, USUAL_WINDOW = 64 };
enum { KIB = 1 << 10, MIB = 1 << 20 };
enum { PROVIDER_NAME_SIZE = sizeof((weft_peer_report){0}.provider) };

struct bench {
    const char *name;
    const struct bench_options *options;
    weft_endpoint *endpoint;
    uint32_t rank, size;
    uint64_t resident_at_start; /* bytes, before the endpoint was opened */
    json_t *report;
};

/* ---- The measurements: each runs on every rank ---- */

void measure_latency(struct bench *bench);
void measure_stream(struct bench *bench);
void measure_cuda_stream(struct bench *bench);
void measure_mixed(struct bench *bench);
void measure_put(struct bench *bench);
void measure_get(struct bench *bench);
void measure_yardstick(struct bench *bench);
void measure_alltoall(struct bench *bench);
void measure_soak(struct bench *bench);
void measure_memory(struct bench *bench);
void measure_idle(struct bench *bench);
void measure_matching(struct bench *bench);
void measure_sweep(struct bench *bench);
void measure_compute(struct bench *bench);
void measure_duplex(struct bench *bench);
void measure_incast(struct bench *bench);
void measure_rpc(struct bench *bench);
void measure_ring(struct bench *bench);
void measure_threads(struct bench *bench);

/* ---- transport.c. compare/mpi_transport.c has the same calls, so that a benchmark that uses no
 * others runs over MPI too. ---- */

void bench_join(struct bench *bench, const struct benchmark *benchmark);
void bench_leave(struct bench *bench);

/* Blocking. A message must have exactly `size` bytes. */
void bench_send(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                const void *data, size_t size);
void bench_receive(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                   void *buffer, size_t size);

/* Non-blocking, on DATA_CHANNEL, from one thread only. */
void bench_start_send(const struct bench *bench, weft_peer peer, uint64_t tag, const void *data,
                      size_t size);
void bench_start_receive(const struct bench *bench, weft_peer peer, uint64_t tag, void *buffer,
                         size_t size);

/* Waits for the `count` operations that were started. Receives must have got `length` bytes. */
void bench_await(const struct bench *bench, size_t count, size_t length);

/* What carried the data to and from `peer`; "" if nothing did. */
struct link_kind {
    char provider[PROVIDER_NAME_SIZE], cipher[PROVIDER_NAME_SIZE];
};
struct link_kind bench_link_kind(const struct bench *bench, weft_peer peer);
const char *bench_version(void);

/* ---- transport.c, over weft only ---- */

/* weft_poll() without the peer events, so it may return 0. */
size_t bench_poll(const struct bench *bench, weft_event events[EVENT_BATCH], int timeout_ms);

/* Waits in weft_poll(), expecting nothing. */
void bench_rest(const struct bench *bench, double seconds);

/* ---- support.c ---- */

_Noreturn void bench_fail(const struct bench *bench, enum bench_exit status, const char *format,
                          ...) __attribute__((format(printf, 3, 4)));

/* Takes what a weft call returned. */
static inline void bench_check(const struct bench *bench, int status)
{
    if (status < 0)
        bench_fail(bench, BENCH_EXIT_ERROR, "%s", weft_last_error());
}

static inline void bench_expect(const struct bench *bench, bool holds, const char *where)
{
    if (!holds)
        bench_fail(bench, BENCH_EXIT_WRONG_DATA, "wrong data in %s", where);
}

/* Zeroed, and never NULL. */
void *bench_allocate(const struct bench *bench, size_t count, size_t size);
/* Touched, which keeps page faults out of the timing. */
uint8_t *bench_allocate_pages(const struct bench *bench, size_t size);

/* The user's choice, or as many as move `budget` bytes, up to `most`. */
uint64_t bench_iterations(const struct bench *bench, size_t size, uint64_t budget, uint64_t most);

/* How many messages of this size are kept in flight. */
size_t window_for(const struct bench *bench, size_t size);

double clock_seconds(clockid_t clock);

static inline double now_seconds(void)
{
    return clock_seconds(CLOCK_MONOTONIC);
}

/* Of the whole process; 0 if unknown. */
uint64_t resident_bytes(void);

/* Sorts the samples, and returns the smallest that `percent` of them do not exceed. */
double percentile(double *samples, size_t count, unsigned percent);

/* ---- payload.c ---- */

uint64_t scramble(uint64_t x);
void payload_fill(uint8_t *bytes, size_t length, uint64_t seed);
bool payload_intact(const uint8_t *bytes, size_t length, uint64_t seed);

/* Timed loops touch only the first and last byte, or they would measure the checking. */
enum payload_check { CHECK_ENDS, CHECK_EVERY_BYTE };

static inline void payload_write(enum payload_check check, uint8_t *bytes, size_t length,
                                 uint64_t seed)
{
    if (check == CHECK_EVERY_BYTE)
        payload_fill(bytes, length, seed);
    else if (length > 0)
        bytes[0] = bytes[length - 1] = (uint8_t)seed;
}

static inline bool payload_matches(enum payload_check check, const uint8_t *bytes, size_t length,
                                   uint64_t seed)
{
    if (check == CHECK_EVERY_BYTE)
        return payload_intact(bytes, length, seed);
    return length == 0 || (bytes[0] == (uint8_t)seed && bytes[length - 1] == (uint8_t)seed);
}

/* ---- collective.c: every rank calls these, in the same order ---- */

typedef void bench_combine(void *into, const void *other, size_t size);

/* Leaves the combination of all ranks' values with each of them. */
void bench_reduce(const struct bench *bench, void *value, size_t size, bench_combine *combine);

/* Each rank fills its own entry of a zeroed table, and gets the others'. */
void bench_share(const struct bench *bench, void *table, size_t size);

void bench_barrier(const struct bench *bench);
uint64_t bench_sum(const struct bench *bench, uint64_t value);
double bench_max(const struct bench *bench, double value);

/* ---- workload.c: collective too. It fits the work to a time, since a transport that suits a
 * case badly may be a thousand times slower than another. ---- */

struct workload {
    void (*run)(const struct bench *bench, void *state, uint64_t repeats, enum payload_check check);
    void *state;
    double aim_s; /* how long one timed run should take */
    uint64_t repeats;
};

/* Checks every byte once, and chooses the repeats. */
void workload_prepare(const struct bench *bench, struct workload *workload);

/* Seconds for one repeat on the slowest rank, in one run. */
double workload_time(const struct bench *bench, struct workload *workload);

/* Prepares, and gives the median of a few runs. */
double workload_median(const struct bench *bench, struct workload workload);

/* ---- window.c: messages of one size that are in flight together ---- */

struct window {
    uint8_t *buffer;
    size_t count, size;
    weft_peer peer;
    uint64_t number; /* how many went before; it seeds the payloads */
};

/* With a buffer that the caller frees. */
struct window window_new(const struct bench *bench, weft_peer peer, size_t count, size_t size);

void window_start_sends(const struct bench *bench, struct window *window, enum payload_check check);
void window_start_receives(const struct bench *bench, const struct window *window);
void window_check(const struct bench *bench, struct window *window, enum payload_check check);

/* A sender waits for this after each window. */
void window_acknowledge(const struct bench *bench, const struct window *window);
void window_await_acknowledgement(const struct bench *bench, const struct window *window);

/* Workloads whose state is a window: each end of a stream, and round trips of one message. */
void send_windows(const struct bench *bench, void *state, uint64_t repeats,
                  enum payload_check check);
void receive_windows(const struct bench *bench, void *state, uint64_t repeats,
                     enum payload_check check);
void round_trips(const struct bench *bench, void *state, uint64_t repeats,
                 enum payload_check check);

/* ---- messages.c: the two loops that ranks 0 and 1 run in several benchmarks ---- */

/* Seconds for one 8-byte message to cross, as half a round trip. */
double ping_pong(const struct bench *bench, uint64_t trips);

/* Seconds per message when a window of them is in flight and then acknowledged. */
double stream(const struct bench *bench, size_t size, uint64_t windows, enum payload_check check);

/* ---- report.c: what ranks other than 0 report is dropped ---- */

/* Prints, unless JSON was asked for. */
void report_text(const struct bench *bench, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Shows how far the benchmark is, on a terminal only. Never call it while timing. */
void report_progress(const struct bench *bench, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The size in this row of the table, shown as progress. */
size_t report_row(const struct bench *bench, size_t row);

/* Adds an object to the JSON's "results", described as for json_pack(). */
void report_result(const struct bench *bench, const char *format, ...);

void report_begin(struct bench *bench);

/* Collective: adds the providers that carried the data, and prints the JSON. */
void report_end(struct bench *bench, const struct benchmark *benchmark);

/* ---- progress.c: one line of standard error, if that is a terminal ---- */

void progress_show(const char *name, const char *words);
void progress_erase(void);

#endif
