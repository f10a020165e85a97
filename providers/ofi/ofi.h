/* The libfabric provider: links are numbered packets over a reliable, unordered datagram endpoint
 * that they all share. It keeps to what EFA allows, which the other fabrics then allow too. */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <sys/queue.h>

#include "../rdma/rdma.h"

enum {
    PACKET_SIZE = 8192,     /* fits EFA's MTU, with the headers of its `efa` fabric */
    RXM_PACKET_SIZE = 4096, /* over verbs: one of the 2,048 buffers that ofi_rxm locks */
    RECEIVE_PACKETS = 256,
    SEND_PACKETS = 384,
    POOL_SIZE = (RECEIVE_PACKETS + SEND_PACKETS) * PACKET_SIZE,
    RAILS_MAX = 3,
    WINDOW = 128, /* packets of a link that its peer has not acknowledged */
    NAME_SIZE = 64,
    LONGEST_PAUSE = 10000000, /* ns, between tries of what no descriptor announces */
};
_Static_assert(POOL_SIZE < (16 << 20) / RAILS_MAX, "registered buffers stay under 16 MiB");

enum packet_kind {
    PACKET_DATA = 1,
    PACKET_END = 2,   /* numbered like data, so that it comes last */
    PACKET_ACK = 3,   /* unnumbered */
    PACKET_RESET = 4, /* unnumbered */
};

/* Starts each packet; little-endian. */
struct header {
    uint64_t secret; /* of the receiver's link, so that a later one in its slot is not mistaken */
    uint32_t slot;
    uint32_t kind;
    uint32_t number;
    uint32_t expected; /* the sender has had all numbers below this */
};

/* A registered buffer, and the context of the one operation that uses it. */
struct packet {
    struct fi_context2 context;
    SLIST_ENTRY(packet) place;
    uint8_t *bytes;
    struct ofi_link *link; /* NULL for receiving */
    struct copy *copy;     /* NULL for sending */
};
SLIST_HEAD(packets, packet);

enum family {
    FAMILY_OTHER,
    FAMILY_EFA,
    FAMILY_VERBS,
    FAMILY_SOCKETS, /* runs over the kernel's IP, so it keeps to the interfaces that weft uses */
};

/* A device and a fabric on it, as libfabric lists them. */
struct way {
    struct fi_info *info;
    enum family family;
    uint32_t device; /* counts the distinct domains */
    bool failed;
    struct rail *rail;
};

/* A way that is open. */
struct rail {
    struct ofi *ofi;
    const struct way *way;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    struct fid_mr *pool_region;
    void *pool_descriptor;
    uint8_t *pool;
    bool can_wait, watched;
    int descriptor; /* of `cq`, if it can wait */
    uint32_t abilities;
    uint32_t packet_size; /* the longest that it sends */
    uint32_t free_count, send_count;
    uint32_t abandoned; /* packets of ended links, which a dead peer may never let complete */
    struct packets free, unposted;
    LIST_HEAD(, registration) registrations;
    size_t name_length;
    uint8_t name[NAME_SIZE];
    struct packet packets[RECEIVE_PACKETS + SEND_PACKETS];
};

enum link_state {
    LINK_OPEN,
    LINK_FAILED, /* the core has yet to hear of it */
    LINK_DOWN,
    LINK_ENDED, /* the core has let go, but the fabric still holds its packets */
};

struct ofi_link {
    struct weft_link link;
    struct rail *rail;
    enum link_state state;
    int error;
    const char *cause; /* static */
    fi_addr_t address; /* FI_ADDR_NOTAVAIL until the peer is known */
    uint64_t secret;
    uint32_t slot;
    uint32_t peer_slot; /* this and the next as on the wire */
    uint64_t peer_secret;
    union weft_socket_address beside;
    uint8_t peer_name[NAME_SIZE];

    uint32_t sent, acknowledged; /* our numbers */
    uint32_t expected, told;     /* the peer's */
    struct early *early;         /* packets that overtook others, by number */
    uint32_t in_flight;

    enum packet_kind farewell; /* still to be sent, or 0 */
    bool peer_gone;            /* its farewell has come */
    bool lingers;              /* closing waits for its packets */
    uint64_t ended_at;

    bool blocked; /* the core waits for `link_writable` */
    bool waiting;
    TAILQ_ENTRY(ofi_link) place;
    uint64_t refused_since, retry_at; /* while the fabric pushes back */

    TAILQ_HEAD(, copy) copies;
    struct copy *unstarted; /* the first that has pieces left to post */
};

struct ofi {
    const struct weft_core *core;
    struct fi_info *infos;
    struct way *ways;
    size_t way_count, way_capacity;
    uint32_t device_count, first_device;
    struct rail *rails[RAILS_MAX];
    size_t rail_count;

    struct ofi_link **links; /* by slot */
    uint32_t link_count, slot_count, next_slot;
    TAILQ_HEAD(link_queue, ofi_link) waiting; /* links with something to try again */

    int epoll;
    bool armed;
    uint32_t streak; /* how often progress has found work since the last `arm` */
    bool warned;     /* of too little locked memory for copies */
    uint64_t last_work;
    uint64_t next_key;
};

/* libfabric's codes are errnos, and above them some of its own. */
static inline int errno_of(int code)
{
    return code > 0 && code < FI_ERRNO_OFFSET ? code : EIO;
}

static inline uint64_t local_use(uint32_t abilities)
{
    return (abilities & WEFT_CAN_READ ? FI_READ : 0) | (abilities & WEFT_CAN_WRITE ? FI_WRITE : 0);
}

/* A link's share shrinks with the pool, so that peers which take nothing leave some for the rest.
 */
static inline bool link_may_post(const struct ofi_link *link)
{
    return link->in_flight * 4 < link->rail->free_count;
}

/* The packet that the next operation uses. It stays free until link_posted() takes it. */
static inline struct packet *next_packet(const struct ofi_link *link)
{
    return SLIST_FIRST(&link->rail->free);
}

/* ofi.c */
/* Something was started outside `progress`, which no descriptor may show the end of. */
void ofi_stir(struct ofi *ofi);

/* ways.c */
/* Returns a weft_status. */
int ways_find(struct ofi *ofi);
void ways_free(struct ofi *ofi);
/* What both ends of a link must have in common, such as "efa-direct" or "tcp;ofi_rxm". */
const char *way_kind(const struct way *way);
/* The best way beside a route, or the next best as `choice` counts up; NULL if there is none.
 * `kind` and `format` narrow the choice unless `kind` is NULL. */
struct way *way_choose(const struct ofi *ofi, const struct weft_route *beside, uint32_t choice,
                       const char *kind, uint32_t format);
bool same_host(const union weft_socket_address *one, const union weft_socket_address *other);

/* trouble.c */
/* Each explains a failure to the core. The first returns a weft_status, the next two -errno. */
int explain_no_way(const struct ofi *ofi, const char *provider, bool filtered);
int explain_rail(const struct ofi *ofi, const struct way *way, const char *step, int code);
int explain_registration(const struct rail *rail, size_t length, int code);
void explain_link(const struct ofi_link *link);

/* rail.c */
/* Opens the way unless it is open. Returns a negative errno, explained. */
int rail_open(struct ofi *ofi, struct way *way);
void rail_close(struct rail *rail);
int rail_register(struct rail *rail, void *base, size_t length, uint64_t access,
                  struct fid_mr **region);
/* Puts its descriptor into the provider's own, or takes it out. */
void rail_watch(struct rail *rail, bool watched);
void rail_post_receives(struct rail *rail);
/* Says whether anything completed. */
bool rail_poll(struct rail *rail);

/* link.c */
int ofi_offer(void *self, const struct weft_route *beside, uint32_t choice, struct weft_link **link,
              struct weft_offer *offer);
int ofi_answer(void *self, const struct weft_route *beside, const struct weft_offer *offer,
               struct weft_link **link, struct weft_offer *answer);
int ofi_confirm(void *self, struct weft_link *link, const struct weft_offer *answer);
void ofi_disconnect(void *self, struct weft_link *handle, bool abrupt);
void ofi_describe(void *self, const struct weft_link *handle, char *text, size_t capacity);
void link_free(struct ofi_link *link);

/* stream.c */
size_t ofi_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                uint32_t flags);
/* Takes the result of posting next_packet(), and says whether the fabric accepted it. */
bool link_posted(struct ofi_link *link, ssize_t result, struct copy *copy);
/* The core hears of it in the next `progress`. */
void link_fail(struct ofi_link *link, int error, const char *cause);
void link_wait(struct ofi_link *link);
void link_say_farewell(struct ofi_link *link);
void link_drop_early(struct ofi_link *link);
void packet_arrived(struct rail *rail, const uint8_t *bytes, size_t length);
void packet_left(struct packet *packet, int error);
/* Serves the waiting links, and says whether any got further. */
bool links_serve(struct ofi *ofi, uint64_t now);

/* copy.c */
int ofi_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposure);
void ofi_withdraw(void *self, struct weft_exposure *exposure);
int ofi_copy(void *self, struct weft_link *handle, const struct weft_copy *request);
void copies_start(struct ofi_link *link);
void copy_piece_ended(struct ofi_link *link, struct copy *copy, const uint8_t *staged, int error);
/* Cuts the link's copies off from local memory. */
void copies_abandon(struct ofi_link *link);
void copies_free(struct ofi_link *link);
