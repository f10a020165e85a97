/* Registering memory for a peer's direct copies, and making sure that they stop on deregistration.
 *
 * A reader checks after its copy that the registration is still live. A writer announces the
 * registration in its slot, and then checks it. Whoever deregisters clears the registration, and
 * then waits while the slot still announces it. */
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

struct registration {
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
    for (size_t i = 0; i < REGISTRATIONS; i++) {
        key->serial = ++shm->serial;
        key->index = key->serial % REGISTRATIONS;
        if (atomic_load(&shm->segment->registrations[key->index]) == 0) {
            atomic_store(&shm->segment->registrations[key->index], key->serial);
            return 0;
        }
    }
    return ENOSPC;
}

int shm_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposure)
{
    struct shm *const shm = self;
    struct shm_link *const link = (struct shm_link *)handle;
    /* Deregistering must be able to see in /proc that a writer has stopped. */
    if (!shm->cookie.address || !link->hello_sent || (!link->visible && access & WEFT_ACCESS_PUT))
        return -EPERM;
    struct registration *const registration = shm->core->allocate(shm->core, sizeof *registration);
    if (!registration)
        return -ENOMEM;
    registration->link = link;
    registration->key = (struct key){.base = (uintptr_t)base, .length = length, .access = access};
    const int error = access ? publish(shm, &registration->key) : 0;
    if (error) {
        shm->core->release(shm->core, registration, sizeof *registration);
        return -error;
    }
    registration->exposure.key_length = sizeof registration->key;
    memcpy(registration->exposure.key, &registration->key, sizeof registration->key);
    *exposure = &registration->exposure;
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

/* Zeroing the target's length cancels a write that has not entered the kernel yet. */
static void await_writer(struct slot *slot, const struct shm_link *link, uint64_t serial)
{
    struct pollfd hangup = {link->socket, POLLRDHUP, 0};
    while (atomic_load(&slot->writing) == serial) {
        atomic_store(&slot->target.length, 0);
        if (is_halted(link->pid) || poll(&hangup, 1, 1) > 0)
            return;
    }
}

void shm_withdraw(void *self, struct weft_exposure *handle)
{
    struct shm *const shm = self;
    struct registration *const registration = (struct registration *)handle;
    if (registration->key.serial)
        atomic_exchange(&shm->segment->registrations[registration->key.index], 0);
    if (registration->key.access & WEFT_ACCESS_PUT)
        await_writer(local_slot(shm, registration->link), registration->link,
                     registration->key.serial);
    shm->core->release(shm->core, registration, sizeof *registration);
}
