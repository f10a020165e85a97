/* Offers and answers: what the two ends of a queue pair tell each other, and connecting them. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs.h"

enum {
    ROUNDS = 4, /* how many of the peer's ways each of ours is tried with */
    PIECE_MAX = 1 << 20,
    READS_MAX = 16,
    RETRIES = 6, /* Soft-RoCE takes 7 to mean without end */
    RNR_FOREVER = 7,
    RNR_1280_US = 14,
};

/* Little-endian. A later version may be longer. */
struct terms {
    uint8_t version, kind, mtu, needs_grh;
    uint8_t lane, round;
    uint8_t reads; /* how many it serves at once */
    uint8_t unused;
    uint16_t lid, pkey;
    uint32_t pair, first_packet, piece_max;
    uint8_t gid[16];
};
_Static_assert(sizeof(struct terms) == 40, "the terms have no padding");

static uint8_t reads_served(const struct verbs_link *link)
{
    return (uint8_t)MIN(link->device->limits.max_qp_rd_atom, READS_MAX);
}

static uint32_t piece_max(const struct verbs_link *link)
{
    return MIN(link->way.port->state.max_msg_sz, PIECE_MAX);
}

static void write_terms(const struct verbs_link *link, size_t lane, size_t round,
                        struct weft_offer *offer)
{
    const struct address *const address = &link->way.address;
    struct terms terms = {
        .version = OFFER_VERSION,
        .kind = (uint8_t)address->kind,
        .mtu = (uint8_t)address->mtu,
        .needs_grh = address->needs_grh,
        .lane = (uint8_t)lane,
        .round = (uint8_t)round,
        .reads = reads_served(link),
        .lid = htole16(address->lid),
        .pkey = htole16(address->pkey),
        .pair = htole32(link->pair->qp_num),
        .first_packet = htole32(link->first_packet),
        .piece_max = htole32(piece_max(link)),
    };
    memcpy(terms.gid, address->gid.raw, sizeof terms.gid);
    memcpy(offer->bytes, &terms, sizeof terms);
    offer->length = sizeof terms;
}

static int read_terms(const struct verbs *verbs, const struct weft_offer *offer,
                      struct terms *terms, struct address *address)
{
    *terms = (struct terms){0};
    if (offer->length >= sizeof *terms)
        memcpy(terms, offer->bytes, sizeof *terms);
    terms->pair = le32toh(terms->pair);
    terms->first_packet = le32toh(terms->first_packet);
    terms->piece_max = le32toh(terms->piece_max);
    *address = (struct address){.kind = terms->kind,
                                .mtu = terms->mtu,
                                .lid = le16toh(terms->lid),
                                .pkey = le16toh(terms->pkey),
                                .needs_grh = terms->needs_grh};
    memcpy(address->gid.raw, terms->gid, sizeof terms->gid);
    if (terms->version == OFFER_VERSION && terms->kind > GID_NONE &&
        terms->kind <= GID_INFINIBAND && terms->mtu >= IBV_MTU_256 && terms->mtu <= IBV_MTU_4096 &&
        (terms->pair | terms->first_packet) >> 24 == 0 && terms->piece_max >= BUFFER_SIZE)
        return 0;
    return refuse_offer(verbs->core, offer);
}

/* A receiver that is stopped keeps saying "not ready", and is waited for without end. */
static int connect_pair(struct verbs_link *link, const struct terms *terms,
                        const struct address *remote)
{
    const struct device *const device = link->device;
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = way_to(&link->way, remote),
        .path_mtu = MIN(link->way.address.mtu, remote->mtu),
        .dest_qp_num = terms->pair,
        .rq_psn = terms->first_packet,
        .max_dest_rd_atomic = reads_served(link),
        .min_rnr_timer = RNR_1280_US,
        .sq_psn = link->first_packet,
        .timeout = device->verbs->ack_timeout,
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOREVER,
        .max_rd_atomic = (uint8_t)MIN(device->limits.max_qp_init_rd_atom, terms->reads),
    };
    link->remote = *remote;
    link->piece_max = MIN(piece_max(link), terms->piece_max);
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
    char way[128];
    verbs_describe(NULL, &link->link, way, sizeof way);
    errno = error;
    return FAIL(device->verbs, -EHOSTUNREACH,
                "cannot connect %s: %m. Check that the two ports are on one fabric, or choose "
                "others with verbs_device.",
                way);
}

static size_t rank_ways(struct verbs *verbs, const struct weft_route *beside,
                        const struct address *remote, struct wishes *wishes, struct way *ways)
{
    *wishes = verbs->wishes;
    wishes->beside = gid_of_ip(&beside->local);
    wishes->remote = remote;
    ports_refresh(verbs);
    return ways_rank(verbs->ports, verbs->port_count, wishes, ways);
}

/* Each of our ways meets the peer's best for it, before any meets the peer's second best. */
int verbs_offer(void *self, const struct weft_route *beside, uint32_t choice,
                struct weft_link **handle, struct weft_offer *offer)
{
    struct verbs *const verbs = self;
    struct way ways[PORTS_MAX];
    struct wishes wishes;
    struct verbs_link *link;
    const size_t count = rank_ways(verbs, beside, NULL, &wishes, ways);
    if (count == 0)
        return fail_ports(verbs, &wishes, -ENOENT);
    if (choice / count >= ROUNDS)
        return -ENOENT;
    const int result = link_create(verbs, &ways[choice % count], &link);
    if (result == 0) {
        write_terms(link, choice % count, choice / count, offer);
        *handle = &link->link;
    }
    return result;
}

int verbs_answer(void *self, const struct weft_route *beside, const struct weft_offer *offer,
                 struct weft_link **handle, struct weft_offer *answer)
{
    struct verbs *const verbs = self;
    struct way ways[PORTS_MAX];
    struct wishes wishes;
    struct terms terms;
    struct address remote;
    struct verbs_link *link;
    int result = read_terms(verbs, offer, &terms, &remote);
    if (result != 0)
        return result;
    const size_t count = rank_ways(verbs, beside, &remote, &wishes, ways);
    if (count == 0)
        return fail_ports(verbs, &wishes, -ENETUNREACH);
    const struct way *const way = way_to_answer(ways, count, &wishes, terms.lane, terms.round);
    if (!way)
        return FAIL(verbs, -ENETUNREACH, "every port has been tried.");
    if ((result = link_create(verbs, way, &link)) != 0)
        return result;
    if ((result = connect_pair(link, &terms, &remote)) != 0) {
        link_destroy(link);
        return result;
    }
    write_terms(link, terms.lane, terms.round, answer);
    *handle = &link->link;
    return 0;
}

int verbs_confirm(void *self, struct weft_link *handle, const struct weft_offer *answer)
{
    const struct verbs *const verbs = self;
    struct verbs_link *const link = (struct verbs_link *)handle;
    struct terms terms;
    struct address remote;
    if (link->state != LINK_OFFERED)
        return FAIL(verbs, -ENETDOWN, "%s failed while connecting. See the kernel's log.",
                    link->way.port->name);
    const int result = read_terms(verbs, answer, &terms, &remote);
    return result == 0 ? connect_pair(link, &terms, &remote) : result;
}
