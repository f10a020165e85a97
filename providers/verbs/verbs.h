/* The verbs provider: a reliable-connected queue pair for each link. The links of a device share
 * one completion queue, one receive queue and one block of registered buffers. */
#pragma once

#include "../rdma/rdma.h"
#include "routes.h"

enum {
    BUFFER_SIZE = 8 << 10, /* part of the wire format: no send is longer */
    BUFFERS_MAX = 512,     /* of one device; a quarter of them are for sending */
    SEND_DEPTH = 64,
    RETRIES = 6, /* of a request; Soft-RoCE takes 7 to mean without end */
    LINK_BUCKETS = 1024,
    REASON_SIZE = 320,
};

/* A receive's wr_id is this bit and its buffer's number. A send's is its sequence number. */
#define RECEIVE_ID (UINT64_C(1) << 63)

/* The immediate data of the empty send that ends a link. */
enum close_kind { CLOSE_ORDERLY = 1, CLOSE_ABRUPT = 2 };

struct registration {
    struct weft_exposure exposure;
    struct list node; /* in the device's list while `exposures` is not 0 */
    struct device *device;
    struct ibv_mr *region;
    uint32_t access;
    bool writable;
    uint32_t exposures, copies;
};

/* A copy, which is posted in fragments. */
struct transfer {
    struct list node;
    uint8_t *local; /* this and the next two move on as fragments are posted */
    uint64_t remote;
    size_t left;
    uint64_t rkey;
    bool write;
    int error;
    uint64_t token;
    struct registration *registration;
};

/* What a posted request holds until it completes. */
struct slot {
    uint8_t *buffer;
    void *unstage;         /* where a read into `buffer` belongs */
    struct transfer *ends; /* the transfer that this is the last fragment of, or NULL */
    uint32_t copying;      /* its length, if it is a fragment of a copy */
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
    struct device *device;
    struct ibv_qp *pair;
    enum link_state state;
    uint32_t inline_max, fragment_max;
    uint32_t posted, completed, signalled; /* sequence numbers of requests */
    uint32_t buffers;                      /* held by its slots */
    size_t copying;                        /* bytes in flight */
    bool blocked;
    struct list waiting, refused; /* transfers not yet posted, and those that failed to start */
    struct list node, due_node, closing_node;
    uint64_t deadline; /* while it is closing */

    int error; /* this, `cause` and `cure` are reported by the next progress */
    const char *cause, *cure;

    uint32_t first_packet;
    struct route route; /* its `port` lasts as long as the provider */
    struct address remote;
    struct slot slots[SEND_DEPTH];
};

struct device {
    struct verbs *verbs;
    struct ibv_context *context;
    struct ibv_device_attr limits;
    const char *failure; /* the event that ended it */

    struct list registrations;
    struct list links[LINK_BUCKETS]; /* hashed by queue pair number */

    /* The rest exists from the first use. */
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    struct ibv_cq *completions;
    struct ibv_srq *receives;
    struct ibv_mr *region;
    uint8_t *buffers; /* those for receiving come first */
    uint32_t inline_max;
    bool armed, starved, peeked;
    struct ibv_wc peek; /* a completion found by `arm`, which may not make upcalls */
    uint32_t free_count, spent_count, link_count;
    uint8_t *free[BUFFERS_MAX / 4];
    uint16_t spent[BUFFERS_MAX]; /* receive buffers that wait to be posted */
};

struct verbs {
    const struct weft_core *core;
    int epoll;
    struct device *devices[PORTS_MAX], *started[PORTS_MAX];
    struct port *ports;
    size_t device_count, started_count, port_count;
    bool ports_stale, warned;
    struct criteria criteria;
    uint32_t buffer_count; /* of each device */
    uint8_t ack_timeout;
    uint64_t retry_time; /* how long a device retries a request that gets no answer */
    uint64_t next_events;
    struct list due;     /* links with something to report or to retry */
    struct list closing; /* lingering and draining links */
};

#define FAIL(verbs, ...) ((verbs)->core->fail((verbs)->core, __VA_ARGS__))

static inline const char *device_name(const struct device *device)
{
    return device->context->device->name;
}

static inline struct verbs_link *link_find(const struct device *device, uint32_t number)
{
    LIST_EACH (node, &device->links[number % LINK_BUCKETS]) {
        struct verbs_link *const link = CONTAINER_OF(node, struct verbs_link, node);
        if (link->pair->qp_num == number)
            return link;
    }
    return NULL;
}

/* Each file calls only those listed before it, and verbs.c has the provider's table. */

/* events.c */
/* Has the next progress call link_serve(). */
void link_set_due(struct verbs_link *link);
void link_stop_lingering(struct verbs_link *link);
/* May be called anywhere, since the next progress reports it. `cause` and `cure` must be static. */
void link_fail(struct verbs_link *link, int error, const char *cause, const char *cure);
bool events_watch(struct device *device, int descriptor);
/* Reads the devices' events. The next progress reports the links that they fail. */
void events_read(struct verbs *verbs);
void completion_failed(struct verbs_link *link, const struct ibv_wc *completion);

/* queues.c */
/* Returns 0, or an errno with the cause and the cure in `why`. */
int queues_start(struct device *device, char why[REASON_SIZE]);
void queues_stop(struct device *device);
void queues_make_room(struct device *device);
void receives_post(struct device *device);
/* Explains why `what` failed; `locking` is how many more bytes it would have locked. */
void explain_refusal(const struct device *device, const char *what, int error, size_t locking,
                     char why[REASON_SIZE]);

/* device.c */
/* Opens the devices that the settings allow, and starts the best. Returns a weft_status. */
int devices_open(struct verbs *verbs);
void devices_close(struct verbs *verbs);
void ports_refresh(struct verbs *verbs);
/* Explains why no port meets `criteria`, and returns `result`. */
int fail_ports(const struct verbs *verbs, const struct criteria *criteria, int result);

/* memory.c */
int verbs_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
                 struct weft_exposure **exposure);
void verbs_withdraw(void *self, struct weft_exposure *exposure);
/* Each gives the transfer a registration of its remaining local memory, or returns false.
 * registration_make() then sets the transfer's error. */
bool registration_borrow(struct device *device, struct transfer *transfer);
bool registration_make(struct device *device, struct transfer *transfer);
void registration_return(struct registration *registration);

/* transmit.c */
size_t verbs_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                  uint32_t flags);
int verbs_copy(void *self, struct weft_link *handle, const struct weft_copy *copy);
bool transmit_close(struct verbs_link *link, enum close_kind kind);
/* Everything up to request `number` has completed. */
void transmit_completed(struct verbs_link *link, uint32_t number);
void transmit_resume(struct verbs_link *link);
/* Frees all that the link's requests hold, and reports nothing. */
void transmit_abandon(struct verbs_link *link);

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
