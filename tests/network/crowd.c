/* A job of two: rank 1 opens many endpoints, which all connect to rank 0 at once and get a checked
 * echo.
 *
 *   crowd FOLDER COUNT
 *
 * A test can hold rank 1 at the stage "introduced", before it connects. */
#include "rank.h"

#include <stdio.h>
#include <stdlib.h>

enum { CROWD_MAX = 256, LENGTH = 100, CHANNEL = 0 };

static void serve(const struct rank *rank, unsigned count)
{
    weft_endpoint *endpoint;
    must(weft_open(NULL, &endpoint));
    rank_publish_address(rank, endpoint);
    rank_reach(rank, "introduced");
    for (unsigned i = 0; i < count; i++) {
        uint8_t bytes[LENGTH];
        weft_event got;
        must(weft_recv(endpoint, WEFT_ANY_PEER, CHANNEL, WEFT_ANY_TAG, bytes, LENGTH, &got));
        must(weft_send(endpoint, got.peer, CHANNEL, got.tag, bytes, got.length));
        print_path(endpoint, got.peer, 1);
    }
    print_description(endpoint);
    rank_reach(rank, "reported");
    must(weft_close(endpoint));
}

static void visit(const struct rank *rank, unsigned count)
{
    static struct {
        weft_endpoint *endpoint;
        weft_peer server;
        uint8_t bytes[LENGTH];
    } crowd[CROWD_MAX];

    for (unsigned i = 0; i < count; i++) {
        must(weft_open(NULL, &crowd[i].endpoint));
        crowd[i].server = rank_add_published(rank, crowd[i].endpoint, 0);
        pattern_fill(crowd[i].bytes, LENGTH, i);
    }
    rank_reach(rank, "introduced");
    for (unsigned i = 0; i < count; i++)
        must(weft_isend(crowd[i].endpoint, crowd[i].server, CHANNEL, i, crowd[i].bytes, LENGTH,
                        NULL, NULL));
    printf("connecting %u\n", count);
    for (unsigned i = 0; i < count; i++) {
        uint8_t echo[LENGTH] = {0};
        must(weft_recv(crowd[i].endpoint, crowd[i].server, CHANNEL, i, echo, LENGTH, NULL));
        pattern_check(echo, LENGTH, i);
        print_path(crowd[i].endpoint, crowd[i].server, 0);
    }
    rank_reach(rank, "reported");
    for (unsigned i = 0; i < count; i++)
        must(weft_close(crowd[i].endpoint));
}

int main(int argc, char **argv)
{
    unsigned long count = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    if (count == 0 || count > CROWD_MAX)
        fail("usage: crowd FOLDER COUNT, at most %d", CROWD_MAX);
    struct rank rank = rank_from_environment(argv[1]);
    if (rank.number == 0)
        serve(&rank, (unsigned)count);
    else
        visit(&rank, (unsigned)count);
    return 0;
}
