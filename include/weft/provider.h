/* What a provider implements, and what the core offers it. A provider only supplies links. A link
 * is an ordered stream of bytes, which the provider may fragment as it likes. The core does
 * framing, the handshake, flow control, matching and recovery from a broken link.
 *
 * The core calls a provider from one thread at a time (`is_idle` is the exception), and no call may
 * block. The provider makes upcalls about links only from inside `progress`. During an upcall the
 * core may call anything in the provider's table except `progress`, `disconnect` and `close`, so no
 * link is freed meanwhile.
 *
 * Only the two tables of calls grow, at their ends; the other structs never change. A call added to
 * weft_provider is optional, and one added to weft_core is there only if `struct_size` covers it.
 * Each side ignores abilities and send flags that it does not know. */
#ifndef WEFT_PROVIDER_H
#define WEFT_PROVIDER_H

#include <netinet/in.h>
#include <stdbool.h>
#include <weft.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { WEFT_GUID_SIZE = 16, WEFT_OFFER_MAX = 256, WEFT_NATIVE_KEY_MAX = 32 };

/* How a provider's links are set up. */
enum weft_reach {
    WEFT_BY_IP = 1,    /* `listen` at addresses, and `connect` to route->remote */
    WEFT_BY_GUID = 2,  /* `listen` with no address, and `connect` to route->guid */
    WEFT_BY_OFFER = 3, /* `offer`, `answer` and `confirm`, over an authenticated link */
    /* `listen` is given the addresses of this endpoint's gateway, or none to keep the last ones. It
     * fails until the gateway has registered the endpoint as core->guid. `connect` goes to
     * route->guid through the gateway at route->remote, or through the endpoint's own if that is
     * AF_UNSPEC. ENXIO means that the gateway does not know the peer, and ESRCH that it has seen
     * the peer's process end. */
    WEFT_BY_GATEWAY = 4,
};

union weft_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* A route to a peer. */
struct weft_route {
    union weft_socket_address remote;
    union weft_socket_address local; /* AF_UNSPEC leaves the choice to the kernel */
    uint32_t device;                 /* the interface by which it should leave, or 0 */
    uint8_t guid[WEFT_GUID_SIZE];    /* the peer's, where it is known */
};

struct weft_offer {
    uint32_t length;
    uint8_t bytes[WEFT_OFFER_MAX];
};

/* What a link can do besides carrying bytes. */
enum weft_ability {
    WEFT_CAN_READ = 1 << 0,  /* `copy` from memory that the peer has exposed */
    WEFT_CAN_WRITE = 1 << 1, /* `copy` to it */
    /* A copy uses the caller's CPU, so each side should do half of a large transfer. */
    WEFT_COPIES_BY_CPU = 1 << 2,
    /* A copy needs no CPU at the target, so puts and gets of any size should use one. */
    WEFT_ONE_SIDED = 1 << 3,
    /* After `disconnect` no copy that the peer started on this link can take effect. */
    WEFT_FENCES = 1 << 4,
};

/* The first member of a provider's own link, which the provider allocates. */
struct weft_link {
    void *core;
    uint32_t abilities; /* the provider may clear bits at any time */
    uint32_t copy_from; /* the shortest message that is better copied directly than sent */
};

/* A memory registration: the first member of the provider's own record of it. */
struct weft_exposure {
    uint32_t key_length;
    uint8_t key[WEFT_NATIVE_KEY_MAX]; /* the remote key: all that the peer needs for a `copy` */
};

struct weft_copy {
    void *local; /* may be unregistered: the provider registers or stages it as needed */
    size_t length;
    bool write;
    const uint8_t *key; /* as the peer sent it, so unchecked; valid only during the call */
    uint32_t key_length;
    uint64_t offset; /* from the start of the exposed memory */
    uint64_t token;
};

enum weft_send_flag {
    WEFT_SEND_MORE = 1 << 0, /* if the provider takes everything, another send follows at once */
    WEFT_SEND_LEND = 1 << 1, /* zero-copy: the last part stays unchanged until the peer has it */
};

/* A message of a direct link: see `inject`. */
struct weft_message {
    struct weft_link *link;
    const void *data; /* aligned to 16 bytes */
    uint64_t tag;
    uint32_t label;
    uint32_t length;
};

/* What `peek` has found. */
enum weft_peeked {
    WEFT_PEEK_NOTHING = 0,
    WEFT_PEEK_MESSAGE = 1,
    WEFT_PEEK_OTHER = 2, /* no message, but work for `progress` */
};

/* The upcalls. A provider that wraps another may give that one a copy of this table, with the calls
 * about links replaced. */
struct weft_core {
    uint32_t struct_size;
    uint8_t guid[WEFT_GUID_SIZE]; /* this endpoint's */
    /* Small messages are arriving beside bulk data, so each `progress` should move little. */
    bool hurried;
    void *owner; /* the core's own */

    /* A setting's value. Durations are in nanoseconds, sizes in bytes, and on is 1. A number that
     * is unset or unknown is UINT64_MAX. A module's own settings are named module_*, and are text,
     * "" if not given. A module must ask for each of them in `open`: weft_open() fails on one that
     * no module has asked for. */
    const char *(*setting_text)(const struct weft_core *core, const char *name);
    uint64_t (*setting_number)(const struct weft_core *core, const char *name);
    void (*log)(const struct weft_core *core, enum weft_log_level level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
    /* Records the cause and the cure of a failure that the provider is about to report, by a return
     * value or by `link_down`. Returns `result`. */
    int (*fail)(const struct weft_core *core, int result, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
    /* Zeroed memory, counted as the endpoint's; NULL if there is none. */
    void *(*allocate)(const struct weft_core *core, size_t size);
    void (*release)(const struct weft_core *core, void *memory, size_t size);
    /* Asks for a `progress` at `time` or before, even if no descriptor shows work. Any `progress`
     * may cancel the request, so repeat it in one that comes early. */
    void (*progress_by)(const struct weft_core *core, uint64_t time);

    /* A peer has connected. If this returns false, the provider frees the link. */
    bool (*link_accepted)(const struct weft_core *core, struct weft_link *link,
                          const struct weft_route *route);
    /* A `connect` succeeded, or the link is ready again after `authenticated`. */
    void (*link_up)(struct weft_link *link);
    /* Nothing more will arrive, and the core will call `disconnect`. `error` is an errno: ETIMEDOUT
     * if the peer's host has stopped answering, and 0 if the peer closed the link in an orderly
     * way. */
    void (*link_down)(struct weft_link *link, int error);
    /* There is room again, after a `send` that took less than all. */
    void (*link_writable)(struct weft_link *link);

    /* Delivers the link's next bytes, which need only be valid during the call. */
    void (*received)(struct weft_link *link, const void *bytes, size_t length);
    /* To save a copy: where the link's next bytes belong, or a length of 0 if that is unknown. A
     * provider may write them there, and must then call `landed` before any other upcall. */
    struct iovec (*place)(struct weft_link *link);
    void (*landed)(struct weft_link *link, size_t length);

    /* A `copy` has ended. With an `error` of 0 its data is in place, and the peer will see written
     * data before any bytes sent from now on. With an errno the link goes on, nothing more of that
     * copy will take effect, and the core sends the data instead. */
    void (*copied)(struct weft_link *link, uint64_t token, int error);

    /* The process has no descriptor left to accept a link with, so the core should close some. */
    void (*out_of_descriptors)(const struct weft_core *core);

    /* Delivers an injected message, whose data need only be valid during the call. */
    void (*message)(const struct weft_message *message);
    /* NULL, or the data of a message from `peek` that a handler is still reading. It must stay
     * unchanged, and its link's later bytes and messages must still arrive. */
    const void *pinned;

    /* The provider adds 1 whenever it registers the caller's memory with a card. */
    uint64_t *registrations;
};

/* The provider's table. `self` is whatever `open` made. */
struct weft_provider {
    uint32_t struct_size;
    const char *name; /* at most 15 characters; peers use providers of the same name */
    enum weft_reach reach;
    uint32_t lend_from; /* the shortest payload that gains by a zero-copy send, or 0 for none */

    /* Returns a weft_status. WEFT_ERR_NOT_FOUND means that this host has no such hardware, and
     * WEFT_ERR_SETTING fails weft_open(). Any other error means that the hardware is there but
     * unusable, and the core warns of it. */
    int (*open)(const struct weft_core *core, void **self);
    /* The core has disconnected every link before it calls this. */
    void (*close)(void *self);
    /* Ends a link and frees it. The core has withdrawn its exposures already. After this, the
     * link's copies must touch no local memory. An `abrupt` end should reach the peer as an error,
     * and may lose what was sent. */
    void (*disconnect)(void *self, struct weft_link *link, bool abrupt);

    /* Returns how many of the bytes the provider took; the core may reuse the parts on return. What
     * was taken must arrive even if the program makes no further call. After a short count the core
     * waits for `link_writable` or `link_down`, and then sends the rest before anything else. */
    size_t (*send)(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                   uint32_t flags);

    /* Does a bounded amount of work, and says whether there was any. `now` is CLOCK_MONOTONIC in
     * nanoseconds. It never goes back, but may lag: the core repeats one value between its full
     * polls, so descriptors that are seldom ready need polling only when it changes. */
    bool (*progress)(void *self, uint64_t now);
    /* Prepares for sleep: from now to the next `progress`, any work must make the descriptor
     * readable. Returns false if there is work already. NULL if work always does that. */
    bool (*arm)(void *self);
    /* The same descriptor from `open` to `close`, or -1 if it has none. */
    int (*descriptor)(void *self);

    /* ---- By IP, GUID or gateway. From here on, calls fail with a negative errno. ---- */

    /* Listens at `port`, or at any free one if that is 0. It binds all of `addresses` or fails, but
     * skips those of a family that the kernel lacks. Returns the port, or 0 if it uses none. A
     * later call adds an address that the host has gained. */
    int (*listen)(void *self, const union weft_socket_address *addresses, size_t count,
                  uint16_t port);
    /* Starts to connect, and reports the outcome by `link_up` or `link_down`. ECONNREFUSED means
     * that the peer is not there, and EAGAIN that it is there but busy. */
    int (*connect)(void *self, const struct weft_route *route, struct weft_link **link);

    /* ---- By offer. `beside` is the route of the link that carries the offers. ---- */

    /* Starts a link on the provider's best device and port, or on the next best as `choice` counts
     * up from 0. -ENOENT means that there are no more. */
    int (*offer)(void *self, const struct weft_route *beside, uint32_t choice,
                 struct weft_link **link, struct weft_offer *offer);
    /* At the peer: makes the link's other end, which is ready to receive on return. */
    int (*answer)(void *self, const struct weft_route *beside, const struct weft_offer *offer,
                  struct weft_link **link, struct weft_offer *answer);
    /* Completes the offering end. The core then tests the link with a round trip. */
    int (*confirm)(void *self, struct weft_link *link, const struct weft_offer *answer);

    /* ---- Optional: each may be NULL. ---- */

    /* In a forked child: close the descriptors, and change nothing that the parent shares. */
    void (*forked)(void *self);
    /* Describes the link's route in a few words, such as "mlx5_0 port 1 to fe80::1", as snprintf()
     * would. */
    void (*describe)(void *self, const struct weft_link *link, char *text, size_t capacity);

    /* Registers memory for the peer of `link`, with WEFT_ACCESS_GET and WEFT_ACCESS_PUT, or with an
     * `access` of 0 only for local use in copies. The same memory is often exposed on many links.
     * On a negative errno the core sends the data instead. */
    int (*expose)(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
                  struct weft_exposure **exposure);
    /* Deregisters. Once every exposure of some memory is withdrawn, a peer's copy must neither
     * touch it nor succeed. Such a copy may break its link. */
    void (*withdraw)(void *self, struct weft_exposure *exposure);
    /* Starts an RMA read or write of any length but 0, which `copied` or `link_down` ends. The
     * provider queues what it cannot start yet. A negative errno counts as an error to `copied`. */
    int (*copy)(void *self, struct weft_link *link, const struct weft_copy *copy);

    /* Drops an unfinished `copy`, which then touches nothing and is not reported. Without this call
     * the core ends the link instead, so a provider with `inject` and `copy` needs it. */
    void (*cancel)(void *self, struct weft_link *link, uint64_t token);

    /* A provider with these two has direct links, as shared memory does. They lose nothing: all
     * that was taken arrives before the peer's `link_down`. So the core keeps no copy to resend. */

    /* Sends the first `length` bytes of `parts` as one message, in order with the link's bytes, or
     * does nothing and returns false. The core then uses `send`. `label` is 1 to UINT32_MAX - 1. */
    bool (*inject)(struct weft_link *link, uint32_t label, uint64_t tag, const struct iovec *parts,
                   size_t length);
    /* Takes a message that `progress` would otherwise deliver, with no upcall. Unless it is pinned,
     * its data is valid until the next `peek` or `progress`. */
    enum weft_peeked (*peek)(void *self, struct weft_message *message);

    /* The peer of a link that was connected or accepted has proved itself, and the core has sent
     * all of its handshake. The provider may now give the peer what a stranger must not have. The
     * core sends nothing more until `link_up`, which comes once more, before any further bytes. */
    int (*authenticated)(void *self, struct weft_link *link);

    /* For a provider whose `withdraw` cannot stop a write that the peer has begun: whether one may
     * yet land in this memory. The core asks until none may, before it hands the memory back. */
    bool (*may_write)(void *self, const void *base, size_t length);

    /* ---- Polling without the core's lock; both or neither ---- */

    /* Follows a `peek` that found nothing, and notes what `is_idle` needs. False if it cannot. */
    bool (*watch)(void *self);
    /* Whether nothing has arrived since `watch`. Any thread may call this, even during another call
     * other than `close`. The core then ignores the answer, provided that whatever this reads is
     * stored with release order and loaded with acquire order. */
    bool (*is_idle)(const void *self);

    /* ---- GPU memory; optional ---- */

    /* Like `expose`, for memory that the CPU cannot touch. It lies `offset` bytes into the dma-buf
     * `descriptor`, which stays the core's, and `base` is its address on the device. The core names
     * such memory in a `copy` only while it is exposed on that link, with any `access`. On a
     * negative errno the core stages the data through host memory instead. */
    int (*expose_dmabuf)(void *self, struct weft_link *link, void *base, size_t length,
                         uint32_t access, int descriptor, uint64_t offset,
                         struct weft_exposure **exposure);
};

/* What a module defines. */
WEFT_API extern const struct weft_provider weft_provider;

#ifdef __cplusplus
}
#endif
#endif
