/* Memory windows: a remote key for part of a local registration, which the card makes and revokes
 * with no system call and no pinning.
 *
 * A key must be dead when `withdraw` returns, but a link's send queue may be stuck behind a stopped
 * peer. So each device has a queue pair that does nothing else, and is connected to itself. The
 * windows are of type 1, whose keys hold for every queue pair of the protection domain. */
#include <sched.h>

#include "verbs.h"

enum {
    IDLE_MAX = 256,
    USES_MAX = 127, /* opening and closing each take the next of a window's 256 keys */
};
#define LENGTH_MAX (UINT64_C(1) << 31) /* mlx5 binds no more */
#define PATIENCE (5 * SECOND)          /* for a card that has died; a bind takes microseconds */

struct window {
    struct list node;
    struct device *device;
    struct ibv_mw *handle;
    struct ibv_mr *region;
    uint32_t uses;
};

bool windows_are_offered(const struct device *device)
{
    return (device->limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW) && !device->windows.failed;
}

static void window_destroy(struct window *window)
{
    const struct weft_core *const core = window->device->verbs->core;
    ibv_dealloc_mw(window->handle);
    core->release(core, window, sizeof *window);
}

void windows_stop(struct device *device)
{
    struct windows *const windows = &device->windows;
    if (windows->pair)
        ibv_destroy_qp(windows->pair);
    if (windows->completions)
        ibv_destroy_cq(windows->completions);
    while (!list_empty(&windows->idle))
        window_destroy(CONTAINER_OF(list_shift(&windows->idle), struct window, node));
    *windows = (struct windows){.failed = true};
    list_init(&windows->idle);
}

static bool give_up(struct device *device, const char *why)
{
    const struct weft_core *const core = device->verbs->core;
    core->log(core, WEFT_LOG_INFO,
              "%s cannot bind memory windows (%s), so each large receive registers its buffer.",
              device_name(device), why);
    windows_stop(device);
    return false;
}

static bool start(const struct route *route)
{
    struct device *const device = route->port->device;
    struct windows *const windows = &device->windows;
    windows->completions = ibv_create_cq(device->context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr attributes = {.send_cq = windows->completions,
                                          .recv_cq = windows->completions,
                                          .cap = {1, 1, 1, 1},
                                          .qp_type = IBV_QPT_RC};
    if (windows->completions)
        windows->pair = ibv_create_qp(device->queues.domain, &attributes);
    if (windows->pair && pair_init(windows->pair, route) == 0 &&
        pair_connect(windows->pair, &(struct path){*route, route->address}, 0,
                     &(struct pair_end){windows->pair->qp_num}) == 0)
        return true;
    return give_up(device, "it has no queue pair for that");
}

/* Waits until the card has done it. A length of 0 revokes. */
static bool bind_window(struct window *window, void *base, size_t length, uint32_t access)
{
    struct device *const device = window->device;
    struct ibv_mw_bind request = {
        .send_flags = IBV_SEND_SIGNALED,
        .bind_info = {window->region, (uintptr_t)base, length, remote_rights(access)}};
    struct ibv_wc completion;
    int count;
    if (ibv_bind_mw(device->windows.pair, window->handle, &request) != 0)
        return give_up(device, "it refuses the request");
    for (const uint64_t deadline = clock_now() + PATIENCE;
         (count = ibv_poll_cq(device->windows.completions, 1, &completion)) == 0 &&
         clock_now() < deadline;)
        sched_yield();
    if (count == 1 && completion.status == IBV_WC_SUCCESS)
        return true;
    return give_up(device, count == 1 ? ibv_wc_status_str(completion.status) : "no answer");
}

static struct window *window_take(struct device *device)
{
    const struct weft_core *const core = device->verbs->core;
    if (!list_empty(&device->windows.idle)) {
        device->windows.idle_count--;
        return CONTAINER_OF(list_shift(&device->windows.idle), struct window, node);
    }
    struct window *const window = core->allocate(core, sizeof *window);
    if (!window)
        return NULL;
    window->device = device;
    if ((window->handle = ibv_alloc_mw(device->queues.domain, IBV_MW_TYPE_1)))
        return window;
    core->release(core, window, sizeof *window);
    return NULL;
}

struct window *window_open(const struct route *route, struct ibv_mr *region, void *base,
                           size_t length, uint32_t access, uint32_t *key)
{
    struct device *const device = route->port->device;
    if (length > LENGTH_MAX || !windows_are_offered(device) ||
        (!device->windows.pair && !start(route)))
        return NULL;
    struct window *const window = window_take(device);
    if (!window)
        return NULL;
    window->region = region;
    if (!bind_window(window, base, length, access)) {
        window_destroy(window);
        return NULL;
    }
    *key = window->handle->rkey;
    return window;
}

/* Destroying a window revokes its key too, but takes a system call. */
void window_close(struct window *window)
{
    struct windows *const windows = &window->device->windows;
    if (windows->failed || ++window->uses == USES_MAX || windows->idle_count == IDLE_MAX ||
        !bind_window(window, NULL, 0, 0)) {
        window_destroy(window);
        return;
    }
    list_append(&windows->idle, &window->node);
    windows->idle_count++;
}
