/* Offers and answers: what the two ends of a queue pair tell each other, and connecting them. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs.h"

enum {
    ROUNDS = 4, /* how many of the peer's routes each of ours is tried with */
    FRAGMENT_MAX = 1 << 20,
    READS_MAX = 16,
    RNR_FOREVER = 7,
    RNR_1280_US = 14,
};

/* An offer or its answer; little-endian. A later version may be longer. */
struct parameters {
    uint8_t version, kind, mtu, needs_grh;
    uint8_t route_index, round; /* which of the offerer's routes, and which try of it */
    uint8_t reads;              /* how many it serves at once */
    uint8_t unused;
    uint16_t lid, pkey;
    uint32_t pair, first_packet, fragment_max;
    uint8_t gid[16];
};
_Static_assert(sizeof(struct parameters) == 40, "the parameters have no padding");

static uint8_t reads_served(const struct verbs_link *link)
{
    return (uint8_t)MIN(link->device->limits.max_qp_rd_atom, READS_MAX);
}

static uint32_t fragment_max(const struct verbs_link *link)
{
    return MIN(link->route.port->state.max_msg_sz, FRAGMENT_MAX);
}

static void write_parameters(const struct verbs_link *link, size_t route_index, size_t round,
                             struct weft_offer *offer)
{
    const struct address *const address = &link->route.address;
    struct parameters parameters = {
        .version = OFFER_VERSION,
        .kind = (uint8_t)address->kind,
        .mtu = (uint8_t)address->mtu,
        .needs_grh = address->needs_grh,
        .route_index = (uint8_t)route_index,
        .round = (uint8_t)round,
        .reads = reads_served(link),
        .lid = htole16(address->lid),
        .pkey = htole16(address->pkey),
        .pair = htole32(link->pair->qp_num),
        .first_packet = htole32(link->first_packet),
        .fragment_max = htole32(fragment_max(link)),
    };
    memcpy(parameters.gid, address->gid.raw, sizeof parameters.gid);
    memcpy(offer->bytes, &parameters, sizeof parameters);
    offer->length = sizeof parameters;
}

static int read_parameters(const struct verbs *verbs, const struct weft_offer *offer,
                           struct parameters *parameters, struct address *address)
{
    *parameters = (struct parameters){0};
    if (offer->length >= sizeof *parameters)
        memcpy(parameters, offer->bytes, sizeof *parameters);
    parameters->pair = le32toh(parameters->pair);
    parameters->first_packet = le32toh(parameters->first_packet);
    parameters->fragment_max = le32toh(parameters->fragment_max);
    *address = (struct address){.kind = parameters->kind,
                                .mtu = parameters->mtu,
                                .lid = le16toh(parameters->lid),
                                .pkey = le16toh(parameters->pkey),
                                .needs_grh = parameters->needs_grh};
    memcpy(address->gid.raw, parameters->gid, sizeof parameters->gid);
    if (parameters->version == OFFER_VERSION && parameters->kind > GID_NONE &&
        parameters->kind <= GID_INFINIBAND && parameters->mtu >= IBV_MTU_256 &&
        parameters->mtu <= IBV_MTU_4096 &&
        (parameters->pair | parameters->first_packet) >> 24 == 0 &&
        parameters->fragment_max >= BUFFER_SIZE)
        return 0;
    return refuse_offer(verbs->core, offer);
}

/* A stopped receiver keeps answering "receiver not ready", so those retries have no limit. */
static int connect_pair(struct verbs_link *link, const struct parameters *parameters,
                        const struct address *remote)
{
    const struct device *const device = link->device;
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = route_ah_attr(&link->route, remote),
        .path_mtu = MIN(link->route.address.mtu, remote->mtu),
        .dest_qp_num = parameters->pair,
        .rq_psn = parameters->first_packet,
        .max_dest_rd_atomic = reads_served(link),
        .min_rnr_timer = RNR_1280_US,
        .sq_psn = link->first_packet,
        .timeout = device->verbs->ack_timeout,
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOREVER,
        .max_rd_atomic = (uint8_t)MIN(device->limits.max_qp_init_rd_atom, parameters->reads),
    };
    link->remote = *remote;
    link->fragment_max = MIN(fragment_max(link), parameters->fragment_max);
    if (state.max_rd_atomic == 0)
        link->link.abilities &= ~(uint32_t)WEFT_CAN_READ;
    int error = ibv_modify_qp(link->pair, &state,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    state.qp_state = IBV_QPS_RTS;
    if (!error)
        error = ibv_modify_qp(link->pair, &state,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    if (!error) {
        link->state = LINK_OPEN;
        return 0;
    }
    char route[128];
    verbs_describe(NULL, &link->link, route, sizeof route);
    errno = error;
    return FAIL(device->verbs, -EHOSTUNREACH,
                "cannot connect %s: %m. Check that the two ports are on one fabric, or choose "
                "others with verbs_device.",
                route);
}

static size_t rank_routes(struct verbs *verbs, const struct weft_route *ip_route,
                          const struct address *remote, struct criteria *criteria,
                          struct route *routes)
{
    *criteria = verbs->criteria;
    criteria->local_ip = gid_of_ip(&ip_route->local);
    criteria->remote = remote;
    ports_refresh(verbs);
    return routes_rank(verbs->ports, verbs->port_count, criteria, routes);
}

/* Tries each of our routes with the peer's best match for it, and then with the second best. */
int verbs_offer(void *self, const struct weft_route *ip_route, uint32_t choice,
                struct weft_link **handle, struct weft_offer *offer)
{
    struct verbs *const verbs = self;
    struct route routes[PORTS_MAX];
    struct criteria criteria;
    struct verbs_link *link;
    const size_t count = rank_routes(verbs, ip_route, NULL, &criteria, routes);
    if (count == 0)
        return fail_ports(verbs, &criteria, -ENOENT);
    if (choice / count >= ROUNDS)
        return -ENOENT;
    const int result = link_create(verbs, &routes[choice % count], &link);
    if (result == 0) {
        write_parameters(link, choice % count, choice / count, offer);
        *handle = &link->link;
    }
    return result;
}

int verbs_answer(void *self, const struct weft_route *ip_route, const struct weft_offer *offer,
                 struct weft_link **handle, struct weft_offer *answer)
{
    struct verbs *const verbs = self;
    struct route routes[PORTS_MAX];
    struct criteria criteria;
    struct parameters parameters;
    struct address remote;
    struct verbs_link *link;
    int result = read_parameters(verbs, offer, &parameters, &remote);
    if (result != 0)
        return result;
    const size_t count = rank_routes(verbs, ip_route, &remote, &criteria, routes);
    if (count == 0)
        return fail_ports(verbs, &criteria, -ENETUNREACH);
    const struct route *const route =
        route_for_answer(routes, count, &criteria, parameters.route_index, parameters.round);
    if (!route)
        return FAIL(verbs, -ENETUNREACH, "every port has been tried.");
    if ((result = link_create(verbs, route, &link)) != 0)
        return result;
    if ((result = connect_pair(link, &parameters, &remote)) != 0) {
        link_destroy(link);
        return result;
    }
    write_parameters(link, parameters.route_index, parameters.round, answer);
    *handle = &link->link;
    return 0;
}

int verbs_confirm(void *self, struct weft_link *handle, const struct weft_offer *answer)
{
    const struct verbs *const verbs = self;
    struct verbs_link *const link = (struct verbs_link *)handle;
    struct parameters parameters;
    struct address remote;
    if (link->state != LINK_OFFERED)
        return FAIL(verbs, -ENETDOWN, "%s failed while connecting. See the kernel's log.",
                    link->route.port->name);
    const int result = read_parameters(verbs, answer, &parameters, &remote);
    return result == 0 ? connect_pair(link, &parameters, &remote) : result;
}
