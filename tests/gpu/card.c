/* A provider that acts as an RDMA card with dma-buf: the example provider, with one-sided copies.
 * It takes the stand-in's dma-bufs, and aborts if the core breaks a rule of `expose_dmabuf`. */
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <weft/provider.h>

#include "base/list.h"
#include "card.h"

struct card card;

struct key {
    uint8_t *bytes;
    pid_t pid;
};

struct exposure {
    struct weft_exposure public;
    struct list node;
    const struct weft_link *link;
    uint8_t *base, *bytes;
    size_t length;
    struct iovec mapping; /* of a dma-buf */
};

struct copy {
    struct list node;
    struct weft_link *link;
    struct weft_copy order;
    struct key key;
};

/* A process has one endpoint. */
static const struct weft_provider *packets;
static const struct weft_core *core;
static struct weft_core packets_core;
static struct list exposures = {&exposures, &exposures}, copies = {&copies, &copies};

static void enable(struct weft_link *link)
{
    link->abilities = WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_ONE_SIDED | WEFT_FENCES;
    link->copy_from = 64 << 10;
}

static bool on_accepted(const struct weft_core *inner, struct weft_link *link,
                        const struct weft_route *route)
{
    (void)inner;
    enable(link);
    return core->link_accepted(core, link, route);
}

static int card_open(const struct weft_core *given, void **self)
{
    core = given;
    packets_core = *given;
    packets_core.link_accepted = on_accepted;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return packets->open(&packets_core, self);
}

static int card_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    const int result = packets->connect(self, route, link);
    if (result == 0)
        enable(*link);
    return result;
}

static void card_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    LIST_EACH (node, &copies) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, node);
        if (copy->link == link) {
            list_remove(node);
            free(copy);
            card.waiting--;
        }
    }
    packets->disconnect(self, link, abrupt);
}

/* ---- Registrations ---- */

static int add(struct exposure made, uint32_t access, struct weft_exposure **exposure)
{
    const struct key key = {made.bytes, getpid()};
    struct exposure *const added = malloc(sizeof *added);
    assert(added);
    *added = made;
    added->public.key_length = sizeof key;
    memcpy(added->public.key, &key, sizeof key);
    list_append(&exposures, &added->node);
    *exposure = &added->public;
    card.local_registrations += access == 0;
    return 0;
}

static int card_expose(void *self, struct weft_link *link, void *base, size_t length,
                       uint32_t access, struct weft_exposure **exposure)
{
    (void)self;
    (void)*(volatile uint8_t *)base; /* GPU memory faults */
    return add((struct exposure){.link = link, base, base, length}, access, exposure);
}

static int card_expose_dmabuf(void *self, struct weft_link *link, void *base, size_t length,
                              uint32_t access, int descriptor, uint64_t offset,
                              struct weft_exposure **exposure)
{
    (void)self;
    card.refusals += card.refuses_dmabuf;
    if (card.refuses_dmabuf)
        return -EOPNOTSUPP;
    uint8_t *const start = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED,
                                descriptor, lseek(descriptor, 0, SEEK_CUR));
    assert(start != MAP_FAILED && offset % 4096 == (uintptr_t)base % 4096);
    return add(
        (struct exposure){.link = link, base, start + offset, length, {start, offset + length}},
        access, exposure);
}

static void card_withdraw(void *self, struct weft_exposure *exposure)
{
    (void)self;
    struct exposure *const gone = (struct exposure *)exposure;
    if (gone->mapping.iov_base)
        munmap(gone->mapping.iov_base, gone->mapping.iov_len);
    list_remove(&gone->node);
    free(gone);
}

/* ---- Copies ---- */

static uint8_t *local_bytes(const struct copy *copy)
{
    uint8_t *const local = copy->order.local;
    LIST_EACH (node, &exposures) {
        const struct exposure *const each = CONTAINER_OF(node, struct exposure, node);
        if (each->link == copy->link && local >= each->base &&
            local + copy->order.length <= each->base + each->length)
            return each->bytes + (local - each->base);
    }
    (void)*(volatile uint8_t *)local; /* GPU memory faults */
    card.unregistered_copies++;
    return local;
}

static int card_copy(void *self, struct weft_link *link, const struct weft_copy *order)
{
    (void)self;
    struct copy *const copy = malloc(sizeof *copy);
    assert(copy && order->key_length == sizeof copy->key);
    *copy = (struct copy){.link = link, .order = *order};
    memcpy(&copy->key, order->key, sizeof copy->key);
    list_append(&copies, &copy->node);
    card.waiting++;
    core->progress_by(core, 0);
    return 0;
}

static bool card_progress(void *self, uint64_t now)
{
    const bool worked = !list_empty(&copies) && !card.holds_copies;
    while (worked && !list_empty(&copies)) {
        struct copy *const copy = CONTAINER_OF(list_shift(&copies), struct copy, node);
        const struct iovec local = {local_bytes(copy), copy->order.length};
        const struct iovec remote = {copy->key.bytes + copy->order.offset, local.iov_len};
        const ssize_t moved = (copy->order.write ? process_vm_writev : process_vm_readv)(
            copy->key.pid, &local, 1, &remote, 1, 0);
        card.bytes += moved;
        card.waiting--;
        core->copied(copy->link, copy->order.token, moved == (ssize_t)local.iov_len ? 0 : EFAULT);
        free(copy);
    }
    return packets->progress(self, now) || worked;
}

/* The table is the example's, so it is filled in as the module is loaded. */
struct weft_provider card_provider __asm__("weft_provider");

__attribute__((constructor)) static void make_table(void)
{
    packets = dlsym(dlopen(PACKETS_MODULE, RTLD_NOW), "weft_provider");
    card_provider = *packets;
    card_provider.name = "card";
    card_provider.open = card_open;
    card_provider.connect = card_connect;
    card_provider.disconnect = card_disconnect;
    card_provider.progress = card_progress;
    card_provider.expose = card_expose;
    card_provider.expose_dmabuf = card_expose_dmabuf;
    card_provider.withdraw = card_withdraw;
    card_provider.copy = card_copy;
}
