/* One rank of a job in which all exchange checked messages with all, twice, and say how they went.
 *
 *   exchange FOLDER join|swap [VICTIM]
 *
 * `swap` passes addresses through files, so that no rendezvous hints at the working path. With
 * VICTIM, that rank must be lost between the rounds. A test can hold the job at the stages
 * "introduced", "exchanged" and "reported". */
#include "rank.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANKS_MAX = 8, SMALL = 24, LARGE = (1 << 20) + 3, CHANNEL = 3, NOBODY = RANKS_MAX };

struct job {
    struct rank rank;
    weft_endpoint *endpoint;
    weft_peer peers[RANKS_MAX];
    bool partner[RANKS_MAX]; /* another rank, and not lost */
    unsigned joined, lost;   /* peer events seen */
    unsigned round;
};

static uint8_t outgoing[RANKS_MAX][LARGE], incoming[RANKS_MAX][LARGE];

static void introduce_by_joining(struct job *job)
{
    weft_job joined = WEFT_JOB_INIT;
    must(weft_open(NULL, &job->endpoint));
    must(weft_join(job->endpoint, &joined));
    if (joined.rank != job->rank.number || joined.size != job->rank.size)
        fail("joined as rank %u of %u", joined.rank, joined.size);
    printf("local %u of %u\n", joined.local_rank, joined.local_size);
    for (unsigned other = 0; other < joined.size; other++)
        job->peers[other] = other;
}

static void introduce_by_swapping(struct job *job)
{
    static const char *const of_a_job[] = {"WEFT_RANK", "WEFT_SIZE", "WEFT_RENDEZVOUS"};
    for (size_t i = 0; i < sizeof of_a_job / sizeof *of_a_job; i++)
        unsetenv(of_a_job[i]);
    if (!getenv("WEFT_GATEWAY"))
        unsetenv("WEFT_KEY");
    must(weft_open(NULL, &job->endpoint));
    rank_publish_address(&job->rank, job->endpoint);
    for (unsigned other = 0; other < job->rank.size; other++)
        if (job->partner[other])
            job->peers[other] = rank_add_published(&job->rank, job->endpoint, other);
}

/* Counts a peer event; returns false for the end of an operation. */
static bool note_peer_event(struct job *job, const weft_event *event)
{
    job->joined += event->kind == WEFT_EVENT_PEER_JOINED;
    job->lost += event->kind == WEFT_EVENT_PEER_LOST;
    if (event->kind == WEFT_EVENT_PEER_LEFT)
        fail("peer %u left early", event->peer);
    return event->kind != WEFT_EVENT_SEND && event->kind != WEFT_EVENT_RECV;
}

static weft_event next_completion(struct job *job)
{
    weft_event event;
    while (!must(weft_poll(job->endpoint, &event, 1, WEFT_FOREVER)) || note_peer_event(job, &event))
        continue;
    return event;
}

static unsigned seed(const struct job *job, unsigned from, unsigned to)
{
    return (job->round * RANKS_MAX + from) * RANKS_MAX + to;
}

/* Returns the milliseconds that it took. */
static long exchange(struct job *job, size_t length)
{
    unsigned me = job->rank.number, pending = 0;
    long start = now_ms();
    job->round++;
    for (unsigned other = 0; other < job->rank.size; other++) {
        if (!job->partner[other])
            continue;
        weft_peer peer = job->peers[other];
        pattern_fill(outgoing[other], length, seed(job, me, other));
        must(weft_irecv(job->endpoint, peer, CHANNEL, job->round, incoming[other], LARGE, NULL,
                        NULL));
        must(weft_isend(job->endpoint, peer, CHANNEL, job->round, outgoing[other], length, NULL,
                        NULL));
        pending += 2;
    }
    for (; pending > 0; pending--) {
        weft_event event = next_completion(job);
        if (event.status != WEFT_OK)
            printf("failed_ms %ld\n", now_ms() - start);
        must(event.status);
        if (event.length != length)
            fail("%zu bytes moved, not %zu", (size_t)event.length, length);
    }
    long elapsed = now_ms() - start;
    for (unsigned other = 0; other < job->rank.size; other++)
        if (job->partner[other])
            pattern_check(incoming[other], length, seed(job, other, me));
    return elapsed;
}

/* Odd ranks have data in flight and even ones only wait, since a silence shows differently. */
static void await_loss(struct job *job, unsigned other)
{
    weft_peer peer = job->peers[other];
    unsigned pending = 1 + job->rank.number % 2;
    long start = now_ms();
    must(weft_irecv(job->endpoint, peer, CHANNEL, 0, incoming[other], LARGE, NULL, NULL));
    if (pending == 2)
        must(weft_isend(job->endpoint, peer, CHANNEL, 0, outgoing[other], LARGE, NULL, NULL));
    for (; pending > 0; pending--) {
        weft_event event = next_completion(job);
        if (event.status != WEFT_ERR_PEER_LOST || event.peer != peer)
            fail("status %d from peer %u, not the loss of rank %u", event.status, event.peer,
                 other);
        printf("loss %s\n", weft_last_error());
    }
    printf("lost_ms %ld\n", now_ms() - start);
    job->partner[other] = false;
}

/* The victim, for its part, loses everyone. */
static void outlive(struct job *job, unsigned victim)
{
    for (unsigned other = 0; other < job->rank.size; other++)
        if (job->partner[other] && (other == victim || job->rank.number == victim))
            await_loss(job, other);
}

static void check_nothing_else_happened(struct job *job)
{
    weft_event event;
    while (must(weft_poll(job->endpoint, &event, 1, 0)))
        if (!note_peer_event(job, &event))
            fail("an operation completed twice");
    if (must(weft_probe(job->endpoint, WEFT_ANY_PEER, CHANNEL, WEFT_ANY_TAG, NULL, 0, &event)))
        fail("an extra message came from peer %u", event.peer);
    unsigned others = job->rank.size - 1, gone = others;
    for (unsigned other = 0; other < job->rank.size; other++)
        gone -= job->partner[other];
    if (job->joined != others || job->lost != gone)
        fail("%u peers joined and %u were lost, not %u and %u", job->joined, job->lost, others,
             gone);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        fail("usage: exchange FOLDER join|swap [VICTIM]");
    struct job job = {.rank = rank_from_environment(argv[1])};
    unsigned victim = argc > 3 ? (unsigned)strtoul(argv[3], NULL, 10) : NOBODY;
    if (job.rank.size > RANKS_MAX)
        fail("at most %d ranks", RANKS_MAX);
    for (unsigned other = 0; other < job.rank.size; other++)
        job.partner[other] = other != job.rank.number;

    if (strcmp(argv[2], "join") == 0)
        introduce_by_joining(&job);
    else
        introduce_by_swapping(&job);
    rank_reach(&job.rank, "introduced");

    printf("first_exchange_ms %ld\n", exchange(&job, SMALL));
    exchange(&job, LARGE);
    rank_reach(&job.rank, "exchanged");

    outlive(&job, victim);
    exchange(&job, SMALL);
    check_nothing_else_happened(&job);
    for (unsigned other = 0; other < job.rank.size; other++)
        if (job.partner[other])
            print_path(job.endpoint, job.peers[other], other);
    print_description(job.endpoint);
    rank_reach(&job.rank, "reported");
    must(weft_close(job.endpoint));
    return 0;
}
