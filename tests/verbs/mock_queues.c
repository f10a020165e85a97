/* The mock's queues. Requests are carried out when any completion queue is polled. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "mock.h"

enum { INLINE_MAX = 220, DEPTH_MAX = 64 };

struct completions {
    struct ibv_cq queue;
    struct ibv_wc entries[MOCK_RING];
    size_t count;
};

struct receives {
    struct ibv_srq queue;
    struct {
        uint64_t id;
        struct ibv_sge part;
    } ring[MOCK_RING];
    uint32_t taken, posted, capacity, limit;
};

struct request {
    struct ibv_send_wr work;
    struct ibv_sge part;
    uint8_t inlined[INLINE_MAX];
};

struct pair {
    struct ibv_qp queue;
    struct list node;
    struct ibv_qp_attr state;
    struct request requests[DEPTH_MAX];
    uint32_t done, posted;
};

/* A write on its way from the card to memory. */
struct write {
    struct list node;
    const struct mock_card *card;
    uint8_t *to;
    size_t length;
    uint8_t bytes[];
};

static struct list pairs = {&pairs, &pairs}, writes = {&writes, &writes};

void mock_land_writes(const struct mock_card *card)
{
    LIST_EACH (node, &writes) {
        struct write *const write = CONTAINER_OF(node, struct write, node);
        if (write->card != card)
            continue;
        memcpy(write->to, write->bytes, write->length);
        list_remove(node);
        free(write);
    }
}

static void complete(struct ibv_cq *queue, struct ibv_wc completion)
{
    struct completions *const own = (struct completions *)queue;
    RULE(own->count < (size_t)queue->cqe);
    mock_land_writes(mock_card_of(queue->context));
    own->entries[own->count++] = completion;
}

/* ---- Carrying out requests ---- */

static struct mock_card *card_of(const struct pair *pair)
{
    return mock_card_of(pair->queue.context);
}

/* NULL if packets do not get there. */
static struct pair *peer_of(const struct pair *pair)
{
    LIST_EACH (node, &pairs) {
        struct pair *const peer = CONTAINER_OF(node, struct pair, node);
        const uint16_t ours = card_of(pair)->pkeys[pair->state.pkey_index];
        const uint16_t theirs = card_of(peer)->pkeys[peer->state.pkey_index];
        if (peer->queue.qp_num == pair->state.dest_qp_num && peer->queue.state == IBV_QPS_RTS &&
            card_of(peer) == &mock_cards[pair->state.ah_attr.dlid - 1] &&
            peer->state.rq_psn == pair->state.sq_psn && !card_of(pair)->cut &&
            !card_of(peer)->cut && (ours & 0x7fff) == (theirs & 0x7fff) &&
            ((ours | theirs) & 0x8000))
            return peer;
    }
    return NULL;
}

static uint8_t *local_bytes(const struct ibv_pd *domain, struct ibv_sge part, uint32_t rights)
{
    const struct mock_memory *const memory =
        mock_memory_find(domain, part.lkey, part.addr, part.length, rights);
    RULE(memory && !memory->parent);
    return memory->bytes + (part.addr - memory->start);
}

static enum ibv_wc_status deliver(struct pair *to, const struct request *request, const void *bytes)
{
    struct receives *const receives = (struct receives *)to->queue.srq;
    if (receives->taken == receives->posted) {
        card_of(to)->not_ready++;
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    const size_t at = receives->taken++ % MOCK_RING;
    RULE(request->part.length <= receives->ring[at].part.length);
    memcpy(local_bytes(to->queue.pd, receives->ring[at].part, IBV_ACCESS_LOCAL_WRITE), bytes,
           request->part.length);
    complete(to->queue.recv_cq,
             (struct ibv_wc){
                 receives->ring[at].id, .byte_len = request->part.length,
                 .imm_data = request->work.imm_data, .qp_num = to->queue.qp_num,
                 .wc_flags = request->work.opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0});
    if (receives->posted - receives->taken < receives->limit) {
        receives->limit = 0;
        mock_raise(to->queue.context,
                   (struct ibv_async_event){{.srq = to->queue.srq}, IBV_EVENT_SRQ_LIMIT_REACHED});
    }
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status carry_out(const struct pair *pair, struct request *request)
{
    const struct ibv_send_wr *const work = &request->work;
    const uint32_t length = request->part.length;
    const bool reads = work->opcode == IBV_WR_RDMA_READ;
    struct pair *const peer = peer_of(pair);
    if (!peer)
        return IBV_WC_RETRY_EXC_ERR;
    uint8_t *const local =
        (work->send_flags & IBV_SEND_INLINE) || length == 0
            ? request->inlined
            : local_bytes(pair->queue.pd, request->part, reads ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (!reads && work->opcode != IBV_WR_RDMA_WRITE)
        return deliver(peer, request, local);
    const uint32_t right = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    const struct mock_memory *const memory = mock_memory_find(
        peer->queue.pd, work->wr.rdma.rkey, work->wr.rdma.remote_addr, length, right);
    if (!memory || !(peer->state.qp_access_flags & right))
        return IBV_WC_REM_ACCESS_ERR;
    uint8_t *const remote = memory->bytes + (work->wr.rdma.remote_addr - memory->start);
    if (reads) {
        mock_land_writes(card_of(peer));
        memcpy(local, remote, length);
        return IBV_WC_SUCCESS;
    }
    struct write *const write = malloc(sizeof *write + length);
    *write = (struct write){.card = card_of(peer), .to = remote, .length = length};
    memcpy(write->bytes, local, length);
    list_append(&writes, &write->node);
    card_of(peer)->written += length;
    card_of(peer)->relaxed_written += memory->rights & IBV_ACCESS_RELAXED_ORDERING ? length : 0;
    return IBV_WC_SUCCESS;
}

static void run(struct pair *pair)
{
    for (; pair->done != pair->posted; pair->done++) {
        struct request *const request = &pair->requests[pair->done % DEPTH_MAX];
        const enum ibv_wc_status status =
            pair->queue.state == IBV_QPS_RTS ? carry_out(pair, request) : IBV_WC_WR_FLUSH_ERR;
        if (status == IBV_WC_RNR_RETRY_EXC_ERR)
            return; /* it is tried without end */
        if (status != IBV_WC_SUCCESS)
            pair->queue.state = IBV_QPS_ERR;
        if (status != IBV_WC_SUCCESS || (request->work.send_flags & IBV_SEND_SIGNALED))
            complete(pair->queue.send_cq,
                     (struct ibv_wc){request->work.wr_id, status, .qp_num = pair->queue.qp_num});
    }
}

void mock_pair_drains(struct ibv_qp *pair)
{
    struct receives *const receives = (struct receives *)pair->srq;
    complete(pair->recv_cq,
             (struct ibv_wc){receives->ring[receives->taken++ % MOCK_RING].id, IBV_WC_WR_FLUSH_ERR,
                             IBV_WC_RECV, .qp_num = pair->qp_num});
}

/* ---- The calls that need no system call ---- */

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    struct pair *const pair = (struct pair *)qp;
    (void)bad_wr;
    RULE(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR);
    for (; wr; wr = wr->next) {
        RULE(pair->posted - pair->done < DEPTH_MAX);
        struct request *const request = &pair->requests[pair->posted++ % DEPTH_MAX];
        request->work = *wr;
        request->part = wr->num_sge ? *wr->sg_list : (struct ibv_sge){0};
        if (!(wr->send_flags & IBV_SEND_INLINE))
            continue;
        RULE(request->part.addr && request->part.length <= INLINE_MAX);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        memcpy(request->inlined, (const void *)(uintptr_t)request->part.addr, request->part.length);
    }
    return 0;
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *mw_bind)
{
    const bool fails = mock_card_of(qp->context)->fails_binds;
    RULE(qp->state == IBV_QPS_RTS && qp->pd == mw->pd);
    if (!fails)
        mock_window_bind(mw, &mw_bind->bind_info);
    complete(qp->send_cq, (struct ibv_wc){.status = fails ? IBV_WC_MW_BIND_ERR : IBV_WC_SUCCESS});
    return 0;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct receives *const receives = (struct receives *)srq;
    (void)bad_wr;
    for (; wr; wr = wr->next) {
        RULE(receives->posted - receives->taken < receives->capacity);
        receives->ring[receives->posted % MOCK_RING].id = wr->wr_id;
        receives->ring[receives->posted++ % MOCK_RING].part = *wr->sg_list;
    }
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
    struct completions *const own = (struct completions *)cq;
    LIST_EACH (node, &pairs)
        run(CONTAINER_OF(node, struct pair, node));
    const size_t count = own->count < (size_t)num_entries ? own->count : (size_t)num_entries;
    memcpy(wc, own->entries, count * sizeof *wc);
    memmove(own->entries, own->entries + count, (own->count -= count) * sizeof *wc);
    return (int)count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    (void)cq, (void)solicited_only;
    return 0;
}

void mock_install_queues(struct ibv_context_ops *ops)
{
    ops->post_send = post_send;
    ops->bind_mw = bind_mw;
    ops->post_srq_recv = post_srq_recv;
    ops->poll_cq = poll_cq;
    ops->req_notify_cq = req_notify_cq;
}

/* ---- Making and destroying queues. No channel ever signals, so a sleeper must time out. ---- */

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *const channel = malloc(sizeof *channel);
    *channel = (struct ibv_comp_channel){context, eventfd(0, EFD_CLOEXEC), 0};
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    free(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    (void)channel, (void)cq, (void)cq_context;
    errno = EAGAIN;
    return -1;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    struct completions *const own = calloc(1, sizeof *own);
    (void)comp_vector;
    own->queue = (struct ibv_cq){context, channel, cq_context, .cqe = cqe};
    return &own->queue;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    struct receives *const own = calloc(1, sizeof *own);
    own->queue.context = pd->context;
    own->capacity = srq_init_attr->attr.max_wr;
    return &own->queue;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    RULE(srq_attr_mask == IBV_SRQ_LIMIT);
    ((struct receives *)srq)->limit = srq_attr->srq_limit;
    return 0;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    free(srq);
    return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    static uint32_t numbers;
    const struct ibv_qp_init_attr *const wanted = qp_init_attr;
    struct pair *const pair = calloc(1, sizeof *pair);
    RULE(wanted->cap.max_send_wr <= DEPTH_MAX && wanted->cap.max_inline_data <= INLINE_MAX);
    pair->queue =
        (struct ibv_qp){pd->context, wanted->qp_context, pd, wanted->send_cq, wanted->recv_cq,
                        wanted->srq, .qp_num = ++numbers};
    list_append(&pairs, &pair->node);
    card_of(pair)->pairs++;
    return &pair->queue;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct pair *const pair = (struct pair *)qp;
    const unsigned rights =
        attr_mask & IBV_QP_ACCESS_FLAGS ? attr->qp_access_flags : pair->state.qp_access_flags;
    const int pkey_index =
        attr_mask & IBV_QP_PKEY_INDEX ? attr->pkey_index : pair->state.pkey_index;
    if ((attr_mask & IBV_QP_AV) && mock_cards[attr->ah_attr.dlid - 1].unresolved) {
        mock_cards[attr->ah_attr.dlid - 1].timeouts++;
        return ETIMEDOUT;
    }
    if (attr_mask & IBV_QP_STATE) {
        RULE(attr->qp_state == qp->state + 1 || attr->qp_state == IBV_QPS_ERR);
        qp->state = attr->qp_state;
    }
    if (attr_mask & IBV_QP_SQ_PSN)
        pair->state = *attr;
    if ((attr_mask & IBV_QP_SQ_PSN) && qp->srq)
        card_of(pair)->connected = *attr;
    pair->state.qp_access_flags = rights;
    pair->state.pkey_index = (uint16_t)pkey_index;
    if (qp->state == IBV_QPS_ERR && qp->srq && card_of(pair)->drains_late)
        mock_raise(qp->context,
                   (struct ibv_async_event){{.qp = qp}, IBV_EVENT_QP_LAST_WQE_REACHED});
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct pair *const pair = (struct pair *)qp;
    struct completions *const own = (struct completions *)qp->recv_cq;
    size_t kept = 0;
    for (size_t i = 0; i < own->count; i++)
        if (own->entries[i].qp_num != qp->qp_num)
            own->entries[kept++] = own->entries[i];
        else
            card_of(pair)->receives_lost += own->entries[i].opcode == IBV_WC_RECV;
    own->count = kept;
    card_of(pair)->pairs--;
    list_remove(&pair->node);
    free(pair);
    return 0;
}
