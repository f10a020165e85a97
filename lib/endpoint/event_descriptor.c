/* weft_descriptor(): one descriptor for the caller's event loop, readable when a poll is due. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "endpoint/endpoint.h"

static bool needs_poll(weft_endpoint *endpoint)
{
    struct engine *const engine = endpoint->engine;
    return engine_has_events(engine) || active_is_ready(engine, false) ||
           engine_needs_flush(engine) || atomic_load(&endpoint->woken) ||
           (endpoint->must_rearm && !providers_arm(endpoint->providers));
}

void event_descriptor_notify(weft_endpoint *endpoint)
{
    struct event_descriptor *const descriptor = &endpoint->event_descriptor;
    if (!descriptor->signalled && needs_poll(endpoint)) {
        eventfd_write(descriptor->signal, 1);
        descriptor->signalled = true;
    }
    /* Read after needs_poll(), because a provider may set a timer when it is armed. */
    const uint64_t due = endpoint->base.timers.due;
    if (due != descriptor->timer_due) {
        const struct itimerspec once = {.it_value = timespec_of(due == NEVER ? 0 : MAX(due, 1))};
        timerfd_settime(descriptor->timer, TFD_TIMER_ABSTIME, &once, NULL);
        descriptor->timer_due = due;
    }
}

static bool providers_are_readable(const weft_endpoint *endpoint)
{
    struct pollfd watched[PROVIDERS_MAX];
    for (size_t i = 0; i < endpoint->descriptor_count; i++)
        watched[i] = (struct pollfd){endpoint->descriptors[i], POLLIN, 0};
    return poll(watched, endpoint->descriptor_count, 0) != 0;
}

/* Reads the eventfd even if `signalled` is false, because weft_wake() writes it without the lock.
 */
void event_descriptor_clear(weft_endpoint *endpoint)
{
    struct event_descriptor *const descriptor = &endpoint->event_descriptor;
    eventfd_t signals;
    eventfd_read(descriptor->signal, &signals);
    /* An edge-triggered loop needs a new edge for input that this poll left unread. Some providers'
     * descriptors stay readable without input until they are armed, so arm and look again.
     * A timer that is due again at the same time as before makes no new edge either. */
    descriptor->signalled =
        endpoint->base.timers.due <= endpoint->now ||
        (providers_are_readable(endpoint) &&
         (!providers_arm(endpoint->providers) || providers_are_readable(endpoint)));
    if (descriptor->signalled)
        eventfd_write(descriptor->signal, 1);
}

void event_descriptor_close(struct event_descriptor *descriptor)
{
    const int descriptors[] = {descriptor->epoll, descriptor->signal, descriptor->timer};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    descriptor->epoll = descriptor->timer = -1;
    descriptor->signal = -1;
}

static bool watch(int epoll, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    return descriptor >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static int event_descriptor_open(weft_endpoint *endpoint)
{
    struct event_descriptor *const descriptor = &endpoint->event_descriptor;
    descriptor->timer_due = NEVER;
    descriptor->epoll = NEW_DESCRIPTOR(epoll_create1(EPOLL_CLOEXEC));
    descriptor->timer = NEW_DESCRIPTOR(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    bool made = descriptor->epoll >= 0 && watch(descriptor->epoll, descriptor->timer);
    for (size_t i = 0; i < endpoint->descriptor_count && made; i++)
        made = watch(descriptor->epoll, endpoint->descriptors[i]);
    if (made)
        descriptor->signal = NEW_DESCRIPTOR(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (made && watch(descriptor->epoll, descriptor->signal)) {
        endpoint->must_rearm = true;
        endpoint->sleepers++;
        return descriptor->epoll;
    }
    const int error = errno;
    event_descriptor_close(descriptor);
    return fail_system("make the descriptor", error);
}

int weft_descriptor(weft_endpoint *endpoint)
{
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    const int known = endpoint->event_descriptor.epoll;
    return endpoint_leave(endpoint, known >= 0 ? known : event_descriptor_open(endpoint));
}
