/* Exposing memory to a peer's direct copies, and making sure that they have stopped.
 *
 * A reader checks afterwards that the exposure still stands. A writer names the exposure in its
 * seat, and then checks; whoever withdraws it looks at the seat afterwards, and waits. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shm.h"

struct exposure {
    struct weft_exposure exposure;
    struct shm_link *link;
    struct key key; /* with a serial of 0 if it is only for local use */
};
_Static_assert(sizeof(struct key) <= WEFT_NATIVE_KEY_MAX, "a key fits");

/* /proc may be missing, hide other processes, or be that of another pid namespace. */
bool threads_are_visible(pid_t pid)
{
    char text[64] = "";
    if (readlink("/proc/self", text, sizeof text - 1) < 0 || strtol(text, NULL, 10) != getpid())
        return false;
    snprintf(text, sizeof text, "/proc/%d/task/%d/stat", (int)pid, (int)pid);
    return access(text, R_OK) == 0;
}

static int publish(struct shm *shm, struct key *key)
{
    for (size_t i = 0; i < EXPOSURES; i++) {
        key->serial = ++shm->serial;
        key->index = key->serial % EXPOSURES;
        if (atomic_load(&shm->inbox->exposures[key->index]) == 0) {
            atomic_store(&shm->inbox->exposures[key->index], key->serial);
            return 0;
        }
    }
    return ENOSPC;
}

int shm_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposed)
{
    struct shm *const shm = self;
    struct shm_link *const link = (struct shm_link *)handle;
    /* We could not tell that a writer whom we cannot see has stopped. */
    if (!shm->token.address || !link->greeted || (!link->visible && access & WEFT_ACCESS_PUT))
        return -EPERM;
    struct exposure *const exposure = shm->core->allocate(shm->core, sizeof *exposure);
    if (!exposure)
        return -ENOMEM;
    exposure->link = link;
    exposure->key = (struct key){.base = (uintptr_t)base, .length = length, .access = access};
    const int error = access ? publish(shm, &exposure->key) : 0;
    if (error) {
        shm->core->release(shm->core, exposure, sizeof *exposure);
        return -error;
    }
    exposure->exposure.key_length = sizeof exposure->key;
    memcpy(exposure->exposure.key, &exposure->key, sizeof exposure->key);
    *exposed = &exposure->exposure;
    return 0;
}

static bool thread_is_halted(const char *stat_file)
{
    char text[64] = "";
    const int file = open(stat_file, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    const char *const name_end = read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(file);
    return name_end && name_end[1] && name_end[2] && strchr("TtZX", name_end[2]);
}

/* A thread that is stopped or dead is not in the middle of a system call. */
static bool is_halted(pid_t pid)
{
    char text[64] = "";
    glob_t threads;
    if (kill(pid, 0) < 0 && errno == ESRCH)
        return true;
    snprintf(text, sizeof text, "/proc/%d/task/*/stat", (int)pid);
    bool halted = glob(text, GLOB_NOSORT, NULL, &threads) == 0;
    for (size_t i = 0; halted && i < threads.gl_pathc; i++)
        halted = thread_is_halted(threads.gl_pathv[i]);
    globfree(&threads);
    return halted;
}

/* A write that has not entered the kernel yet finds its target empty, whenever it goes on. */
static void await_writer(struct seat *seat, const struct shm_link *link, uint64_t serial)
{
    struct pollfd hangup = {link->socket, POLLRDHUP, 0};
    while (atomic_load(&seat->writing) == serial) {
        atomic_store(&seat->target.length, 0);
        if (is_halted(link->pid) || poll(&hangup, 1, 1) > 0)
            return;
    }
}

void shm_withdraw(void *self, struct weft_exposure *handle)
{
    struct shm *const shm = self;
    struct exposure *const exposure = (struct exposure *)handle;
    if (exposure->key.serial)
        atomic_exchange(&shm->inbox->exposures[exposure->key.index], 0);
    if (exposure->key.access & WEFT_ACCESS_PUT)
        await_writer(seat_here(shm, exposure->link), exposure->link, exposure->key.serial);
    shm->core->release(shm->core, exposure, sizeof *exposure);
}
