/* The libfabric provider: links are numbered packets over a reliable, unordered datagram endpoint
 * that they all share. It keeps to what EFA allows, which the other fabrics then allow too. */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "../rdma/cache.h"
#include "../rdma/rdma.h"

enum {
    PACKET_SIZE = 8192,     /* fits EFA's MTU, with the headers of its `efa` fabric */
    RXM_PACKET_SIZE = 4096, /* over verbs: one of the 2,048 buffers that ofi_rxm locks */
    RECEIVE_PACKETS = 256,
    SEND_PACKETS = 384,
    POOL_SIZE = (RECEIVE_PACKETS + SEND_PACKETS) * PACKET_SIZE,
    RAILS_MAX = 4,                 /* cards of a link: as many keys as a weft_exposure holds */
    ENDPOINTS_MAX = 2 * RAILS_MAX, /* each of those cards has two fabrics */
    FRAGMENT_SIZE = 1 << 20,       /* of a copy */
    WINDOW = 128,                  /* packets of a link that its peer has not acknowledged */
    NAME_SIZE = 64,
};

enum packet_kind {
    PACKET_DATA = 1,
    PACKET_END = 2,   /* numbered like data, so that it comes last */
    PACKET_ACK = 3,   /* unnumbered */
    PACKET_RESET = 4, /* unnumbered */
};

/* Starts each packet; little-endian. */
struct header {
    uint64_t secret; /* of the receiver's link, which tells it from a later link in the same slot */
    uint32_t slot;
    uint32_t kind;
    uint32_t number;
    uint32_t expected; /* the sender has had all numbers below this */
};

/* A registered buffer, and the context of the one operation that uses it. */
struct packet {
    struct fi_context2 context;
    uint8_t *bytes;    /* NULL while the endpoint has no pool */
    struct rail *rail; /* NULL for receiving */
    enum purpose { FOR_SEND, FOR_COPY, FOR_PROBE } purpose;
    struct copy *copy;
};

/* What probes read: see `struct rail`. It has a page to itself, and stays zero. */
struct probe_page {
    uint64_t source, sinks[ENDPOINTS_MAX];
};

enum family {
    FAMILY_OTHER,
    FAMILY_EFA,
    FAMILY_VERBS,
    FAMILY_SOCKETS, /* runs over the kernel's IP, so it keeps to the interfaces that weft uses */
};

/* A device and a fabric on it, as libfabric lists them. */
struct route {
    struct fi_info *info;
    enum family family;
    uint32_t place; /* of an EFA card, from 0 for the one to use first */
    bool failed;
    struct ofi_endpoint *endpoint;
};

/* The libfabric endpoint of a route that is in use. It gets its pool only when a link is to send
 * packets by it, since copies need none. */
struct ofi_endpoint {
    struct ofi *ofi;
    const struct route *route;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    void *addresses; /* what that holds, as a tree of <search.h> */
    struct fid_cq *cq;
    struct fid_eq *events; /* NULL unless it is EFA */
    struct fid_ep *ep;
    struct fid_mr *pool_region, *probe_region;
    uint64_t *probe_sink;
    void *pool_descriptor;
    uint8_t *pool;
    bool can_wait, watched;
    int descriptor; /* of `cq`, if it can wait */
    uint32_t abilities;
    bool reaches_gpus;
    bool may_keep_registrations; /* those for local use give the fabric no access */
    uint32_t packet_size;        /* the longest that it sends */
    uint32_t free_count, send_count;
    uint32_t abandoned; /* packets of ended links, which a dead peer may never let complete */
    uint32_t unposted_count;
    struct packet *free[SEND_PACKETS], *unposted[RECEIVE_PACKETS]; /* stacks */
    struct list remote, local; /* the registrations of exposures, the newest first */
    size_t name_length;
    uint8_t name[NAME_SIZE];
    struct packet packets[RECEIVE_PACKETS + SEND_PACKETS];
};

/* A card of this side, and one of the peer's. It takes copies only after a probe, a read of one
 * word, has come back. That keeps data off a card that is dead. It also ends the handshake of the
 * `efa` fabric, which would otherwise queue a copy and use its registration after that is closed.
 */
struct rail {
    struct ofi_link *link;
    struct ofi_endpoint *endpoint;
    fi_addr_t address;     /* FI_ADDR_NOTAVAIL until the peer is known */
    struct address *entry; /* NULL until then, and once the address is removed */
    struct list address_node;
    enum rail_state { RAIL_UNTESTED, RAIL_PROBING, RAIL_UP, RAIL_DOWN } state;
    uint32_t in_flight;
    uint32_t probe_key; /* the peer's */
};

/* A peer's endpoint. It is kept for `peer_timeout` after its last link has ended, which is as long
 * as its close packet may take. */
struct ofi_peer {
    uint8_t guid[WEFT_GUID_SIZE];
    uint32_t generation, remote_generation; /* of this record, and of the peer's; 0 is none */
    uint32_t first_remote_generation;       /* named every time, since an answer may be lost */
    bool was_forgotten;                     /* it has known an earlier generation */
    uint32_t links;                         /* that have not ended */
    struct list addresses;
    struct list idle_node;
    uint64_t forget_at;
};

enum link_state {
    LINK_OPEN,
    LINK_FAILED, /* the core has yet to hear of it */
    LINK_DOWN,
    LINK_ENDED, /* disconnected, but the fabric still holds its packets */
};

struct ofi_link {
    struct weft_link link;
    struct ofi *ofi;
    struct ofi_peer *peer;        /* NULL once it has ended */
    struct rail rails[RAILS_MAX]; /* only the first carries packets */
    uint32_t rail_count;
    uint64_t probe_address; /* the peer's */
    enum link_state state;
    int error;
    const char *cause; /* static */
    uint64_t secret;
    uint32_t slot;
    uint32_t peer_slot; /* this and the next as on the wire */
    uint64_t peer_secret;
    union weft_socket_address peer_ip; /* by the link that carried the offer */
    uint8_t peer_name[NAME_SIZE];

    uint32_t sent, acknowledged; /* our numbers */
    uint32_t expected, ack_sent; /* the peer's */
    struct early *early;         /* packets that arrived out of order, sorted by number */
    uint32_t in_flight;          /* on all rails */

    enum packet_kind close_packet; /* the close packet still to be sent, or 0 */
    bool peer_gone;                /* the peer's end is known to have closed */
    bool lingers;                  /* closing the provider waits for this link's packets */
    uint64_t ended_at;

    bool blocked; /* the core waits for `link_writable` */
    struct list waiting_node;
    uint64_t refused_since, retry_at; /* while the fabric pushes back */

    struct list copies;
    struct copy *unstarted; /* the first that has fragments left to post */
};

/* Memory that is registered with one endpoint. */
struct registration {
    struct list node;          /* linked if an exposure has made it */
    struct fid_mr *region;     /* NULL once it is revoked, or with `dmabuf` */
    struct cache_entry *entry; /* if the cache has made it, which then counts the users */
    size_t users;
    uint8_t *base;
    size_t length;
    uint64_t access; /* as libfabric was told */
    bool on_gpu;
    int dmabuf; /* -1, or each copy registers its own part of this, which starts at `offset` */
    uint64_t offset;
};

/* Memory that is registered for some of a link's rails; NULL for the others. */
struct registrations {
    struct registration *on[RAILS_MAX];
};

/* Where a copy goes to or comes from. */
struct remote_memory {
    uint64_t address;
    uint32_t keys[RAILS_MAX], key_count;
};

struct ofi {
    const struct weft_core *core;
    struct fi_info *infos;
    struct route *routes;
    size_t route_count, route_capacity;
    int claim; /* from cards_order() */
    struct ofi_endpoint *endpoints[ENDPOINTS_MAX];
    size_t endpoint_count;

    struct ofi_link **links; /* by slot */
    uint32_t link_count, slot_count, next_slot;
    struct list waiting; /* links with something to try again */

    void *peers;            /* a tree of <search.h> */
    struct list idle_peers; /* those with no link, the oldest first */
    uint32_t generations;

    int epoll;
    bool armed;
    bool closing;    /* so operations may be in flight on the addresses that are dropped */
    uint32_t streak; /* how often progress has found work since the last `arm` */
    bool warned;     /* of too little locked memory for copies */
    bool warned_of_rail;
    uint64_t last_work, peer_timeout;
    uint64_t full_poll_at;
    uint32_t rails_max;

    struct cache cache; /* opened by the first copy that needs it */
    struct probe_page *probe_page;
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

/* A link may hold at most a quarter as many packets as are free, so that stopped peers cannot take
 * them all. */
static inline bool rail_may_post(const struct rail *rail)
{
    return rail->in_flight * 4 < rail->endpoint->free_count;
}

/* The packet that the next operation uses; one must be free. It stays so until rail_posted(). */
static inline struct packet *next_packet(const struct rail *rail)
{
    return rail->endpoint->free[rail->endpoint->free_count - 1];
}

/* How long to wait before polling for something that no descriptor announces. It adds at most a
 * quarter to the time that has been waited already. */
#define LONGEST_PAUSE (10 * MILLISECOND)
static inline uint64_t pause_after(uint64_t waited)
{
    return MIN(waited / 4, LONGEST_PAUSE);
}

/* What both ends of a link must have in common, such as "efa-direct" or "tcp;ofi_rxm". */
static inline const char *route_kind(const struct route *route)
{
    const struct fi_fabric_attr *const fabric = route->info->fabric_attr;
    return route->family == FAMILY_EFA ? fabric->name : fabric->prov_name;
}

/* Each file calls only those listed before it, and ofi.c has the provider's table. */

/* errors.c */
/* Each explains a failure to the core. The first returns a weft_status, the next three -errno. */
int explain_no_route(const struct ofi *ofi, const char *provider, bool filtered);
int explain_endpoint(const struct ofi *ofi, const struct route *route, const char *step, int code);
int explain_registration(const struct ofi_endpoint *endpoint, size_t length, int code);
int explain_address(const struct ofi_endpoint *endpoint, int error);
void explain_link(const struct ofi_link *link);
void warn_of_rail(const struct rail *rail, int error);
void ofi_describe(void *self, const struct weft_link *handle, char *text, size_t capacity);

/* ofi.c */
int ofi_open(const struct weft_core *core, void **self);
void ofi_close(void *self);
void ofi_close_descriptors(void *self);
bool ofi_progress(void *self, uint64_t now);
bool ofi_arm(void *self);

/* environment.c */
/* Calls fi_getinfo() with the variables that the family needs, which libfabric reads just once. */
int get_info(const struct weft_core *core, enum family family, const struct fi_info *hints,
             struct fi_info **infos);
/* Whether libibverbs keeps registered pages from a forked child. */
bool forks_lose_pages(void);

/* routes.c */
/* Returns a weft_status. */
int routes_find(struct ofi *ofi);
void routes_free(struct ofi *ofi);
/* Lists the routes to a peer that IP reaches by `ip_route`, the best first, and returns how many.
 * `kind` and `format` narrow them unless `kind` is NULL. */
size_t routes_list(const struct ofi *ofi, const struct weft_route *ip_route, const char *kind,
                   uint32_t format, struct route *listed[ENDPOINTS_MAX]);
bool same_host(const union weft_socket_address *one, const union weft_socket_address *other);

/* endpoint.c */
/* These two do nothing if it is done already. They return a negative errno, explained. */
int endpoint_open(struct ofi *ofi, struct route *route);
int endpoint_make_pool(struct ofi_endpoint *endpoint);
void endpoint_close(struct ofi_endpoint *endpoint);
int endpoint_register(struct ofi_endpoint *endpoint, void *base, size_t length, uint64_t access,
                      struct fid_mr **region);
/* Returns the errno of the next failure that belongs to no operation, or 0. */
int endpoint_take_event(const struct ofi_endpoint *endpoint);
/* Adds the completion queue's descriptor to the provider's epoll set, or removes it. */
void endpoint_watch(struct ofi_endpoint *endpoint, bool watched);
void endpoint_post_receives(struct ofi_endpoint *endpoint);

/* post.c */
/* For an operation that starts outside `progress`, since no descriptor may show its end. */
void request_progress(struct ofi *ofi);
/* Has the next `progress` call link_serve(). */
void link_wait(struct ofi_link *link);
/* The core hears of it in the next `progress`. */
void link_fail(struct ofi_link *link, int error, const char *cause);
/* Takes the result of posting next_packet(), and says whether the fabric accepted it. */
bool rail_posted(struct rail *rail, ssize_t result, enum purpose purpose, struct copy *copy);

/* addresses.c */
/* False without memory. */
bool link_join_peer(struct ofi_link *link, const uint8_t guid[WEFT_GUID_SIZE]);
void link_leave_peer(struct ofi_link *link);
/* Takes the two generations in the peer's offer or answer, before any rail_connect(). */
void peer_compare_generations(struct ofi_peer *peer, uint32_t its_own, uint32_t ours_as_it_knows);
/* Removes the peers that are due, and returns when the next is, or NEVER. */
uint64_t peers_forget(struct ofi *ofi, uint64_t now);
/* Returns 0 or an errno: EBUSY while the fabric holds operations on an earlier such address. */
int rail_connect(struct rail *rail, const uint8_t *name, size_t length);
void rail_disconnect(struct rail *rail);

/* memory.c */
int ofi_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposure);
int ofi_expose_dmabuf(void *self, struct weft_link *link, void *base, size_t length,
                      uint32_t access, int descriptor, uint64_t offset,
                      struct weft_exposure **exposure);
void ofi_withdraw(void *self, struct weft_exposure *handle);
/* These two return a negative errno. The second holds nothing if the data fits in a packet, and
 * the CPU may touch it. */
int remote_memory_of(const struct weft_copy *request, struct remote_memory *remote);
int registrations_for_copy(const struct ofi_link *link, const struct weft_copy *request,
                           uint32_t key_count, struct registrations *held);
void registrations_release(struct ofi *ofi, struct registrations *held);
/* Cuts the cards off from the memory at once, whoever else holds the same registrations. */
void registrations_revoke(struct ofi *ofi, const struct registrations *held);

/* copy.c */
int ofi_copy(void *self, struct weft_link *handle, const struct weft_copy *request);
/* Both may report copies to the core, so they are for `progress` only. */
void copies_continue(struct ofi_link *link);
void copy_fragment_ended(const struct packet *packet, int error);
void probe_ended(struct rail *rail, int error);
/* Cuts the link's copies off from local memory. */
void copies_abandon(struct ofi_link *link);
void copies_free(struct ofi_link *link);

/* stream.c */
size_t ofi_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                uint32_t flags);
void link_send_close(struct ofi_link *link);
void link_drop_early(struct ofi_link *link);
void packet_arrived(struct ofi_endpoint *endpoint, const uint8_t *bytes, size_t length);
void packet_completed(struct packet *packet, int error);
/* Retries what the link waits for, or reports its failure. Says whether it got further. */
bool link_serve(struct ofi_link *link, uint64_t now);
bool link_has_work(const struct ofi_link *link);

/* link.c */
int ofi_offer(void *self, const struct weft_route *ip_route, uint32_t choice,
              struct weft_link **link, struct weft_offer *offer);
int ofi_answer(void *self, const struct weft_route *ip_route, const struct weft_offer *offer,
               struct weft_link **link, struct weft_offer *answer);
int ofi_confirm(void *self, struct weft_link *link, const struct weft_offer *answer);
void ofi_disconnect(void *self, struct weft_link *handle, bool abrupt);
void link_free(struct ofi_link *link);

/* progress.c. All say whether they found work. */
bool endpoint_check_events(struct ofi_endpoint *endpoint);
bool endpoint_poll(struct ofi_endpoint *endpoint);
bool links_serve(struct ofi *ofi, uint64_t now);
