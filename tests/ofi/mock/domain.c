/* The mock's domain: addresses and the completion queue. */
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "mock.h"

_Atomic size_t efa_mock_addresses;

struct peer *peer_find(struct domain *domain, const struct name *name)
{
    for (struct peer *at = domain->peers; at < domain->peers + domain->peer_count; at++)
        if (at->state != PEER_ABSENT && memcmp(&at->name, name, sizeof *name) == 0)
            return at;
    return NULL;
}

struct peer *peer_add(struct domain *domain, const struct name *name)
{
    size_t index = 0;
    while (index < domain->peer_count && domain->peers[index].state != PEER_ABSENT)
        index++;
    RULE(index < PEERS_MAX, "the table has room");
    RULE(name->direct == domain->direct, "both ends use one fabric");
    domain->peers[index] = (struct peer){*name, PEER_UNASKED, ++domain->numbers};
    domain->peer_count = MAX(domain->peer_count, index + 1);
    efa_mock_addresses++;
    return &domain->peers[index];
}

static int address_insert(struct fid_av *av, const void *bytes, size_t count, fi_addr_t *address,
                          uint64_t flags, void *context)
{
    struct domain *const domain = DOMAIN_OF(av, av);
    struct name name;
    (void)flags, (void)context;
    RULE(count == 1, "the mock takes one address at a time");
    memcpy(&name, bytes, sizeof name);
    pthread_mutex_lock(&domain->lock);
    struct peer *const known = peer_find(domain, &name);
    struct peer *const peer = known ? known : peer_add(domain, &name);
    peer->state = PEER_INSERTED;
    pthread_mutex_unlock(&domain->lock);
    *address = (fi_addr_t)(peer - domain->peers);
    return 1;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): as libfabric declares it */
static int address_remove(struct fid_av *av, fi_addr_t *address, size_t count, uint64_t flags)
{
    struct domain *const domain = DOMAIN_OF(av, av);
    (void)flags;
    pthread_mutex_lock(&domain->lock);
    RULE(count == 1 && *address < domain->peer_count &&
             domain->peers[*address].state == PEER_INSERTED,
         "the peer is in the table");
    struct peer *const peer = &domain->peers[*address];
    for (struct work *at = TAILQ_FIRST(&domain->sends); at; at = TAILQ_NEXT(at, place))
        RULE(at->peer != peer, "an operation keeps its address in the table");
    for (const struct peer *at = domain->peers; at < domain->peers + domain->peer_count; at++)
        RULE(at->state != PEER_INSERTED || at->serial <= peer->serial ||
                 at->name.process != peer->name.process ||
                 at->name.queue_pair != peer->name.queue_pair,
             "an address is removed before its queue pair comes again");
    peer->state = PEER_ABSENT;
    domain->has_removed = true;
    efa_mock_addresses--;
    pthread_mutex_unlock(&domain->lock);
    return 0;
}

static const char *address_text(struct fid_av *av, const void *bytes, char *text, size_t *size)
{
    struct name name;
    (void)av;
    memcpy(&name, bytes, sizeof name);
    *size = 1 + (size_t)snprintf(text, *size, "fi_addr_efa://mock:%u", (unsigned)name.process);
    return text;
}

static int part_close(struct fid *fid)
{
    const bool av = fid->fclass == FI_CLASS_AV;
    RULE(!(av ? DOMAIN_OF(fid, av) : DOMAIN_OF(fid, cq))->has_ep, "the endpoint closes first");
    return 0;
}

static int addresses_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **av,
                          void *context)
{
    static struct fi_ops basics = {sizeof basics, .close = part_close};
    static struct fi_ops_av calls = {sizeof calls, .insert = address_insert,
                                     .remove = address_remove, .straddr = address_text};
    RULE(attr->type == FI_AV_TABLE, "addresses are in a table");
    *av = &((struct domain *)fid)->av;
    **av = (struct fid_av){{FI_CLASS_AV, context, &basics}, &calls};
    return 0;
}

void complete(struct domain *domain, struct work *work, int error)
{
    RULE(++domain->completion_count <= domain->queue_size, "the completion queue has room");
    work->error = error;
    TAILQ_INSERT_TAIL(&domain->completions, work, place);
    if (domain->armed)
        eventfd_write(domain->wait, 1);
    domain->armed = false;
}

static void retire(struct domain *domain, struct work *work)
{
    if (domain->direct)
        RULE(((uint64_t *)work->context)[7] == work->number, "a context is the provider's");
    if (domain->direct)
        memset(work->context, 0, sizeof(struct fi_context2));
    TAILQ_REMOVE(&domain->completions, work, place);
    domain->completion_count--;
    *(work->verb == RECEIVE ? &domain->receive_count : &domain->send_count) -= 1;
    free(work);
}

/* What the efa fabric does only while its completion queue is read. */
static void make_progress(struct domain *domain)
{
    if (domain->enabled && domain->receive_pool > 0) {
        if (memory_lock(domain, domain->receive_pool))
            domain->pools += domain->receive_pool;
        else
            events_raise(domain, FI_ENOMEM);
        domain->receive_pool = 0;
    }
    for (struct work *at = TAILQ_FIRST(&domain->sends); at; at = TAILQ_NEXT(at, place)) {
        if (!at->queued)
            continue;
        at->queued = false;
        at->peer->shook_hands = true;
        eventfd_write(domain->doorbell, 1);
    }
}

static ssize_t queue_read(struct fid_cq *cq, void *buffer, size_t capacity)
{
    struct domain *const domain = DOMAIN_OF(cq, cq);
    struct fi_cq_msg_entry *const entries = buffer;
    size_t count = 0;
    RULE(!unloading, "nothing calls a provider after libfabric's destructor has cleaned it up");
    pthread_mutex_lock(&domain->lock);
    make_progress(domain);
    struct work *work = TAILQ_FIRST(&domain->completions);
    for (struct work *next; work && !work->error && count < capacity; work = next) {
        next = TAILQ_NEXT(work, place);
        entries[count++] = (struct fi_cq_msg_entry){work->context, 0, work->done};
        retire(domain, work);
    }
    pthread_mutex_unlock(&domain->lock);
    return count ? (ssize_t)count : work ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t queue_read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct domain *const domain = DOMAIN_OF(cq, cq);
    (void)flags;
    pthread_mutex_lock(&domain->lock);
    struct work *const work = TAILQ_FIRST(&domain->completions);
    const bool failed = work && work->error;
    if (failed) {
        *entry = (struct fi_cq_err_entry){.op_context = work->context, .err = work->error};
        /* Up to 2.2, the handshake with such a peer fails too. */
        if (!domain->direct && work->error == FI_EHOSTUNREACH)
            events_raise(domain, work->error);
        retire(domain, work);
    }
    pthread_mutex_unlock(&domain->lock);
    return failed ? 1 : -FI_EAGAIN;
}

static const char *queue_error_text(struct fid_cq *cq, int code, const void *data, char *text,
                                    size_t capacity)
{
    (void)cq, (void)code, (void)data;
    snprintf(text, capacity, "mock");
    return text;
}

/* Nothing is announced unless this was called since the last announcement. */
int queue_try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    struct domain *const domain = DOMAIN_OF(queues[0], cq);
    eventfd_t rings;
    (void)fabric;
    RULE(count == 1 && domain->can_wait, "only a queue with a wait object is waited on");
    pthread_mutex_lock(&domain->lock);
    eventfd_read(domain->wait, &rings);
    const bool idle = domain->armed = TAILQ_EMPTY(&domain->completions);
    pthread_mutex_unlock(&domain->lock);
    return idle ? 0 : -FI_EAGAIN;
}

static int queue_control(struct fid *fid, int command, void *argument)
{
    if (command != FI_GETWAIT || !DOMAIN_OF(fid, cq)->can_wait)
        return -FI_ENOSYS;
    *(int *)argument = DOMAIN_OF(fid, cq)->wait;
    return 0;
}

static int queue_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **cq,
                      void *context)
{
    static struct fi_ops basics = {sizeof basics, .close = part_close, .control = queue_control};
    static struct fi_ops_cq calls = {sizeof calls, .read = queue_read, .readerr = queue_read_error,
                                     .strerror = queue_error_text};
    struct domain *const domain = (struct domain *)fid;
    const bool can_wait = !domain->shared_memory && !mock_is("old");
    if (attr->format != FI_CQ_FORMAT_MSG || (attr->wait_obj != FI_WAIT_NONE && !can_wait))
        return -FI_ENOSYS;
    domain->can_wait = attr->wait_obj == FI_WAIT_FD;
    domain->queue_size = attr->size;
    *cq = &domain->cq;
    **cq = (struct fid_cq){{FI_CLASS_CQ, context, &basics}, &calls};
    return 0;
}

static int domain_close(struct fid *fid)
{
    struct domain *const domain = (struct domain *)fid;
    RULE(!domain->has_ep && LIST_EMPTY(&domain->regions), "the domain closes last");
    for (size_t i = 0; i < domain->peer_count; i++)
        efa_mock_addresses -= domain->peers[i].state != PEER_ABSENT;
    close(domain->wait);
    free(domain);
    return 0;
}

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context)
{
    static struct fi_ops basics = {sizeof basics, .close = domain_close};
    static struct fi_ops_domain calls = {sizeof calls, .av_open = addresses_open,
                                         .cq_open = queue_open, .endpoint = endpoint_open};
    if (mock_is("broken") && strcmp(info->domain_attr->name, "mock0-rdm") == 0)
        return -FI_ENODEV;
    struct domain *const domain = calloc(1, sizeof *domain);
    RULE(domain, "there is memory");
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &basics}, &calls, &memory_calls};
    snprintf(domain->card_name, sizeof domain->card_name, "%.*s",
             (int)strcspn(info->domain_attr->name, "-"), info->domain_attr->name);
    domain->version = fabric->api_version;
    domain->hmem = info->caps & FI_HMEM;
    domain->direct = strcmp(info->fabric_attr->name, "efa-direct") == 0;
    domain->rma = info->caps & FI_RMA;
    domain->shared_memory = !domain->direct && (info->caps & FI_LOCAL_COMM);
    domain->wait = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_mutex_init(&domain->lock, NULL);
    TAILQ_INIT(&domain->sends);
    TAILQ_INIT(&domain->receives);
    TAILQ_INIT(&domain->completions);
    STAILQ_INIT(&domain->replies);
    *opened = &domain->fid;
    return 0;
}
