/* The shared-memory provider. A link is a Unix socket. It carries the core's handshake, and then
 * the two ends' segments. After that it only carries doorbells, and its closing reports a death. */
#pragma once

#include <sys/un.h>
#include <weft/provider.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/hints.h"
#include "base/list.h"
#include "segment.h"

enum link_state {
    LINK_CONNECTING,    /* we connected, and wait for the peer's greeting */
    LINK_HANDSHAKE,     /* the link's bytes go over the socket */
    LINK_AUTHENTICATED, /* the hellos are on their way */
    LINK_OPEN,
    LINK_DOWN,
    LINK_LINGERING, /* disconnected, but the peer may still write to our segment */
};

/* Reading these bytes from a peer's memory shows that its pid is right and copies are permitted.
 * They start a page at a random address, which no other process has mapped. */
struct cookie {
    uint64_t address; /* 0 if it allows no direct copies */
    uint8_t bytes[WEFT_GUID_SIZE];
};

/* The remote key of a registration. */
struct key {
    uint64_t serial, base, length;
    uint32_t index, access;
};

/* A ring of our segment, and the link that it is assigned to. */
struct fastbox {
    struct ring_end reader;
    struct shm_link *link;
    struct fastbox *next; /* among those that are polled */
    uint64_t last_used;
    bool recalled;
};

struct shm_link {
    struct weft_link link;
    enum link_state state;
    int socket;
    bool outgoing;
    bool hello_sent; /* the peer has been sent our segment */
    bool ended;      /* the peer will not touch our segment again */

    /* Sending, to the peer's segment. */
    struct segment *segment;
    struct slot *slot;
    uint32_t slot_number, cell_hint;
    uint32_t ring_number, fragments_sent;
    struct ring_end writer;
    struct list blocked_node; /* linked while a send waits for room */

    /* Receiving, in our segment. */
    uint32_t number; /* of its slot */
    uint32_t cells_received, fragments_received;
    struct fastbox *fastbox;

    pid_t pid;    /* in our pid namespace; 0 if it is outside */
    bool visible; /* /proc shows the peer's threads */
    struct cookie cookie;
    struct key unfenced; /* withdrawn under the peer's write; or with a serial of 0 */
};

/* Where the next messages will arrive. shm_is_idle() reads this copy, since it has no lock. */
struct watch {
    _Atomic(const struct segment *) segment;
    /* For each polled ring, its reader's position plus its number, from 1. A 0 ends the list. */
    _Atomic uint64_t marks[RINGS + 1];
};

struct shm {
    const struct weft_core *core;
    struct segment *segment; /* NULL until the first link */
    uint64_t now;            /* as of the last progress */
    uint64_t generation;     /* counts the calls of `arm` */
    bool armed;
    bool caught_up;    /* the last `peek` found no fragment */
    bool any_unfenced; /* some link may have an `unfenced` key */
    bool sockets_busy; /* when last polled, they had more than doorbells */
    struct fastbox *polled;
    struct list blocked, copies;
    struct fastbox fastboxes[RINGS];

    struct watch watch;

    int epoll, listener, memory;
    uint32_t slots_used;
    uint64_t retry_at; /* when to try again what failed for want of descriptors, or 0 */
    const char *directory;
    struct cookie cookie;
    uint64_t serial;               /* of the last registration */
    struct shm_link *links[SLOTS]; /* by slot */
    alignas(16) uint8_t staging[FRAGMENT_MAX];
};

static inline struct slot *local_slot(const struct shm *shm, const struct shm_link *link)
{
    return &shm->segment->slots[link->number - 1];
}

/* Each file calls only those listed before it, and shm.c has the provider's table. An int is 0 or
 * an errno, except in the calls of that table. */

/* memory.c */
int segment_create(struct shm *shm);
int segment_map(int memory, struct segment **segment);
void segment_unmap(struct segment *segment);

/* fence.c */
bool threads_are_visible(pid_t pid);
int shm_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposure);
void shm_withdraw(void *self, struct weft_exposure *handle);
bool shm_may_write(void *self, const void *base, size_t length);

/* copy.c */
/* Without memory it leaves direct copies off. */
void cookie_create(struct shm *shm);
void cookie_destroy(const struct shm *shm);
void copies_enable(struct shm *shm, struct shm_link *link);
int shm_copy(void *self, struct weft_link *handle, const struct weft_copy *wanted);
NOINLINE void copies_advance(struct shm *shm);
void copies_drop(struct shm *shm, const struct shm_link *link);
void shm_cancel(void *self, struct weft_link *handle, uint64_t token);

/* hello.c. EAGAIN means that the call should be tried again. */
bool packet_send(const struct shm_link *link, const void *bytes, size_t length);
int hello_send(struct shm *shm, struct shm_link *link);
/* A hello sets the link's `segment`. Any other packet leaves `length` bytes in `staging`. */
int packet_receive(struct shm *shm, struct shm_link *link, size_t *length);

/* link.c */
/* Takes over the socket, even when it fails. */
int shm_link_create(struct shm *shm, int socket, pid_t pid, enum link_state state,
                    struct shm_link **created);
void shm_link_destroy(struct shm *shm, struct shm_link *link);
void shm_link_fail(struct shm *shm, struct shm_link *link, int error);
NOINLINE void shm_link_corrupt(struct shm *shm, struct shm_link *link);
/* Makes the peer's descriptor readable, and has the peer check its slot. */
NOINLINE bool send_doorbell(const struct shm_link *link);
/* Does nothing unless it is this end's turn. */
int shm_link_send_hello(struct shm *shm, struct shm_link *link);
int shm_authenticated(void *self, struct weft_link *handle);
/* Takes the next packet of a link that is not open yet. */
NOINLINE void shm_link_set_up(struct shm *shm, struct shm_link *link);
void retry_later(struct shm *shm);
void shm_disconnect(void *self, struct weft_link *handle, bool abrupt);

/* send.c */
size_t shm_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                uint32_t flags);
bool shm_inject(struct weft_link *handle, uint32_t label, uint64_t tag, const struct iovec *parts,
                size_t length);
/* Starts to use a fastbox that the peer has assigned, or returns one that it has recalled. */
void sender_update_ring(struct shm_link *link);
/* Asks for a doorbell when there is room, and returns false if there is some already. */
bool sender_arm(struct shm_link *link);
NOINLINE bool senders_resume(struct shm *shm);

/* receive.c */
bool segment_read(struct shm *shm);
enum weft_peeked shm_peek(void *self, struct weft_message *message);
bool segment_is_empty(const struct shm *shm);
/* Frees the link's fastbox if its peer has acknowledged a recall. */
void fastbox_check_recall(struct shm *shm, struct shm_link *link);
/* Delivers the last bytes of a link that has ended, and frees its cells and its fastbox. */
void segment_release_link(struct shm *shm, struct shm_link *link);

/* watch.c */
bool shm_watch(void *self);
bool shm_is_idle(const void *self);

/* control.c */
/* Says whether all that came was a doorbell. */
bool shm_link_serve(struct shm *shm, struct shm_link *link);

/* socket.c */
int directory_check(const struct shm *shm);
int shm_listen(void *self, const union weft_socket_address *addresses, size_t count, uint16_t port);
int shm_connect(void *self, const struct weft_route *route, struct weft_link **handle);
void shm_listener_accept(struct shm *shm);
void shm_listener_remove(const struct shm *shm);
NOINLINE void retry_if_due(struct shm *shm);
