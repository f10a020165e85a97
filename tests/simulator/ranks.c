/* ranks RANKS: so many call weft_join at a rendezvous, 100 on each host, and then pass a message
 * round. Each rank is a coroutine, which gives way where its process would sleep. */
#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <ucontext.h>

#include "net/net.h"
#include "stage.h"

enum { PER_HOST = 100, RANKS_MAX = 25000, STACK_SIZE = 256 << 10 };
enum { RENDEZVOUS_PORT = 7000, FIRST_PORT = 10000, ACCEPTS_AT_ONCE = 32 };

struct plug {
    struct weft_link link;
    struct list node; /* among its side's that have events */
    struct side *side;
    struct plug *other;
    ip_address from;
    bool unaccepted, connected, hung_up;
    uint8_t *bytes;
    size_t length;
};

struct side {
    const struct weft_core *core;
    struct rank *rank;
    struct list busy, backlog;
    uint16_t port;
};

struct rank {
    ucontext_t context;
    void *stack;
    struct list node;  /* in the run queue */
    uint64_t wakes_at; /* NEVER once it has ended */
    bool stopped;
    uint64_t received; /* bytes */
    uint8_t guid[WEFT_GUID_SIZE];
};

struct job {
    uint32_t size;
    uint32_t confined; /* a rank that cannot see the other processes of its host, or 0 */
    uint32_t stopping; /* a rank that stops once it has the table, or 0 */
    uint32_t ended, tables, named; /* ranks that were sent the table, and told of `stopping` */
    uint64_t decoded, bytes;
};

static struct job job;
static struct rank *ranks, *running;
static struct list run_queue;
static ucontext_t scheduler;
static struct side *listeners[FIRST_PORT + RANKS_MAX];

static uint32_t own_rank(void)
{
    return (uint32_t)(running - ranks);
}

/* Ranks are dealt out to the hosts in turn. */
static uint32_t hosts(void)
{
    return job.size / PER_HOST;
}

static bool has_received_table(void)
{
    return running->received > (uint64_t)job.size * (GUID_SIZE + SECRET_SIZE);
}

static void sleep_until(uint64_t time)
{
    running->wakes_at = time;
    CHECK(swapcontext(&running->context, &scheduler) == 0);
}

/* ---- The provider ---- */

static void notify(struct plug *plug)
{
    list_append_once(plug->unaccepted ? &plug->side->backlog : &plug->side->busy, &plug->node);
    if (!plug->side->rank->stopped)
        list_append_once(&run_queue, &plug->side->rank->node);
}

static int side_open(const struct weft_core *core, void **self)
{
    struct side *const side = *self = malloc(sizeof *side);
    CHECK(side);
    *side = (struct side){core, running};
    list_init(&side->busy);
    list_init(&side->backlog);
    return WEFT_OK;
}

static int side_listen(void *self, const union weft_socket_address *addresses, size_t count,
                       uint16_t port)
{
    (void)addresses, (void)count;
    struct side *const side = self;
    side->port = port ? port : (uint16_t)(FIRST_PORT + own_rank());
    listeners[side->port] = side;
    return side->port;
}

static struct plug *plug_into(struct side *side, struct plug *other)
{
    struct plug *const plug = malloc(sizeof *plug);
    CHECK(plug);
    *plug = (struct plug){.side = side, .other = other, .unaccepted = other, .connected = !other};
    list_init(&plug->node);
    notify(plug);
    return plug;
}

static int side_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct side *const listener = listeners[ip_port(&route->remote)];
    if (!listener)
        return -ECONNREFUSED;
    struct plug *const near = plug_into(self, NULL);
    near->other = plug_into(listener, near);
    near->other->from = address_of(own_rank() % hosts(), 0);
    *link = &near->link;
    return 0;
}

static void side_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    struct plug *const plug = (struct plug *)link;
    if (plug->other) {
        plug->other->other = NULL;
        plug->other->hung_up = true;
        notify(plug->other);
    }
    list_remove(&plug->node);
    free(plug->bytes);
    free(plug);
}

static void side_close(void *self)
{
    struct side *const side = self;
    listeners[side->port] = NULL;
    LIST_EACH (node, &side->backlog)
        side_disconnect(self, &CONTAINER_OF(node, struct plug, node)->link, true);
    free(side);
}

static size_t side_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                        uint32_t flags)
{
    (void)self, (void)flags;
    struct plug *const other = ((struct plug *)link)->other;
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += parts[i].iov_len;
    if (!other || length == 0)
        return length;
    uint8_t *const bytes = realloc(other->bytes, other->length + length);
    CHECK(bytes);
    gather(bytes + other->length, parts, length);
    other->bytes = bytes;
    other->length += length;
    notify(other);
    return length;
}

/* One event at a time, since the core may disconnect the link in any call. */
static void tell(struct plug *plug)
{
    const struct weft_core *const core = plug->side->core;
    uint8_t *const bytes = plug->bytes;
    const size_t length = plug->length;
    if (plug->connected) {
        plug->connected = false;
        notify(plug);
        core->link_up(&plug->link);
    } else if (length > 0) {
        plug->bytes = NULL;
        plug->length = 0;
        running->received += length;
        job.bytes += length;
        notify(plug);
        core->received(&plug->link, bytes, length);
        free(bytes);
    } else if (plug->hung_up) {
        plug->hung_up = false;
        core->link_down(&plug->link, 0);
    }
}

static bool side_progress(void *self, uint64_t now)
{
    (void)now;
    struct side *const side = self;
    const bool worked = !list_empty(&side->busy);
    while (!list_empty(&side->busy))
        tell(CONTAINER_OF(list_shift(&side->busy), struct plug, node));
    return worked;
}

/* It accepts only when it has nothing else to do, so that handshakes get their turn. */
static bool side_arm(void *self)
{
    struct side *const side = self;
    for (int i = 0; i < ACCEPTS_AT_ONCE && !list_empty(&side->backlog); i++) {
        struct plug *const plug = CONTAINER_OF(list_shift(&side->backlog), struct plug, node);
        plug->unaccepted = false;
        notify(plug);
        if (!side->core->link_accepted(side->core, &plug->link, &(struct weft_route){plug->from}))
            side_disconnect(self, &plug->link, true);
    }
    if (list_empty(&side->busy))
        return true;
    side_progress(self, world.now);
    list_append_once(&run_queue, &running->node);
    sleep_until(world.now);
    return false;
}

const struct weft_provider weft_tcp_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "tcp",
    .reach = WEFT_BY_IP,
    .open = side_open,
    .close = side_close,
    .listen = side_listen,
    .connect = side_connect,
    .disconnect = side_disconnect,
    .send = side_send,
    .progress = side_progress,
    .arm = side_arm,
    .descriptor = no_descriptor,
};

/* ---- In place of the system's and the core's, by the linker's --wrap ---- */

int __wrap_ppoll(struct pollfd *watched, nfds_t count, const struct timespec *timeout);
int __wrap___ppoll_chk(struct pollfd *watched, nfds_t count, const struct timespec *timeout);
int __wrap_eventfd(void);
int __wrap_stat64(const char *path, struct stat *facts);
int __real_stat64(const char *path, struct stat *facts);
int __wrap_address_decode(const uint8_t *bytes, size_t length, struct address *address);
int __real_address_decode(const uint8_t *bytes, size_t length, struct address *address);

int __wrap_ppoll(struct pollfd *watched, nfds_t count, const struct timespec *timeout)
{
    (void)watched, (void)count;
    sleep_until(timeout
                    ? world.now + (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec
                    : NEVER);
    return 0;
}

int __wrap___ppoll_chk(struct pollfd *watched, nfds_t count, const struct timespec *timeout)
{
    return __wrap_ppoll(watched, count, timeout);
}

/* Nothing uses it, and the process may not have a descriptor for each endpoint. */
int __wrap_eventfd(void)
{
    return INT32_MAX;
}

int __wrap_stat64(const char *path, struct stat *facts)
{
    if (strcmp(path, "/proc/self/ns/net") == 0) {
        *facts = (struct stat){.st_ino = own_rank() % hosts()};
        return 0;
    }
    return job.confined && own_rank() == job.confined ? -1 : __real_stat64(path, facts);
}

int __wrap_address_decode(const uint8_t *bytes, size_t length, struct address *address)
{
    job.decoded++;
    if (job.stopping && own_rank() == job.stopping && has_received_table() && !job.named) {
        running->stopped = true;
        list_remove(&running->node);
        sleep_until(world.now + 3600 * SECOND);
        running->stopped = false;
    }
    return __real_address_decode(bytes, length, address);
}

/* ---- The job ---- */

static void check_peer(weft_endpoint *endpoint, uint32_t rank, uint32_t state)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    CHECK(weft_peer_info(endpoint, rank, &report) == WEFT_OK);
    CHECK(report.rank == rank && report.host[0] && report.state == state);
    CHECK(memcmp(report.guid, ranks[rank].guid, sizeof report.guid) == 0);
}

static void pass_round(weft_endpoint *endpoint)
{
    const uint32_t next = (own_rank() + 1) % job.size,
                   last = (own_rank() + job.size - 1) % job.size;
    uint8_t guid[WEFT_GUID_SIZE];
    weft_event event;
    if (own_rank() != job.size / 2)
        check_peer(endpoint, (own_rank() + job.size / 2) % job.size, WEFT_PEER_IDLE);
    CHECK(weft_isend(endpoint, next, 0, 0, running->guid, sizeof guid, NULL, NULL) == WEFT_OK);
    CHECK(weft_recv(endpoint, WEFT_ANY_PEER, 0, 0, guid, sizeof guid, &event) == WEFT_OK);
    CHECK(event.peer == last && memcmp(guid, ranks[last].guid, sizeof guid) == 0);
}

static void run_rank(void)
{
    const uint32_t rank = own_rank();
    char text[WEFT_ADDRESS_MAX];
    struct address address;
    weft_endpoint *endpoint;
    weft_job joined = WEFT_JOB_INIT;
    weft_peer peer;
    (void)snprintf(text, sizeof text,
                   "keeper=off spin=0 providers=tcp log=off key=a-key-for-this-test "
                   "rendezvous=10.0.0.1:%d rank=%u size=%u join_timeout=%ds",
                   RENDEZVOUS_PORT, rank, job.size, rank ? 20 : 10);
    CHECK(weft_open(text, &endpoint) == WEFT_OK);
    CHECK(weft_address(endpoint, text) == WEFT_OK && address_parse(text, &address) == WEFT_OK);
    memcpy(running->guid, address.guid.bytes, sizeof running->guid);
    const int status = weft_join(endpoint, &joined);
    job.tables += rank > 0 && has_received_table();
    if (job.stopping) {
        (void)snprintf(text, sizeof text, "rank %u of %u did not finish", job.stopping, job.size);
        job.named += status == WEFT_ERR_TIMEOUT && strstr(weft_last_error(), text);
    } else {
        CHECK(status == WEFT_OK && joined.rank == rank && joined.size == job.size);
        CHECK(joined.local_rank == rank / hosts() && joined.local_size == PER_HOST);
        CHECK(weft_peer_add(endpoint, text, &peer) == WEFT_OK && peer == rank);
        pass_round(endpoint);
    }
    CHECK(weft_close(endpoint) == WEFT_OK);
    running->wakes_at = NEVER;
    job.ended++;
}

static void wake_the_earliest(void)
{
    world.now = NEVER;
    for (uint32_t i = 0; i < job.size; i++)
        world.now = MIN(world.now, ranks[i].wakes_at);
    CHECK(world.now != NEVER);
    for (uint32_t i = 0; i < job.size; i++)
        if (ranks[i].wakes_at == world.now)
            list_append(&run_queue, &ranks[i].node);
}

static void prepare(struct rank *rank)
{
    rank->stack = malloc(STACK_SIZE);
    CHECK(rank->stack && getcontext(&rank->context) == 0);
    rank->context.uc_stack = (stack_t){.ss_sp = rank->stack, .ss_size = STACK_SIZE};
    rank->context.uc_link = &scheduler;
    makecontext(&rank->context, run_rank, 0);
    list_append(&run_queue, &rank->node);
}

static void run_job(struct job wanted)
{
    job = wanted;
    ranks = calloc(job.size, sizeof *ranks);
    CHECK(ranks);
    list_init(&run_queue);
    for (uint32_t i = 0; i < job.size; i++)
        prepare(&ranks[i]);
    while (job.ended < job.size) {
        if (list_empty(&run_queue))
            wake_the_earliest();
        running = CONTAINER_OF(list_shift(&run_queue), struct rank, node);
        world.current = own_rank() % hosts();
        const uint32_t ended = job.ended;
        CHECK(swapcontext(&scheduler, &running->context) == 0);
        if (job.ended > ended) {
            list_remove(&running->node);
            free(running->stack);
        }
    }
    free(ranks);
}

/* Beside the table, which each host reads once, a rank's work does not depend on the job's size. */
static void each_host_gets_the_table_once(uint32_t size)
{
    run_job((struct job){size});
    CHECK(job.tables == hosts() - 1);
    CHECK(job.decoded / size < hosts() + 32 && job.bytes / size < hosts() * 200 + 4096);
    printf("ok - %u ranks on %u hosts: %u tables sent; %" PRIu64 " bytes and %" PRIu64
           " addresses decoded for each rank\n",
           size, hosts(), job.tables, job.bytes / size, job.decoded / size);
}

int main(int argc, char **argv)
{
    const uint32_t size = argc == 2 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
    CHECK(size > 0 && size <= RANKS_MAX && size % (10 * PER_HOST) == 0);
    CHECK(sodium_init() >= 0 && clearenv() == 0);
    /* Memory that a rank never touches must not become resident, as in a process of its own. */
    (void)mallopt(M_MMAP_THRESHOLD, 128 << 10);
    (void)mallopt(M_PERTURB, 0);
    printf("1..4\n");
    each_host_gets_the_table_once(size / 10);
    each_host_gets_the_table_once(size);

    run_job((struct job){3 * PER_HOST, .confined = 7});
    CHECK(job.tables == hosts());
    printf("ok - a rank that cannot open its host's table gets its own\n");

    run_job((struct job){3 * PER_HOST, .stopping = 2});
    CHECK(job.named >= job.size - 1);
    printf("ok - if a host's first rank stops, the others name it alone\n");
    return 0;
}
