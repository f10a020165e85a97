/* A rank that takes the steps named on its command line, checks every byte and prints what it saw.
 *
 *   join      opens an endpoint and joins: "rank 1 of 4, local 1 of 2, by pmix"
 *   ring      sends to the next rank only, which has not connected to it: "rank 1 knows 3"
 *   call      rank 2 sends to rank 1, which waits for any peer and then sends to rank 0
 *   all       exchanges a large message with every rank: "rank 1 reached 3 by tcp"
 *   re-add    adds the next rank again by its address, which comes by way of rank 0
 *   hear      waits until any message on channel 0 has come
 *   invite    prints its address: "invites weft.AbC..."
 *   visit     instead of joining, sends to the address in $VISIT
 *   close     closes the endpoint
 *   mpi-init, mpi-sum, mpi-finalize      if built with -DWITH_MPI */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { LARGE = 100000, TAG_RING = 1, TAG_CALL, TAG_ALL, TAG_ADDRESS };

static weft_endpoint *endpoint;
static weft_job job = WEFT_JOB_INIT;

static void require(int holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "member: %s\n", otherwise);
    exit(EXIT_FAILURE);
}

static void must(int status)
{
    require(status >= 0, weft_last_error());
}

static void fill(uint8_t bytes[LARGE], uint32_t from)
{
    for (size_t i = 0; i < LARGE; i++)
        bytes[i] = (uint8_t)(i * 7 + i / 251 + from);
}

/* From any peer, so that weft has to tell who sent it. */
static weft_peer receive_checked(uint64_t tag, size_t length)
{
    static uint8_t got[LARGE], expected[LARGE];
    weft_event status;
    must(weft_recv(endpoint, WEFT_ANY_PEER, 0, tag, got, sizeof got, &status));
    fill(expected, status.peer);
    require(status.length == length && memcmp(got, expected, length) == 0, "wrong bytes or sender");
    return status.peer;
}

static weft_peer_report report_of(weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    must(weft_peer_info(endpoint, peer, &report));
    return report;
}

static void join(void)
{
    static const char mark[] = "setting launcher=";
    static char text[1 << 16];
    must(weft_open(NULL, &endpoint));
    must(weft_join(endpoint, &job));
    must(weft_describe(endpoint, text, sizeof text));
    const char *const launcher = strstr(text, mark) + strlen(mark);
    printf("rank %u of %u, local %u of %u, by %.*s\n", job.rank, job.size, job.local_rank,
           job.local_size, (int)strcspn(launcher, " "), launcher);
}

static void ring(void)
{
    static uint8_t bytes[LARGE];
    uint32_t known = 0;
    fill(bytes, job.rank);
    must(weft_send(endpoint, (job.rank + 1) % job.size, 0, TAG_RING, bytes, 100));
    require((receive_checked(TAG_RING, 100) + 1) % job.size == job.rank, "wrong neighbour");
    for (weft_peer rank = 0; rank < job.size; rank++)
        known += memcmp(report_of(rank).guid, (uint8_t[16]){0}, 16) != 0;
    printf("rank %u knows %u\n", job.rank, known);
}

static void call(void)
{
    static uint8_t bytes[LARGE];
    fill(bytes, job.rank);
    if (job.rank < 2)
        printf("rank %u heard rank %u\n", job.rank, receive_checked(TAG_CALL, LARGE));
    if (job.rank > 0)
        must(weft_send(endpoint, job.rank - 1, 0, TAG_CALL, bytes, LARGE));
}

static void all(void)
{
    static uint8_t bytes[LARGE];
    uint32_t by_tcp = 0;
    fill(bytes, job.rank);
    for (weft_peer rank = 0; rank < job.size; rank++)
        must(weft_isend(endpoint, rank, 0, TAG_ALL, bytes, LARGE, NULL, NULL));
    for (uint32_t i = 0; i < job.size; i++)
        receive_checked(TAG_ALL, LARGE);
    for (uint32_t sent = 0; sent < job.size;) {
        weft_event event = {.kind = 0};
        must(weft_poll(endpoint, &event, 1, WEFT_FOREVER));
        must(event.status);
        sent += event.kind == WEFT_EVENT_SEND;
    }
    for (weft_peer rank = 0; rank < job.size; rank++) {
        const weft_peer_report report = report_of(rank);
        by_tcp += strcmp(report.provider, "tcp") == 0 && report.bytes_received >= LARGE;
    }
    printf("rank %u reached %u by tcp\n", job.rank, by_tcp);
}

static void re_add(void)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    must(weft_address(endpoint, address));
    must(weft_send(endpoint, 0, 0, TAG_ADDRESS, address, sizeof address));
    for (weft_peer rank = 0; job.rank == 0 && rank < job.size; rank++) {
        must(weft_recv(endpoint, (rank + 1) % job.size, 0, TAG_ADDRESS, address, sizeof address,
                       NULL));
        must(weft_send(endpoint, rank, 1, TAG_ADDRESS, address, sizeof address));
    }
    must(weft_recv(endpoint, 0, 1, TAG_ADDRESS, address, sizeof address, NULL));
    must(weft_peer_add(endpoint, address, &peer));
    require(peer == (job.rank + 1) % job.size, "a rank's address made a new peer");
}

static void hear(void)
{
    weft_event found;
    must(weft_probe(endpoint, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, WEFT_FOREVER, &found));
}

static void invite(void)
{
    char address[WEFT_ADDRESS_MAX];
    must(weft_address(endpoint, address));
    printf("invites %s\n", address);
}

static void visit(void)
{
    weft_peer host;
    must(weft_open(NULL, &endpoint));
    must(weft_peer_add(endpoint, getenv("VISIT"), &host));
    must(weft_send(endpoint, host, 0, 0, "visit", 5));
    printf("visited by %s\n", report_of(host).provider);
}

static void close_endpoint(void)
{
    must(weft_close(endpoint));
}

#ifdef WITH_MPI
static void mpi_init(void)
{
    MPI_Init(NULL, NULL);
}

static void mpi_sum(void)
{
    int rank, size, sum;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(!endpoint || job.rank == (uint32_t)rank, "MPI and weft disagree on the rank");
    printf("MPI rank %d of %d summed %d\n", rank, size, sum);
}

static void mpi_finalize(void)
{
    MPI_Finalize();
}
#endif

int main(int argc, char **argv)
{
    static const struct step {
        const char *name;
        void (*take)(void);
    } steps[] = {
        {"join", join},         {"ring", ring},       {"call", call},
        {"all", all},           {"re-add", re_add},   {"close", close_endpoint},
#ifdef WITH_MPI
        {"mpi-init", mpi_init}, {"mpi-sum", mpi_sum}, {"mpi-finalize", mpi_finalize},
#endif
        {"hear", hear},         {"invite", invite},   {"visit", visit},
        {NULL, NULL},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        const struct step *step = steps;
        while (step->name && strcmp(step->name, argv[i]) != 0)
            step++;
        require(step->name != NULL, "unknown step");
        step->take();
    }
    return EXIT_SUCCESS;
}
