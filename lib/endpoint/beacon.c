/* The descriptor for the caller's event loop, and weft_wake(). */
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
           (endpoint->disarmed && !providers_arm(endpoint->path));
}

void beacon_publish(weft_endpoint *endpoint)
{
    struct beacon *const beacon = &endpoint->beacon;
    if (!beacon->signalled && needs_poll(endpoint)) {
        eventfd_write(beacon->signal, 1);
        beacon->signalled = true;
    }
    /* Only now, as a provider may set a timer when it is armed. */
    const uint64_t due = endpoint->base.timers.due;
    if (due != beacon->timer_due) {
        const struct itimerspec once = {.it_value = timespec_of(due == NEVER ? 0 : MAX(due, 1))};
        timerfd_settime(beacon->timer, TFD_TIMER_ABSTIME, &once, NULL);
        beacon->timer_due = due;
    }
}

static bool providers_are_readable(const weft_endpoint *endpoint)
{
    struct pollfd watched[PROVIDERS_MAX];
    for (size_t i = 0; i < endpoint->descriptor_count; i++)
        watched[i] = (struct pollfd){endpoint->descriptors[i], POLLIN, 0};
    return poll(watched, endpoint->descriptor_count, 0) != 0;
}

/* Also if it is not known to be signalled, since weft_wake() takes no lock. */
void beacon_clear(weft_endpoint *endpoint)
{
    struct beacon *const beacon = &endpoint->beacon;
    eventfd_t signals;
    eventfd_read(beacon->signal, &signals);
    /* An edge-triggered loop would not hear again of input that this poll has left unread.
     * But some providers' descriptors stay readable, with no input, until they are armed. */
    beacon->signalled = providers_are_readable(endpoint) &&
                        (!providers_arm(endpoint->path) || providers_are_readable(endpoint));
    if (beacon->signalled)
        eventfd_write(beacon->signal, 1);
}

void beacon_close(struct beacon *beacon)
{
    const int descriptors[] = {beacon->epoll, beacon->signal, beacon->timer};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    beacon->epoll = beacon->timer = -1;
    beacon->signal = -1;
}

static bool watch(int epoll, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    return descriptor >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static int beacon_open(weft_endpoint *endpoint)
{
    struct beacon *const beacon = &endpoint->beacon;
    beacon->timer_due = NEVER;
    beacon->epoll = epoll_create1(EPOLL_CLOEXEC);
    beacon->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    bool made = beacon->epoll >= 0 && watch(beacon->epoll, beacon->timer);
    for (size_t i = 0; i < endpoint->descriptor_count && made; i++)
        made = watch(beacon->epoll, endpoint->descriptors[i]);
    if (made)
        beacon->signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (made && watch(beacon->epoll, beacon->signal)) {
        endpoint->disarmed = true;
        endpoint->audience++;
        return beacon->epoll;
    }
    const int error = errno;
    beacon_close(beacon);
    return fail_system("make the descriptor", error);
}

int weft_descriptor(weft_endpoint *endpoint)
{
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    const int known = endpoint->beacon.epoll;
    return endpoint_leave(endpoint, known >= 0 ? known : beacon_open(endpoint));
}

int weft_wake(weft_endpoint *endpoint)
{
    if (!endpoint || endpoint->forked)
        return endpoint_enter(endpoint);
    const int saved = errno;
    atomic_store(&endpoint->woken, true);
    eventfd_write(endpoint->alarm, 1);
    const int signal = atomic_load(&endpoint->beacon.signal);
    if (signal >= 0)
        eventfd_write(signal, 1);
    errno = saved;
    return WEFT_OK;
}
