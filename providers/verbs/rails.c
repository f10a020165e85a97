/* Opening a link's further rails. The offer has only agreed on their ports: most links never carry
 * much, and a card has only so many queue pairs.
 *
 * Either side may start. Each tells the other its end of a rail, over the first, and tells it again
 * once that end is connected. A rail carries data after a probe of the longest packet, both ways.
 */
#include "verbs.h"

/* The body of CONTROL_RAIL; little-endian. */
struct rail_message {
    struct pair_end end;
    uint32_t index, connected;
};
_Static_assert(sizeof(struct rail_message) == 32, "the message has no padding");

struct device *rail_device(struct verbs_link *link, size_t index)
{
    const struct port *const port = link->paths[index].route.port;
    const struct rail *const rail = link->rails[index];
    char why[REASON_SIZE];
    if (!port || (rail && rail->state == RAIL_DEAD) ||
        link->first.inline_max < sizeof(struct rail_message))
        return NULL;
    if (queues_start(port->device, why) == 0)
        return port->device;
    link->paths[index].route.port = NULL;
    return NULL;
}

/* NULL if the link has no such rail. */
static struct rail *find_or_create(struct verbs_link *link, size_t index)
{
    const struct weft_core *const core = link->device->verbs->core;
    if (!rail_device(link, index))
        return NULL;
    if (link->rails[index])
        return link->rails[index];
    struct rail *const rail = core->allocate(core, sizeof *rail);
    if (rail && rail_create(link, rail, &link->paths[index]) == 0)
        return link->rails[index] = rail;
    if (rail)
        core->release(core, rail, sizeof *rail);
    link->paths[index].route.port = NULL;
    return NULL;
}

static void tell_peer(const struct rail *rail, size_t index)
{
    const struct rail_message message = {rail_end(rail), htole32((uint32_t)index),
                                         htole32(rail->state == RAIL_CONNECTED)};
    transmit_control(rail->link, CONTROL_RAIL, &message, sizeof message);
}

void rails_open(struct verbs_link *link)
{
    for (size_t index = 1; index < RAILS_MAX; index++)
        if (!link->rails[index] && find_or_create(link, index))
            tell_peer(link->rails[index], index);
}

static void probe(struct rail *rail)
{
    struct chain chain;
    rail->state = RAIL_PROBING;
    chain_start(&chain, rail);
    chain_add_scratch(&chain, IBV_WR_RDMA_WRITE, SCRATCH_SIZE, (struct slot){0});
    chain_add_scratch(&chain, IBV_WR_RDMA_READ, SCRATCH_SIZE, (struct slot){0});
    chain_post(&chain);
}

void rail_set_ready(struct rail *rail)
{
    const struct weft_core *const core = rail->device->verbs->core;
    char route[ROUTE_TEXT_SIZE];
    rail->state = RAIL_READY;
    path_describe(rail->path, route, sizeof route);
    core->log(core, WEFT_LOG_INFO, "verbs also stripes over %s", route);
}

void rails_on_message(struct verbs_link *link, const void *bytes, size_t length)
{
    struct rail_message message = {0};
    memcpy(&message, bytes, MIN(length, sizeof message));
    const size_t index = le32toh(message.index);
    if (length != sizeof message || index == 0 || index >= RAILS_MAX ||
        !pair_end_read(&message.end)) {
        link_fail(link, EPROTO, "the peer described a rail that cannot be",
                  "Run the same release of weft on both hosts");
        return;
    }
    struct rail *const rail = message.end.reads > 0 ? find_or_create(link, index) : NULL;
    if (rail && rail->state == RAIL_CREATED) {
        rail->peer = message.end;
        if (pair_connect(rail->pair, rail->path, rail->first_packet, &rail->peer) != 0) {
            rail_fail(rail, EHOSTUNREACH, "it cannot be connected",
                      "Check that the two ports are on one fabric, or choose others with "
                      "verbs_device");
            return;
        }
        rail->state = RAIL_CONNECTED;
        tell_peer(rail, index);
    }
    if (rail && rail->state == RAIL_CONNECTED && message.connected)
        probe(rail);
}
