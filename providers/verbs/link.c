/* The life of a link: creating its queue pair, reporting its failure, and closing it. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

#include "verbs.h"

enum { COPY_FROM = 128 << 10, PACKET_NUMBERS = 1 << 24 };

/* No query gives a device's inline limit, so halve the request until the device accepts it. */
static int create_pair(struct verbs_link *link)
{
    struct device *const device = link->device;
    for (link->inline_max = device->inline_max;; link->inline_max /= 2) {
        struct ibv_qp_init_attr attributes = {
            .qp_context = link,
            .send_cq = device->completions,
            .recv_cq = device->completions,
            .srq = device->receives,
            .cap = {.max_send_wr = SEND_DEPTH,
                    .max_send_sge = 1,
                    .max_inline_data = link->inline_max},
            .qp_type = IBV_QPT_RC,
        };
        link->pair = ibv_create_qp(device->domain, &attributes);
        if (link->pair)
            break;
        if (link->inline_max == 0)
            return errno ? errno : EIO;
    }
    device->inline_max = link->inline_max;
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = link->route.pkey_index,
        .port_num = link->route.port->number,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    };
    const int error = ibv_modify_qp(
        link->pair, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (error)
        ibv_destroy_qp(link->pair);
    return error;
}

int link_create(struct verbs *verbs, const struct route *route, struct verbs_link **created)
{
    struct device *const device = route->port->device;
    char why[REASON_SIZE];
    int error = queues_start(device, why);
    if (error)
        return FAIL(verbs, -EIO, "%s", why);
    struct verbs_link *const link = verbs->core->allocate(verbs->core, sizeof *link);
    if (!link)
        return FAIL(verbs, -ENOMEM, "out of memory.");
    link->device = device;
    link->route = *route;
    queues_make_room(device);
    if ((error = create_pair(link))) {
        verbs->core->release(verbs->core, link, sizeof *link);
        explain_refusal(device, "make a queue pair", error, 0, why);
        return FAIL(verbs, -EIO, "%s", why);
    }
    link->link.abilities = WEFT_CAN_READ | WEFT_CAN_WRITE | WEFT_ONE_SIDED | WEFT_FENCES;
    link->link.copy_from = COPY_FROM;
    /* Random, so that late packets for an earlier pair of this number are ignored. */
    (void)!getrandom(&link->first_packet, sizeof link->first_packet, GRND_NONBLOCK);
    link->first_packet %= PACKET_NUMBERS;
    list_init(&link->waiting);
    list_init(&link->refused);
    list_init(&link->due_node);
    list_init(&link->closing_node);
    list_append(&device->links[link->pair->qp_num % LINK_BUCKETS], &link->node);
    device->link_count++;
    *created = link;
    return 0;
}

void link_destroy(struct verbs_link *link)
{
    struct verbs *const verbs = link->device->verbs;
    list_remove(&link->due_node);
    list_remove(&link->closing_node);
    list_remove(&link->node);
    link->device->link_count--;
    ibv_destroy_qp(link->pair);
    transmit_abandon(link);
    verbs->core->release(verbs->core, link, sizeof *link);
}

/* Within the retry time, the device has finished a request or given up on it. That bounds the wait
 * for a stopped peer, and for a device that never reports that a queue pair has drained. */
static void start_closing(struct verbs_link *link, enum link_state state)
{
    struct verbs *const verbs = link->device->verbs;
    list_append_once(&verbs->closing, &link->closing_node);
    link->state = state;
    link->deadline = clock_now() + verbs->retry_time;
    verbs->core->progress_by(verbs->core, link->deadline);
}

/* Destroying the pair at once would lose any shared receive buffer that it has taken. */
static void link_kill(struct verbs_link *link)
{
    ibv_modify_qp(link->pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    start_closing(link, LINK_DRAINING);
    transmit_abandon(link);
}

void link_serve(struct verbs_link *link)
{
    const struct weft_core *const core = link->device->verbs->core;
    list_remove(&link->due_node);
    if (link->state == LINK_OPEN) {
        transmit_resume(link);
    } else if (link->state == LINK_LINGERING && link->deadline == 0) {
        link_kill(link);
    } else if (link->state == LINK_DOWN && link->cause) {
        char route[128];
        verbs_describe(NULL, &link->link, route, sizeof route);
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
        open && !abrupt && link->copying == 0 &&
        ibv_modify_qp(link->pair, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS) == 0;
    if (open && transmit_close(link, lingers ? CLOSE_ORDERLY : CLOSE_ABRUPT) && lingers)
        start_closing(link, LINK_LINGERING);
    else
        link_kill(link);
}

void verbs_describe(void *self, const struct weft_link *handle, char *text, size_t capacity)
{
    const struct verbs_link *const link = (const struct verbs_link *)handle;
    const struct address *const remote = &link->remote;
    char to[INET6_ADDRSTRLEN] = "a peer";
    (void)self;
    if (remote->kind == GID_INFINIBAND)
        snprintf(to, sizeof to, "LID %u in partition 0x%04x", remote->lid,
                 link->route.address.pkey);
    else if (remote->kind == GID_V2_IPV4)
        inet_ntop(AF_INET, remote->gid.raw + 12, to, sizeof to);
    else if (remote->kind != GID_NONE)
        inet_ntop(AF_INET6, remote->gid.raw, to, sizeof to);
    snprintf(text, capacity, "%s port %u to %s", link->route.port->name, link->route.port->number,
             to);
}
