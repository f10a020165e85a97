/* The verbs provider. A link is a reliable-connected queue pair, its first rail. Large copies are
 * striped over further rails, on other ports. The links of a device share one completion queue, one
 * receive queue and its registered buffers. */
#pragma once

#include "../rdma/cache.h"
#include "../rdma/rdma.h"
#include "routes.h"

enum {
    BUFFER_SIZE = 8 << 10, /* part of the wire format: no send is longer */
    BLOCK_BUFFERS = 128,   /* registered together; a quarter of them are for sending */
    BLOCKS_MAX = 16,
    BUFFERS_MAX = BLOCKS_MAX * BLOCK_BUFFERS,
    SCRATCH_SIZE = 4096, /* the longest packet */
    SEND_DEPTH = 64,
    RAILS_MAX = 4, /* as many as a remote key has room for */
    RAIL_BUCKETS = 1024,
    COPY_FROM = 128 << 10,
    STRIPE_FROM = 512 << 10,
    UNRESOLVED_MAX = 16, /* each takes a second to find, and is kept for several */
    REASON_SIZE = 320,
};

/* A receive's wr_id is this bit and its buffer's number. A send's is its sequence number. */
#define RECEIVE_ID (UINT64_C(1) << 63)

/* The immediate data of a send that is the provider's own. */
enum control { CONTROL_CLOSE = 1, CONTROL_RESET = 2, CONTROL_RAIL = 3 };

/* ---- Memory ---- */

/* Memory that is registered with one device, and with others once they need it. */
struct registration {
    struct list node; /* in the provider's list while `exposures` is not 0 */
    struct verbs *verbs;
    uint8_t *base;
    size_t length;
    uint32_t access; /* of peers */
    bool writable, on_gpu, relaxed;
    bool refused; /* by a further device, so no other is tried */
    uint32_t exposures, users;
    struct cache_entry *cached;        /* which it holds while it has users */
    struct ibv_mr *regions[PORTS_MAX]; /* by the device's index */
};

/* GPU memory, as `expose_dmabuf` describes it. */
struct dmabuf {
    int descriptor;
    uint64_t offset;
};

/* A remote key; little-endian. */
struct verbs_key {
    uint64_t base;
    uint32_t length_low;
    uint16_t length_high;
    uint8_t access; /* with KEY_RELAXED */
    uint8_t rails;  /* a bit for each that has a key */
    uint32_t keys[RAILS_MAX];
};
_Static_assert(sizeof(struct verbs_key) == WEFT_NATIVE_KEY_MAX, "a key fits, and has no padding");
enum { KEY_RELAXED = 0x80 }; /* writes may reach the memory out of order, until they are flushed */

/* ---- Links ---- */

/* A copy, which is posted in fragments. */
struct transfer {
    struct list node;
    uint8_t *local; /* this and the next two move on as fragments are posted */
    uint64_t remote;
    size_t left;
    size_t fragment_max;
    uint32_t keys[RAILS_MAX];
    uint32_t rails, unused_rails; /* a bit for each that it uses, and each other that has a key */
    uint32_t fragments;           /* in flight */
    bool write, relaxed;
    int error;
    uint64_t token;
    struct registration *registration;
};

/* What a posted request holds until it completes. */
struct slot {
    uint8_t *buffer;
    void *unstage;             /* where a read into `buffer` belongs */
    struct transfer *transfer; /* if it ends a fragment of one */
    uint32_t copying;          /* that fragment's length */
};

/* What the two ends of a queue pair tell each other. */
struct pair_end {
    uint32_t number, first_packet;
    uint32_t reads; /* how many it serves at once */
    uint32_t scratch_key;
    uint64_t scratch;
};

enum { PACKET_NUMBERS = 1 << 24, READS_MAX = 16 };

/* Converts an end from the wire, and says whether it is valid. */
static inline bool pair_end_read(struct pair_end *end)
{
    *end = (struct pair_end){le32toh(end->number), le32toh(end->first_packet), le32toh(end->reads),
                             le32toh(end->scratch_key), le64toh(end->scratch)};
    return (end->number | end->first_packet) < PACKET_NUMBERS && end->reads <= READS_MAX;
}

enum rail_state {
    RAIL_CREATED,
    RAIL_CONNECTED, /* the peer's end may not be yet */
    RAIL_PROBING,
    RAIL_READY,
    RAIL_DEAD,
};

struct rail {
    struct verbs_link *link;
    struct device *device;
    struct ibv_qp *pair;
    uint32_t inline_max;
    uint32_t posted, completed, signalled; /* sequence numbers of requests */
    size_t copying;                        /* bytes in flight */
    enum rail_state state;
    const struct path *path;
    uint32_t first_packet;
    struct pair_end peer;
    struct list node;
    struct slot slots[SEND_DEPTH];
};

enum link_state {
    LINK_OFFERED,
    LINK_OPEN,
    LINK_DOWN,      /* failed, and not yet disconnected */
    LINK_LINGERING, /* disconnected, and delivering what it had taken */
    LINK_DRAINING,  /* dead, but its queue pair may still hold a receive buffer */
};

struct verbs_link {
    struct weft_link link;
    struct device *device; /* the first rail's */
    enum link_state state;
    uint32_t fragment_max;
    uint32_t buffers; /* held by its slots */
    bool blocked;
    struct list waiting, refused; /* transfers not yet posted, and those that failed to start */
    struct list due_node, closing_node;
    uint64_t deadline; /* while it is closing */

    int error; /* these are reported by the next progress */
    const char *cause, *cure;
    const struct path *failed;

    uint64_t striped;              /* bytes that further rails could have shared */
    struct path paths[RAILS_MAX];  /* agreed in the offer; one with no port is unused */
    struct rail *rails[RAILS_MAX]; /* NULL until it is needed */
    struct rail first;
};

/* ---- Devices ---- */

struct buffers {
    uint8_t *memory; /* has room for every block; each starts with the buffers for receiving */
    struct ibv_srq *receives;
    struct ibv_mr *blocks[BLOCKS_MAX];
    uint32_t block_count, block_max;
    bool starved, ran_low;
    uint32_t free_count, spent_count;
    uint8_t *free[BUFFERS_MAX / 4];
    uint16_t spent[BUFFERS_MAX]; /* receive buffers that wait to be posted */
};

struct windows {
    struct ibv_cq *completions;
    struct ibv_qp *pair;
    bool failed;
    struct list idle;
    uint32_t idle_count;
};

/* What exists from the device's first use. */
struct queues {
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    struct ibv_cq *completions;
    void *scratch;                 /* what probes and flushes read and write; it means nothing */
    struct ibv_mr *scratch_region; /* not relaxed */
};

struct device {
    struct verbs *verbs;
    size_t index;
    struct ibv_context *context;
    struct ibv_device_attr limits;
    const char *failure; /* the event that ended it */

    struct queues queues;
    uint32_t inline_max, rail_count;
    bool armed, peeked;
    struct ibv_wc peek;     /* a completion found by `arm`, which may not make upcalls */
    struct buffers buffers; /* only once it has a first rail */
    struct windows windows;
    struct list rails[RAIL_BUCKETS]; /* hashed by queue pair number */
};

/* A pair of RoCE ports between which the kernel has found no way. */
struct unresolved {
    const struct port *port;
    union ibv_gid remote;
    uint64_t until;
};

struct verbs {
    const struct weft_core *core;
    int epoll, claim;
    struct device *devices[PORTS_MAX], *started[PORTS_MAX];
    struct port *ports;
    size_t device_count, started_count, port_count;
    bool ports_stale, warned_of_memory, warned_of_rail;
    struct unresolved unresolved[UNRESOLVED_MAX]; /* a ring */
    size_t unresolved_count;
    struct criteria criteria;
    size_t rails_max;
    uint32_t block_count; /* of all devices */
    uint64_t peer_timeout, close_timeout;
    uint64_t next_events;
    struct list due;     /* links with something to report or to retry */
    struct list closing; /* lingering and draining links */

    struct cache cache;
    struct list registrations; /* those that are exposed, the most recently used first */
    size_t gpu_count;          /* of them */
};

#define FAIL(verbs, ...) ((verbs)->core->fail((verbs)->core, __VA_ARGS__))

static inline const char *device_name(const struct device *device)
{
    return device->context->device->name;
}

static inline uint32_t buffer_key(const struct device *device, const uint8_t *buffer)
{
    const struct buffers *const buffers = &device->buffers;
    return buffers->blocks[(size_t)(buffer - buffers->memory) / BUFFER_SIZE / BLOCK_BUFFERS]->lkey;
}

static inline struct rail *rail_find(const struct device *device, uint32_t number)
{
    LIST_EACH (node, &device->rails[number % RAIL_BUCKETS]) {
        struct rail *const rail = CONTAINER_OF(node, struct rail, node);
        if (rail->pair->qp_num == number)
            return rail;
    }
    return NULL;
}

static inline uint32_t in_flight(const struct rail *rail)
{
    return rail->posted - rail->completed;
}

/* Each file calls only those listed before it, and verbs.c has the provider's table. */

/* events.c */
/* Has the next progress call link_serve(). */
void link_set_due(struct verbs_link *link);
void link_stop_lingering(struct verbs_link *link);
/* May be called anywhere, since the next progress reports it. `cause` and `cure` must be static. */
void link_fail(struct verbs_link *link, int error, const char *cause, const char *cure);
/* The same, but a further rail that has carried nothing fails alone. */
void rail_fail(struct rail *rail, int error, const char *cause, const char *cure);
bool events_watch(struct device *device, int descriptor);
/* Reads the devices' events. The next progress reports the links that they fail. */
void events_read(struct verbs *verbs);
void completion_failed(struct rail *rail, const struct ibv_wc *completion);

/* queues.c */
/* Both return 0, or an errno with the cause and the cure in `why`. The second implies the first. */
int queues_start(struct device *device, char why[REASON_SIZE]);
int buffers_start(struct device *device, char why[REASON_SIZE]);
void buffers_grow(struct device *device);
void queues_stop(struct device *device);
void queues_make_room(struct device *device);
void receives_post(struct device *device);
/* Explains why `what` failed; `locking` is how many more bytes it would have locked. */
void explain_refusal(const struct device *device, const char *what, int error, size_t locking,
                     char why[REASON_SIZE]);

/* pair.c. Those that return an int return 0 or an errno. */
int pair_init(struct ibv_qp *pair, const struct route *route);
int pair_connect(struct ibv_qp *pair, const struct path *path, uint32_t first_packet,
                 const struct pair_end *peer);
/* How long the device retries a request that gets no answer. */
uint64_t retry_time(const struct port *port);
int rail_create(struct verbs_link *link, struct rail *rail, const struct path *path);
void rail_destroy(struct rail *rail);
/* This end, as on the wire. */
struct pair_end rail_end(const struct rail *rail);

/* device.c */
/* Opens the devices that the settings allow, and starts the best. Returns a weft_status. */
int devices_open(struct verbs *verbs);
void devices_close(struct verbs *verbs);
void ports_refresh(struct verbs *verbs);
/* Explains why no port meets `criteria`, and returns `result`. */
int fail_ports(const struct verbs *verbs, const struct criteria *criteria, int result);

/* memory.c. A registration that is returned has one more user, and a region on the device. */
void registrations_start(struct verbs *verbs);
/* Finds or makes one of just this memory, and counts an exposure too. NULL sets errno. */
struct registration *registration_share(struct device *device, const struct registration *wanted,
                                        const struct dmabuf *dmabuf);
/* Counts an exposure, by which registration_find() finds it. */
void registration_list(struct registration *registration);
void registration_unlist(struct registration *registration);
/* An exposed one without remote access that covers the memory, or NULL. */
struct registration *registration_find(struct device *device, const void *base, size_t length,
                                       bool writable);
/* One that the cache keeps, or NULL. */
struct registration *registration_keep(struct device *device, void *base, size_t length);
/* One that the cache keeps if it can. Returns 0 or an errno. */
int registration_acquire(struct device *device, void *base, size_t length, bool writable,
                         struct registration **acquired);
void registration_release(struct registration *registration);
/* Whether it outlasts one transfer, so that registering it with further devices pays. */
bool registration_is_worth_striping(const struct registration *registration);
/* Its region on a device, which is made if need be; NULL if that fails. */
struct ibv_mr *registration_extend(struct registration *registration, struct device *device);

/* windows.c */
bool windows_are_offered(const struct device *device);
/* Gives peers access to part of a writable region, and returns NULL or the window with its key. */
struct window *window_open(const struct route *route, struct ibv_mr *region, void *base,
                           size_t length, uint32_t access, uint32_t *key);
/* On return no peer can use its key. */
void window_close(struct window *window);
void windows_stop(struct device *device);

static inline unsigned remote_rights(uint32_t access)
{
    return (access & WEFT_ACCESS_GET ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & WEFT_ACCESS_PUT ? IBV_ACCESS_REMOTE_WRITE : 0);
}

/* transmit.c */
enum { CHAIN_MAX = 16 };

/* Requests that are posted together. */
struct chain {
    struct rail *rail;
    uint32_t count;
    bool holds; /* a buffer or a copy, which only a signalled completion frees */
    struct ibv_send_wr requests[CHAIN_MAX];
    struct ibv_sge parts[CHAIN_MAX];
};

void chain_start(struct chain *chain, struct rail *rail);
struct ibv_send_wr *chain_add(struct chain *chain, enum ibv_wr_opcode opcode, unsigned flags,
                              struct ibv_sge part, struct slot slot);
/* Adds a read or a write between the two ends' scratch memory. */
void chain_add_scratch(struct chain *chain, enum ibv_wr_opcode opcode, uint32_t length,
                       struct slot slot);
void chain_post(struct chain *chain);
uint8_t *buffer_take(struct verbs_link *link);
void buffer_give(struct verbs_link *link, uint8_t *buffer);
size_t verbs_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                  uint32_t flags);
/* Never lacks room. The body, if any, must fit inline. */
bool transmit_control(struct verbs_link *link, enum control kind, const void *body, size_t length);

/* rails.c */
/* The device of a further rail that is or may yet be of use, started; or NULL. */
struct device *rail_device(struct verbs_link *link, size_t index);
/* Starts to open those that have not been started. No chain may be unposted. */
void rails_open(struct verbs_link *link);
void rail_set_ready(struct rail *rail);
void rails_on_message(struct verbs_link *link, const void *bytes, size_t length);

/* exposure.c */
int verbs_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
                 struct weft_exposure **exposure);
int verbs_expose_dmabuf(void *self, struct weft_link *handle, void *base, size_t length,
                        uint32_t access, int descriptor, uint64_t offset,
                        struct weft_exposure **exposure);
void verbs_withdraw(void *self, struct weft_exposure *handle);

/* copy.c */
int verbs_copy(void *self, struct weft_link *handle, const struct weft_copy *copy);
/* Everything up to request `number` has completed. */
void rail_completed(struct rail *rail, uint32_t number);
void link_resume(struct verbs_link *link);
/* Frees all that the link's requests hold, and reports nothing. */
void link_abandon(struct verbs_link *link);

/* link.c */
/* Returns a negative errno, having explained it. */
int link_create(struct verbs *verbs, const struct route *route, struct verbs_link **created);
void link_destroy(struct verbs_link *link);
void link_serve(struct verbs_link *link);
void links_expire(struct verbs *verbs, uint64_t now);
void verbs_disconnect(void *self, struct weft_link *handle, bool abrupt);
void verbs_describe(void *self, const struct weft_link *handle, char *text, size_t capacity);

/* offer.c */
int verbs_offer(void *self, const struct weft_route *ip_route, uint32_t choice,
                struct weft_link **handle, struct weft_offer *offer);
int verbs_answer(void *self, const struct weft_route *ip_route, const struct weft_offer *offer,
                 struct weft_link **handle, struct weft_offer *answer);
int verbs_confirm(void *self, struct weft_link *handle, const struct weft_offer *answer);
