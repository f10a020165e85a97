/* The whole shared-memory provider between a receiver and one or two senders, which sleep whenever
 * it lets them. Only its sockets are made up: each counts the doorbells that have come. */
#include "shm.h"

#include <sys/epoll.h>

#include "scenarios.h"

extern const struct weft_provider weft_shm_provider;
static const struct weft_provider *const calls = &weft_shm_provider;

enum { RECEIVER = 0, SMALL = 24, LABEL = 1 };

struct variant {
    unsigned senders, messages;
    size_t length;
    bool injects;
    enum { FIFO, ONE_CELL, RING, RING_NEARLY_FULL, RING_SOON, RING_RECALLED_SOON } path;
};

struct end {
    struct shm_link link;
    unsigned thread;
    _Atomic uint32_t doorbells;
    size_t received;
    bool blocked;
};

static const struct variant *variant;
static struct segment segment;
static struct slot unused_slot;
static struct weft_core core;
static struct shm nodes[MODEL_THREADS];
/* By socket: a sender's end at twice its thread, and the receiver's after it. */
static struct end ends[2 * MODEL_THREADS];
static atomic_bool watched;

/* ---- In place of the kernel ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
ssize_t __wrap_send(int socket, const void *bytes, size_t length, int flags);
ssize_t __wrap_recv(int socket, void *bytes, size_t length, int flags);
int __wrap_epoll_wait(int thread, struct epoll_event *events, int capacity, int timeout);

ssize_t __wrap_send(int socket, const void *bytes, size_t length, int flags)
{
    (void)bytes, (void)flags;
    atomic_fetch_add(&ends[socket ^ 1].doorbells, 1);
    model_wake(ends[socket ^ 1].thread);
    return (ssize_t)length;
}

ssize_t __wrap_recv(int socket, void *bytes, size_t length, int flags)
{
    (void)bytes, (void)flags;
    atomic_fetch_sub(&ends[socket].doorbells, 1);
    return (ssize_t)length;
}

int __wrap_epoll_wait(int thread, struct epoll_event *events, int capacity, int timeout)
{
    int count = 0;
    (void)capacity, (void)timeout;
    for (struct end *end = ends + 2; end < ends + 2 * (1 + (size_t)variant->senders); end++)
        if (end->thread == (unsigned)thread &&
            atomic_load_explicit(&end->doorbells, memory_order_acquire) > 0)
            events[count++].data.ptr = &end->link;
    return count;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool is_shared(const void *address)
{
    return (uintptr_t)address - (uintptr_t)&segment < sizeof segment;
}

void *copy_in_model(void *to, const void *from, size_t length)
{
    if (is_shared(to))
        model_write(to);
    if (is_shared(from))
        model_read(from);
    return memmove(to, from, length);
}

/* ---- In place of the core. Each byte of a message is its number. ---- */

static void on_received(struct weft_link *link, const void *bytes, size_t length)
{
    struct end *const end = (struct end *)link;
    model_check(*(const uint8_t *)bytes == 1 + end->received / variant->length);
    end->received += length;
}

static void on_message(const struct weft_message *message)
{
    model_read(message->data);
    model_check(message->label == LABEL && message->length == variant->length &&
                message->tag == *(const uint8_t *)message->data);
    on_received(message->link, message->data, message->length);
}

static struct iovec place(struct weft_link *link)
{
    (void)link;
    return (struct iovec){NULL, 0};
}

static void on_writable(struct weft_link *link)
{
    ((struct end *)link)->blocked = false;
}

static void progress_by(const struct weft_core *self, uint64_t time)
{
    (void)self, (void)time;
}

/* Nothing here is corrupt. */
static void on_log(const struct weft_core *self, enum weft_log_level level, const char *format, ...)
{
    (void)self, (void)level, (void)format;
    model_check(false);
}

/* ---- The state in which a scenario begins ---- */

static struct shm_link *open_end(unsigned socket, unsigned thread)
{
    struct end *const end = memset(&ends[socket], 0, sizeof *end);
    end->thread = thread;
    end->link = (struct shm_link){
        .state = LINK_OPEN, .socket = (int)socket, .hello_sent = true, .slot = &unused_slot};
    list_init(&end->link.blocked_node);
    return &end->link;
}

static void lend_ring(struct shm_link *from, struct shm_link *to, uint64_t position)
{
    struct shm *const shm = &nodes[RECEIVER];
    const struct ring_end start = {.ring = segment.rings, .position = position};
    *shm->fastboxes = (struct fastbox){start, to};
    shm->polled = to->fastbox = shm->fastboxes;
    from->writer = start;
    from->slot->ring = from->ring_number = 1;
}

/* Plain assignments to atomics set their first values. */
static void prepare_path(struct shm_link *from, struct shm_link *to)
{
    if (variant->path == ONE_CELL) {
        model_freeze(&segment.fifo.owners[1], &segment.fifo.owners[CELLS]);
    } else if (variant->path == RING) {
        lend_ring(from, to, 0);
    } else if (variant->path == RING_NEARLY_FULL) {
        lend_ring(from, to, RING_SIZE - LINE);
    } else if (variant->path == RING_SOON) {
        to->cells_received = UINT32_MAX;
        segment.rings->consumed = RING_SIZE; /* as its last sender left it */
        model_freeze(ring_header(segment.rings, 8 * (uint64_t)LINE), &segment.rings[1]);
    } else if (variant->path == RING_RECALLED_SOON) {
        lend_ring(from, to, RING_SIZE / 4 - LINE);
        core.pinned = segment.rings;
    }
}

static void prepare(const void *wanted)
{
    core = (struct weft_core){.log = on_log,
                              .progress_by = progress_by,
                              .link_writable = on_writable,
                              .received = on_received,
                              .place = place,
                              .message = on_message};
    if (variant != wanted) {
        variant = wanted;
        memset(&segment, 0, sizeof segment);
        for (size_t i = 1; i < CELLS && variant->path == ONE_CELL; i++)
            segment.fifo.owners[i] = SLOTS;
    }
    for (unsigned thread = 0; thread <= variant->senders; thread++) {
        struct shm *const shm = memset(&nodes[thread], 0, offsetof(struct shm, links));
        shm->core = &core;
        shm->epoll = (int)thread;
        list_init(&shm->blocked);
        list_init(&shm->copies);
        if (thread == RECEIVER)
            continue;
        struct shm_link *const from = open_end(2 * thread, thread);
        struct shm_link *const to = open_end(2 * thread + 1, RECEIVER);
        from->segment = nodes[RECEIVER].segment = &segment;
        from->slot = &segment.slots[thread - 1];
        from->slot_number = to->number = nodes[RECEIVER].slots_used = thread;
        nodes[RECEIVER].links[thread - 1] = to;
    }
    prepare_path(&ends[2].link, &ends[3].link);
}

/* ---- Threads ---- */

static void poll_or_sleep(unsigned thread)
{
    struct shm *const shm = &nodes[thread];
    struct weft_message message;
    if (variant->injects && calls->peek(shm, &message) == WEFT_PEEK_MESSAGE)
        on_message(&message);
    else if (!calls->progress(shm, shm->now) && calls->arm(shm))
        model_sleep(thread);
}

static void send_message(unsigned thread, uint8_t number)
{
    static uint8_t buffers[MODEL_THREADS][FRAGMENT_MAX];
    struct end *const end = &ends[2 * (size_t)thread];
    struct iovec rest = {memset(buffers[thread], number, variant->length), variant->length};
    if (variant->injects && calls->inject(&end->link.link, LABEL, number, &rest, rest.iov_len))
        return;
    while ((rest.iov_len -= calls->send(&nodes[thread], &end->link.link, &rest, 1, 0)) > 0)
        for (end->blocked = true; end->blocked;)
            poll_or_sleep(thread);
}

static void stream(unsigned thread)
{
    for (unsigned sender = 1; thread == RECEIVER && sender <= variant->senders; sender++)
        while (ends[2 * sender + 1].received < variant->messages * variant->length)
            poll_or_sleep(thread);
    for (unsigned i = 1; thread != RECEIVER && thread <= variant->senders && i <= variant->messages;
         i++)
        send_message(thread, (uint8_t)i);
}

/* As endpoint_is_idle() does, thread 1 looks without the lock, after it has sent a message. If the
 * segment seems idle, the receiver has taken it, and must be seen to have ended the watch. */
static void watch(unsigned thread)
{
    struct shm *const shm = &nodes[RECEIVER];
    if (thread == RECEIVER) {
        calls->watch(shm);
        atomic_store_explicit(&watched, true, memory_order_release);
        model_wake(1);
        model_sleep(thread);
        atomic_store_explicit(&watched, false, memory_order_relaxed);
        calls->progress(shm, shm->now);
        calls->watch(shm);
    } else if (thread == 1) {
        model_sleep(thread);
        send_message(thread, 1);
        model_wake(RECEIVER);
        while (!calls->is_idle(shm))
            continue;
        model_check(!atomic_load(&watched));
    }
}

#define SCENARIO(name, thread, ...)                                                                \
    {                                                                                              \
#name, prepare, thread, &(const struct variant)                                            \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
const struct scenario shm_scenarios[] = {
    SCENARIO(a_ring_delivers_messages, stream, 1, 3, SMALL, true, RING),
    SCENARIO(the_fifo_delivers_messages_of_two_senders, stream, 2, 2, SMALL, true, FIFO),
    SCENARIO(senders_sleep_until_a_cell_is_free, stream, 2, 2, SMALL, false, ONE_CELL),
    SCENARIO(a_sender_sleeps_until_its_ring_has_room, stream, 1, 2, SMALL, false, RING_NEARLY_FULL),
    SCENARIO(a_second_lap_overwrites_nothing_unread, stream, 1, 6, FRAGMENT_MAX, false, RING),
    SCENARIO(bytes_keep_their_order_into_a_new_ring, stream, 1, 7, SMALL, false, RING_SOON),
    SCENARIO(bytes_keep_their_order_out_of_a_recalled_ring, stream, 1, 6, SMALL, false,
             RING_RECALLED_SOON),
    SCENARIO(a_watcher_misses_no_message_of_a_ring, watch, 1, 1, SMALL, false, RING_NEARLY_FULL),
    SCENARIO(a_watcher_misses_no_message_of_the_fifo, watch, 1, 1, SMALL, false, FIFO),
    {0},
};
