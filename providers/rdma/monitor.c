/* A thread that changes watched memory sleeps in the kernel until its event is read. So the reader
 * frees nothing, and waits for no lock but `lock`, under which nobody frees anything. */
#include "monitor.h"

#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "base/descriptor.h"
#include "base/thread.h"

enum { EVENTS, STOP, CHANGED, DESCRIPTORS };

static struct monitor {
    pthread_mutex_t users_lock, lock;
    size_t users;
    pthread_t reader;
    int descriptors[DESCRIPTORS];
    struct list watches;
    _Atomic uint64_t changes;
} monitor;

/* ---- The process's mappings ---- */

struct mapping {
    uintptr_t start, end;
    bool anonymous; /* and private: shared memory has a hidden file */
};

static FILE *mappings_open(void)
{
    return WITH_STDIO_HELD(fopen("/proc/self/maps", "re"));
}

static bool mappings_next(FILE *file, struct mapping *mapping)
{
    char range[40], device[16], inode[24], *dash;
    if (fscanf(file, "%39s %*s %*s %15s %23s%*[^\n]", range, device, inode) != 3)
        return false;
    mapping->start = strtoumax(range, &dash, 16);
    mapping->end = strtoumax(dash + 1, NULL, 16);
    mapping->anonymous = strcmp(device, "00:00") == 0 && strcmp(inode, "0") == 0;
    return true;
}

/* False also if the page is not in memory yet. */
static bool is_page_of_a_file(uintptr_t address)
{
    enum { FILE_OR_SHARED_BIT = 61 };
    uint64_t entry = 0;
    const int file = NEW_DESCRIPTOR(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
    if (file < 0)
        return false;
    (void)!pread(file, &entry, sizeof entry,
                 (off_t)(address / (size_t)getpagesize() * sizeof entry));
    close(file);
    return entry >> FILE_OR_SHARED_BIT & 1;
}

/* Takes the whole mapping, since a part would split it, and mremap() fails across a split. Nothing
 * is ever write-protected, so this mode brings the events and no faults. */
static bool subscribe(const struct mapping *mapping)
{
    struct uffdio_register request = {{mapping->start, mapping->end - mapping->start},
                                      UFFDIO_REGISTER_MODE_WP};
    return mapping->anonymous && ioctl(monitor.descriptors[EVENTS], UFFDIO_REGISTER, &request) == 0;
}

/* Closing the descriptor is not enough while a child has a copy. Subscribing first proves that a
 * mapping belongs to no other userfaultfd. */
static void unsubscribe_all(void)
{
    FILE *const file = mappings_open();
    if (!file)
        return;
    for (struct mapping at; mappings_next(file, &at);)
        if (subscribe(&at))
            ioctl(monitor.descriptors[EVENTS], UFFDIO_UNREGISTER,
                  &(struct uffdio_range){at.start, at.end - at.start});
    fclose(file);
}

/* ---- The reader ---- */

static void mark_stale(struct watch *watch)
{
    if (atomic_exchange(&watch->stale, true))
        return;
    monitor.changes++;
    eventfd_write(monitor.descriptors[CHANGED], 1);
}

static void mark_range_stale(uint64_t start, uint64_t end)
{
    LIST_EACH (node, &monitor.watches) {
        struct watch *const watch = CONTAINER_OF(node, struct watch, node);
        if (watch->start < end && start < watch->end)
            mark_stale(watch);
    }
}

static void on_event(const struct uffd_msg *event)
{
    if (event->event == UFFD_EVENT_REMAP)
        mark_range_stale(event->arg.remap.from, event->arg.remap.from + event->arg.remap.len);
    else
        mark_range_stale(event->arg.remove.start, event->arg.remove.end);
}

static void close_descriptor(size_t which)
{
    const int descriptor = monitor.descriptors[which];
    monitor.descriptors[which] = -1;
    if (descriptor >= 0)
        close(descriptor);
}

static void *read_events(void *unused)
{
    struct pollfd watched[] = {{monitor.descriptors[EVENTS], POLLIN, 0},
                               {monitor.descriptors[STOP], POLLIN, 0}};
    while (poll(watched, 2, -1) < 0 || !watched[1].revents) {
        struct uffd_msg event;
        /* The read wakes the other thread, which must not find its watch unmarked. */
        pthread_mutex_lock(&monitor.lock);
        if (read(watched[0].fd, &event, sizeof event) == sizeof event)
            on_event(&event);
        pthread_mutex_unlock(&monitor.lock);
    }
    pthread_mutex_lock(&monitor.lock);
    close_descriptor(EVENTS); /* an ending thread discards its stack, which may be watched */
    pthread_mutex_unlock(&monitor.lock);
    return unused;
}

/* ---- Starting and stopping ---- */

static void close_descriptors(void)
{
    for (size_t i = 0; i < DESCRIPTORS; i++)
        close_descriptor(i);
}

static void reset(void)
{
    monitor = (struct monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                               .descriptors = {-1, -1, -1}};
    list_init(&monitor.watches);
}

/* A child has no reader, and its mappings are not watched. */
static void reset_in_child(void)
{
    close_descriptors();
    reset();
}

__attribute__((constructor)) static void initialize(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset_in_child);
}

static const char *start(void)
{
    struct uffdio_api api = {UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                           UFFD_FEATURE_EVENT_REMAP};
    int *const descriptors = monitor.descriptors;
    descriptors[EVENTS] =
        NEW_DESCRIPTOR((int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
    if (descriptors[EVENTS] < 0 || ioctl(descriptors[EVENTS], UFFDIO_API, &api) != 0)
        return "this process may not use userfaultfd. In a container, allow that system call";
    if (!(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
        return "this kernel's userfaultfd has no write-protect mode. On Arm that needs Linux 6.10";
    descriptors[STOP] = NEW_DESCRIPTOR(eventfd(0, EFD_CLOEXEC));
    descriptors[CHANGED] = NEW_DESCRIPTOR(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (descriptors[STOP] < 0 || descriptors[CHANGED] < 0 ||
        thread_start(&monitor.reader, "weft-unmaps", read_events, NULL) != 0)
        return "the process is out of descriptors or threads";
    return NULL;
}

const char *monitor_open(void)
{
    pthread_mutex_lock(&monitor.users_lock);
    const char *const why = monitor.users == 0 ? start() : NULL;
    if (why)
        close_descriptors();
    else
        monitor.users++;
    pthread_mutex_unlock(&monitor.users_lock);
    return why;
}

void monitor_close(void)
{
    pthread_mutex_lock(&monitor.users_lock);
    if (--monitor.users == 0) {
        unsubscribe_all();
        pthread_mutex_lock(&monitor.lock); /* ThreadSanitizer sees no order in poll() */
        eventfd_write(monitor.descriptors[STOP], 1);
        pthread_mutex_unlock(&monitor.lock);
        pthread_join(monitor.reader, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&monitor.users_lock);
}

uint64_t monitor_changes(void)
{
    return monitor.changes;
}

int monitor_descriptor(void)
{
    return monitor.descriptors[CHANGED];
}

/* ---- Watches ---- */

/* Events alone are not enough: another thread can map an address again before the event of its
 * unmapping is read, and shmat() replaces a mapping with no event. UFFDIO_CONTINUE does nothing to
 * anonymous memory, but says why: EAGAIN while any event is under way, ENOENT unless the range is
 * in one subscribed mapping, and otherwise EINVAL. */
static int probe(uintptr_t start, uintptr_t end)
{
    struct uffdio_continue request = {{start, end - start}};
    return ioctl(monitor.descriptors[EVENTS], UFFDIO_CONTINUE, &request) == 0 ? 0 : errno;
}

/* If the mapping is new to the monitor, any watch in it is of one that was silently replaced. */
static bool adopt(const struct mapping *mapping)
{
    if (probe(mapping->start, mapping->end) == ENOENT) {
        pthread_mutex_lock(&monitor.lock);
        mark_range_stale(mapping->start, mapping->end);
        pthread_mutex_unlock(&monitor.lock);
    }
    return subscribe(mapping);
}

static bool adopt_mappings(struct watch *watch)
{
    FILE *const file = mappings_open();
    uintptr_t reached = watch->start;
    size_t count = 0;
    if (!file)
        return false;
    for (struct mapping at; reached < watch->end && mappings_next(file, &at);) {
        if (at.end <= reached)
            continue;
        if (at.start > reached || count == WATCH_MAPPINGS_MAX || !adopt(&at))
            break;
        reached = watch->ends[count++] = MIN(at.end, watch->end);
    }
    fclose(file);
    return reached == watch->end;
}

/* Listing the mappings takes a millisecond in a large program, so the cases that come again with
 * each message do without. Subscribing again proves that the mapping is this monitor's. */
static bool subscribe_range(struct watch *watch)
{
    if (probe(watch->start, watch->end) != EINVAL)
        return !is_page_of_a_file(watch->start) && adopt_mappings(watch);
    watch->ends[0] = watch->end;
    return subscribe(&(struct mapping){watch->start, watch->end, true});
}

bool watch_start(struct watch *watch, uintptr_t start, uintptr_t end)
{
    *watch = (struct watch){.start = start, .end = end};
    if (!subscribe_range(watch))
        return false;
    pthread_mutex_lock(&monitor.lock);
    list_append(&monitor.watches, &watch->node);
    pthread_mutex_unlock(&monitor.lock);
    return true;
}

void watch_stop(struct watch *watch)
{
    pthread_mutex_lock(&monitor.lock);
    list_remove(&watch->node);
    pthread_mutex_unlock(&monitor.lock);
}

bool watch_holds(struct watch *watch)
{
    int answer = EINVAL;
    for (uintptr_t at = watch->start, *end = watch->ends; at < watch->end && answer == EINVAL;
         at = *end++)
        answer = probe(at, *end);
    pthread_mutex_lock(&monitor.lock);
    if (answer != EINVAL && answer != EAGAIN)
        mark_stale(watch);
    const bool holds = answer == EINVAL && !watch->stale;
    pthread_mutex_unlock(&monitor.lock);
    return holds;
}
