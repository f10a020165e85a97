/* Offers and answers: how the two ends of a link agree on its ports, and connect its first rail. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs.h"

enum {
    ROUNDS = 4, /* how many of the peer's routes each of ours is tried with */
    FRAGMENT_MAX = 1 << 20,
};

/* Little-endian. A kind of GID_NONE stands for a rail that is not wanted. */
struct wire_address {
    uint8_t kind, mtu, needs_grh, unused;
    uint16_t lid, pkey, first_pkey, unused_too;
    uint8_t gid[16];
};

/* An offer or its answer; little-endian. A later version may be longer. */
struct parameters {
    uint8_t version;
    uint8_t route_index, round; /* which of the offerer's routes, and which try of it */
    uint8_t unused;
    uint32_t fragment_max;
    struct pair_end end;
    struct wire_address addresses[RAILS_MAX];
};
_Static_assert(sizeof(struct parameters) == 144, "the parameters have no padding");

static uint32_t fragment_max(const struct verbs_link *link)
{
    uint32_t most = FRAGMENT_MAX;
    for (size_t i = 0; i < RAILS_MAX; i++)
        if (link->paths[i].route.port)
            most = MIN(most, link->paths[i].route.port->state.max_msg_sz);
    return most;
}

static struct wire_address address_write(const struct address *address)
{
    struct wire_address wire = {(uint8_t)address->kind,
                                (uint8_t)address->mtu,
                                address->needs_grh,
                                .lid = htole16(address->lid),
                                .pkey = htole16(address->pkey),
                                .first_pkey = htole16(address->first_pkey)};
    memcpy(wire.gid, address->gid.raw, sizeof wire.gid);
    return wire;
}

static bool address_read(const struct wire_address *wire, struct address *address)
{
    *address = (struct address){.kind = wire->kind,
                                .mtu = wire->mtu,
                                .lid = le16toh(wire->lid),
                                .pkey = le16toh(wire->pkey),
                                .first_pkey = le16toh(wire->first_pkey),
                                .needs_grh = wire->needs_grh};
    memcpy(address->gid.raw, wire->gid, sizeof wire->gid);
    return wire->kind == GID_NONE ||
           (wire->kind <= GID_INFINIBAND && wire->mtu >= IBV_MTU_256 && wire->mtu <= IBV_MTU_4096);
}

static void write_parameters(const struct verbs_link *link, size_t route_index, size_t round,
                             struct weft_offer *offer)
{
    struct parameters parameters = {OFFER_VERSION, (uint8_t)route_index, (uint8_t)round,
                                    .fragment_max = htole32(fragment_max(link)),
                                    .end = rail_end(&link->first)};
    for (size_t i = 0; i < RAILS_MAX; i++)
        if (link->paths[i].route.port)
            parameters.addresses[i] = address_write(&link->paths[i].route.address);
    memcpy(offer->bytes, &parameters, sizeof parameters);
    offer->length = sizeof parameters;
}

static int read_parameters(const struct verbs *verbs, const struct weft_offer *offer,
                           struct parameters *parameters, struct address remotes[RAILS_MAX])
{
    *parameters = (struct parameters){0};
    if (offer->length >= sizeof *parameters)
        memcpy(parameters, offer->bytes, sizeof *parameters);
    parameters->fragment_max = le32toh(parameters->fragment_max);
    bool valid = parameters->version == OFFER_VERSION && pair_end_read(&parameters->end) &&
                 parameters->fragment_max >= BUFFER_SIZE;
    for (size_t i = 0; i < RAILS_MAX; i++)
        valid &= address_read(&parameters->addresses[i], &remotes[i]);
    return valid && remotes[0].kind != GID_NONE ? 0 : refuse_offer(verbs->core, offer);
}

static int connect_link(struct verbs_link *link, const struct parameters *parameters,
                        const struct address remotes[RAILS_MAX])
{
    struct rail *const rail = &link->first;
    for (size_t i = 0; i < RAILS_MAX; i++) {
        link->paths[i].remote = remotes[i];
        if (remotes[i].kind == GID_NONE)
            link->paths[i].route.port = NULL;
    }
    link->fragment_max = MIN(fragment_max(link), parameters->fragment_max);
    rail->peer = parameters->end;
    if (rail->peer.reads == 0 || link->device->limits.max_qp_init_rd_atom == 0)
        link->link.abilities &= ~(uint32_t)WEFT_CAN_READ;
    const int error = pair_connect(rail->pair, &link->paths[0], rail->first_packet, &rail->peer);
    if (!error) {
        link->state = LINK_OPEN;
        rail->state = RAIL_READY;
        return 0;
    }
    char route[ROUTE_TEXT_SIZE];
    path_describe(&link->paths[0], route, sizeof route);
    errno = error;
    return FAIL(link->device->verbs, -EHOSTUNREACH,
                "cannot connect %s: %m. Check that the two ports are on one fabric, or choose "
                "others with verbs_device.",
                route);
}

static struct criteria criteria_for(const struct verbs *verbs, const struct weft_route *ip_route,
                                    const struct address *remote)
{
    struct criteria criteria = verbs->criteria;
    criteria.local_ip = gid_of_ip(&ip_route->local);
    criteria.remote = remote;
    return criteria;
}

/* A slower port would delay the end of every transfer. */
static bool may_add_rail(const struct verbs_link *link, const struct route *route)
{
    for (size_t i = 0; i < RAILS_MAX; i++)
        if (link->paths[i].route.port == route->port)
            return false;
    return route->port->speed == link->paths[0].route.port->speed;
}

/* ---- Offering ---- */

static void offer_rails(const struct verbs *verbs, struct verbs_link *link,
                        const struct criteria *criteria)
{
    struct route routes[PORTS_MAX];
    const size_t count = routes_rank(verbs->ports, verbs->port_count, criteria, routes);
    for (size_t i = 0, rail = 1; i < count && rail < verbs->rails_max; i++)
        if (may_add_rail(link, &routes[i]))
            link->paths[rail++].route = routes[i];
}

/* Tries each of our ports with the peer's best match for it, and then with the second best. */
int verbs_offer(void *self, const struct weft_route *ip_route, uint32_t choice,
                struct weft_link **handle, struct weft_offer *offer)
{
    struct verbs *const verbs = self;
    const struct criteria criteria = criteria_for(verbs, ip_route, NULL);
    const struct port *ports[PORTS_MAX];
    struct verbs_link *link;
    struct route route;
    ports_refresh(verbs);
    const size_t count = ports_rank(verbs->ports, verbs->port_count, &criteria, ports);
    if (choice >= count * ROUNDS)
        return -ENOENT;
    const struct port *const port = ports[choice % count];
    const char *const why = route_by_port(port, &criteria, &route);
    if (why)
        return FAIL(verbs, -ENETDOWN, "%s port %u %s.", port->name, port->number, why);
    const int result = link_create(verbs, &route, &link);
    if (result == 0) {
        offer_rails(verbs, link, &criteria);
        write_parameters(link, choice % count, choice / count, offer);
        *handle = &link->link;
    }
    return result;
}

int verbs_confirm(void *self, struct weft_link *handle, const struct weft_offer *answer)
{
    const struct verbs *const verbs = self;
    struct verbs_link *const link = (struct verbs_link *)handle;
    struct parameters parameters;
    struct address remotes[RAILS_MAX];
    if (link->state != LINK_OFFERED)
        return FAIL(verbs, -ENETDOWN, "%s failed while connecting. See the kernel's log.",
                    device_name(link->device));
    const int result = read_parameters(verbs, answer, &parameters, remotes);
    if (result != 0)
        return result;
    for (size_t i = 0; i < RAILS_MAX; i++)
        route_follow_answer(&link->paths[i].route, &remotes[i]);
    return connect_link(link, &parameters, remotes);
}

/* ---- Answering ---- */

/* Gives an offered rail the best of our unused ports, unless a used one matches it better. */
static void answer_rail(const struct verbs *verbs, struct verbs_link *link, size_t rail,
                        const struct criteria *criteria)
{
    struct route routes[PORTS_MAX];
    const size_t count = routes_rank(verbs->ports, verbs->port_count, criteria, routes);
    for (size_t i = 0; i < count && routes_match_equally(&routes[i], routes, criteria->remote); i++)
        if (may_add_rail(link, &routes[i])) {
            link->paths[rail].route = routes[i];
            return;
        }
}

int verbs_answer(void *self, const struct weft_route *ip_route, const struct weft_offer *offer,
                 struct weft_link **handle, struct weft_offer *answer)
{
    struct verbs *const verbs = self;
    struct route routes[PORTS_MAX];
    struct parameters parameters;
    struct address remotes[RAILS_MAX];
    struct verbs_link *link;
    int result = read_parameters(verbs, offer, &parameters, remotes);
    if (result != 0)
        return result;
    struct criteria criteria = criteria_for(verbs, ip_route, remotes);
    ports_refresh(verbs);
    const size_t count = routes_rank(verbs->ports, verbs->port_count, &criteria, routes);
    if (count == 0)
        return fail_ports(verbs, &criteria, -ENETUNREACH);
    const struct route *const route =
        route_for_answer(routes, count, &criteria, parameters.route_index, parameters.round);
    if (!route)
        return FAIL(verbs, -ENETUNREACH, "every port has been tried.");
    if ((result = link_create(verbs, route, &link)) != 0)
        return result;
    for (size_t rail = 1; rail < verbs->rails_max; rail++) {
        criteria.remote = &remotes[rail];
        answer_rail(verbs, link, rail, &criteria);
    }
    if ((result = connect_link(link, &parameters, remotes)) != 0) {
        link_destroy(link);
        return result;
    }
    write_parameters(link, parameters.route_index, parameters.round, answer);
    *handle = &link->link;
    return 0;
}
