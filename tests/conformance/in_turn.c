/* Two endpoints go through every kind of operation and a reset, again and again, and each time
 * another of weft's allocations or system calls fails. At most one step may fail, with words, and
 * must succeed when it is repeated. No peer may be lost, and no event or descriptor. */
#include "in_turn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "connect/connection.h"
#include "endpoint/endpoint.h"
#include "message/internal.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define CHECK_OK(call) CHECK((call) == WEFT_OK)

enum { SMALL = 1000, LARGE = 300000, PATIENCE_MS = 20000, UNSETTLED = 1 };

static struct job {
    weft_endpoint *sides[2]; /* the first acts, and the second serves */
    weft_key key;
    unsigned failures, joins, leaves, notices, handled;
    int outcomes[2]; /* of each side's operation */
} job;
static uint8_t outgoing[LARGE], incoming[LARGE];
static uint64_t region[LARGE / sizeof(uint64_t)];
static long turn;
static size_t step;

static _Noreturn void fail(int line, const char *condition)
{
    printf("not ok - call %ld of %s fails: in step %zu, at line %d, %s is false\n# %s\n", turn,
           sabotage.call, step, line, condition, weft_last_error());
    exit(1);
}

static void on_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    CHECK(memcmp(data, outgoing, message->length) == 0);
    job.handled++;
}

static void poll_both(void)
{
    weft_event event;
    for (size_t i = 0; i < 2; i++) {
        if (!job.sides[i] || weft_poll(job.sides[i], &event, 1, 0) != 1)
            continue;
        CHECK(event.kind != WEFT_EVENT_PEER_LOST || sabotage.more);
        job.joins += event.kind == WEFT_EVENT_PEER_JOINED;
        job.leaves += event.kind == WEFT_EVENT_PEER_LEFT;
        job.notices += event.kind == WEFT_EVENT_NOTICE;
        if (event.context) {
            CHECK(job.outcomes[i] == UNSETTLED);
            job.outcomes[i] = event.status;
        }
    }
}

#define POLL_UNTIL(condition)                                                                      \
    for (const uint64_t end = deadline_after(PATIENCE_MS); !(condition); poll_both())              \
    CHECK(clock_now() < end)

static bool has_given_up(void)
{
    const struct peer *const peer = sessions_find(job.sides[1]->sessions, 0);
    return peer && session_state(peer->session) == SESSION_ENDED;
}

static void start(size_t side, int status)
{
    job.outcomes[side] = status == WEFT_OK ? UNSETTLED : status;
}

static int outcome(size_t side)
{
    POLL_UNTIL(job.outcomes[side] != UNSETTLED);
    return job.outcomes[side];
}

static int settle(int status)
{
    start(0, status);
    return outcome(0);
}

/* ---- The steps ---- */

/* The progress thread is only started and stopped, so that the calls come in one order. */
static int open_with_progress_thread(size_t unused)
{
    (void)unused;
    weft_endpoint *endpoint;
    const int status = weft_open("keeper=on listen=off log=off", &endpoint);
    return status == WEFT_OK ? weft_close(endpoint) : status;
}

static int open_side(size_t side)
{
    return weft_open("keeper=off if_include=127.0.0.1/32 log=off", &job.sides[side]);
}

static int make_descriptor(size_t side)
{
    const int descriptor = weft_descriptor(job.sides[side]);
    return MIN(descriptor, 0);
}

static int add_other(size_t side)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    CHECK_OK(weft_address(job.sides[1 - side], address));
    return weft_peer_add(job.sides[side], address, &peer);
}

static int offer_memory(size_t side)
{
    CHECK_OK(weft_set_handler(job.sides[side], 1, on_active, NULL));
    return weft_register(job.sides[side], region, sizeof region, WEFT_ACCESS_ALL, NULL, &job.key);
}

static int start_send(size_t length, uint32_t flags)
{
    const weft_options options = {sizeof options, flags};
    const struct iovec parts[] = {{outgoing, 7}, {outgoing + 7, length - 7}};
    start(0, weft_isendv(job.sides[0], 0, 0, length, parts, COUNT_OF(parts), &options, &job));
    return MIN(job.outcomes[0], 0);
}

static int start_receive(size_t length)
{
    memset(incoming, 0, length);
    start(1, weft_irecv(job.sides[1], 0, 0, length, incoming, length, NULL, &job));
    return MIN(job.outcomes[1], 0);
}

static int finish_message(size_t length)
{
    const int sent = outcome(0);
    if (sent != WEFT_OK)
        weft_cancel(job.sides[1], &job);
    const int received = outcome(1);
    CHECK((received == WEFT_OK) == (sent == WEFT_OK) || sabotage.more);
    CHECK(received != WEFT_OK || memcmp(incoming, outgoing, length) == 0);
    return sent != WEFT_OK ? sent : received;
}

static int expected_message(size_t length)
{
    if (start_receive(length) != WEFT_OK)
        return job.outcomes[1];
    start_send(length, 0);
    return finish_message(length);
}

static int send_before_receiving(size_t length, uint32_t flags)
{
    weft_event found;
    start_send(length, flags);
    POLL_UNTIL(job.outcomes[0] < 0 || has_given_up() ||
               weft_probe(job.sides[1], WEFT_ANY_PEER, 0, length, NULL, 0, &found) == 1);
    if (job.outcomes[0] < 0)
        return job.outcomes[0];
    while (start_receive(length) != WEFT_OK)
        job.failures++;
    return finish_message(length);
}

static int unexpected_message(size_t length)
{
    return send_before_receiving(length, 0);
}

static int delivered_message(size_t length)
{
    return send_before_receiving(length, WEFT_DELIVERED);
}

static int burst_of_puts(size_t length)
{
    const weft_options quiet = {sizeof quiet, WEFT_QUIET};
    int status = WEFT_OK;
    memset(region, 0, sizeof region);
    for (size_t at = 0; at < LARGE && status == WEFT_OK; at += length)
        status = weft_put(job.sides[0], 0, job.key, at, outgoing + at, length, &quiet, NULL);
    const int flushed = settle(weft_iflush(job.sides[0], 0, NULL, &job));
    status = status != WEFT_OK ? status : flushed;
    CHECK(status != WEFT_OK || memcmp(region, outgoing, LARGE) == 0);
    POLL_UNTIL(list_empty(&job.sides[0]->engine->busy_peers));
    return status;
}

static int message_through_a_reset(size_t length)
{
    struct connection *const connection = sessions_connection(job.sides[0]->sessions, 0);
    POLL_UNTIL(connection->link);
    const uint32_t epoch = connection->epoch;
    link_fail(connection->link, ECONNRESET);
    const int status = expected_message(length);
    CHECK(status != WEFT_OK || connection->epoch > epoch);
    return status;
}

static int active_message(size_t length)
{
    const unsigned before = job.handled;
    const struct iovec part = {outgoing, length};
    const int status = settle(weft_send_active(job.sides[0], 0, 1, 0, &part, 1, NULL, &job));
    POLL_UNTIL(job.handled == before + (status == WEFT_OK) || has_given_up());
    return status;
}

static int put(size_t length)
{
    const unsigned before = job.notices;
    const weft_options notify = {sizeof notify, WEFT_NOTIFY};
    memset(region, 0, length);
    const int status =
        settle(weft_put(job.sides[0], 0, job.key, 0, outgoing, length, &notify, &job));
    POLL_UNTIL(job.notices == before + (status == WEFT_OK) || has_given_up());
    CHECK(status != WEFT_OK || memcmp(region, outgoing, length) == 0);
    return status;
}

static int get(size_t length)
{
    memset(incoming, 0, length);
    const int status = settle(weft_get(job.sides[0], 0, job.key, 0, incoming, length, NULL, &job));
    CHECK(status != WEFT_OK || memcmp(incoming, region, length) == 0);
    return status;
}

static int add(size_t amount)
{
    const uint64_t before = region[0];
    const int status =
        settle(weft_atomic(job.sides[0], 0, job.key, 0, WEFT_ADD64, amount, 0, NULL, NULL, &job));
    CHECK(region[0] - before == (status == WEFT_OK ? amount : 0) || status == WEFT_ERR_PEER_LOST);
    return status;
}

static int part(size_t unused)
{
    (void)unused;
    weft_event found;
    CHECK(weft_probe(job.sides[1], WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, 0, &found) == 0);
    CHECK_OK(weft_peer_remove(job.sides[0], 0));
    POLL_UNTIL(job.leaves == 1 && sessions_live(job.sides[0]->sessions) == 0);
    CHECK(job.joins == 2);
    CHECK_OK(weft_close(job.sides[0]));
    return weft_close(job.sides[1]);
}

static const struct {
    int (*run)(size_t);
    size_t argument;
} steps[] = {
    {open_with_progress_thread, 0},
    {open_side, 0},
    {open_side, 1},
    {make_descriptor, 1},
    {add_other, 0},
    {add_other, 1},
    {offer_memory, 1},
    {unexpected_message, SMALL},
    {expected_message, SMALL},
    {unexpected_message, LARGE},
    {expected_message, LARGE},
    {delivered_message, SMALL},
    {delivered_message, LARGE},
    {active_message, SMALL},
    {active_message, LARGE},
    {put, SMALL},
    {put, LARGE},
    {message_through_a_reset, LARGE},
    {get, SMALL},
    {get, LARGE},
    {add, 5},
    {burst_of_puts, LARGE / 4},
    {part, 0},
};

/* ---- The turns ---- */

static unsigned count_descriptors(void)
{
    unsigned count = 0;
    for (int i = 0; i < 64; i++)
        count += fcntl(i, F_GETFD) >= 0;
    return count;
}

/* Without spare blocks, every step allocates. */
static void trim_pools(void)
{
    for (size_t side = 0; side < 2 && job.sides[side]; side++)
        pool_trim(&job.sides[side]->base.pool);
}

static void run_job(void)
{
    const unsigned descriptors = count_descriptors();
    job = (struct job){.key = 0};
    for (step = 0; step < COUNT_OF(steps); step++) {
        trim_pools();
        error_set("%s", "");
        const int status = steps[step].run(steps[step].argument);
        if (status == WEFT_OK)
            continue;
        CHECK(status == WEFT_ERR_MEMORY || status == WEFT_ERR_SYSTEM);
        CHECK(*weft_last_error());
        job.failures++;
        CHECK_OK(steps[step].run(steps[step].argument));
    }
    CHECK(job.failures <= (sabotage.countdown <= 0));
    CHECK(count_descriptors() == descriptors);
}

/* When the reserve does not help, the peer may be given up. Each operation still ends, once. */
static void run_starving_job(void)
{
    const unsigned descriptors = count_descriptors();
    job = (struct job){.key = 0};
    for (step = 0; step < COUNT_OF(steps) - 1 && sabotage.countdown > 0; step++) {
        trim_pools();
        job.failures += steps[step].run(steps[step].argument) != WEFT_OK;
    }
    for (size_t side = 0; side < 2 && job.sides[side]; side++) {
        job.sides[side]->base.settings.close_timeout = 0;
        weft_close(job.sides[side]);
    }
    CHECK(count_descriptors() == descriptors);
}

static void fail_each(const char *call, int error)
{
    unsigned failures = 0;
    sabotage.error = error;
    for (turn = 1;; turn++) {
        sabotage.countdown = turn;
        sabotage.call = call;
        sabotage.more ? run_starving_job() : run_job();
        failures += job.failures;
        if (sabotage.countdown > 0)
            break;
    }
    sabotage.call = NULL;
    /* With _FORTIFY_SOURCE, recv() and vasprintf() go by other names. */
    printf("%s - %s: %s: %ld calls failed in turn%s, and %u steps\n",
           turn > 1 || strcmp(call, "recv") == 0 || strcmp(call, "vasprintf") == 0 ? "ok"
                                                                                   : "not ok",
           call, strerror(error), turn - 1, sabotage.more ? " with the next" : "", failures);
    (void)fflush(stdout);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *call;
        int error;
        long more;
    } rows[] = {
        {"malloc", ENOMEM},         {"malloc", ENOMEM, 1},      {"calloc", ENOMEM, 1},
        {"calloc", ENOMEM},         {"strdup", ENOMEM},         {"strndup", ENOMEM},
        {"socket", EMFILE},         {"socket", ENOBUFS},        {"bind", ENOMEM},
        {"listen", ENOMEM},         {"connect", EADDRNOTAVAIL}, {"accept4", EMFILE},
        {"accept4", ENOMEM},        {"getsockname", ENOBUFS},   {"getsockopt", ENOBUFS},
        {"setsockopt", ENOMEM},     {"send", ENOBUFS},          {"send", EPIPE},
        {"sendmsg", ENOBUFS},       {"sendmsg", ECONNRESET},    {"recv", ENOMEM},
        {"recv", ECONNRESET},       {"recvmsg", ECONNRESET},    {"pipe2", EMFILE},
        {"vmsplice", ENOMEM},       {"vmsplice", EFAULT},       {"splice", ENOMEM},
        {"splice", ECONNRESET},     {"epoll_create1", EMFILE},  {"epoll_ctl", ENOSPC},
        {"epoll_wait", EINTR},      {"eventfd", EMFILE},        {"timerfd_create", EMFILE},
        {"pthread_create", EAGAIN}, {"vasprintf", ENOMEM},
    };
    unsigned tests = 0;
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    setenv("WEFT_PROVIDERS", "tcp", 1);
    for (size_t i = 0; i < sizeof outgoing; i++)
        outgoing[i] = (uint8_t)(i % 251 + 1);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (argc > 1 && strcmp(argv[1], rows[i].call) != 0)
            continue;
        /* The zero-copy sends of this job's sizes are a plain link's. */
        const bool plain =
            strstr("sendmsg pipe2 vmsplice", rows[i].call) && strcmp(rows[i].call, "send") != 0;
        setenv("WEFT_ENCRYPTION", plain ? "off" : "on", 1);
        sabotage.more = rows[i].more;
        fail_each(rows[i].call, rows[i].error);
        tests++;
    }
    printf("1..%u\n", tests);
    return 0;
}
