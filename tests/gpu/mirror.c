/* The conformance suite with GPU buffers. The linker sends the suite's calls here, and each hands
 * weft a copy of its buffers in GPU memory, which detect_memory finds. What an operation has
 * written there is copied back with its event. Regions stay in host memory, since the cases watch
 * them. */
#include <pthread.h>

#include "device.h"

struct mirror {
    struct mirror *next;
    void *context;
    bool is_written;
    size_t count;
    struct iovec *on_gpu;
    struct iovec on_host[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mirror *unfinished;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(weft_send);
WRAP(weft_recv);
WRAP(weft_isend);
WRAP(weft_isendv);
WRAP(weft_irecv);
WRAP(weft_irecvv);
WRAP(weft_send_active);
WRAP(weft_put);
WRAP(weft_get);
WRAP(weft_cancel);
WRAP(weft_poll);

__attribute__((constructor)) static void start(void)
{
    driver_load();
    CHECK(setenv("WEFT_DETECT_MEMORY", "on", 1) == 0);
}

static struct mirror *mirror_new(const struct iovec *parts, size_t count, bool is_written,
                                 void *context)
{
    struct mirror *const mirror = malloc(sizeof *mirror + 2 * count * sizeof *parts);
    CHECK(mirror);
    *mirror = (struct mirror){NULL, context, is_written, count, mirror->on_host + count};
    for (size_t i = 0; i < count; i++) {
        const size_t length = parts[i].iov_len;
        mirror->on_host[i] = parts[i];
        mirror->on_gpu[i] =
            (struct iovec){length ? device_allocate(IN_DEVICE, length) : NULL, length};
        device_copy(mirror->on_gpu[i].iov_base, parts[i].iov_base, length);
    }
    pthread_mutex_lock(&lock);
    mirror->next = unfinished;
    unfinished = mirror;
    pthread_mutex_unlock(&lock);
    return mirror;
}

static struct mirror *mirror_one(const void *buffer, size_t length, bool is_written, void *context)
{
    return mirror_new(&(struct iovec){(void *)buffer, length}, 1, is_written, context);
}

/* Returns the case's own context. Anything that is no mirror is one already. */
static void *mirror_end(void *context)
{
    struct mirror **at = &unfinished;
    pthread_mutex_lock(&lock);
    while (*at && *at != context)
        at = &(*at)->next;
    struct mirror *const mirror = *at;
    if (mirror)
        *at = mirror->next;
    pthread_mutex_unlock(&lock);
    if (!mirror)
        return context;
    for (size_t i = 0; i < mirror->count; i++) {
        const struct iovec part = mirror->on_gpu[i];
        device_copy(mirror->on_host[i].iov_base, part.iov_base,
                    mirror->is_written ? part.iov_len : 0);
        if (part.iov_base)
            device_free(part.iov_base);
    }
    context = mirror->context;
    free(mirror);
    return context;
}

static int started(struct mirror *mirror, int status)
{
    if (status != WEFT_OK)
        mirror_end(mirror);
    return status;
}

static int ended(struct mirror *mirror, int status)
{
    mirror_end(mirror);
    return status;
}

/* Such an operation has no event to end its mirror with. */
static bool is_silent(const weft_options *options)
{
    return options && (options->flags & (WEFT_QUIET | WEFT_TRY));
}

int __wrap_weft_send(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     const void *data, size_t length)
{
    struct mirror *const mirror = mirror_one(data, length, false, NULL);
    return ended(mirror,
                 __real_weft_send(endpoint, peer, channel, tag, mirror->on_gpu->iov_base, length));
}

int __wrap_weft_recv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     void *buffer, size_t capacity, weft_event *event)
{
    struct mirror *const mirror = mirror_one(buffer, capacity, true, NULL);
    return ended(mirror, __real_weft_recv(endpoint, peer, channel, tag, mirror->on_gpu->iov_base,
                                          capacity, event));
}

int __wrap_weft_isendv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                       const struct iovec *parts, size_t count, const weft_options *options,
                       void *context)
{
    struct mirror *const mirror = mirror_new(parts, count, false, context);
    return started(mirror, __real_weft_isendv(endpoint, peer, channel, tag, mirror->on_gpu, count,
                                              options, mirror));
}

int __wrap_weft_isend(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                      const void *data, size_t length, const weft_options *options, void *context)
{
    struct mirror *const mirror = mirror_one(data, length, false, context);
    return started(mirror, __real_weft_isend(endpoint, peer, channel, tag, mirror->on_gpu->iov_base,
                                             length, options, mirror));
}

int __wrap_weft_irecvv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                       const struct iovec *parts, size_t count, const weft_options *options,
                       void *context)
{
    struct mirror *const mirror = mirror_new(parts, count, true, context);
    return started(mirror, __real_weft_irecvv(endpoint, peer, channel, tag, mirror->on_gpu, count,
                                              options, mirror));
}

int __wrap_weft_irecv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                      void *buffer, size_t capacity, const weft_options *options, void *context)
{
    struct mirror *const mirror = mirror_one(buffer, capacity, true, context);
    return started(mirror, __real_weft_irecv(endpoint, peer, channel, tag, mirror->on_gpu->iov_base,
                                             capacity, options, mirror));
}

int __wrap_weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                            const struct iovec *parts, size_t count, const weft_options *options,
                            void *context)
{
    if (is_silent(options))
        return __real_weft_send_active(endpoint, peer, channel, tag, parts, count, options,
                                       context);
    struct mirror *const mirror = mirror_new(parts, count, false, context);
    return started(mirror, __real_weft_send_active(endpoint, peer, channel, tag, mirror->on_gpu,
                                                   count, options, mirror));
}

int __wrap_weft_put(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                    const void *data, size_t length, const weft_options *options, void *context)
{
    if (is_silent(options))
        return __real_weft_put(endpoint, peer, key, offset, data, length, options, context);
    struct mirror *const mirror = mirror_one(data, length, false, context);
    return started(mirror, __real_weft_put(endpoint, peer, key, offset, mirror->on_gpu->iov_base,
                                           length, options, mirror));
}

int __wrap_weft_get(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                    void *buffer, size_t length, const weft_options *options, void *context)
{
    if (is_silent(options))
        return __real_weft_get(endpoint, peer, key, offset, buffer, length, options, context);
    struct mirror *const mirror = mirror_one(buffer, length, true, context);
    return started(mirror, __real_weft_get(endpoint, peer, key, offset, mirror->on_gpu->iov_base,
                                           length, options, mirror));
}

int __wrap_weft_cancel(weft_endpoint *endpoint, void *context)
{
    pthread_mutex_lock(&lock);
    struct mirror *mirror = unfinished;
    while (mirror && mirror->context != context)
        mirror = mirror->next;
    pthread_mutex_unlock(&lock);
    return __real_weft_cancel(endpoint, mirror ? mirror : context);
}

int __wrap_weft_poll(weft_endpoint *endpoint, weft_event *events, size_t capacity, int timeout_ms)
{
    const int count = __real_weft_poll(endpoint, events, capacity, timeout_ms);
    for (int i = 0; i < count; i++)
        events[i].context = mirror_end(events[i].context);
    return count;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
