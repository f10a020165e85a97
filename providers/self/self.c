/* The provider of an endpoint's link to itself: what is sent arrives at the next progress. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <weft/provider.h>

#include "base/list.h"

enum { QUEUE_SIZE = 128 << 10 };

struct loop {
    struct weft_link base;
    struct list node;
    bool blocked; /* a send found the queue full */
    size_t length;
    uint8_t queue[QUEUE_SIZE];
};

struct loops {
    const struct weft_core *core;
    struct list all;
    bool pending;
};

static int self_open(const struct weft_core *core, void **self)
{
    struct loops *const loops = core->allocate(core, sizeof *loops);
    if (!loops)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    loops->core = core;
    list_init(&loops->all);
    *self = loops;
    return WEFT_OK;
}

static void self_close(void *self)
{
    struct loops *const loops = self;
    loops->core->release(loops->core, loops, sizeof *loops);
}

/* The link is up at once, and the core needs no `link_up` to know it. */
static int self_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    (void)route;
    struct loops *const loops = self;
    struct loop *const loop = loops->core->allocate(loops->core, sizeof *loop);
    if (!loop)
        return -ENOMEM;
    list_append(&loops->all, &loop->node);
    *link = &loop->base;
    return 0;
}

static void self_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)abrupt;
    const struct loops *const loops = self;
    struct loop *const loop = (struct loop *)link;
    list_remove(&loop->node);
    loops->core->release(loops->core, loop, sizeof *loop);
}

static size_t self_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                        uint32_t flags)
{
    (void)flags;
    struct loops *const loops = self;
    struct loop *const loop = (struct loop *)link;
    const size_t before = loop->length;
    for (size_t i = 0; i < count; i++) {
        const size_t step = MIN(parts[i].iov_len, QUEUE_SIZE - loop->length);
        memcpy(loop->queue + loop->length, parts[i].iov_base, step);
        loop->length += step;
        loop->blocked |= step < parts[i].iov_len;
    }
    loops->pending = true;
    loops->core->progress_by(loops->core, 0);
    return loop->length - before;
}

static void deliver(const struct weft_core *core, struct loop *loop)
{
    const size_t length = loop->length;
    core->received(&loop->base, loop->queue, length);
    loop->length -= length;
    memmove(loop->queue, loop->queue + length, loop->length);
    if (loop->blocked) {
        loop->blocked = false;
        core->link_writable(&loop->base);
    }
}

static bool self_progress(void *self, uint64_t now)
{
    (void)now;
    struct loops *const loops = self;
    if (!loops->pending)
        return false;
    loops->pending = false;
    LIST_EACH (node, &loops->all)
        deliver(loops->core, CONTAINER_OF(node, struct loop, node));
    return true;
}

static bool self_arm(void *self)
{
    return !((const struct loops *)self)->pending;
}

static int self_descriptor(void *self)
{
    (void)self;
    return -1;
}

const struct weft_provider weft_self_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "self",
    .reach = WEFT_BY_GUID,
    .open = self_open,
    .close = self_close,
    .connect = self_connect,
    .disconnect = self_disconnect,
    .send = self_send,
    .progress = self_progress,
    .arm = self_arm,
    .descriptor = self_descriptor,
};
