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
    QUEUE_SIZE = 16384,         /* of unfinished injects; other operations are not limited */
    INJECTS_PER_PROGRESS = 256, /* a program that only injects never reads its queue */
    ATOMIC_SIZE_MAX = sizeof(uint64_t),
    KEY_SIZE = sizeof(weft_key),
    DATA_SIZE = sizeof(uint64_t),
    ERROR_DATA_SIZE = 4096,
    RANKS_MAX = 1 << 24,
    CHANNEL_TAGGED = 0,
    CHANNEL_UNTAGGED = 1,
    OWN_ADDRESS_KEY = 1, /* of the region from which peers read the packed address */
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
#define UNSUPPORTED ((void *)unsupported)
#define FID_OPS(closer, binder, controller)                                                        \
    {                                                                                              \
        .size = sizeof(struct fi_ops), .close = (closer), .bind = (binder),                        \
        .control = (controller), .ops_open = UNSUPPORTED                                           \
    }

/* Writes to libfabric's log, which FI_LOG_LEVEL=warn shows. */
#define WARN(format, ...) FI_WARN(&provider, FI_LOG_CORE, format "\n", __VA_ARGS__)

struct fabric {
    struct fid_fabric fid;
    atomic_size_t references;
};

struct domain {
    struct fid_domain fid;
    struct fabric *fabric;
    pthread_mutex_t lock;
    atomic_size_t references;
    uint32_t format; /* FI_FORMAT_UNSPEC, FI_SOCKADDR_IN or FI_SOCKADDR_IN6 */
    LIST_HEAD(, endpoint) endpoints;
    LIST_HEAD(, region) regions; /* those with remote access, each registered with every endpoint */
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
struct av {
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
    size_t overflow;
    int error, status; /* libfabric's code and weft's */
    char *explanation;
};

/* A completion queue: a ring that grows, so it cannot overrun. */
struct cq {
    struct fid_cq fid;
    struct domain *domain;
    struct completion *ring;
    size_t head, tail, capacity, entry_size;
    char *explanation; /* of the last error that was read */
    struct wait_object wait;
    bool overrun, interrupted;
};

static inline struct completion *cq_at(const struct cq *cq, size_t position)
{
    return &cq->ring[position & (cq->capacity - 1)];
}

struct counter {
    struct fid_cntr fid;
    struct domain *domain;
    uint64_t value, errors;
    struct wait_object wait;
};

struct region {
    struct fid_mr fid;
    struct domain *domain;
    LIST_ENTRY(region) list_node;
    struct iovec memory;
    uint32_t access;
};

enum direction { SENDING, RECEIVING, READING, WRITING, DIRECTIONS };

struct endpoint;

/* What weft gets as the context of a call. */
struct operation {
    TAILQ_ENTRY(operation) list_node;
    /* Takes weft's event for it. */
    void (*finish)(struct endpoint *endpoint, struct operation *operation, const weft_event *event);
    void *context;
    uint64_t flags; /* of its completion entry */
    enum direction direction;
    bool reported;    /* also if it succeeds */
    bool discards;    /* a receive with FI_DISCARD, so truncation is no failure */
    bool canceled;    /* a receive that fi_cancel() was called for */
    bool peer_closed; /* a receive that weft has ended because its peer closed */
    bool held;        /* a receive that has its data, and that reorder.c has not reported yet */
    weft_event event; /* of a held receive */
    weft_peer peer;
    size_t capacity; /* of `data` */
    size_t count;    /* of the iovecs at the start of `data`, which the result goes to */
    _Alignas(16) uint8_t data[];
};
TAILQ_HEAD(operations, operation);

/* The last sequence numbers of the messages to and from a peer. */
struct sequences {
    uint64_t sent, reported;
};

struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    weft_endpoint *weft;
    LIST_ENTRY(endpoint) list_node;
    uint8_t packed[ADDRESS_SIZE];
    uint64_t caps, transmit_flags, receive_flags;
    bool enabled;

    bool serves_btl_ofi;
    atomic_bool has_posted_receive;
    atomic_size_t fragment_capacity; /* what open_mpi_adjust() returned */
    struct sequences *sequences;     /* for each weft peer */
    size_t sequence_count, held_receives;

    bool admits_only_av;
    atomic_size_t
        accepts_pending; /* the receives and peeks of MPI_Comm_accept that are under way */

    struct av *av;
    weft_peer *peers; /* for each fi_addr_t; WEFT_ANY_PEER until it is first used */
    size_t peer_count;
    size_t introduced; /* at a job's broker: how many of the addresses are peers already */
    struct cq *tx_cq, *rx_cq;
    uint64_t tx_bind_flags, rx_bind_flags; /* FI_COMPLETION, unless the binding is selective */
    struct counter *counters[DIRECTIONS];

    struct operations transmits, receives; /* the outstanding ones, oldest first */
    struct operations free_lists[2];
    size_t pending_injects, injects_since_progress;
    /* For each peer: an emulated atomic in progress, and the atomics queued behind it. */
    struct operations ordered_atomics;

    /* weft is given one multi-receive buffer at a time; later untagged receives wait behind it. */
    struct operation *multi_receive;
    struct operations deferred_receives;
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

/* Each file below calls only those above it. fabric.c, the entry point, comes last. */

/* provider.c */
extern struct fi_provider provider;
/* Whether FI_WEFT_<NAME> is set to true. */
bool parameter_is_on(const char *name);
ssize_t unsupported(void);
extern _Thread_local bool opening_weft;
int open_weft(const char *settings, weft_endpoint **weft);
/* The positive libfabric error for a weft_status. */
int error_of(int status);
const char *error_text(int status, const char *explanation, char *buffer, size_t capacity);

/* report.c */
/* The rank that an MPI launcher has given this process, or WEFT_NO_RANK. */
uint32_t own_rank(void);
void print_failure(const char *text);
void print_last_error(void);
/* The same, unless this process has printed an error with that status before. */
void print_last_error_once(int status);
void report_traffic(weft_endpoint *weft);

/* open_mpi.c */
/* Takes the arguments of an endpoint's first fi_recv(). If they are btl/ofi's, it adjusts Open MPI
 * and returns the capacity of all later receive buffers. It returns 0 for any other caller, and an
 * error for an Open MPI that it cannot adjust. */
ssize_t open_mpi_adjust(const void *buffer, size_t length);
/* Takes the buffer of an adjusted btl/ofi's fi_send(), and returns how many bytes to send. */
size_t open_mpi_trim(const void *buffer);

/* open_mpi_procs.c. False if this process is not an Open MPI with the expected layout. */
bool open_mpi_insert_every_process(void);

/* names.c */
struct socket_text {
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE];
    char host_and_port[INET6_ADDRSTRLEN + IF_NAMESIZE + sizeof "[]:65535"];
    uint16_t port;
};
size_t name_size(uint32_t format);
/* The concrete address format that `info` asks for. */
uint32_t info_format(const struct fi_info *info);
union name name_read(uint32_t format, const void *bytes);
/* Writes up to `*length` bytes, and sets `*length` to the full size. */
void name_write(uint32_t format, const union name *name, void *bytes, size_t *length);
/* The format of its socket address, or FI_FORMAT_UNSPEC if it is a packed address. */
uint32_t name_format(const union name *name);
bool name_resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
                  union name *name);
struct socket_text name_text(const union name *name);
int name_of_listener(weft_endpoint *weft, uint32_t format, union name *name);
/* Replaces a socket address with the packed address of the endpoint there. It blocks. */
int name_look_up(union name *name);

/* admission.c */
/* For a new endpoint: if it is an MPI's, it lets in only those that admission_add() names. */
int admission_restrict(struct endpoint *endpoint, uint32_t format);
int admission_add(const struct endpoint *endpoint, const union name *name);
/* Whether a tagged receive or peek is MPI_Comm_accept's. */
bool admission_is_invitation(const struct endpoint *endpoint, weft_peer source, uint64_t tag);
/* Between these two, any newcomer is let in. They nest. */
void admission_invite(struct endpoint *endpoint);
void admission_end_invitation(struct endpoint *endpoint);

/* hints.c */
/* Logs each field that cannot be met. */
bool hints_are_met(const struct fi_info *hints);
bool hints_allow_one_sided(const struct fi_info *hints);

/* info.c */
int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info);
uint64_t info_transmit_flags(const struct fi_info *info);

/* wait.c. The owner's lock guards a wait object. */
/* Convert between a deadline and a timeout in milliseconds, which is infinite if negative. */
uint64_t deadline_after(int timeout);
int timeout_until(uint64_t deadline);
int wait_open(struct wait_object *wait, enum fi_wait_obj kind);
void wait_close(struct wait_object *wait);
int wait_watch(struct wait_object *wait, weft_endpoint *weft);
void wait_unwatch(struct wait_object *wait, weft_endpoint *weft);
void wait_toggle(struct wait_object *wait);
int wait_control(const struct wait_object *wait, int command, void *argument);
int wait_try(const struct wait_object *wait);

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

/* memory.c */
extern struct fi_ops_mr memory_ops;
/* Registers the domain's regions with a new endpoint. Returns a weft_status. */
int regions_register(struct domain *domain, weft_endpoint *weft);
void regions_deregister(struct domain *domain, weft_endpoint *weft);

/* completion.c */
/* Takes ownership of the completion's explanation. */
void cq_add(struct cq *cq, const struct completion *completion);
void operation_report(struct endpoint *endpoint, const struct operation *operation,
                      const weft_event *event, void *buffer);

/* operation.c */
/* `kind` has the flags of the completion entry, and `flags` those of the call. */
struct operation *operation_create(struct endpoint *endpoint, enum direction direction,
                                   uint64_t kind, uint64_t flags, size_t capacity, void *context);
/* Turns weft's result for the call into libfabric's, and frees the operation if the call failed. */
int operation_started(struct endpoint *endpoint, struct operation *operation, int status);
void operation_free(struct endpoint *endpoint, struct operation *operation);
void operations_destroy(struct endpoint *endpoint);
void gather(uint8_t *to, const struct iovec *parts, size_t count);

/* reorder.c */
uint64_t reorder_next_tag(struct endpoint *endpoint, weft_peer peer);
void reorder_finish(struct endpoint *endpoint, struct operation *receive, const weft_event *event);

/* progress.c. `object` is an address vector, a completion queue or a counter. */
void endpoint_progress(struct endpoint *endpoint);
/* Blocks, with the lock held, until it has handled the next event of that operation. */
void endpoint_await(struct endpoint *endpoint, const struct operation *operation);
/* Drops the object's reference to its domain, or returns -FI_EBUSY if an endpoint is bound to it.
 */
int domain_release(struct domain *domain, const void *object);
void domain_progress(struct domain *domain, const void *object);
/* Sleeps without the lock until the object may have changed. Returns false after the deadline. */
bool domain_wait(struct domain *domain, const void *object, uint64_t deadline);

/* av.c */
int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
            void *context);
/* Releases the lock while it looks a socket address up. */
int peer_add(struct endpoint *endpoint, fi_addr_t address, weft_peer *peer);

static inline int peer_find(struct endpoint *endpoint, fi_addr_t address, weft_peer *peer)
{
    *peer = address < endpoint->peer_count ? endpoint->peers[address] : WEFT_ANY_PEER;
    return *peer != WEFT_ANY_PEER ? 0 : peer_add(endpoint, address, peer);
}

/* cq.c */
int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
            void *context);
int cq_try_wait(struct fid *fid);
/* Moves the latest entry with that context and those flags to the front, if there is one. */
void cq_put_first(struct cq *cq, const void *context, uint64_t flags);

/* counter.c */
int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
                 void *context);
int counter_try_wait(struct fid *fid);

/* eq.c */
int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
            void *context);
int eq_try_wait(struct fid *fid);

/* receive.c */
ssize_t receive_start(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind,
                      uint64_t flags);
ssize_t receive_cancel(fid_t fid, void *context);

/* send.c */
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
/* The checks that every transmit operation needs. It may make progress, and return -FI_EAGAIN. */
int transmit_prepare(struct endpoint *endpoint, fi_addr_t address, uint64_t flags, weft_peer *peer);

/* rma.c and atomic.c */
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
                 struct fi_atomic_attr *attr, uint64_t flags);

/* endpoint_cache.c */
/* Needs the domain's lock. Returns the weft endpoint that it displaces, or NULL. */
weft_endpoint *endpoint_cache_store(struct endpoint *endpoint);
weft_endpoint *endpoint_cache_take(void);

/* endpoint.c */
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context);
