/* Preloaded, or linked into a test: see copy_watch.h. */
#include "copy_watch.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { COOKIE_SIZE = 16 }; /* the first part of each copy, before the data */

struct copy_watch copy_watch;

__attribute__((constructor)) static void read_environment(void)
{
    const char *const allowed = getenv("TEST_COPIES");
    copy_watch.allowed = allowed ? strtoul(allowed, NULL, 10) : ULONG_MAX;
}

static bool is_allowed(size_t length)
{
    void (*const before)(void) = copy_watch.before;
    if (copy_watch.copies >= copy_watch.allowed) {
        copy_watch.refusals++;
        errno = EPERM;
        return false;
    }
    copy_watch.copies += length > 0;
    if (before && length > 0) {
        copy_watch.before = NULL;
        before();
    }
    return true;
}

static ssize_t copy(long call, atomic_ulong *total, pid_t pid, const struct iovec *local,
                    unsigned long count, const struct iovec *remote)
{
    const size_t length = local[count - 1].iov_len;
    if (!is_allowed(length))
        return -1;
    const ssize_t done = syscall(call, length > 0 && copy_watch.pid ? copy_watch.pid : pid, local,
                                 count, remote, count, 0L);
    if (done > COOKIE_SIZE)
        *total += (size_t)done - COOKIE_SIZE;
    return done;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals,
                         const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
    (void)remotes, (void)flags;
    return copy(SYS_process_vm_readv, &copy_watch.read, pid, local, locals, remote);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals,
                          const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
    (void)flags;
    copy_watch.target = (struct iovec *)&remote[remotes - 1];
    return copy(SYS_process_vm_writev, &copy_watch.written, pid, local, locals, remote);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
