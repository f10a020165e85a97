/* Registering memory for a peer's direct copies, and making sure that they stop on deregistration.
 *
 * A reader checks after its copy that the registration is still live. A writer announces the
 * registration in its slot, and then checks it. Whoever deregisters clears the registration, and
 * keeps the memory from its program while the slot still announces it. Nothing here waits. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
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

static void read_thread_file(const char *thread, const char *name, char *text, size_t capacity)
{
    char path[96];
    snprintf(path, sizeof path, "%s/%s", thread, name);
    const int file = NEW_DESCRIPTOR(open(path, O_RDONLY | O_CLOEXEC));
    const ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
    text[length < 0 ? 0 : length] = '\0';
    if (file >= 0)
        close(file);
}

/* A thread that cgroup v2 has frozen looks asleep. But it sleeps where signals are delivered. */
static bool thread_is_halted(const char *thread)
{
    char text[64];
    read_thread_file(thread, "stat", text, sizeof text);
    const char *const name_end = strrchr(text, ')');
    if (!name_end || !name_end[1] || !name_end[2])
        return false;
    if (name_end[2] != 'S')
        return strchr("TtZX", name_end[2]);
    read_thread_file(thread, "wchan", text, sizeof text);
    return strcmp(text, "get_signal") == 0 || strcmp(text, "do_freezer_trap") == 0;
}

/* A thread that is stopped, frozen or dead is not in the middle of a system call. */
static bool is_halted(pid_t pid)
{
    char text[64] = "";
    glob_t threads;
    if (kill(pid, 0) < 0 && errno == ESRCH)
        return true;
    snprintf(text, sizeof text, "/proc/%d/task/*", (int)pid);
    bool halted = glob(text, GLOB_NOSORT, NULL, &threads) == 0;
    for (size_t i = 0; halted && i < threads.gl_pathc; i++)
        halted = thread_is_halted(threads.gl_pathv[i]);
    globfree(&threads);
    return halted;
}

/* Zeroing the target's length cancels a write that has not entered the kernel yet. A peer makes one
 * write at a time, so any earlier one that was unfenced has ended. */
static void fence(struct shm *shm, struct shm_link *link, const struct key *key)
{
    struct slot *const slot = local_slot(shm, link);
    if (atomic_load(&slot->writing) != key->serial)
        return;
    atomic_store(&slot->target.length, 0);
    link->unfenced = *key;
    shm->any_unfenced = true;
}

void shm_withdraw(void *self, struct weft_exposure *handle)
{
    struct shm *const shm = self;
    struct registration *const registration = (struct registration *)handle;
    if (registration->key.serial)
        atomic_exchange(&shm->segment->registrations[registration->key.index], 0);
    if (registration->key.access & WEFT_ACCESS_PUT)
        fence(shm, registration->link, &registration->key);
    shm->core->release(shm->core, registration, sizeof *registration);
}

bool shm_may_write(void *self, const void *base, size_t length)
{
    struct shm *const shm = self;
    bool found = false, any = false;
    for (uint32_t i = 0; shm->any_unfenced && i < shm->slots_used; i++) {
        struct shm_link *const link = shm->links[i];
        if (!link || !link->unfenced.serial)
            continue;
        struct key *const key = &link->unfenced;
        const bool overlaps =
            key->base < (uintptr_t)base + length && (uintptr_t)base < key->base + key->length;
        if (link->ended || atomic_load(&local_slot(shm, link)->writing) != key->serial ||
            (overlaps && is_halted(link->pid)))
            key->serial = 0;
        any |= key->serial != 0;
        found |= key->serial != 0 && overlaps;
    }
    shm->any_unfenced = any;
    return found;
}
