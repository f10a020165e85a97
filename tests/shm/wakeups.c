/* The whole provider between threads that sleep whenever they can, so that a lost wake-up stops the
 * test. Each segment has one address here, which lets ThreadSanitizer follow its atomics. */
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "shm.h"

#include <cmocka.h>

extern const struct weft_provider weft_shm_provider;
static const struct weft_provider *const calls = &weft_shm_provider;

enum { SENDERS = RINGS + 2, BURSTS = 400, LONGEST = 300 << 10, PERIOD = 251, PATIENCE_MS = 30000 };

/* A sender writes bursts, and waits for one byte in answer to each. */
struct stream {
    struct weft_link *link;
    size_t received, burst_end;
    uint32_t bursts;
    bool blocked;
};

struct node {
    struct weft_core core;
    void *self;
    struct stream streams[SENDERS];
    size_t stream_count;
    bool progress_due;
    unsigned sleeps, sleeps_for_room, bursts_by_ring;
};

static struct node nodes[1 + SENDERS], *const receiver = nodes;
static struct segment segments[1 + SENDERS];
static uint8_t pattern[PERIOD + LONGEST];

static size_t burst_length(uint32_t burst)
{
    return burst % 50 == 0 ? LONGEST : 1 + burst * 2654435761U % (2 * LINE);
}

/* ---- In place of memory.c: the descriptor's size says which segment is meant ---- */

int segment_create(struct shm *shm)
{
    const off_t index = (const struct node *)shm->core - nodes;
    shm->segment = &segments[index];
    shm->memory = memfd_create("segment", MFD_CLOEXEC);
    return ftruncate(shm->memory, index);
}

int segment_map(int memory, struct segment **segment)
{
    *segment = &segments[lseek(memory, 0, SEEK_END)];
    return 0;
}

void segment_unmap(struct segment *segment)
{
    (void)segment;
}

/* ---- In place of the core ---- */

static const char *setting_text(const struct weft_core *core, const char *name)
{
    (void)core, (void)name;
    return "";
}

static uint64_t setting_number(const struct weft_core *core, const char *name)
{
    (void)core, (void)name;
    return 0;
}

static void *allocate(const struct weft_core *core, size_t size)
{
    (void)core;
    return calloc(1, size);
}

static void release(const struct weft_core *core, void *memory, size_t size)
{
    (void)core, (void)size;
    free(memory);
}

static void progress_by(const struct weft_core *core, uint64_t time)
{
    (void)time;
    ((struct node *)core)->progress_due = true;
}

static bool accepted(const struct weft_core *core, struct weft_link *link,
                     const struct weft_route *route)
{
    (void)route;
    struct node *const node = (struct node *)core;
    node->streams[node->stream_count] = (struct stream){link, .burst_end = burst_length(0)};
    link->core = &node->streams[node->stream_count++];
    return true;
}

static void writable(struct weft_link *link)
{
    ((struct stream *)link->core)->blocked = false;
}

static struct iovec place(struct weft_link *link)
{
    (void)link;
    return (struct iovec){NULL, 0};
}

static void received(struct weft_link *link, const void *bytes, size_t length)
{
    struct stream *const stream = link->core;
    if (((struct shm_link *)link)->state == LINK_HANDSHAKE) { /* the sender's one byte of proof */
        assert_int_equal(calls->authenticated(receiver->self, link), 0);
        return;
    }
    assert_int_equal(memcmp(bytes, pattern + stream->received % PERIOD, length), 0);
    stream->received += length;
}

static void open_node(struct node *node)
{
    node->core = (struct weft_core){
        .setting_text = setting_text,
        .setting_number = setting_number,
        .allocate = allocate,
        .release = release,
        .progress_by = progress_by,
        .link_accepted = accepted,
        .link_up = writable,
        .link_writable = writable,
        .place = place,
        .received = received,
    };
    assert_int_equal(getrandom(node->core.guid, WEFT_GUID_SIZE, 0), WEFT_GUID_SIZE);
    assert_int_equal(calls->open(&node->core, &node->self), WEFT_OK);
}

/* Works or sleeps, and says whether it slept. */
static bool turn(struct node *node)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    node->progress_due = false;
    if (calls->progress(node->self, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ||
        !calls->arm(node->self) || node->progress_due)
        return false;
    if (poll(&(struct pollfd){calls->descriptor(node->self), POLLIN, 0}, 1, PATIENCE_MS) != 1)
        fail_msg("thread %td was never woken", node - nodes);
    node->sleeps++;
    return true;
}

static size_t offer(struct node *node, struct stream *stream, size_t offset, size_t length)
{
    const struct iovec part = {pattern + offset % PERIOD, length};
    const size_t taken = calls->send(node->self, stream->link, &part, 1, 0);
    stream->blocked = taken < length;
    return taken;
}

/* ---- The threads ---- */

static void *send_bursts(void *argument)
{
    struct node *const node = argument;
    struct stream *const stream = node->streams;
    struct weft_route route = {0};
    memcpy(route.guid, receiver->core.guid, WEFT_GUID_SIZE);
    assert_int_equal(calls->connect(node->self, &route, &stream->link), 0);
    stream->link->core = stream;
    for (stream->blocked = true; stream->blocked;)
        turn(node);
    assert_int_equal(offer(node, stream, 0, 1), 1);
    assert_int_equal(calls->authenticated(node->self, stream->link), 0);
    for (stream->blocked = true; stream->blocked;)
        turn(node);
    for (size_t sent = 0; stream->bursts < BURSTS; stream->bursts++) {
        for (const size_t end = sent + burst_length(stream->bursts); sent < end;) {
            sent += offer(node, stream, sent, end - sent);
            while (stream->blocked)
                node->sleeps_for_room += turn(node);
        }
        node->bursts_by_ring += ((struct shm_link *)stream->link)->writer.ring != NULL;
        while (stream->received == stream->bursts)
            turn(node);
    }
    return NULL;
}

static size_t answer_bursts(void)
{
    size_t answered = 0;
    for (size_t i = 0; i < receiver->stream_count; i++) {
        struct stream *const stream = &receiver->streams[i];
        if (stream->received < stream->burst_end)
            continue;
        assert_int_equal(stream->received, stream->burst_end);
        assert_int_equal(offer(receiver, stream, stream->bursts, 1), 1);
        stream->burst_end += burst_length(++stream->bursts);
        answered++;
    }
    return answered;
}

static void run(size_t senders)
{
    pthread_t threads[SENDERS];
    unsigned sleeps_for_room = 0, by_ring = 0;
    memset(nodes, 0, sizeof nodes);
    memset(segments, 0, sizeof segments);
    for (size_t i = 0; i <= senders; i++)
        open_node(&nodes[i]);
    assert_int_equal(calls->listen(receiver->self, NULL, 0, 0), 0);
    for (size_t i = 0; i < senders; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_bursts, &nodes[1 + i]), 0);
    for (size_t answered = 0; answered < senders * BURSTS; answered += answer_bursts())
        turn(receiver);
    for (size_t i = 0; i < senders; i++) {
        pthread_join(threads[i], NULL);
        sleeps_for_room += nodes[1 + i].sleeps_for_room;
        by_ring += nodes[1 + i].bursts_by_ring;
    }
    assert_true(receiver->sleeps > 0 && sleeps_for_room > 0 && by_ring > 0);
    for (size_t i = 0; i <= senders; i++)
        calls->close(nodes[i].self);
}

static void a_pair_never_misses_a_wake_up(void **state)
{
    (void)state;
    for (size_t i = 0; i < 10; i++)
        run(1);
}

static void nor_do_more_senders_than_rings(void **state)
{
    (void)state;
    run(SENDERS);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pair_never_misses_a_wake_up),
        cmocka_unit_test(nor_do_more_senders_than_rings),
    };
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)(i % PERIOD);
    /* cmocka cannot unwind another thread. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
