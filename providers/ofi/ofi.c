/* The libfabric provider's table, its progress, and how it sleeps. */
#include <rdma/fi_eq.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "ofi.h"

enum {
    SHORTEST_PAUSE = 50000, /* ns, like the next two */
    STIR_DELAY = 1000000,
    LINGER = 100000000,
    BUSY_STREAK = 64,
};

static bool ofi_progress(void *self, uint64_t now)
{
    struct ofi *const ofi = self;
    bool worked = false;
    ofi->armed = false;
    for (size_t i = 0; i < ofi->rail_count; i++)
        worked |= rail_poll(ofi->rails[i]);
    if (!TAILQ_EMPTY(&ofi->waiting))
        worked |= links_serve(ofi, now);
    if (!worked)
        return false;
    ofi->last_work = now;
    /* A descriptor that is watched delays each packet over a socket, even with nobody asleep. */
    if (++ofi->streak == BUSY_STREAK)
        for (size_t i = 0; i < ofi->rail_count; i++)
            rail_watch(ofi->rails[i], false);
    return true;
}

/* Fabrics resend and connect only while they are polled, and wake nobody for it. */
static bool needs_polling(const struct rail *rail)
{
    return !rail->can_wait || rail->free_count + rail->abandoned < rail->send_count ||
           !SLIST_EMPTY(&rail->unposted);
}

static bool ofi_arm(void *self)
{
    struct ofi *const ofi = self;
    bool polls = !TAILQ_EMPTY(&ofi->waiting);
    ofi->streak = 0;
    for (size_t i = 0; i < ofi->rail_count; i++) {
        struct rail *const rail = ofi->rails[i];
        struct fid *queue = &rail->cq->fid;
        rail_post_receives(rail);
        rail_watch(rail, true);
        if (rail->can_wait && fi_trywait(rail->fabric, &queue, 1) == -FI_EAGAIN)
            return false;
        polls |= needs_polling(rail);
    }
    if (polls && ofi->link_count > 0) {
        /* A message waits a quarter as long as the quiet before it, at most. */
        const uint64_t now = clock_now(), pause = (now - ofi->last_work) / 4;
        ofi->core->progress_by(ofi->core, now + MIN(MAX(pause, SHORTEST_PAUSE), LONGEST_PAUSE));
    }
    ofi->armed = true;
    return true;
}

void ofi_stir(struct ofi *ofi)
{
    if (!ofi->armed)
        return;
    ofi->armed = false;
    ofi->last_work = clock_now();
    ofi->core->progress_by(ofi->core, ofi->last_work + STIR_DELAY);
}

static bool owes_packets(const struct ofi *ofi)
{
    for (uint32_t slot = 0; slot < ofi->slot_count; slot++)
        if (ofi->links[slot] && ofi->links[slot]->lingers)
            return true;
    return false;
}

/* Unlike a socket, an endpoint that closes drops what it has yet to deliver. */
static void linger(struct ofi *ofi)
{
    const uint64_t start = clock_now();
    for (uint64_t now = start; now - start < LINGER && owes_packets(ofi); now = clock_now())
        if (!ofi_progress(ofi, now))
            nanosleep(&(struct timespec){.tv_nsec = SHORTEST_PAUSE}, NULL);
}

static void ofi_close(void *self)
{
    struct ofi *const ofi = self;
    const struct weft_core *const core = ofi->core;
    linger(ofi);
    for (uint32_t slot = 0; slot < ofi->slot_count; slot++)
        if (ofi->links[slot])
            link_free(ofi->links[slot]);
    for (size_t i = 0; i < ofi->rail_count; i++)
        rail_close(ofi->rails[i]);
    ways_free(ofi);
    if (ofi->links)
        core->release(core, ofi->links, ofi->slot_count * sizeof(struct ofi_link *));
    if (ofi->epoll >= 0)
        close(ofi->epoll);
    core->release(core, ofi, sizeof *ofi);
}

/* Hardware is opened at once, so that what is wrong with it shows at the start. A socket has to
 * wait for a route, which says where it may listen. */
static int open_first_rail(struct ofi *ofi)
{
    static const struct weft_route anywhere;
    for (size_t i = 0; i < ofi->way_count; i++)
        if (ofi->ways[i].family == FAMILY_SOCKETS)
            return WEFT_OK;
    for (struct way *way; (way = way_choose(ofi, &anywhere, 0, NULL, 0));) {
        if (rail_open(ofi, way) == 0) {
            ofi->first_device = way->device;
            return WEFT_OK;
        }
        way->failed = true;
    }
    return WEFT_ERR_SYSTEM;
}

static int ofi_open(const struct weft_core *core, void **self)
{
    struct ofi *const ofi = core->allocate(core, sizeof *ofi);
    if (!ofi)
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    ofi->core = core;
    TAILQ_INIT(&ofi->waiting);
    ofi->epoll = epoll_create1(EPOLL_CLOEXEC);
    int status = ofi->epoll < 0
                     ? core->fail(core, WEFT_ERR_SYSTEM, "cannot create an epoll set: %m")
                     : ways_find(ofi);
    if (status == WEFT_OK)
        status = open_first_rail(ofi);
    if (status == WEFT_OK)
        *self = ofi;
    else
        ofi_close(ofi);
    return status;
}

static int ofi_descriptor(void *self)
{
    return ((const struct ofi *)self)->epoll;
}

/* libfabric has no way to drop its own descriptors without disturbing the parent. */
static void ofi_forked(void *self)
{
    close(ofi_descriptor(self));
}

WEFT_API const struct weft_provider weft_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "ofi",
    .reach = WEFT_BY_OFFER,
    .open = ofi_open,
    .close = ofi_close,
    .disconnect = ofi_disconnect,
    .send = ofi_send,
    .progress = ofi_progress,
    .arm = ofi_arm,
    .descriptor = ofi_descriptor,
    .offer = ofi_offer,
    .answer = ofi_answer,
    .confirm = ofi_confirm,
    .forked = ofi_forked,
    .describe = ofi_describe,
    .expose = ofi_expose,
    .withdraw = ofi_withdraw,
    .copy = ofi_copy,
};
