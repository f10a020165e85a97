/* Threads that share an endpoint. Each talks to its like in the other rank, by blocking calls. */
#include "bench.h"

#include <pthread.h>
#include <string.h>

enum { THREADS_MAX = 4 };

struct team {
    uint32_t threads;
    size_t burst; /* messages from rank 0 before each reply */
};

struct member {
    const struct bench *bench;
    uint64_t tag, repeats;
    size_t burst;
    pthread_t thread;
};

static void pass(const struct member *member, uint32_t sender, uint64_t number)
{
    const struct bench *bench = member->bench;
    const uint64_t expected = number * THREADS_MAX + member->tag;
    uint64_t word = ~expected;
    if (bench->rank == sender) {
        bench_send(bench, 1 - sender, DATA_CHANNEL, member->tag, &expected, sizeof expected);
        return;
    }
    bench_receive(bench, sender, DATA_CHANNEL, member->tag, &word, sizeof word);
    bench_expect(bench, word == expected, "a thread's message");
}

static void *converse(void *argument)
{
    const struct member *member = argument;
    uint64_t number = 0;
    for (uint64_t repeat = 0; repeat < member->repeats; repeat++) {
        for (size_t i = 0; i < member->burst; i++)
            pass(member, 0, number++);
        pass(member, 1, number++);
    }
    return NULL;
}

static void run_team(const struct bench *bench, void *state, uint64_t repeats,
                     enum payload_check check)
{
    (void)check;
    const struct team team = *(const struct team *)state;
    struct member members[THREADS_MAX];
    for (uint32_t i = 0; i < team.threads; i++) {
        members[i] = (struct member){bench, i, repeats, team.burst};
        const int error = pthread_create(&members[i].thread, NULL, converse, &members[i]);
        if (error)
            bench_fail(bench, BENCH_EXIT_ERROR, "cannot start a thread: %s", strerror(error));
    }
    for (uint32_t i = 0; i < team.threads; i++)
        pthread_join(members[i].thread, NULL);
}

static double team_seconds(const struct bench *bench, struct team team)
{
    return workload_median(bench, (struct workload){run_team, &team});
}

void measure_threads(struct bench *bench)
{
    static const uint32_t counts[] = {1, THREADS_MAX};
    report_text(bench, "%8s %18s %16s\n", "threads", "round trip (us)", "rate (Mmsg/s)");
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        const uint32_t threads = counts[i];
        report_progress(bench, "%u at once", threads);
        const double trip_us = team_seconds(bench, (struct team){threads, 1}) * 1e6;
        const double rate =
            threads * USUAL_WINDOW / team_seconds(bench, (struct team){threads, USUAL_WINDOW});
        report_text(bench, "%8u %18.2f %16.3f\n", threads, trip_us, rate * 1e-6);
        report_result(bench, "{sI sf sf}", "threads", (json_int_t)threads, "round_trip_us", trip_us,
                      "messages_per_s", rate);
    }
}
