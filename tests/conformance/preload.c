/* A library for LD_PRELOAD that makes system calls misbehave in the ways that they may. */
#undef _FORTIFY_SOURCE /* it would define recv() in the header */
#include "faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

struct fault_counts fault_counts;

static bool mode_is(const char *name)
{
    const char *mode = getenv("TEST_FAULTS");
    return mode && strcmp(mode, name) == 0;
}

static uint64_t random_number(void)
{
    static _Thread_local uint64_t state = 0x9e3779b97f4a7c15U;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state >> 8;
}

/* Datagrams, such as netlink's, are never cut. */
static bool is_faulty(int descriptor)
{
    int type = 0;
    socklen_t size = sizeof type;
    return mode_is("short") && getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) == 0 &&
           type == SOCK_STREAM;
}

static bool interrupted(void)
{
    if (random_number() % 8)
        return false;
    fault_counts.interruptions++;
    errno = EINTR;
    return true;
}

static ssize_t refuse(int error)
{
    fault_counts.refusals++;
    errno = error;
    return -1;
}

/* Often a few bytes, to cut inside a head; otherwise anything short of all. */
static size_t shorten(size_t length, atomic_ulong *count)
{
    if (length < 2)
        return length;
    size_t most = length > 48 && random_number() % 3 == 0 ? 48 : length - 1;
    ++*count;
    return 1 + random_number() % most;
}

static size_t shorten_list(struct iovec cut[IOV_MAX], const struct iovec *parts, size_t count,
                           atomic_ulong *counter)
{
    size_t length = 0;
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        length += parts[i].iov_len;
    for (length = shorten(length, counter); length && used < IOV_MAX; used++) {
        cut[used] = parts[used];
        if (cut[used].iov_len > length)
            cut[used].iov_len = length;
        length -= cut[used].iov_len;
    }
    return used;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved words */

ssize_t send(int descriptor, const void *data, size_t length, int flags)
{
    if (is_faulty(descriptor)) {
        if (interrupted())
            return -1;
        length = shorten(length, &fault_counts.short_writes);
    }
    return NEXT(send)(descriptor, data, length, flags);
}

ssize_t recv(int descriptor, void *buffer, size_t length, int flags)
{
    if (is_faulty(descriptor)) {
        if (interrupted())
            return -1;
        length = shorten(length, &fault_counts.short_reads);
    }
    return NEXT(recv)(descriptor, buffer, length, flags);
}

ssize_t sendmsg(int descriptor, const struct msghdr *message, int flags)
{
    if (!is_faulty(descriptor))
        return NEXT(sendmsg)(descriptor, message, flags);
    if (interrupted())
        return -1;
    struct iovec cut[IOV_MAX];
    struct msghdr copy = *message;
    copy.msg_iovlen = shorten_list(cut, copy.msg_iov, copy.msg_iovlen, &fault_counts.short_writes);
    copy.msg_iov = cut;
    return NEXT(sendmsg)(descriptor, &copy, flags);
}

ssize_t recvmsg(int descriptor, struct msghdr *message, int flags)
{
    if (!is_faulty(descriptor))
        return NEXT(recvmsg)(descriptor, message, flags);
    if (interrupted())
        return -1;
    struct iovec cut[IOV_MAX];
    struct msghdr copy = *message;
    copy.msg_iovlen = shorten_list(cut, copy.msg_iov, copy.msg_iovlen, &fault_counts.short_reads);
    copy.msg_iov = cut;
    ssize_t result = NEXT(recvmsg)(descriptor, &copy, flags);
    copy.msg_iov = message->msg_iov;
    copy.msg_iovlen = message->msg_iovlen;
    *message = copy;
    return result;
}

ssize_t readv(int descriptor, const struct iovec *parts, int count)
{
    if (!is_faulty(descriptor))
        return NEXT(readv)(descriptor, parts, count);
    if (interrupted())
        return -1;
    struct iovec cut[IOV_MAX];
    size_t used = shorten_list(cut, parts, (size_t)count, &fault_counts.short_reads);
    return NEXT(readv)(descriptor, cut, (int)used);
}

ssize_t vmsplice(int descriptor, const struct iovec *parts, size_t count, unsigned flags)
{
    if (mode_is("no-vmsplice"))
        return refuse(EPERM);
    if (!mode_is("short"))
        return NEXT(vmsplice)(descriptor, parts, count, flags);
    if (interrupted())
        return -1;
    struct iovec cut[IOV_MAX];
    size_t used = shorten_list(cut, parts, count, &fault_counts.short_splices);
    return NEXT(vmsplice)(descriptor, cut, used, flags);
}

ssize_t splice(int from, loff_t *from_offset, int to, loff_t *to_offset, size_t length,
               unsigned flags)
{
    if (mode_is("no-splice"))
        return refuse(ENOSYS);
    if (mode_is("short")) {
        if (interrupted())
            return -1;
        length = shorten(length, &fault_counts.short_splices);
    }
    return NEXT(splice)(from, from_offset, to, to_offset, length, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
