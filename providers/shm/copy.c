/* Single-copy transfers from and to a peer's memory. fence.c is the target's side.
 *
 * The kernel copies by pid, and we may be stopped between any check and the copy while the peer
 * dies and its pid is reused. So each copy first touches the peer's cookie page, in the same system
 * call. In any other process that faults, and the kernel copies no more. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "shm.h"

enum { COPY_FROM = 32 << 10, STEP_MAX = 1 << 20 };
enum {
    GUARD_SIZE = WEFT_GUID_SIZE,
    COOKIE_PAGE = 2 * GUARD_SIZE
}; /* writers touch the second half */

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

/* Programs, heaps and libraries leave the second quarter of the address space empty. The kernel
 * ignores a hint that is beyond it, so this tries each width that it may have. */
static void *map_at_random(void)
{
    static const unsigned widths[] = {47, 39, 32};
    uint64_t random;
    void *page = MAP_FAILED;
    for (size_t i = 0;
         i < sizeof widths / sizeof *widths && getentropy(&random, sizeof random) == 0; i++) {
        const uint64_t quarter = UINT64_C(1) << (widths[i] - 2);
        void *const hint = (void *)(uintptr_t)((quarter + random % quarter) >> 16 << 16);
        if (page != MAP_FAILED)
            munmap(page, COOKIE_PAGE);
        page = mmap(hint, COOKIE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == hint)
            break;
    }
    return page;
}

void cookie_create(struct shm *shm)
{
    void *const page = map_at_random();
    if (page == MAP_FAILED)
        return;
    madvise(page, COOKIE_PAGE, MADV_DONTFORK); /* a child must not pass for its parent */
    memcpy(page, shm->core->guid, WEFT_GUID_SIZE);
    memcpy(shm->cookie.bytes, page, WEFT_GUID_SIZE);
    shm->cookie.address = (uintptr_t)page;
}

void cookie_destroy(const struct shm *shm)
{
    if (shm->cookie.address)
        munmap((void *)(uintptr_t)shm->cookie.address, COOKIE_PAGE);
}

/* Turns a system call's result into the bytes that it moved behind the guard, or a negative errno.
 */
static ssize_t behind_guard(ssize_t done)
{
    if (done < GUARD_SIZE)
        return done < 0 && errno != EFAULT ? -errno : -ESRCH;
    return done == GUARD_SIZE ? -EFAULT : done - GUARD_SIZE;
}

static ssize_t read_peer(const struct shm_link *link, void *local, uintptr_t remote, size_t length)
{
    uint8_t found[GUARD_SIZE];
    const struct iovec to[] = {{found, GUARD_SIZE}, {local, length}};
    const struct iovec from[] = {{(void *)(uintptr_t)link->cookie.address, GUARD_SIZE},
                                 {(void *)remote, length}};
    const ssize_t done = process_vm_readv(link->pid, to, 2, from, 2, 0);
    return done >= GUARD_SIZE && memcmp(found, link->cookie.bytes, GUARD_SIZE) != 0
               ? -ESRCH
               : behind_guard(done);
}

/* Returns 0 or an errno. With nothing behind the guard, EFAULT is success. */
static int verify_pid(const struct shm_link *link)
{
    const ssize_t done = read_peer(link, NULL, 0, 0);
    return done == -EFAULT ? 0 : (int)-done;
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
    const struct iovec from[] = {{copy->link->cookie.bytes, GUARD_SIZE}, {copy->local, length}};
    const uintptr_t guard = copy->link->cookie.address + GUARD_SIZE;
    ssize_t done = -ESTALE;
    atomic_store_explicit(&slot->guard.base, guard, memory_order_relaxed);
    atomic_store_explicit(&slot->guard.length, GUARD_SIZE, memory_order_relaxed);
    atomic_store_explicit(&slot->target.base, copy->remote, memory_order_relaxed);
    atomic_store_explicit(&slot->target.length, length, memory_order_relaxed);
    atomic_store(&slot->writing, copy->key.serial);
    if (atomic_load(serial_of(copy)) == copy->key.serial) {
        done = behind_guard(
            process_vm_writev(copy->link->pid, from, 2, (const struct iovec *)&slot->guard, 2, 0));
        if (atomic_load_explicit(&slot->target.base, memory_order_relaxed) != copy->remote ||
            atomic_load_explicit(&slot->guard.length, memory_order_relaxed) != GUARD_SIZE)
            done = -EPROTO;
        else if (done < 0 && atomic_load(&slot->target.length) == 0)
            done = -ESTALE; /* the target has canceled it */
    }
    atomic_store(&slot->writing, 0);
    return done;
}

/* Returns how many bytes it moved, or a negative errno. */
static ssize_t step(const struct copy *copy)
{
    const size_t length = copy->left < STEP_MAX ? copy->left : STEP_MAX;
    return copy->write ? write_step(copy, length) : read_step(copy, length);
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
