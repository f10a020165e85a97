/* Telling whether another process of this host has ended. */
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"

struct process_id process_self(void)
{
    uint64_t boot[4], scope = 0;
    struct stat pids, network;
    const int file = NEW_DESCRIPTOR(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
    if (file < 0)
        return (struct process_id){0, 0};
    if (read(file, boot, sizeof boot) == sizeof boot && stat("/proc/self/ns/pid", &pids) == 0 &&
        stat("/proc/self/ns/net", &network) == 0)
        scope = boot[0] ^ boot[1] << 1 ^ boot[2] << 2 ^ boot[3] << 3 ^
                ((uint64_t)pids.st_ino << 32 | network.st_ino);
    close(file);
    return (struct process_id){scope, (uint32_t)getpid()};
}

/* Unlike kill(), a pidfd also shows a process that its parent has not yet waited for. */
bool process_has_ended(uint32_t pid)
{
    if (pid == 0 || pid > INT32_MAX)
        return false;
    struct pollfd process = {NEW_DESCRIPTOR((int)syscall(SYS_pidfd_open, (pid_t)pid, 0)), POLLIN,
                             0};
    if (process.fd < 0)
        return kill((pid_t)pid, 0) < 0 && errno == ESRCH;
    const bool ended = poll(&process, 1, 0) > 0;
    close(process.fd);
    return ended;
}
