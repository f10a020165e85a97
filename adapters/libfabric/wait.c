/* Wait objects and deadlines. An FI_WAIT_FD is an epoll set of an eventfd, which is signalled while
 * its queue or counter has something unread, and of the descriptor of each endpoint bound to it. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "adapter.h"
#include "base/descriptor.h"

static uint64_t microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t deadline_after(int timeout)
{
    return timeout < 0 ? UINT64_MAX : microseconds() + (uint64_t)timeout * 1000;
}

int timeout_until(uint64_t deadline)
{
    const uint64_t now = microseconds();
    return deadline == UINT64_MAX ? -1 : now >= deadline ? 0 : (int)((deadline - now + 999) / 1000);
}

static int watch(const struct wait_object *wait, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    const bool added = epoll_ctl(wait->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
    return added || errno == EEXIST ? 0 : -errno;
}

int wait_open(struct wait_object *wait, enum fi_wait_obj kind)
{
    *wait = (struct wait_object){.kind = kind, .epoll = -1, .signal = -1};
    if (kind != FI_WAIT_FD)
        return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC ? 0 : -FI_ENOSYS;
    wait->epoll = NEW_DESCRIPTOR(epoll_create1(EPOLL_CLOEXEC));
    if (wait->epoll >= 0)
        wait->signal = NEW_DESCRIPTOR(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    const int result = wait->signal < 0 ? -errno : watch(wait, wait->signal);
    if (result != 0)
        wait_close(wait);
    return result;
}

void wait_close(struct wait_object *wait)
{
    if (wait->epoll >= 0)
        close(wait->epoll);
    if (wait->signal >= 0)
        close(wait->signal);
}

int wait_watch(struct wait_object *wait, weft_endpoint *weft)
{
    if (wait->kind != FI_WAIT_FD)
        return 0;
    const int descriptor = weft_descriptor(weft);
    if (descriptor < 0)
        print_last_error();
    return descriptor < 0 ? -error_of(descriptor) : watch(wait, descriptor);
}

void wait_unwatch(struct wait_object *wait, weft_endpoint *weft)
{
    if (wait->kind == FI_WAIT_FD)
        epoll_ctl(wait->epoll, EPOLL_CTL_DEL, weft_descriptor(weft), NULL);
}

void wait_toggle(struct wait_object *wait)
{
    eventfd_t count;
    wait->signalled ? eventfd_read(wait->signal, &count) : eventfd_write(wait->signal, 1);
    wait->signalled = !wait->signalled;
}

int wait_control(const struct wait_object *wait, int command, void *argument)
{
    if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = wait->kind;
    else if (command == FI_GETWAIT && wait->kind == FI_WAIT_FD)
        *(int *)argument = wait->epoll;
    else
        return command == FI_GETWAIT ? -FI_ENODATA : -FI_ENOSYS;
    return 0;
}

int wait_try(const struct wait_object *wait)
{
    return wait->kind != FI_WAIT_FD ? -FI_EINVAL : wait->signalled ? -FI_EAGAIN : 0;
}
