/* Single-copy transfers from and to a peer's memory. fence.c is the target's side. */
#include <errno.h>
#include <string.h>

#include "shm.h"

enum { COPY_FROM = 32 << 10, STEP_MAX = 1 << 20 };
/* How long a verified pid is trusted: too short for the peer to die and its pid to be reused,
 * unless we are stopped meanwhile. The kernel has no copy by pidfd, which would close that gap. */
#define PID_TRUSTED_FOR MILLISECOND

struct copy {
    struct list node;
    struct shm_link *link;
    struct key key;
    uint8_t *local;
    uintptr_t remote;
    size_t left;
    uint64_t token;
    bool write;
};

static ssize_t read_peer(const struct shm_link *link, void *local, uintptr_t remote, size_t length)
{
    const struct iovec from = {(void *)remote, length};
    const ssize_t done =
        process_vm_readv(link->pid, &(struct iovec){local, length}, 1, &from, 1, 0);
    return done < 0 ? -errno : done;
}

/* Checks that the pid is still the peer's. It reads the clock, since a poll's time may be stale. */
static int verify_pid(struct shm_link *link)
{
    uint8_t found[sizeof link->cookie.bytes] = {0};
    const uint64_t now = clock_now();
    if (now < link->pid_trusted_until)
        return 0;
    const ssize_t done = read_peer(link, found, link->cookie.address, sizeof found);
    if (done < 0 && done != -EFAULT)
        return (int)-done;
    if (memcmp(found, link->cookie.bytes, sizeof found) != 0)
        return ESRCH;
    link->pid_trusted_until = now + PID_TRUSTED_FOR;
    return 0;
}

static void disable(const struct shm *shm, struct shm_link *link, int error)
{
    link->link.abilities &= WEFT_FENCES;
    errno = error;
    shm->core->log(shm->core, WEFT_LOG_INFO,
                   "no direct copies with process %d (%m), so data goes through shared memory",
                   (int)link->pid);
}

void copies_enable(struct shm *shm, struct shm_link *link)
{
    link->link.abilities = WEFT_FENCES;
    link->link.copy_from = COPY_FROM;
    if (!shm->cookie.address || !link->cookie.address)
        return;
    link->visible = threads_are_visible(link->pid);
    const int error = verify_pid(link);
    if (error)
        disable(shm, link, error);
    else
        link->link.abilities |= WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_COPIES_BY_CPU;
}

int shm_copy(void *self, struct weft_link *handle, const struct weft_copy *wanted)
{
    struct shm *const shm = self;
    struct key key;
    if (!(handle->abilities & WEFT_CAN_READ))
        return -EPERM;
    if (wanted->key_length != sizeof key)
        return -EINVAL;
    memcpy(&key, wanted->key, sizeof key);
    if (key.serial == 0 || key.index >= REGISTRATIONS || wanted->offset > key.length ||
        wanted->length > key.length - wanted->offset ||
        !(key.access & (wanted->write ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET)))
        return -EINVAL;
    struct copy *const copy = shm->core->allocate(shm->core, sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = (struct copy){.link = (struct shm_link *)handle,
                          .key = key,
                          .local = wanted->local,
                          .remote = key.base + wanted->offset,
                          .left = wanted->length,
                          .token = wanted->token,
                          .write = wanted->write};
    list_append(&shm->copies, &copy->node);
    if (shm->armed)
        shm->core->progress_by(shm->core, 0);
    return 0;
}

static _Atomic uint64_t *serial_of(const struct copy *copy)
{
    return &copy->link->segment->registrations[copy->key.index];
}

static ssize_t read_step(const struct copy *copy, size_t length)
{
    if (atomic_load(serial_of(copy)) != copy->key.serial)
        return -ESTALE;
    const ssize_t done = read_peer(copy->link, copy->local, copy->remote, length);
    /* Not a plain load, which could be reordered before the kernel's reads. */
    return atomic_fetch_add(serial_of(copy), 0) == copy->key.serial ? done : -ESTALE;
}

static ssize_t write_step(const struct copy *copy, size_t length)
{
    struct slot *const slot = copy->link->slot;
    ssize_t done = -ESTALE;
    atomic_store_explicit(&slot->target.base, copy->remote, memory_order_relaxed);
    atomic_store_explicit(&slot->target.length, length, memory_order_relaxed);
    atomic_store(&slot->writing, copy->key.serial);
    if (atomic_load(serial_of(copy)) == copy->key.serial) {
        done = process_vm_writev(copy->link->pid, &(struct iovec){copy->local, length}, 1,
                                 (const struct iovec *)&slot->target, 1, 0);
        done = done < 0 ? -errno : done;
        if (atomic_load_explicit(&slot->target.base, memory_order_relaxed) != copy->remote)
            done = -EPROTO;
    }
    atomic_store(&slot->writing, 0);
    return done;
}

/* Returns how many bytes it moved, or a negative errno. */
static ssize_t step(const struct copy *copy)
{
    const size_t length = copy->left < STEP_MAX ? copy->left : STEP_MAX;
    const int error = verify_pid(copy->link);
    if (error)
        return -error;
    const ssize_t done = copy->write ? write_step(copy, length) : read_step(copy, length);
    return done == 0 ? -ESTALE : done;
}

static void copy_free(struct shm *shm, struct copy *copy)
{
    list_remove(&copy->node);
    shm->core->release(shm->core, copy, sizeof *copy);
}

void copies_advance(struct shm *shm)
{
    struct copy *const copy = CONTAINER_OF(shm->copies.next, struct copy, node);
    struct shm_link *const link = copy->link;
    const uint64_t token = copy->token;
    const ssize_t done = step(copy);
    if (done > 0 && (size_t)done < copy->left) {
        copy->local += done;
        copy->remote += (size_t)done;
        copy->left -= (size_t)done;
        return;
    }
    const int error = done < 0 ? (int)-done : 0;
    /* ESTALE and EFAULT concern only this memory, so later copies may still work. */
    if (error && error != ESTALE && error != EFAULT && link->link.abilities & WEFT_CAN_READ)
        disable(shm, link, error);
    copy_free(shm, copy);
    shm->core->copied(&link->link, token, error);
}

void copies_drop(struct shm *shm, const struct shm_link *link)
{
    LIST_EACH (node, &shm->copies) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, node);
        if (copy->link == link)
            copy_free(shm, copy);
    }
}

void shm_cancel(void *self, struct weft_link *handle, uint64_t token)
{
    struct shm *const shm = self;
    LIST_EACH (node, &shm->copies) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, node);
        if (&copy->link->link == handle && copy->token == token)
            copy_free(shm, copy);
    }
}
