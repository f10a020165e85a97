/* What a provider implements, and what the core offers it. A provider only supplies links, each
 * an ordered stream of bytes, cut into pieces as it likes. Frames, the handshake, credit and
 * matching are the core's.
 *
 * The core calls a provider from one thread at a time, and no call may block. The provider calls
 * upward about links only from inside `progress`. Those calls may `connect` and `send`, but never
 * `disconnect`, so no link vanishes under a provider's feet. */
#ifndef WEFT_PROVIDER_H
#define WEFT_PROVIDER_H

#include <netinet/in.h>
#include <stdbool.h>
#include <weft.h>

#ifdef __cplusplus
extern "C" {
#endif

union weft_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* One way to a peer. */
struct weft_route {
    union weft_socket_address remote;
    union weft_socket_address local; /* AF_UNSPEC leaves the choice to the kernel */
    uint32_t device;                 /* the interface by which it should leave, or 0 */
};

/* The first member of a provider's own link, which the provider allocates. */
struct weft_link {
    void *core;
};

enum weft_send_flag {
    WEFT_SEND_MORE = 1 << 0, /* if all is taken, another send follows at once */
    WEFT_SEND_LEND = 1 << 1, /* the last part stays unchanged until the peer has read it */
};

enum weft_log_level { WEFT_LOG_OFF, WEFT_LOG_WARN, WEFT_LOG_INFO, WEFT_LOG_DEBUG };

/* The calls upward. */
struct weft_core {
    uint32_t size;

    /* A setting's value. Durations are in nanoseconds, sizes in bytes, and on is 1. */
    const char *(*setting_text)(const struct weft_core *core, const char *name);
    uint64_t (*setting_number)(const struct weft_core *core, const char *name);
    void (*log)(const struct weft_core *core, enum weft_log_level level, const char *format, ...);
    /* Explains why `open` is about to fail, and returns `status`. */
    int (*fail)(int status, const char *format, ...);
    /* Zeroed memory that counts towards the endpoint's; NULL if there is none. */
    void *(*allocate)(const struct weft_core *core, size_t size);
    void (*release)(const struct weft_core *core, void *memory, size_t size);
    /* Asks for a `progress` at `time` or before, even if no descriptor shows work. */
    void (*progress_by)(const struct weft_core *core, uint64_t time);

    /* Somebody dialled us. On false the provider frees the link. */
    bool (*link_accepted)(const struct weft_core *core, struct weft_link *link,
                          const struct weft_route *route);
    /* A `connect` succeeded. */
    void (*link_up)(struct weft_link *link);
    /* Nothing more will arrive: `error` is an errno, or 0 if the peer closed. `disconnect` follows.
     */
    void (*link_down)(struct weft_link *link, int error);
    /* There is room again, after a `send` that took less than all. */
    void (*link_writable)(struct weft_link *link);

    /* The link's next bytes, which need only last for the call. */
    void (*received)(struct weft_link *link, const void *bytes, size_t length);
    /* To spare a copy: where the link's next bytes belong, or a length of 0 if that is unknown.
     * A provider may write them there and call `landed` before any other call upward. */
    struct iovec (*place)(struct weft_link *link);
    void (*landed)(struct weft_link *link, size_t length);
};

/* A module exports one of these as `weft_provider`. `self` is whatever `open` made. */
struct weft_provider {
    uint32_t size;
    const char *name;   /* at most 15 characters */
    uint32_t lend_from; /* payloads of this length or more gain by being lent; 0 if none do */

    int (*open)(const struct weft_core *core, void **self);
    /* Every link has been disconnected. */
    void (*close)(void *self);
    /* In a forked child: close the descriptors, and touch nothing that they share. May be NULL. */
    void (*forked)(void *self);

    /* Listens at `port`, or at any free one if that is 0, on all of `addresses` or on none. Those
     * of a family that the kernel lacks are skipped. Returns the port, or a negative errno. */
    int (*listen)(void *self, const union weft_socket_address *addresses, size_t count,
                  uint16_t port);
    /* Starts a link, which `link_up` or `link_down` settles. Returns 0 or a negative errno. */
    int (*connect)(void *self, const struct weft_route *route, struct weft_link **link);
    /* Ends a link and frees it. */
    void (*disconnect)(void *self, struct weft_link *link);

    /* Offers bytes, and returns how many were taken; the parts are the core's
     * again on return. After a short count the core waits for `link_writable` or `link_down`, and
     * then offers the rest before anything else. */
    size_t (*send)(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                   uint32_t flags);

    /* Does a bounded amount of work, and says whether there was any. `now` is CLOCK_MONOTONIC in
     * nanoseconds. */
    bool (*progress)(void *self, uint64_t now);
    /* Prepares for sleep: from now to the next `progress`, work makes the descriptor readable.
     * Returns false if there is work already. */
    bool (*arm)(void *self);
    /* The same descriptor from `open` to `close`, or -1 if it has none. */
    int (*descriptor)(void *self);
};

#ifdef __cplusplus
}
#endif
#endif
