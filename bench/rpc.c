/* Rank 0 serves, and every other rank is a client that sends a new request for each reply. The
 * server keeps the time, and its replies name the phase, so all clients are busy while it counts.
 */
#include "rpc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum phase { PHASE_WARMING, PHASE_TIMED, PHASE_OVER };

/* A tag is a client's count of requests, and above that the phase. */
enum { PHASE_SHIFT = 62 };

/* Times in nanoseconds, by a float's exponent and the first 7 bits of its fraction: within 0.4%. */
enum { BUCKET_SHIFT = 16, FIRST_BUCKET = 127 << 7, BUCKETS = 36 << 7 };

struct histogram {
    uint64_t counts[BUCKETS];
};

struct rpc {
    const struct bench *bench;
    size_t size, window;
    uint8_t *buffer;
    enum phase phase;
    uint64_t sent, handled;
    uint64_t ended; /* replies in PHASE_OVER, which no request follows */

    uint64_t *expected; /* the server's: each client's next number */
    uint32_t heard;     /* clients whose first request has come */

    double *sent_at; /* a client's, by number modulo the window */
    struct histogram times;
};

static void histogram_add(struct histogram *histogram, double seconds)
{
    const float nanoseconds = (float)MAX(seconds * 1e9, 1);
    uint32_t bits;
    memcpy(&bits, &nanoseconds, sizeof bits);
    histogram->counts[MIN((bits >> BUCKET_SHIFT) - FIRST_BUCKET, BUCKETS - 1)]++;
}

static void histogram_combine(void *into, const void *other, size_t size)
{
    (void)size;
    for (size_t i = 0; i < BUCKETS; i++)
        ((struct histogram *)into)->counts[i] += ((const struct histogram *)other)->counts[i];
}

static double histogram_us(const struct histogram *histogram, uint64_t total, unsigned percent)
{
    uint32_t bucket = 0;
    for (uint64_t seen = histogram->counts[0];
         seen * 100 < total * percent && bucket < BUCKETS - 1;)
        seen += histogram->counts[++bucket];
    const uint32_t middle = (FIRST_BUCKET + bucket) << BUCKET_SHIFT | 1U << (BUCKET_SHIFT - 1);
    float nanoseconds;
    memcpy(&nanoseconds, &middle, sizeof nanoseconds);
    return (double)nanoseconds * 1e-3;
}

static enum payload_check check_in(enum phase phase)
{
    return phase == PHASE_TIMED ? CHECK_ENDS : CHECK_EVERY_BYTE;
}

/* It differs between a request and its reply, and between clients. */
static uint64_t seed_of(uint64_t number, weft_peer from, weft_peer to)
{
    return scramble(scramble(number) + ((uint64_t)from << 32 | to));
}

static void send_to(struct rpc *rpc, weft_peer peer, uint64_t number)
{
    payload_write(check_in(rpc->phase), rpc->buffer, rpc->size,
                  seed_of(number, rpc->bench->rank, peer));
    rpc_send(rpc->bench, &(struct rpc_message){peer, (uint64_t)rpc->phase << PHASE_SHIFT | number,
                                               rpc->buffer, rpc->size});
}

/* Returns the phase in which it was sent. */
static enum phase check_message(const struct rpc *rpc, const struct rpc_message *message,
                                uint64_t number)
{
    const enum phase phase = (enum phase)(message->tag >> PHASE_SHIFT);
    bench_expect(rpc->bench,
                 message->tag == ((uint64_t)phase << PHASE_SHIFT | number) &&
                     message->length == rpc->size &&
                     payload_matches(check_in(phase), message->data, rpc->size,
                                     seed_of(number, message->peer, rpc->bench->rank)),
                 rpc->bench->rank == 0 ? "a request" : "a reply");
    return phase;
}

/* ---- The server ---- */

static void on_request(void *state, const struct rpc_message *request)
{
    struct rpc *const rpc = state;
    const uint64_t number = rpc->expected[request->peer]++;
    check_message(rpc, request, number);
    send_to(rpc, request->peer, number);
    rpc->heard += number == 0;
    rpc->handled++;
    rpc->ended += rpc->phase == PHASE_OVER;
}

/* Serves at least one request. Returns how long that took. */
static double serve_for(struct rpc *rpc, double seconds)
{
    const uint64_t before = rpc->handled;
    const double start = now_seconds();
    double elapsed;
    do {
        rpc_wait(rpc->bench);
        elapsed = now_seconds() - start;
    } while (elapsed < seconds || rpc->handled == before);
    return elapsed;
}

/* Returns how many requests it has timed, and in how long. */
static uint64_t serve(struct rpc *rpc, double *seconds)
{
    const uint32_t clients = rpc->bench->size - 1;
    while (rpc->heard < clients)
        rpc_wait(rpc->bench);
    serve_for(rpc, rpc->bench->options->seconds / 10);
    rpc->phase = PHASE_TIMED;
    rpc->handled = 0;
    *seconds = serve_for(rpc, rpc->bench->options->seconds);
    const uint64_t timed = rpc->handled;
    rpc->phase = PHASE_OVER;
    while (rpc->ended < clients * rpc->window)
        rpc_wait(rpc->bench);
    return timed;
}

/* ---- A client ---- */

static void send_request(struct rpc *rpc, double now)
{
    rpc->sent_at[rpc->sent % rpc->window] = now;
    send_to(rpc, 0, rpc->sent++);
}

static void on_reply(void *state, const struct rpc_message *reply)
{
    struct rpc *const rpc = state;
    const double now = now_seconds();
    const uint64_t number = rpc->handled++;
    rpc->phase = check_message(rpc, reply, number);
    if (rpc->phase == PHASE_TIMED)
        histogram_add(&rpc->times, now - rpc->sent_at[number % rpc->window]);
    if (rpc->phase == PHASE_OVER)
        rpc->ended++;
    else
        send_request(rpc, now);
}

static void call(struct rpc *rpc)
{
    for (size_t i = 0; i < rpc->window; i++)
        send_request(rpc, now_seconds());
    while (rpc->ended < rpc->window)
        rpc_wait(rpc->bench);
}

/* ---- Both ---- */

static void measure_row(const struct bench *bench, struct rpc *rpc)
{
    double seconds = 1;
    uint64_t requests = 0;
    bench_barrier(bench);
    if (bench->rank == 0)
        requests = serve(rpc, &seconds);
    else
        call(rpc);
    bench_reduce(bench, &rpc->times, sizeof rpc->times, histogram_combine);
    const double median = histogram_us(&rpc->times, requests, 50);
    const double p99 = histogram_us(&rpc->times, requests, 99), rate = (double)requests / seconds;
    report_text(bench, "%12zu %14.2f %12.2f %18.1f\n", rpc->size, median, p99, rate * 1e-3);
    report_result(bench, "{sI sI sI sI sf sf sf}", "size_bytes", (json_int_t)rpc->size, "clients",
                  (json_int_t)bench->size - 1, "window", (json_int_t)rpc->window, "requests",
                  (json_int_t)requests, "median_us", median, "p99_us", p99, "requests_per_s", rate);
}

void measure_rpc(struct bench *bench)
{
    static struct rpc rpc;
    static struct rpc_receiver receiver = {.state = &rpc};
    receiver.handle = bench->rank == 0 ? on_request : on_reply;
    rpc_set_receiver(bench, &receiver);
    report_text(bench, "%12s %14s %12s %18s\n", "size (B)", "median (us)", "p99 (us)",
                "rate (krequest/s)");
    for (size_t i = 0; i < bench->options->size_count; i++) {
        rpc = (struct rpc){bench, report_row(bench, i), MAX(bench->options->window, 1)};
        rpc.buffer = bench_allocate_pages(bench, rpc.size);
        rpc.expected = bench_allocate(bench, bench->size, sizeof *rpc.expected);
        rpc.sent_at = bench_allocate(bench, rpc.window, sizeof *rpc.sent_at);
        measure_row(bench, &rpc);
        free(rpc.buffer);
        free(rpc.expected);
        free(rpc.sent_at);
    }
}
