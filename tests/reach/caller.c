/* One rank of a job in which only FROM speaks first, and only to TO, which waits for any peer. So
 * TO has no reason of its own to connect. They do so twice.
 *
 *   caller FOLDER FROM TO
 *
 * With PACKED in the environment the ranks do not join, but swap packed addresses through files.
 * A test can hold the job at the stages "introduced", "exchanged" and "reported". */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "../network/rank.h"

enum { LENGTH = (1 << 20) + 3 };
static uint8_t bytes[LENGTH];

static void receive(weft_endpoint *endpoint, weft_peer from, unsigned seed)
{
    weft_event status;
    must(weft_recv(endpoint, WEFT_ANY_PEER, 0, seed, bytes, LENGTH, &status));
    if (status.peer != from || status.length != LENGTH)
        fail("%zu bytes came from peer %u", (size_t)status.length, status.peer);
    pattern_check(bytes, LENGTH, seed);
}

static void send_to(weft_endpoint *endpoint, weft_peer to, unsigned seed)
{
    pattern_fill(bytes, LENGTH, seed);
    must(weft_send(endpoint, to, 0, seed, bytes, LENGTH));
}

static void converse(weft_endpoint *endpoint, unsigned me, unsigned from, unsigned to,
                     unsigned round)
{
    const long start = now_ms();
    if (me == from) {
        send_to(endpoint, to, 2 * round);
        receive(endpoint, to, 2 * round + 1);
        printf("round_%u_ms %ld\n", round, now_ms() - start);
    } else if (me == to) {
        receive(endpoint, from, 2 * round);
        send_to(endpoint, from, 2 * round + 1);
    }
}

static void pass_packed(const struct rank *rank, unsigned whose, const char *mode,
                        uint8_t packed[WEFT_PACKED_ADDRESS_SIZE])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/packed.%u", rank->folder, whose);
    FILE *const file = fopen(path, mode);
    if (!file ||
        (*mode == 'w' ? fwrite(packed, WEFT_PACKED_ADDRESS_SIZE, 1, file)
                      : fread(packed, WEFT_PACKED_ADDRESS_SIZE, 1, file)) != 1 ||
        fclose(file) != 0)
        fail("cannot use %s", path);
}

/* Peers are numbered as they are added, and so by rank. */
static void swap_packed(const struct rank *rank, weft_endpoint *endpoint)
{
    uint8_t packed[WEFT_PACKED_ADDRESS_SIZE];
    weft_peer peer;
    must(weft_address_packed(endpoint, packed));
    pass_packed(rank, rank->number, "w", packed);
    rank_reach(rank, "published");
    for (unsigned other = 0; other < rank->size; other++) {
        pass_packed(rank, other, "r", packed);
        must(weft_peer_add_packed(endpoint, packed, &peer));
    }
}

int main(int argc, char **argv)
{
    if (argc != 4)
        fail("usage: caller FOLDER FROM TO");
    const unsigned from = (unsigned)strtoul(argv[2], NULL, 10);
    const unsigned to = (unsigned)strtoul(argv[3], NULL, 10);
    weft_endpoint *endpoint;
    weft_job job = WEFT_JOB_INIT;
    must(weft_open(NULL, &endpoint));
    if (!getenv("PACKED"))
        must(weft_join(endpoint, &job));
    const struct rank rank =
        job.size ? (struct rank){job.rank, job.size, argv[1]} : rank_from_environment(argv[1]);
    if (!job.size)
        swap_packed(&rank, endpoint);
    rank_reach(&rank, "introduced");
    converse(endpoint, rank.number, from, to, 1);
    rank_reach(&rank, "exchanged");
    converse(endpoint, rank.number, from, to, 2);
    if (rank.number == from)
        print_path(endpoint, to, to);
    print_description(endpoint);
    rank_reach(&rank, "reported");
    must(weft_close(endpoint));
    return 0;
}
