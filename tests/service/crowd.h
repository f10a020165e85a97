/* A server, a steady client, and waves of clients that come, freeze and are killed. */
#ifndef CROWD_H
#define CROWD_H

#include "harness.h"

enum { SERVER, STEADY_CLIENT, CROWD, PARTIES }; /* the ranks */
enum { WAVE = 100 };                            /* clients, which are endpoints of one process */

enum {
    CHANNEL_ECHO,  /* an active message, answered by a tagged one with the same tag */
    CHANNEL_READY, /* a client's last words: its tag is a `fate`, and its immediate data a region */
    CHANNEL_BULK,
};

/* What is unfinished between the server and a client while that is frozen. */
enum fate { FATE_IDLE, FATE_FLOODED, FATE_PUT, FATE_GET, FATE_SENDING, FATES };

enum { REGION_SIZE = 48 << 10, BULK_SIZE = 256 << 10, ECHO_MAX = 48 << 10 };

/* In an answer's tag, which ends the steady client's run. */
#define TAG_PAUSE (UINT64_C(1) << 62)

static inline uint64_t answer_seed(uint64_t tag, size_t length)
{
    return ~seed_of(tag & ~TAG_PAUSE, length);
}

static inline const char *expected_provider(void)
{
    const char *const name = getenv("WEFT_PROVIDERS");
    return name ? name : "tcp";
}

/* Each is told the server's address, and then what to do. */
void be_steady_client(void);
void be_crowd(void);

#endif
