/* The calls by which benchmarks move messages, over weft. */
#include "bench.h"

#include <string.h>

void bench_join(struct bench *bench, const struct benchmark *benchmark)
{
    (void)benchmark;
    weft_job job = WEFT_JOB_INIT;
    bench_check(bench, weft_open(NULL, &bench->endpoint));
    bench_check(bench, weft_join(bench->endpoint, &job));
    bench->rank = job.rank;
    bench->size = job.size;
}

void bench_leave(struct bench *bench)
{
    bench_check(bench, weft_close(bench->endpoint));
}

void bench_send(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                const void *data, size_t size)
{
    bench_check(bench, weft_send(bench->endpoint, peer, channel, tag, data, size));
}

void bench_receive(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                   void *buffer, size_t size)
{
    weft_event event;
    bench_check(bench, weft_recv(bench->endpoint, peer, channel, tag, buffer, size, &event));
    bench_expect(bench, event.length == size, "the length of a message");
}

void bench_start_send(const struct bench *bench, weft_peer peer, uint64_t tag, const void *data,
                      size_t size)
{
    bench_check(bench,
                weft_isend(bench->endpoint, peer, DATA_CHANNEL, tag, data, size, NULL, NULL));
}

void bench_start_receive(const struct bench *bench, weft_peer peer, uint64_t tag, void *buffer,
                         size_t size)
{
    bench_check(bench,
                weft_irecv(bench->endpoint, peer, DATA_CHANNEL, tag, buffer, size, NULL, NULL));
}

size_t bench_poll(const struct bench *bench, weft_event events[EVENT_BATCH], int timeout_ms)
{
    const int count = weft_poll(bench->endpoint, events, EVENT_BATCH, timeout_ms);
    bench_check(bench, count);
    size_t kept = 0;
    for (size_t i = 0; i < (size_t)count; i++) {
        bench_check(bench, events[i].status); /* a lost peer too */
        if (events[i].kind > WEFT_EVENT_NOTICE)
            continue;
        if (kept != i)
            events[kept] = events[i];
        kept++;
    }
    return kept;
}

void bench_await(const struct bench *bench, size_t count, size_t length)
{
    weft_event events[EVENT_BATCH];
    while (count > 0) {
        const size_t got = bench_poll(bench, events, WEFT_FOREVER);
        bench_expect(bench, got <= count, "the number of completions");
        for (size_t i = 0; i < got; i++)
            bench_expect(bench, events[i].kind != WEFT_EVENT_RECV || events[i].length == length,
                         "the length of a message");
        count -= got;
    }
}

void bench_rest(const struct bench *bench, double seconds)
{
    weft_event events[EVENT_BATCH];
    const double deadline = now_seconds() + seconds;
    while (seconds > 0) {
        const size_t got = bench_poll(bench, events, (int)(seconds * 1e3) + 1);
        bench_expect(bench, got == 0, "the number of completions");
        seconds = deadline - now_seconds();
    }
}

struct link_kind bench_link_kind(const struct bench *bench, weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    struct link_kind kind = {0};
    bench_check(bench, weft_peer_info(bench->endpoint, peer, &report));
    snprintf(kind.provider, sizeof kind.provider, "%s", report.provider);
    snprintf(kind.cipher, sizeof kind.cipher, "%s", report.cipher);
    return kind;
}

const char *bench_version(void)
{
    return weft_version();
}
