/* Preloaded, or linked into a test: see copy_watch.h. */
#include "copy_watch.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { COOKIE_SIZE = 16 };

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
    copy_watch.copies += length > COOKIE_SIZE;
    if (before && length > COOKIE_SIZE) {
        copy_watch.before = NULL;
        before();
    }
    return true;
}

static ssize_t counted(atomic_ulong *total, ssize_t done)
{
    if (done > COOKIE_SIZE)
        *total += (size_t)done;
    return done;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals,
                         const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
    if (!is_allowed(local->iov_len))
        return -1;
    return counted(&copy_watch.read,
                   syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags));
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals,
                          const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
    copy_watch.target = (struct iovec *)remote;
    if (!is_allowed(local->iov_len))
        return -1;
    return counted(&copy_watch.written,
                   syscall(SYS_process_vm_writev, pid, local, locals, remote, remotes, flags));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
