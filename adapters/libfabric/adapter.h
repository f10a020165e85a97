/* The libfabric provider named weft. Each libfabric endpoint is one weft endpoint, and one lock
 * for each domain guards everything that was opened from it. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <weft.h>

enum {
    ADDRESS_SIZE = WEFT_PACKED_ADDRESS_SIZE,
    INJECT_SIZE = 1024,
    IOV_LIMIT = 32,
    QUEUE_SIZE = 16384, /* transmissions whose completion nobody awaits; others are not limited */
    ATOMIC_SIZE_MAX = sizeof(uint64_t),
    KEY_SIZE = sizeof(weft_key),
    DATA_SIZE = sizeof(uint64_t),
    ERROR_DATA_SIZE = 4096,
    RANKS_MAX = 1 << 24,
    CHANNEL_TAGGED = 0,
    CHANNEL_UNTAGGED = 1,
    OWN_ADDRESS_KEY = 1, /* of the region in which an endpoint shows its packed address */
};

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define ONE_SIDED_CAPS (FI_RMA | FI_ATOMIC)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TRANSMIT_CAPS (MESSAGE_CAPS | ONE_SIDED_CAPS | FI_SEND | FI_READ | FI_WRITE)
#define RECEIVE_CAPS                                                                               \
    (MESSAGE_CAPS | ONE_SIDED_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |                  \
     FI_DIRECTED_RECV | FI_MULTI_RECV)
#define ORDERS                                                                                     \
    (FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |              \
     FI_ORDER_ATOMIC_WAW)
#define MEMORY_MODE (FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define MESSAGE_MAX ((size_t)INT64_MAX)

#define COMPLETION_LEVELS                                                                          \
    (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define TRANSMIT_DEFAULTS (FI_COMPLETION | FI_INJECT | COMPLETION_LEVELS)
#define RECEIVE_DEFAULTS (FI_COMPLETION | FI_MULTI_RECV)
/* A flag of the provider's own, for the inject calls: no entry unless the operation fails. */
#define UNREPORTED (1ULL << 63)
#define INJECTED (FI_INJECT | UNREPORTED)

/* Fills any slot that returns an error code: libfabric calls through its tables unchecked. */
#define REFUSED ((void *)refuse)
#define FID_OPS(closer, binder, controller)                                                        \
    {                                                                                              \
        .size = sizeof(struct fi_ops), .close = (closer), .bind = (binder),                        \
        .control = (controller), .ops_open = REFUSED                                               \
    }

/* Writes to libfabric's log, which FI_LOG_LEVEL=warn shows. */
#define WARN(format, ...) FI_WARN(&provider, FI_LOG_CORE, format "\n", __VA_ARGS__)

struct fabric {
    struct fid_fabric fid;
    atomic_size_t users;
};

struct domain {
    struct fid_domain fid;
    struct fabric *fabric;
    pthread_mutex_t lock;
    atomic_size_t users;
    uint32_t format; /* FI_FORMAT_UNSPEC, FI_SOCKADDR_IN or FI_SOCKADDR_IN6 */
    LIST_HEAD(, endpoint) endpoints;
    LIST_HEAD(, region) regions; /* those open to peers, each registered with every endpoint */
    weft_key next_key;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* An endpoint's name, laid out as in FI_FORMAT_UNSPEC. No packed address begins with a zero. */
union name {
    uint8_t packed[ADDRESS_SIZE];
    struct {
        uint32_t zero;
        union socket_address socket;
    };
};

struct address {
    union name name;
    bool used;
};

/* An address vector. An fi_addr_t is an index into it. */
struct addresses {
    struct fid_av fid;
    struct domain *domain;
    struct address *entries;
    size_t count, capacity, first_free;
};

struct wait_object {
    enum fi_wait_obj kind;
    int epoll, signal; /* for FI_WAIT_FD */
    bool signalled;
};

struct completion {
    struct fi_cq_tagged_entry entry; /* every other format is a prefix of this one */
    size_t excess;
    int error, status; /* libfabric's code and weft's */
    char *why;
};

/* A completion queue: a ring that grows, so it cannot overrun. */
struct queue {
    struct fid_cq fid;
    struct domain *domain;
    struct completion *ring;
    size_t head, tail, capacity, entry_size;
    char *why; /* of the last error that was read */
    struct wait_object wait;
    bool overrun, interrupted;
};

struct counter {
    struct fid_cntr fid;
    struct domain *domain;
    uint64_t value, errors;
    struct wait_object wait;
};

struct region {
    struct fid_mr fid;
    struct domain *domain;
    LIST_ENTRY(region) place;
    struct iovec memory;
    uint32_t access;
};

enum direction { SENDING, RECEIVING, READING, WRITING, DIRECTIONS };

/* What weft gets as the context of a call. */
struct operation {
    TAILQ_ENTRY(operation) place;
    void *context;
    uint64_t flags; /* of its completion entry */
    enum direction direction;
    bool reported; /* on success */
    bool discards; /* a receive, for which truncation is no failure */
    bool canceled; /* a receive, which the program wants back */
    bool orphaned; /* a receive, which weft has given back since its peer left */
    weft_peer peer;
    size_t room;
    size_t count; /* of the caller's buffers, listed at the start of `data`, that it must fill */
    _Alignas(16) uint8_t data[];
};
TAILQ_HEAD(operations, operation);

struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    weft_endpoint *weft;
    LIST_ENTRY(endpoint) place;
    uint8_t packed[ADDRESS_SIZE];
    uint64_t caps, transmit_flags, receive_flags;
    bool enabled;

    bool serves_btl_ofi;
    atomic_bool has_posted_receive;
    atomic_size_t fragment_capacity; /* what open_mpi_adjust() returned */

    struct addresses *addresses;
    weft_peer *peers; /* for each fi_addr_t; WEFT_ANY_PEER until it is first used */
    size_t peer_count;
    struct queue *transmit_queue, *receive_queue;
    uint64_t transmit_always, receive_always; /* FI_COMPLETION, unless the binding is selective */
    struct counter *counters[DIRECTIONS];

    struct operations started, spare[2];
    size_t unawaited, since_progress;
    /* For each peer, an atomic that is a loop of compare-swaps, and then those that wait for it. */
    struct operations ordered;

    /* weft is given one multi-receive buffer at a time; later untagged receives wait behind it. */
    struct operation *filling;
    struct operations waiting;
    size_t min_multi_receive;
};

static inline void lock(struct domain *domain)
{
    pthread_mutex_lock(&domain->lock);
}

static inline ssize_t unlock(struct domain *domain, ssize_t result)
{
    pthread_mutex_unlock(&domain->lock);
    return result;
}

static inline struct endpoint *endpoint_of(struct fid_ep *fid)
{
    return container_of(fid, struct endpoint, fid);
}

static inline struct domain *domain_of(struct fid_domain *fid)
{
    return container_of(fid, struct domain, fid);
}

static inline size_t total_length(const struct iovec *parts, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += parts[i].iov_len;
    return length;
}

/* fabric.c */
ssize_t refuse(void);
extern struct fi_provider provider;
/* Whether FI_WEFT_<NAME> is set to true. */
bool parameter_is_on(const char *name);
/* The positive libfabric error for a weft_status. */
int error_of(int status);
const char *error_text(int status, const char *why, char *buffer, size_t capacity);

/* report.c */
/* What an MPI launcher has given this process, or WEFT_NO_RANK. */
uint32_t own_rank(void);
/* Prints weft's last error. */
void explain(void);
/* The same, unless this process has explained such a failure before. */
void explain_once(int status);
void print_warning(const char *text);
void report_traffic(weft_endpoint *weft);

/* hints.c. It logs each field that cannot be met. */
bool hints_are_met(const struct fi_info *hints);
bool hints_allow_one_sided(const struct fi_info *hints);

/* info.c */
int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info);
/* The concrete address format that `info` asks for. */
uint32_t info_format(const struct fi_info *info);
uint64_t info_transmit_flags(const struct fi_info *info);

/* names.c */
struct socket_text {
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE];
    char both[INET6_ADDRSTRLEN + IF_NAMESIZE + sizeof "[]:65535"];
    uint16_t port;
};
size_t name_size(uint32_t format);
union name name_read(uint32_t format, const void *bytes);
/* Writes up to `*length` bytes, and leaves the full size there. */
void name_write(uint32_t format, const union name *name, void *bytes, size_t *length);
/* That of its socket address, or else FI_FORMAT_UNSPEC. */
uint32_t name_format(const union name *name);
bool name_resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
                  union name *name);
struct socket_text name_text(const union name *name);
int name_of_listener(weft_endpoint *weft, uint32_t format, union name *name);
/* Replaces a socket address with the packed address of the endpoint there. It blocks. */
int name_look_up(union name *name);

/* wait.c. The owner's lock guards a wait object. */
/* The deadline for a timeout in milliseconds, which is endless if negative, and the reverse. */
uint64_t deadline_after(int timeout);
int timeout_until(uint64_t deadline);
int wait_open(struct wait_object *wait, enum fi_wait_obj kind);
void wait_close(struct wait_object *wait);
int wait_watch(struct wait_object *wait, weft_endpoint *weft);
void wait_unwatch(struct wait_object *wait, weft_endpoint *weft);
void wait_toggle(struct wait_object *wait);
int wait_control(const struct wait_object *wait, int command, void *argument);
int wait_try(const struct wait_object *wait);
int fabric_try_wait(struct fid_fabric *fabric, struct fid **fids, int count);

static inline void wait_signal(struct wait_object *wait)
{
    if (wait->kind == FI_WAIT_FD && !wait->signalled)
        wait_toggle(wait);
}

static inline void wait_reset(struct wait_object *wait)
{
    if (wait->signalled)
        wait_toggle(wait);
}

/* events.c */
int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
                void *context);
int events_try_wait(struct fid *fid);

/* addresses.c */
int addresses_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
                   void *context);
/* It gives up the lock while it looks a socket address up. */
int peer_add(struct endpoint *endpoint, fi_addr_t address, weft_peer *peer);

static inline int peer_find(struct endpoint *endpoint, fi_addr_t address, weft_peer *peer)
{
    *peer = address < endpoint->peer_count ? endpoint->peers[address] : WEFT_ANY_PEER;
    return *peer != WEFT_ANY_PEER ? 0 : peer_add(endpoint, address, peer);
}

/* queue.c */
int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
               void *context);
int queue_try_wait(struct fid *fid);
/* Takes over completion->why. */
void queue_add(struct queue *queue, const struct completion *completion);

/* counter.c */
int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
                 void *context);
int counter_try_wait(struct fid *fid);

/* btl_ofi.c */
/* For the lost peer that weft's last error explains. */
void fail_a_receive(struct endpoint *endpoint);
/* Needs the domain's lock. Returns the weft endpoint that it displaces, or NULL. */
weft_endpoint *kept_store(struct endpoint *endpoint);
weft_endpoint *kept_take(void);

/* open_mpi.c */
/* Takes the arguments of an endpoint's first fi_recv(). If they are btl/ofi's, it adjusts Open MPI
 * and returns the capacity of all later receive buffers. Otherwise it returns 0. */
size_t open_mpi_adjust(const void *buffer, size_t length);
/* Takes the buffer of an adjusted btl/ofi's fi_send(), and returns how many bytes to send. */
size_t open_mpi_trim(const void *buffer);

/* memory.c */
extern struct fi_ops_mr memory_ops;
/* Registers the domain's regions with a new endpoint. Returns a weft_status. */
int regions_register(struct domain *domain, weft_endpoint *weft);
void regions_deregister(struct domain *domain, weft_endpoint *weft);

/* endpoint.c. `object` is an address vector, a completion queue or a counter. */
extern _Thread_local bool opening_weft;
int open_weft(const char *settings, weft_endpoint **weft);
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context);
/* Frees the object's place in its domain, unless an endpoint is bound to it. */
int domain_release(struct domain *domain, const void *object);
void domain_progress(struct domain *domain, const void *object);
/* Gives up the lock until the object may have news. Returns false once the deadline has passed. */
bool domain_doze(struct domain *domain, const void *object, uint64_t deadline);

/* operation.c */
/* The checks that every transmission needs. It may make progress, and return -FI_EAGAIN. */
int transmit_prepare(struct endpoint *endpoint, fi_addr_t address, uint64_t flags, weft_peer *peer);
/* `kind` has the flags of the completion entry, and `flags` those of the call. */
struct operation *operation_create(struct endpoint *endpoint, enum direction direction,
                                   uint64_t kind, uint64_t flags, size_t room, void *context);
/* Takes what weft answered to the call, and gives libfabric's answer. */
int operation_started(struct endpoint *endpoint, struct operation *operation, int status);
void operation_report(struct endpoint *endpoint, const struct operation *operation,
                      const weft_event *event, void *buffer);
void operation_free(struct endpoint *endpoint, struct operation *operation);
void operations_destroy(struct endpoint *endpoint);
void endpoint_progress(struct endpoint *endpoint);
/* Blocks, with the lock held, until it has handled the next event of that operation. */
void endpoint_await(struct endpoint *endpoint, const struct operation *operation);
void gather(uint8_t *to, const struct iovec *parts, size_t count);

/* send.c and receive.c */
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
ssize_t receive_start(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind,
                      uint64_t flags);
void receive_finish(struct endpoint *endpoint, struct operation *receive, const weft_event *event);
ssize_t receive_cancel(fid_t fid, void *context);

/* rma.c and atomic.c */
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
void atomic_finish(struct endpoint *endpoint, struct operation *operation, weft_event event);
int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
                 struct fi_atomic_attr *attr, uint64_t flags);
