/* The provider's table, whose calls keep out of libfabric once the process exits.
 *
 * libfabric's destructor closes the cards and unloads its providers, while other threads still run,
 * the progress thread among them. This module's destructor comes first. From then on every link
 * fails, so that a later destructor's data takes another provider. Nothing is revoked any more:
 * closing the cards ends all access. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "ofi.h"

/* Each call holds it for reading, which nests. */
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool exiting;

/* The wait is bounded, since a signal handler may call exit() in the middle of a call. */
static bool lock_out_calls(void)
{
    const struct timespec until = timespec_of(clock_now() + SECOND);
    return pthread_rwlock_clockwrlock(&in_use, CLOCK_MONOTONIC, &until) == 0;
}

/* The lock prefers readers, so overlapping calls can outlast the first wait. The flag stops them.
 */
__attribute__((destructor)) static void wait_for_calls(void)
{
    const bool locked = lock_out_calls();
    exiting = true;
    if (locked || lock_out_calls())
        pthread_rwlock_unlock(&in_use);
}

static void unlock(const int *error)
{
    if (*error == 0)
        pthread_rwlock_unlock(&in_use);
}

/* Holds `in_use` until the function ends, and returns from it if the process exits. */
#define UNLESS_EXITING(otherwise)                                                                  \
    const int held __attribute__((cleanup(unlock), unused)) = pthread_rwlock_rdlock(&in_use);      \
    if (exiting)                                                                                   \
    return otherwise

static bool fail_links(const struct ofi *ofi)
{
    bool worked = false;
    for (uint32_t slot = 0; slot < ofi->slot_count; slot++) {
        struct ofi_link *const link = ofi->links[slot];
        if (link && (link->state == LINK_OPEN || link->state == LINK_FAILED)) {
            link->state = LINK_DOWN;
            ofi->core->link_down(&link->link, ESHUTDOWN);
            worked = true;
        }
    }
    return worked;
}

static int on_open(const struct weft_core *core, void **self)
{
    UNLESS_EXITING(WEFT_ERR_NOT_FOUND);
    return ofi_open(core, self);
}

static void on_close(void *self)
{
    UNLESS_EXITING();
    ofi_close(self);
}

static void on_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    UNLESS_EXITING((void)(((struct ofi_link *)link)->state = LINK_ENDED));
    ofi_disconnect(self, link, abrupt);
}

static size_t on_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                      uint32_t flags)
{
    UNLESS_EXITING(0);
    return ofi_send(self, link, parts, count, flags);
}

static bool on_progress(void *self, uint64_t now)
{
    UNLESS_EXITING(fail_links(self));
    return ofi_progress(self, now);
}

static bool on_arm(void *self)
{
    UNLESS_EXITING(true);
    return ofi_arm(self);
}

static int on_descriptor(void *self)
{
    return ((const struct ofi *)self)->epoll;
}

static int on_offer(void *self, const struct weft_route *ip_route, uint32_t choice,
                    struct weft_link **link, struct weft_offer *offer)
{
    UNLESS_EXITING(-ENOENT);
    return ofi_offer(self, ip_route, choice, link, offer);
}

static int on_answer(void *self, const struct weft_route *ip_route, const struct weft_offer *offer,
                     struct weft_link **link, struct weft_offer *answer)
{
    UNLESS_EXITING(-ESHUTDOWN);
    return ofi_answer(self, ip_route, offer, link, answer);
}

static int on_confirm(void *self, struct weft_link *link, const struct weft_offer *answer)
{
    UNLESS_EXITING(-ESHUTDOWN);
    return ofi_confirm(self, link, answer);
}

static void on_describe(void *self, const struct weft_link *link, char *text, size_t capacity)
{
    UNLESS_EXITING((void)snprintf(text, capacity, "closed at exit"));
    ofi_describe(self, link, text, capacity);
}

static int on_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
                     struct weft_exposure **exposure)
{
    UNLESS_EXITING(-ESHUTDOWN);
    return ofi_expose(self, link, base, length, access, exposure);
}

static int on_expose_dmabuf(void *self, struct weft_link *link, void *base, size_t length,
                            uint32_t access, int descriptor, uint64_t offset,
                            struct weft_exposure **exposure)
{
    UNLESS_EXITING(-ESHUTDOWN);
    return ofi_expose_dmabuf(self, link, base, length, access, descriptor, offset, exposure);
}

static void on_withdraw(void *self, struct weft_exposure *exposure)
{
    UNLESS_EXITING();
    ofi_withdraw(self, exposure);
}

static int on_copy(void *self, struct weft_link *link, const struct weft_copy *copy)
{
    UNLESS_EXITING(-ESHUTDOWN);
    return ofi_copy(self, link, copy);
}

WEFT_API const struct weft_provider weft_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "ofi",
    .reach = WEFT_BY_OFFER,
    .open = on_open,
    .close = on_close,
    .disconnect = on_disconnect,
    .send = on_send,
    .progress = on_progress,
    .arm = on_arm,
    .descriptor = on_descriptor,
    .offer = on_offer,
    .answer = on_answer,
    .confirm = on_confirm,
    .forked = ofi_close_descriptors,
    .describe = on_describe,
    .expose = on_expose,
    .withdraw = on_withdraw,
    .copy = on_copy,
    .expose_dmabuf = on_expose_dmabuf,
};
