/* Making a rail's queue pair, and connecting it. */
#include <string.h>
#include <sys/random.h>

#include "verbs.h"

enum {
    RETRIES = 6, /* of a request; Soft-RoCE takes 7 to mean without end */
    RNR_FOREVER = 7,
    RNR_1280_US = 14,
    /* Each try of a request lasts 4,096 ns times two to this power. */
    ACK_TIMEOUT_67_MS = 14,
    ACK_TIMEOUT_1_S = 18,
    ACK_TIMEOUT_MAX = 31,
};

static uint64_t time_of_all_tries(unsigned ack_timeout)
{
    return (RETRIES + 1) * (UINT64_C(4096) << ack_timeout);
}

/* A second rides out congestion, and a subnet manager may say that a round trip takes longer. But
 * most of peer_timeout must be left for finding another path. */
static uint8_t ack_timeout(const struct port *port)
{
    unsigned power = MIN(MAX(ACK_TIMEOUT_1_S, port->state.subnet_timeout + 1), ACK_TIMEOUT_MAX);
    while (power > ACK_TIMEOUT_67_MS &&
           time_of_all_tries(power) > port->device->verbs->peer_timeout / 3)
        power--;
    return (uint8_t)power;
}

uint64_t retry_time(const struct port *port)
{
    return time_of_all_tries(ack_timeout(port));
}

static uint8_t reads_served(const struct device *device)
{
    return (uint8_t)MIN(device->limits.max_qp_rd_atom, READS_MAX);
}

int pair_init(struct ibv_qp *pair, const struct route *route)
{
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = route->pkey_index,
        .port_num = route->port->number,
        .qp_access_flags = remote_rights(WEFT_ACCESS_ALL),
    };
    return ibv_modify_qp(pair, &state,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

/* On RoCE this call looks for the peer's port, and holds up the whole endpoint for a second if that
 * is dead. Every peer on its host and every try to fail back would do so again. So the failure
 * stands for as long as a link may be silent. */
static int start_receiving(struct ibv_qp *pair, const struct path *path, struct ibv_qp_attr *state)
{
    const struct port *const port = path->route.port;
    struct verbs *const verbs = port->device->verbs;
    const uint64_t now = clock_now();
    for (size_t i = 0; i < MIN(verbs->unresolved_count, UNRESOLVED_MAX); i++) {
        const struct unresolved *const known = &verbs->unresolved[i];
        if (known->port == port && now < known->until &&
            memcmp(known->remote.raw, path->remote.gid.raw, sizeof known->remote.raw) == 0)
            return ETIMEDOUT;
    }
    const int error = ibv_modify_qp(pair, state,
                                    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MTU |
                                        IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error == ETIMEDOUT)
        verbs->unresolved[verbs->unresolved_count++ % UNRESOLVED_MAX] =
            (struct unresolved){port, path->remote.gid, clock_now() + retry_time(port)};
    return error;
}

/* A stopped receiver keeps answering "receiver not ready", so those retries have no limit. The
 * partition is given again, since the answer may have changed it. */
int pair_connect(struct ibv_qp *pair, const struct path *path, uint32_t first_packet,
                 const struct pair_end *peer)
{
    const struct route *const route = &path->route;
    const struct device *const device = route->port->device;
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = route_ah_attr(route, &path->remote),
        .pkey_index = route->pkey_index,
        .path_mtu = MIN(route->address.mtu, path->remote.mtu),
        .dest_qp_num = peer->number,
        .rq_psn = peer->first_packet,
        .max_dest_rd_atomic = reads_served(device),
        .min_rnr_timer = RNR_1280_US,
        .sq_psn = first_packet,
        .timeout = ack_timeout(route->port),
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOREVER,
        .max_rd_atomic = (uint8_t)MIN((uint32_t)device->limits.max_qp_init_rd_atom, peer->reads),
    };
    const int error = start_receiving(pair, path, &state);
    state.qp_state = IBV_QPS_RTS;
    return error ? error
                 : ibv_modify_qp(pair, &state,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

/* No query gives a device's inline limit, so halve the request until the device accepts it. Only a
 * link's first rail receives. */
static int create_pair(struct rail *rail)
{
    struct device *const device = rail->device;
    const bool first = rail == &rail->link->first;
    for (rail->inline_max = device->inline_max;; rail->inline_max /= 2) {
        struct ibv_qp_init_attr attributes = {
            .qp_context = rail,
            .send_cq = device->queues.completions,
            .recv_cq = device->queues.completions,
            .srq = first ? device->buffers.receives : NULL,
            .cap = {.max_send_wr = SEND_DEPTH,
                    .max_recv_wr = !first,
                    .max_send_sge = 1,
                    .max_recv_sge = !first,
                    .max_inline_data = rail->inline_max},
            .qp_type = IBV_QPT_RC,
        };
        if ((rail->pair = ibv_create_qp(device->queues.domain, &attributes)))
            break;
        if (rail->inline_max == 0)
            return errno ? errno : EIO;
    }
    device->inline_max = rail->inline_max;
    return 0;
}

int rail_create(struct verbs_link *link, struct rail *rail, const struct path *path)
{
    struct device *const device = path->route.port->device;
    rail->link = link;
    rail->device = device;
    rail->path = path;
    queues_make_room(device);
    int error = create_pair(rail);
    if (error)
        return error;
    if ((error = pair_init(rail->pair, &path->route))) {
        ibv_destroy_qp(rail->pair);
        return error;
    }
    /* Random, so that late packets for an earlier pair of this number are ignored. */
    (void)!getrandom(&rail->first_packet, sizeof rail->first_packet, GRND_NONBLOCK);
    rail->first_packet %= PACKET_NUMBERS;
    list_append(&device->rails[rail->pair->qp_num % RAIL_BUCKETS], &rail->node);
    device->rail_count++;
    return 0;
}

void rail_destroy(struct rail *rail)
{
    list_remove(&rail->node);
    rail->device->rail_count--;
    ibv_destroy_qp(rail->pair);
}

struct pair_end rail_end(const struct rail *rail)
{
    const struct queues *const queues = &rail->device->queues;
    return (struct pair_end){htole32(rail->pair->qp_num), htole32(rail->first_packet),
                             htole32(reads_served(rail->device)),
                             htole32(queues->scratch_region->rkey),
                             htole64((uintptr_t)queues->scratch)};
}
