/* The shared-memory provider's table, and finding its work. */
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "shm.h"

enum { EVENTS_AT_ONCE = 64 };

static void close_descriptors(void *self)
{
    struct shm *const shm = self;
    const int descriptors[] = {shm->epoll, shm->listener, shm->memory};
    for (uint32_t i = 0; i < shm->slots_used; i++)
        if (shm->links[i])
            close(shm->links[i]->socket);
    for (size_t i = 0; i < sizeof descriptors / sizeof *descriptors; i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
}

static void shm_close(void *self)
{
    struct shm *const shm = self;
    shm_listener_remove(shm);
    for (uint32_t i = 0; i < shm->slots_used; i++)
        if (shm->links[i])
            shm_link_destroy(shm, shm->links[i]);
    segment_unmap(shm->segment);
    cookie_destroy(shm);
    close_descriptors(shm);
    shm->core->release(shm->core, shm, sizeof *shm);
}

static int shm_start(const struct weft_core *core, void **self)
{
    struct shm *const shm = core->allocate(core, sizeof *shm);
    if (!shm)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    shm->core = core;
    shm->listener = shm->memory = -1;
    shm->directory = core->setting_text(core, "shm_directory");
    list_init(&shm->blocked);
    list_init(&shm->copies);
    if (core->setting_number(core, "shm_single_copy"))
        cookie_create(shm);
    shm->epoll = NEW_DESCRIPTOR(epoll_create1(EPOLL_CLOEXEC));
    const int status = shm->epoll < 0
                           ? core->fail(core, WEFT_ERR_SYSTEM, "cannot create an epoll set: %m")
                           : directory_check(shm);
    if (status == WEFT_OK)
        *self = shm;
    else
        shm_close(shm);
    return status;
}

NOINLINE static bool serve_sockets(struct shm *shm)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    if (shm->armed && shm->segment)
        atomic_store_explicit(&shm->segment->asleep, 0, memory_order_relaxed);
    shm->armed = false;
    const int count = epoll_wait(shm->epoll, events, EVENTS_AT_ONCE, 0);
    int doorbells = 0;
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            doorbells += shm_link_serve(shm, events[i].data.ptr);
        else
            shm_listener_accept(shm);
    }
    /* What follows a doorbell comes through memory, and a system call would only delay it. */
    shm->sockets_busy = count > doorbells || count == EVENTS_AT_ONCE;
    return count > 0;
}

FLATTEN static bool shm_progress(void *self, uint64_t now)
{
    struct shm *const shm = self;
    /* Copies come first. One that a received message starts thus waits for the next call, by when
     * the peer has been told to copy the other half. */
    bool worked = !list_empty(&shm->copies);
    /* While we are awake the sockets only report new links and deaths. Those can wait for a full
     * poll, which is when the core advances the time. */
    const bool poll_sockets = now != shm->now || shm->armed || shm->sockets_busy;
    shm->now = now;
    if (worked)
        copies_advance(shm);
    if (poll_sockets)
        worked |= serve_sockets(shm);
    if (shm->retry_at)
        retry_if_due(shm);
    if (!list_empty(&shm->blocked))
        worked |= senders_resume(shm);
    return (shm->segment && segment_read(shm)) || worked;
}

static bool shm_arm(void *self)
{
    struct shm *const shm = self;
    bool idle = list_empty(&shm->copies);
    shm->armed = true;
    shm->generation++;
    LIST_EACH (node, &shm->blocked)
        idle &= sender_arm(CONTAINER_OF(node, struct shm_link, blocked_node));
    if (!shm->segment)
        return idle;
    atomic_store(&shm->segment->asleep, shm->generation);
    return idle && segment_is_empty(shm);
}

static int shm_descriptor(void *self)
{
    return ((const struct shm *)self)->epoll;
}

static void shm_describe(void *self, const struct weft_link *handle, char *text, size_t capacity)
{
    (void)self;
    const struct shm_link *const link = (const struct shm_link *)handle;
    snprintf(text, capacity, "%s, %s", link->writer.ring ? "private ring" : "shared queue",
             handle->abilities & WEFT_CAN_READ ? "single copy" : "two copies");
}

const struct weft_provider weft_shm_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "shm",
    .reach = WEFT_BY_GUID,
    .open = shm_start,
    .close = shm_close,
    .forked = close_descriptors,
    .listen = shm_listen,
    .connect = shm_connect,
    .disconnect = shm_disconnect,
    .send = shm_send,
    .progress = shm_progress,
    .arm = shm_arm,
    .descriptor = shm_descriptor,
    .describe = shm_describe,
    .expose = shm_expose,
    .withdraw = shm_withdraw,
    .may_write = shm_may_write,
    .copy = shm_copy,
    .cancel = shm_cancel,
    .inject = shm_inject,
    .peek = shm_peek,
    .authenticated = shm_authenticated,
    .watch = shm_watch,
    .is_idle = shm_is_idle,
};
