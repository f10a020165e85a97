/* A server keeps nothing of the clients that it has had, and they never hold up a steady one.
 * The tests run 1,000 clients. For 10,000, and what they cost: crowd 'ten_*' */
#include "crowd.h"

#include <dirent.h>
#include <malloc.h>
#include <time.h>

enum { STEADY_PEER = 0, FLOOD_MAX = 1000, ANSWERS_WHILE_FROZEN = 5 };

struct client {
    weft_peer peer;
    enum fate fate;
    weft_key region;
    bool unfinished; /* it has a put or get whose event has not come */
};

static struct {
    struct client all[WAVE];
    size_t ready, gone, unfinished;
} wave;

static uint64_t steady_answers;
static enum { STEADY_RUNS, STEADY_TO_PAUSE, STEADY_PAUSED } steady;
static uint8_t data[REGION_SIZE];

/* ---- Serving ---- */

static void on_echo(weft_endpoint *endpoint, const weft_event *message, const void *request)
{
    /* A client asks again only once it has the answer, and those of a wave ask in turn. */
    static uint8_t answers[2][ECHO_MAX];
    const bool is_steady = message->peer == STEADY_PEER;
    const bool pauses = is_steady && steady == STEADY_TO_PAUSE;
    CHECK_LE(message->length, ECHO_MAX);
    pattern_check(request, message->length, seed_of(message->tag, message->length));
    pattern_fill(answers[is_steady], message->length, answer_seed(message->tag, message->length));
    CHECK_OK(weft_isend(endpoint, message->peer, CHANNEL_ECHO,
                        message->tag | (pauses ? TAG_PAUSE : 0), answers[is_steady],
                        message->length, NULL, NULL));
    steady_answers += is_steady;
    steady = pauses ? STEADY_PAUSED : steady;
}

static void on_ready(weft_endpoint *endpoint, const weft_event *message, const void *nothing)
{
    (void)nothing;
    CHECK(wave.ready < WAVE);
    struct client *const client = &wave.all[wave.ready++];
    *client = (struct client){message->peer, (enum fate)message->tag, message->value};
    CHECK_OK(weft_peer_set_context(endpoint, client->peer, client));
    CHECK_TEXT(report_of(endpoint, client->peer).provider, expected_provider());
}

/* It arrives only where the server can fetch it without the client's help. */
static void on_bulk(weft_endpoint *endpoint, const weft_event *message, const void *zeros)
{
    (void)endpoint;
    CHECK_EQ(message->length, BULK_SIZE);
    CHECK(!*(const uint8_t *)zeros && !memcmp(zeros, (const uint8_t *)zeros + 1, BULK_SIZE - 1));
}

static void serve(void)
{
    weft_event event;
    const int count = weft_poll(ep, &event, 1, 10);
    CHECK_LE(0, count);
    if (count == 0)
        return;
    if (event.peer == STEADY_PEER)
        CHECK_OK(event.status);
    if (event.kind == WEFT_EVENT_PUT || event.kind == WEFT_EVENT_GET) {
        struct client *const client = event.context;
        CHECK(client->unfinished && event.peer == client->peer);
        CHECK(event.status == WEFT_ERR_CANCELED || event.status == WEFT_ERR_PEER_LOST);
        client->unfinished = false;
        wave.unfinished--;
    } else if (event.kind == WEFT_EVENT_PEER_LOST) {
        const struct client *const client = event.peer_context;
        CHECK(client && client->peer == event.peer);
        CHECK_OK(weft_peer_remove(ep, event.peer));
        wave.gone++;
    }
}

static weft_counts counts_of(weft_peer peer)
{
    weft_counts counts = WEFT_COUNTS_INIT;
    CHECK_OK(weft_counters(ep, peer, &counts));
    return counts;
}

/* ---- One wave ---- */

static void flood(weft_peer peer)
{
    int status = WEFT_OK;
    for (unsigned sent = 0; sent < FLOOD_MAX && status == WEFT_OK; sent++)
        status = weft_send_active(ep, peer, CHANNEL_BULK, 0, &(struct iovec){data, 8 * KIB}, 1,
                                  OPTIONS(.flags = WEFT_QUIET), NULL);
    CHECK_STATUS(status, WEFT_ERR_FULL);
}

static void start_work_for(struct client *client)
{
    if (client->fate == FATE_FLOODED)
        flood(client->peer);
    else if (client->fate == FATE_PUT)
        CHECK_OK(weft_put(ep, client->peer, client->region, 0, data, sizeof data, NULL, client));
    else if (client->fate == FATE_GET)
        CHECK_OK(weft_get(ep, client->peer, client->region, 0, data, sizeof data, NULL, client));
    else
        return;
    CHECK_LE(1, counts_of(client->peer).queued_operations);
    client->unfinished = client->fate != FATE_FLOODED;
    wave.unfinished += client->unfinished;
}

/* The server aborts half of the frozen clients, and learns of the others' death. */
static void outlast_wave(void)
{
    wave.ready = wave.gone = 0;
    tell(CROWD, "come");
    UNTIL(wave.ready == WAVE, serve());
    CHECK_TEXT(hear(CROWD), "frozen");
    for (size_t i = 0; i < WAVE; i++)
        start_work_for(&wave.all[i]);

    const size_t unfinished = wave.unfinished;
    const uint64_t answers = steady_answers + ANSWERS_WHILE_FROZEN;
    UNTIL(steady_answers >= answers, serve());
    CHECK_EQ(wave.unfinished, unfinished);
    CHECK_EQ(counts_of(WEFT_ANY_PEER).peers, 1 + WAVE);

    for (size_t i = 0; i < WAVE; i += 2, wave.gone++)
        CHECK_OK(weft_peer_abort(ep, wave.all[i].peer));
    UNTIL(wave.unfinished == unfinished / 2, serve());
    tell(CROWD, "kill");
    UNTIL(wave.gone == WAVE && wave.unfinished == 0 && counts_of(WEFT_ANY_PEER).peers == 1,
          serve());
}

/* ---- What the server holds ---- */

static size_t open_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    size_t count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* smaps_rollup counts the pages, whereas statm may lag by many. */
static uint64_t resident_bytes(void)
{
    char text[2048] = "";
    malloc_trim(0);
    FILE *const file = fopen("/proc/self/smaps_rollup", "re");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "\nRss:"));
    (void)fclose(file);
    return strtoull(strstr(text, "\nRss:") + strlen("\nRss:"), NULL, 10) * KIB;
}

static double processor_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

struct holdings {
    uint64_t memory, resident;
    size_t descriptors;
};

/* Once the server has been idle for long enough to free its spare buffers. */
static struct holdings after_waves(unsigned waves, unsigned *clients)
{
    const double start = processor_seconds();
    steady = STEADY_RUNS;
    tell(STEADY_CLIENT, "go");
    UNTIL(counts_of(WEFT_ANY_PEER).peers == 1, serve());
    for (unsigned i = 0; i < waves; i++)
        outlast_wave();
    const double each = (processor_seconds() - start) / (waves * WAVE);
    *clients += waves * WAVE;

    steady = STEADY_TO_PAUSE;
    UNTIL(steady == STEADY_PAUSED, serve());
    UNTIL(counter(ep, "links") == 1 && counter(ep, "spare_memory") == 0, serve());
    const struct holdings held = {counts_of(WEFT_ANY_PEER).memory, resident_bytes(),
                                  open_descriptors()};
    printf("# after %5u clients: memory %" PRIu64 " B, resident %" PRIu64
           " KiB, %zu descriptors, %.0f us of processor a client\n",
           *clients, held.memory, held.resident / KIB, held.descriptors, each * 1e6);
    return held;
}

static void be_server(unsigned rounds, unsigned waves)
{
    char address[WEFT_ADDRESS_MAX];
    unsigned clients = 0;
    ep = open_endpoint("max_queued=64K spin=0 log=off");
    CHECK_OK(weft_set_handler(ep, CHANNEL_ECHO, on_echo, NULL));
    CHECK_OK(weft_set_handler(ep, CHANNEL_READY, on_ready, NULL));
    CHECK_OK(weft_set_handler(ep, CHANNEL_BULK, on_bulk, NULL));
    CHECK_OK(weft_address(ep, address));
    tell(STEADY_CLIENT, address);
    tell(CROWD, address);

    const struct holdings first = after_waves(2, &clients);
    for (unsigned i = 0; i < rounds; i++) {
        const struct holdings later = after_waves(waves - (i == 0 ? 2 : 0), &clients);
        /* Once a second, the progress thread briefly opens two to check the host's addresses. */
        UNTIL(open_descriptors() <= first.descriptors, serve());
        CHECK_LE(later.memory, first.memory + 12 * KIB);
#ifndef __SANITIZE_ADDRESS__ /* which keeps freed memory */
        CHECK_LE(later.resident, first.resident + 2 * MIB);
#endif
    }
    CHECK_LE(clients / WAVE, counter(ep, "strays")); /* the handshakes that were left unfinished */
    tell(STEADY_CLIENT, "end");
    tell(CROWD, "end");
    UNTIL(report_of(ep, STEADY_PEER).state == WEFT_PEER_LEFT, serve());
    weft_endpoint *const server = ep;
    ep = NULL; /* the harness would take its peers for ranks */
    CHECK_OK(weft_close(server));
}

static void run(unsigned rounds, unsigned waves)
{
    if (me == SERVER)
        be_server(rounds, waves);
    else
        (me == STEADY_CLIENT ? be_steady_client : be_crowd)();
}

static void a_thousand_clients_leave_nothing_behind(void)
{
    run(1, 10);
}

static void ten_thousand_clients_leave_nothing_behind(void)
{
    run(5, 20);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_thousand_clients_leave_nothing_behind, PARTIES, CASE_BARE),
        CASE(ten_thousand_clients_leave_nothing_behind, PARTIES, CASE_BARE),
        {0},
    };
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    setenv("WEFT_PROVIDERS", "tcp", 0);
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
