/* Whatever an authenticated peer sends, memory outside the buffers stays untouched, and each
 * operation completes once. The peer is the endpoint itself, so its answers come back too. */
#include "endpoint/endpoint.h"
#include "fuzz.h"
#include "link/private.h"
#include "message/internal.h"
#include "session/internal.h"

enum { SIZE = 5000, OPERATIONS = 5 };

static void on_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    (void)message;
    REQUIRE(data);
}

static void drain(weft_endpoint *endpoint, unsigned completions[OPERATIONS])
{
    weft_event event;
    for (size_t idle = 0, turns = 0; idle < 4 && turns < 10000; turns++) {
        const int count = weft_poll(endpoint, &event, 1, 0);
        idle = count ? 0 : idle + 1;
        if (count && event.context)
            REQUIRE(++*(unsigned *)event.context == 1 && (unsigned *)event.context >= completions);
    }
}

/* The first byte picks the size of the pieces. Unless it is odd, the rest is a frame's records. */
static void feed(weft_endpoint *endpoint, const uint8_t *data, size_t size)
{
    struct session *const session = sessions_use(endpoint->sessions, 0)->session;
    struct link *const link = session->link;
    const size_t piece = data[0] / 2 + 1;
    uint8_t head[FRAME_HEADER];
    frame_stamp(session, head, FRAME_RECORDS, FRAME_HEADER + size - 1, 0, session->expected);
    if (data[0] % 2 == 0)
        link->provider->core.received(link->handle, head, sizeof head);
    for (size_t at = 1; at < size; at += piece)
        link->provider->core.received(link->handle, data + at, MIN(piece, size - at));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    weft_endpoint *ep;
    const weft_memory memory = {sizeof memory, .requested_key = UINT64_C(1)
                                                                << 32}; /* as in the corpus */
    weft_key key;
    uint8_t *buffers[OPERATIONS];
    unsigned completions[OPERATIONS] = {0};
    if (size < 2)
        return 0;
    REQUIRE(weft_open("if_include=lo providers=tcp listen=off keeper=off log=off eager_limit=1K "
                      "close_timeout=1ms spin=0",
                      &ep) == WEFT_OK);
    for (size_t i = 0; i < OPERATIONS; i++)
        REQUIRE(buffers[i] = calloc(1, SIZE));
    REQUIRE(weft_join(ep, &(weft_job)WEFT_JOB_INIT) == WEFT_OK);
    REQUIRE(weft_register(ep, buffers[0], SIZE, WEFT_ACCESS_ALL, &memory, &key) == WEFT_OK);
    REQUIRE(weft_set_handler(ep, 0, on_active, NULL) == WEFT_OK);
    REQUIRE(weft_irecv(ep, 0, 0, 0, buffers[1], SIZE, NULL, &completions[1]) == WEFT_OK);
    REQUIRE(weft_isend(ep, 0, 1, 0, buffers[2], SIZE, NULL, &completions[2]) == WEFT_OK);
    REQUIRE(weft_get(ep, 0, key, 0, buffers[3], SIZE, NULL, &completions[3]) == WEFT_OK);
    REQUIRE(weft_put(ep, 0, key, 0, buffers[4], SIZE, NULL, &completions[4]) == WEFT_OK);
    feed(ep, data, size);
    drain(ep, completions);
    weft_close(ep);
    for (size_t i = 0; i < OPERATIONS; i++)
        free(buffers[i]);
    return 0;
}
