/* The mock's endpoint: checks each operation as it is posted, and refuses some for a while. */
#include <inttypes.h>
#include <rdma/fi_ext.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "mock.h"

enum {
    OPTION_SHARED_MEMORY = 11,
    OPTION_EMULATED_READ = FI_OPT_EFA_RNR_RETRY + 1,
    OPTION_EMULATED_WRITE = FI_OPT_EFA_RNR_RETRY + 2,
    PUSH_BACK = 200000, /* ns */
    DELAY = 100000,
};

static bool pushes_back(struct domain *domain, struct peer *peer)
{
    const char *const stuck = getenv("EFA_MOCK_STUCK");
    const uint64_t now = now_ns();
    if (now >= peer->refuse_until && by_chance(domain, 100))
        peer->refuse_until = now + PUSH_BACK;
    return now < peer->refuse_until || domain->send_count == SEND_QUEUE ||
           (stuck && peer - domain->peers == strtol(stuck, NULL, 10));
}

static void enqueue(struct domain *domain, const struct work *wish)
{
    struct work *const work = malloc(sizeof *work);
    RULE(work, "there is memory");
    *work = *wish;
    work->number = ++domain->numbers;
    if (domain->direct) {
        RULE(work->context, "each operation has a context");
        uint64_t *const context = work->context;
        RULE(context[0] != (uintptr_t)domain, "a context serves one operation at a time");
        context[0] = (uintptr_t)domain;
        context[7] = work->number;
    }
    if (work->verb == RECEIVE) {
        domain->receive_count++;
        TAILQ_INSERT_TAIL(&domain->receives, work, place);
        return;
    }
    work->queued = work->verb != SEND && !domain->direct && !work->peer->shook_hands;
    work->due = by_chance(domain, 8) ? now_ns() + DELAY : 0;
    domain->send_count++;
    TAILQ_INSERT_TAIL(&domain->sends, work, place);
    eventfd_write(domain->doorbell, 1);
}

static ssize_t post(struct fid_ep *ep, struct work work, fi_addr_t address)
{
    static const uint64_t access[] = {
        [SEND] = FI_SEND, [RECEIVE] = FI_RECV, [READ] = FI_READ, [WRITE] = FI_WRITE};
    struct domain *const domain = DOMAIN_OF(ep, ep);
    bool refused;
    pthread_mutex_lock(&domain->lock);
    RULE(domain->enabled, "the endpoint is enabled first");
    RULE(region_admits(domain, work.local_key, (uintptr_t)work.bytes, work.length,
                       access[work.verb]),
         "local memory is registered");
    if (work.verb == RECEIVE) {
        RULE(address == FI_ADDR_UNSPEC, "a receive names no source");
        refused = domain->receive_count == RECEIVE_QUEUE;
    } else {
        RULE(address < domain->peer_count && domain->peers[address].state == PEER_INSERTED,
             "the peer is in the table");
        work.peer = &domain->peers[address];
        refused = pushes_back(domain, work.peer);
        domain->counts.pushed_back += refused;
    }
    if (!refused)
        enqueue(domain, &work);
    pthread_mutex_unlock(&domain->lock);
    return refused ? -FI_EAGAIN : 0;
}

static ssize_t post_receive(struct fid_ep *ep, void *bytes, size_t length, void *descriptor,
                            fi_addr_t source, void *context)
{
    const struct work work = {.verb = RECEIVE,
                              .bytes = bytes,
                              .length = length,
                              .local_key = (uintptr_t)descriptor,
                              .context = context};
    return post(ep, work, source);
}

/* The efa fabric would cut a longer message itself, but weft must suit both. */
static ssize_t post_send(struct fid_ep *ep, const void *bytes, size_t length, void *descriptor,
                         fi_addr_t address, void *context)
{
    RULE(length <= MTU, "a message fits the MTU");
    const struct work work = {.verb = SEND,
                              .bytes = (void *)bytes,
                              .length = length,
                              .local_key = (uintptr_t)descriptor,
                              .context = context};
    return post(ep, work, address);
}

static ssize_t post_copy(struct fid_ep *ep, const struct fi_msg_rma *message, enum verb verb)
{
    const struct domain *const domain = DOMAIN_OF(ep, ep);
    RULE(domain->rma && mock_is(verb == READ ? "read" : "write") && !domain->shared_memory,
         "the card copies, since software goes on after a region closes");
    RULE(message->iov_count == 1 && message->rma_iov_count == 1 &&
             message->msg_iov->iov_len == message->rma_iov->len &&
             (!domain->direct || message->rma_iov->len <= RMA_MAX),
         "a copy is one fragment that the card can take");
    const struct work work = {.verb = verb,
                              .bytes = message->msg_iov->iov_base,
                              .length = message->msg_iov->iov_len,
                              .local_key = (uintptr_t)message->desc[0],
                              .address = message->rma_iov->addr,
                              .key = message->rma_iov->key,
                              .context = message->context};
    return post(ep, work, message->addr);
}

static ssize_t post_read(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    RULE(!(flags & FI_FENCE), "there are no fences");
    return post_copy(ep, message, READ);
}

static ssize_t post_write(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    RULE(!(flags & FI_FENCE), "there are no fences");
    RULE(flags & FI_DELIVERY_COMPLETE, "a write asks for delivery, since nothing is ordered");
    return post_copy(ep, message, WRITE);
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
    (void)fid, (void)level, (void)size;
    if (mock_is("old") || (name != OPTION_EMULATED_READ && name != OPTION_EMULATED_WRITE))
        return -FI_ENOPROTOOPT;
    *(bool *)value = !mock_is(name == OPTION_EMULATED_READ ? "read" : "write");
    return 0;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
    (void)level;
    if (name == FI_OPT_FI_HMEM_P2P)
        return DOMAIN_OF(fid, ep)->hmem ? 0 : -FI_EOPNOTSUPP;
    if (mock_is("old") || name != OPTION_SHARED_MEMORY || size != sizeof(bool))
        return -FI_ENOPROTOOPT;
    RULE(!DOMAIN_OF(fid, ep)->enabled, "options come before enabling");
    DOMAIN_OF(fid, ep)->shared_memory = *(const bool *)value;
    return 0;
}

static int get_name(fid_t fid, void *name, size_t *size)
{
    RULE(DOMAIN_OF(fid, ep)->enabled, "the endpoint is enabled first");
    const bool fits = *size >= sizeof(struct name);
    *size = sizeof(struct name);
    if (fits)
        memcpy(name, &DOMAIN_OF(fid, ep)->name, *size);
    return fits ? 0 : -FI_ETOOSMALL;
}

static int endpoint_bind(struct fid *fid, struct fid *part, uint64_t flags)
{
    struct domain *const domain = DOMAIN_OF(fid, ep);
    domain->has_av |= part == &domain->av.fid;
    domain->has_cq |= part == &domain->cq.fid && flags == (FI_TRANSMIT | FI_RECV);
    if (part->fclass == FI_CLASS_EQ)
        domain->events = (struct events *)part;
    return 0;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    struct domain *const domain = DOMAIN_OF(fid, ep);
    (void)argument;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    RULE(domain->has_av && domain->has_cq, "the endpoint is bound first");
    domain->enabled = true;
    card_start(domain);
    return 0;
}

static void report(const struct domain *domain)
{
    const char *const path = getenv("EFA_MOCK_REPORT");
    FILE *const file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    fprintf(file,
            "%s %s sends %" PRIu64 " reordered %" PRIu64 " pushed_back %" PRIu64
            " not_ready %" PRIu64 " reads %" PRIu64 " writes %" PRIu64 " registered %" PRIu64 "\n",
            domain->direct ? "efa-direct" : "efa", domain->card_name, domain->counts.sends,
            domain->counts.reordered, domain->counts.pushed_back, domain->counts.not_ready,
            domain->counts.reads, domain->counts.writes, domain->counts.most_registered);
    fclose(file);
}

static void discard(struct works *works)
{
    for (struct work *at = TAILQ_FIRST(works), *next; at; at = next) {
        next = TAILQ_NEXT(at, place);
        free(at);
    }
    TAILQ_INIT(works);
}

static int endpoint_close(struct fid *fid)
{
    struct domain *const domain = DOMAIN_OF(fid, ep);
    if (domain->enabled)
        card_stop(domain);
    report(domain);
    discard(&domain->sends);
    discard(&domain->receives);
    discard(&domain->completions);
    memory_unlock(domain, domain->pools);
    domain->has_ep = false;
    return 0;
}

int endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
                  void *context)
{
    static struct fi_ops basics = {sizeof basics, endpoint_close, endpoint_bind, endpoint_control};
    static struct fi_ops_ep options = {sizeof options, .getopt = get_option, .setopt = set_option};
    static struct fi_ops_cm naming = {sizeof naming, .getname = get_name};
    static struct fi_ops_msg messages = {sizeof messages, .recv = post_receive, .send = post_send};
    static struct fi_ops_rma copies = {sizeof copies, .readmsg = post_read, .writemsg = post_write};
    struct domain *const domain = (struct domain *)fid;
    if (!domain->direct) {
        if (!memory_lock(domain, info->tx_attr->size * MTU))
            return -FI_ENOMEM;
        domain->pools = info->tx_attr->size * MTU;
        domain->receive_pool = info->rx_attr->size * MTU;
    }
    domain->has_ep = true;
    domain->ep =
        (struct fid_ep){{FI_CLASS_EP, context, &basics}, &options, &naming, &messages, &copies};
    *opened = &domain->ep;
    return 0;
}
