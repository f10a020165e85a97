/* The mock's card: a thread that carries posted work over a local datagram socket. It reads and
 * writes memory as late as it can, and checks the keys for each fragment, as hardware does. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "mock.h"

enum { FRAGMENT = 32 << 10, RETRY = 200000 /* ns */, DATAGRAMS_AT_ONCE = 16 };

struct head {
    struct name from;
    uint64_t number, address, key, length;
    uint32_t verb;
    int32_t status;                 /* of a reply; -1 in a request */
    uint64_t serial, remote_serial; /* as in the sender's entry */
};

struct reply {
    STAILQ_ENTRY(reply) place;
    struct name to;
    struct head head;
    size_t length;
    uint8_t bytes[];
};

static struct sockaddr_un socket_of(const struct name *name)
{
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "weft-efa-mock-%" PRIx64,
             name->key);
    return address;
}

static int transmit(const struct domain *domain, const struct name *to, struct head *head,
                    void *bytes, size_t length)
{
    struct sockaddr_un address = socket_of(to);
    struct iovec parts[] = {{head, sizeof *head}, {bytes, length}};
    const struct msghdr message = {&address, sizeof address, parts, 2};
    head->from = domain->name;
    return sendmsg(domain->socket, &message, MSG_DONTWAIT) < 0 ? errno : 0;
}

static void finish(struct domain *domain, struct work *work, int error)
{
    TAILQ_REMOVE(&domain->sends, work, place);
    domain->counts.sends += !error && work->verb == SEND;
    domain->counts.reads += !error && work->verb == READ;
    domain->counts.writes += !error && work->verb == WRITE;
    complete(domain, work, error);
}

static bool has_failed(const struct domain *domain)
{
    const char *const folder = getenv("EFA_MOCK_FAULTS");
    char path[PATH_MAX];
    return folder && snprintf(path, sizeof path, "%s/%s", folder, domain->card_name) > 0 &&
           access(path, F_OK) == 0;
}

/* NULL if it is no longer registered. */
static uint8_t *local_memory(const struct domain *domain, const struct work *work)
{
    return region_admits(domain, work->local_key, (uintptr_t)work->bytes, work->length, UINT64_MAX);
}

/* Returns false if it has to be tried again. */
static bool start(struct domain *domain, struct work *work)
{
    const size_t length = MIN(work->length - work->done, FRAGMENT);
    struct head head = {.number = work->number,
                        .address = work->address + work->done,
                        .key = work->key,
                        .length = length,
                        .verb = work->verb,
                        .status = -1,
                        .serial = work->peer->serial,
                        .remote_serial = work->peer->remote_serial};
    uint8_t *const local = local_memory(domain, work);
    int error = 0;
    if (mock_is("unreachable"))
        error = FI_EHOSTUNREACH;
    else if (has_failed(domain))
        error = FI_ECONNABORTED;
    else if (!local)
        error = FI_EINVAL;
    else if (!mock_is("silent"))
        error = transmit(domain, &work->peer->name, &head, local + work->done,
                         work->verb == READ ? 0 : length);
    if (error == EAGAIN)
        return false;
    work->awaits_reply = true;
    if (error)
        finish(domain, work, error == ECONNREFUSED ? FI_ENOTCONN : error);
    return true;
}

/* Says whether anything is left for later. */
static bool push(struct domain *domain)
{
    bool later = false;
    struct reply *reply = STAILQ_FIRST(&domain->replies);
    STAILQ_INIT(&domain->replies);
    for (struct reply *next; reply; reply = next) {
        next = STAILQ_NEXT(reply, place);
        if (transmit(domain, &reply->to, &reply->head, reply->bytes, reply->length) == EAGAIN)
            STAILQ_INSERT_TAIL(&domain->replies, reply, place);
        else
            free(reply);
    }
    const uint64_t now = now_ns();
    const struct peer *full = NULL;
    for (struct work *work = TAILQ_FIRST(&domain->sends), *next; work; work = next) {
        next = TAILQ_NEXT(work, place);
        if (work->awaits_reply || work->queued)
            continue;
        if (work->due > now || work->peer == full) {
            later = true;
        } else if (!start(domain, work)) {
            later = true;
            full = work->peer;
        }
    }
    return later || !STAILQ_EMPTY(&domain->replies);
}

/* The efa fabric also inserts a sender that it does not know. */
static bool is_in_sequence(struct domain *domain, struct peer *known, const struct head *head)
{
    struct peer *const peer = known ? known : peer_add(domain, &head->from);
    if (!peer->remote_serial)
        peer->remote_serial = head->serial;
    return peer->remote_serial == head->serial &&
           (!head->remote_serial || head->remote_serial == peer->serial);
}

static int take_message(struct domain *domain, struct peer *peer, const struct head *head,
                        const uint8_t *bytes)
{
    struct work *const receive = TAILQ_FIRST(&domain->receives);
    if (!domain->direct && !is_in_sequence(domain, peer, head))
        return 0;
    if (!receive)
        return FI_ENORX;
    RULE(head->length <= receive->length, "a message fits its receive");
    if (peer) {
        domain->counts.reordered += head->number < peer->latest;
        peer->latest = MAX(peer->latest, head->number);
    }
    TAILQ_REMOVE(&domain->receives, receive, place);
    memcpy(receive->bytes, bytes, head->length);
    receive->done = head->length;
    complete(domain, receive, 0);
    return 0;
}

static void take_request(struct domain *domain, const struct head *head, const uint8_t *bytes)
{
    struct reply *const reply = malloc(sizeof *reply + (head->verb == READ ? head->length : 0));
    uint8_t *const memory = region_admits(domain, head->key, head->address, head->length,
                                          head->verb == READ ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    struct peer *const peer = peer_find(domain, &head->from);
    RULE(reply, "there is memory");
    *reply = (struct reply){.to = head->from, .head = *head};
    reply->head.status = 0;
    if (has_failed(domain))
        reply->head.status = FI_ECONNABORTED; /* in place of the sender's timeout */
    else if (head->verb == SEND)
        reply->head.status = take_message(domain, peer, head, bytes);
    else if (!peer && !domain->has_removed)
        broken("the target of a copy knows its initiator");
    else if (!peer || !memory)
        reply->head.status = FI_EINVAL;
    else if (head->verb == READ)
        memcpy(reply->bytes, memory, reply->length = head->length);
    else
        memcpy(memory, bytes, head->length);
    STAILQ_INSERT_TAIL(&domain->replies, reply, place);
}

static void take_reply(struct domain *domain, const struct head *head, const uint8_t *bytes)
{
    struct work *work = TAILQ_FIRST(&domain->sends);
    while (work->number != head->number)
        work = TAILQ_NEXT(work, place);
    uint8_t *const local = local_memory(domain, work);
    work->awaits_reply = false;
    if (head->status == FI_ENORX) {
        domain->counts.not_ready++;
        work->due = now_ns() + RETRY;
        if (!domain->direct)
            work->peer->refuse_until = work->due;
    } else if (head->status != 0 || !local) {
        finish(domain, work, head->status ? head->status : FI_EINVAL);
    } else {
        if (work->verb == READ)
            memcpy(local + work->done, bytes, head->length);
        work->done += head->length;
        if (work->done == work->length)
            finish(domain, work, 0);
    }
}

static void pull(struct domain *domain)
{
    struct {
        struct head head;
        uint8_t bytes[FRAGMENT];
    } datagram;
    for (int i = 0; i < DATAGRAMS_AT_ONCE; i++) {
        if (recv(domain->socket, &datagram, sizeof datagram, MSG_DONTWAIT) < 0)
            return;
        (datagram.head.status < 0 ? take_request : take_reply)(domain, &datagram.head,
                                                               datagram.bytes);
    }
}

static void *run(void *argument)
{
    struct domain *const domain = argument;
    struct pollfd watched[] = {{domain->socket, POLLIN, 0}, {domain->doorbell, POLLIN, 0}};
    for (bool stopping = false; !stopping;) {
        eventfd_t rings;
        eventfd_read(domain->doorbell, &rings);
        pthread_mutex_lock(&domain->lock);
        pull(domain);
        const bool later = push(domain);
        stopping = domain->stopping;
        pthread_mutex_unlock(&domain->lock);
        if (!stopping)
            ppoll(watched, 2, later ? &(struct timespec){.tv_nsec = RETRY / 4} : NULL, NULL);
    }
    return NULL;
}

static atomic_bool queue_pairs[PEERS_MAX];

void card_start(struct domain *domain)
{
    sigset_t all, before;
    domain->name = (struct name){.process = (uint64_t)getpid(), .direct = domain->direct};
    while (atomic_exchange(&queue_pairs[domain->name.queue_pair], true))
        RULE(++domain->name.queue_pair < PEERS_MAX, "there is a queue pair");
    RULE(getrandom(&domain->name.key, sizeof domain->name.key, 0) > 0, "there are random bytes");
    const struct sockaddr_un address = socket_of(&domain->name);
    domain->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    domain->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    RULE(bind(domain->socket, (const struct sockaddr *)&address, sizeof address) == 0,
         "there is a socket");
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    RULE(pthread_create(&domain->card, NULL, run, domain) == 0, "there is a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void card_stop(struct domain *domain)
{
    pthread_mutex_lock(&domain->lock);
    domain->stopping = true;
    pthread_mutex_unlock(&domain->lock);
    eventfd_write(domain->doorbell, 1);
    pthread_join(domain->card, NULL);
    for (struct reply *at = STAILQ_FIRST(&domain->replies), *next; at; at = next) {
        next = STAILQ_NEXT(at, place);
        free(at);
    }
    queue_pairs[domain->name.queue_pair] = false;
    close(domain->socket);
    close(domain->doorbell);
}
