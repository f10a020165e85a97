/* Every rank works with every other, in rounds, until time is up or one gets SIGUSR1. Anything
 * lost, repeated, reordered or damaged is an error, and so is a minute in which nothing completes.
 */
#include "soak.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

enum { PATIENCE_S = 60 };

struct progress {
    double last, longest_stall;
};

static volatile sig_atomic_t told_to_finish;

static void finish_early(int number)
{
    (void)number;
    told_to_finish = true;
}

static void give_up(int number)
{
    static const char text[] = "weft bench: the soak completed nothing for a minute\n";
    (void)number;
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(BENCH_EXIT_STALLED);
}

static void note_progress(struct progress *progress)
{
    const double now = now_seconds();
    if (now - progress->last > progress->longest_stall)
        progress->longest_stall = now - progress->last;
    progress->last = now;
    alarm(PATIENCE_S);
}

static void run_round(struct soak *soak, struct progress *progress)
{
    const struct bench *bench = soak->bench;
    for (uint32_t step = 1; step <= soak->peer_count; step++)
        soak_start(soak, (bench->rank + step) % bench->size);
    while (soak->pending > 0) {
        weft_event events[EVENT_BATCH];
        const size_t count = bench_poll(bench, events, WEFT_FOREVER);
        bench_expect(bench, count <= soak->pending, "the number of completions");
        if (count > 0)
            note_progress(progress);
        for (size_t i = 0; i < count; i++)
            soak_finish(soak, &events[i]);
        soak->pending -= count;
    }
    soak->round++;
}

static void expect_nothing_more(const struct bench *bench)
{
    weft_event events[EVENT_BATCH];
    const int found =
        weft_probe(bench->endpoint, WEFT_ANY_PEER, DATA_CHANNEL, WEFT_ANY_TAG, NULL, 0, events);
    bench_check(bench, found);
    if (found || bench_poll(bench, events, 0) > 0)
        bench_fail(bench, BENCH_EXIT_WRONG_DATA, "one message or event too many from rank %u",
                   events[0].peer);
}

static void combine_totals(void *into, const void *other, size_t size)
{
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((uint64_t *)into)[i] += ((const uint64_t *)other)[i];
}

static void report(const struct soak *soak, double own_longest_stall)
{
    const struct bench *bench = soak->bench;
    struct soak_totals all = soak->totals;
    bench_reduce(bench, &all, sizeof all, combine_totals);
    const double longest_stall = bench_max(bench, own_longest_stall);

    report_text(bench, "soak_messages %" PRIu64 " msg\n", all.messages);
    report_text(bench, "soak_bytes %.1f MB\n", (double)all.message_bytes * 1e-6);
    report_text(bench, "soak_puts %" PRIu64 " op\n", all.puts);
    report_text(bench, "soak_gets %" PRIu64 " op\n", all.gets);
    report_text(bench, "soak_one_sided_bytes %.1f MB\n", (double)all.one_sided_bytes * 1e-6);
    report_text(bench, "soak_atomics %" PRIu64 " op\n", all.atomics);
    report_text(bench, "soak_longest_stall %.3f s\n", longest_stall);
    report_result(bench, "{sI sI sI sI sI sI sI sf}", "rounds", (json_int_t)soak->round, "messages",
                  (json_int_t)all.messages, "message_bytes", (json_int_t)all.message_bytes, "puts",
                  (json_int_t)all.puts, "gets", (json_int_t)all.gets, "one_sided_bytes",
                  (json_int_t)all.one_sided_bytes, "atomics", (json_int_t)all.atomics,
                  "longest_stall_s", longest_stall);
}

void measure_soak(struct bench *bench)
{
    struct soak soak = {.bench = bench, .peer_count = bench->size > 1 ? bench->size - 1 : 1};
    const double begin = now_seconds();
    struct progress progress = {.last = begin};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = give_up}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = finish_early}, NULL);
    note_progress(&progress);
    soak_open_region(&soak);

    /* One whole round starts after time is up, so a stall that outlasts it is followed by traffic.
     * The vote also keeps one round's puts from overwriting those of the last, unchecked. */
    for (bool over = false; !over;) {
        run_round(&soak, &progress);
        const bool late = now_seconds() - begin >= bench->options->seconds;
        over = bench_sum(bench, late || told_to_finish) > 0;
        note_progress(&progress);
        report_progress(bench, "%.0f of %g s", progress.last - begin, bench->options->seconds);
    }
    run_round(&soak, &progress);

    bench_barrier(bench);
    expect_nothing_more(bench);
    soak_close_region(&soak);
    report(&soak, progress.longest_stall);
    alarm(0);
}
