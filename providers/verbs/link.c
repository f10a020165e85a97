/* The life of a link: creating it, reporting its failure, and closing it. */
#include <errno.h>

#include "verbs.h"

/* Returns 0, or an errno with the cause and the cure in `why`. */
static int create_first_rail(struct verbs_link *link, char why[REASON_SIZE])
{
    int error = buffers_start(link->device, why);
    if (!error && (error = rail_create(link, &link->first, &link->paths[0])))
        explain_refusal(link->device, "make a queue pair", error, 0, why);
    return error;
}

int link_create(struct verbs *verbs, const struct route *route, struct verbs_link **created)
{
    char why[REASON_SIZE];
    struct verbs_link *const link = verbs->core->allocate(verbs->core, sizeof *link);
    if (!link)
        return FAIL(verbs, -ENOMEM, "out of memory.");
    link->device = route->port->device;
    link->paths[0].route = *route;
    int error = create_first_rail(link, why);
    if (error == ENOMEM && cache_flush(&verbs->cache))
        error = create_first_rail(link, why);
    if (error) {
        verbs->core->release(verbs->core, link, sizeof *link);
        return FAIL(verbs, -EIO, "%s", why);
    }
    link->link.abilities = WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_ONE_SIDED | WEFT_FENCES;
    link->link.copy_from = COPY_FROM;
    link->rails[0] = &link->first;
    link->failed = &link->paths[0];
    list_init(&link->waiting);
    list_init(&link->refused);
    list_init(&link->due_node);
    list_init(&link->closing_node);
    *created = link;
    return 0;
}

void link_destroy(struct verbs_link *link)
{
    const struct weft_core *const core = link->device->verbs->core;
    list_remove(&link->due_node);
    list_remove(&link->closing_node);
    for (size_t i = 0; i < RAILS_MAX; i++)
        if (link->rails[i])
            rail_destroy(link->rails[i]);
    link_abandon(link);
    for (size_t i = 1; i < RAILS_MAX; i++)
        if (link->rails[i])
            core->release(core, link->rails[i], sizeof(struct rail));
    core->release(core, link, sizeof *link);
}

/* Within the retry time, the device has finished a request or given up on it. That bounds the wait
 * for a stopped peer, and for a device that never reports that a queue pair has drained. */
static void start_closing(struct verbs_link *link, enum link_state state)
{
    struct verbs *const verbs = link->device->verbs;
    const uint64_t wait = retry_time(link->paths[0].route.port);
    list_append_once(&verbs->closing, &link->closing_node);
    link->state = state;
    link->deadline =
        clock_now() + (state == LINK_LINGERING ? MIN(wait, verbs->close_timeout) : wait);
    verbs->core->progress_by(verbs->core, link->deadline);
}

static void stop_rails(struct verbs_link *link, size_t from)
{
    for (size_t i = from; i < RAILS_MAX; i++)
        if (link->rails[i]) {
            link->rails[i]->state = RAIL_DEAD;
            ibv_modify_qp(link->rails[i]->pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                          IBV_QP_STATE);
        }
}

/* Destroying the first rail at once would lose any shared receive buffer that it has taken. */
static void link_kill(struct verbs_link *link)
{
    stop_rails(link, 0);
    start_closing(link, LINK_DRAINING);
    link_abandon(link);
}

static bool is_copying(const struct verbs_link *link)
{
    for (size_t i = 0; i < RAILS_MAX; i++)
        if (link->rails[i] && link->rails[i]->copying > 0)
            return true;
    return false;
}

void link_serve(struct verbs_link *link)
{
    const struct weft_core *const core = link->device->verbs->core;
    list_remove(&link->due_node);
    if (link->state == LINK_OPEN) {
        link_resume(link);
    } else if (link->state == LINK_LINGERING && link->deadline == 0) {
        link_kill(link);
    } else if (link->state == LINK_DOWN && link->cause) {
        char route[ROUTE_TEXT_SIZE];
        path_describe(link->failed, route, sizeof route);
        if (link->error)
            core->fail(core, 0, "%s: %s. %s.", route, link->cause, link->cure);
        link->cause = NULL;
        core->link_down(&link->link, link->error);
    }
}

/* Call this only when the completion queues are empty, so that none names a destroyed link. */
void links_expire(struct verbs *verbs, uint64_t now)
{
    uint64_t soonest = NEVER;
    LIST_EACH (node, &verbs->closing) {
        struct verbs_link *const at = CONTAINER_OF(node, struct verbs_link, closing_node);
        if (at->deadline > now)
            soonest = MIN(soonest, at->deadline);
        else if (at->state == LINK_LINGERING)
            link_kill(at);
        else
            link_destroy(at);
    }
    if (soonest != NEVER)
        verbs->core->progress_by(verbs->core, soonest);
}

/* An orderly close delivers what was sent, but must stop both sides' copies now. Revoking remote
 * access stops the peer's. Ours stop only with the queue pair, which makes the close abrupt. */
void verbs_disconnect(void *self, struct weft_link *handle, bool abrupt)
{
    struct verbs_link *const link = (struct verbs_link *)handle;
    (void)self;
    if (link->state == LINK_OFFERED) {
        link_destroy(link);
        return;
    }
    const bool open = link->state == LINK_OPEN;
    const bool lingers =
        open && !abrupt && !is_copying(link) &&
        ibv_modify_qp(link->first.pair, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS) == 0;
    if (open && transmit_control(link, lingers ? CONTROL_CLOSE : CONTROL_RESET, NULL, 0) &&
        lingers) {
        stop_rails(link, 1);
        start_closing(link, LINK_LINGERING);
    } else {
        link_kill(link);
    }
}

void verbs_describe(void *self, const struct weft_link *handle, char *text, size_t capacity)
{
    (void)self;
    path_describe(&((const struct verbs_link *)handle)->paths[0], text, capacity);
}
