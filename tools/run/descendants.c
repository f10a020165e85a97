/* Finds a process's descendants in /proc, and signals them. */
#include "descendants.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GENERATIONS_MAX = 1024 };

/* Returns 0 if the process has no parent, or is gone. */
static pid_t parent_of(pid_t pid)
{
    char path[32], line[256];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    const ssize_t length = read(fd, line, sizeof line - 1);
    close(fd);
    if (length <= 0)
        return 0;
    line[length] = '\0';

    /* "PID (NAME) STATE PARENT ...", where NAME may hold any character. */
    const char *name_end = strrchr(line, ')');
    const size_t skip = strlen(") S ");
    return name_end && strlen(name_end) > skip ? (pid_t)strtol(name_end + skip, NULL, 10) : 0;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
    for (int generation = 0; generation < GENERATIONS_MAX && pid > 0; generation++) {
        pid = parent_of(pid);
        if (pid == ancestor)
            return true;
    }
    return false;
}

/* The /proc of another PID namespace has numbers that mean other processes here. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool signal_descendants(pid_t ancestor, int number)
{
    DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
    if (!proc)
        return false;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (descends_from(pid, ancestor))
            kill(pid, number);
    }
    closedir(proc);
    return true;
}
