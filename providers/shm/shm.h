/* The shared-memory provider. A link is a Unix socket, over which the two ends hand each other
 * their inboxes. After that the socket only wakes a sleeper, and by its end shows a death. */
#pragma once

#include <sys/queue.h>
#include <sys/un.h>
#include <weft/provider.h>

#include "inbox.h"

#define MILLISECOND UINT64_C(1000000)
/* A FLATTEN function takes in all that it calls, except what is NOINLINE. */
#define FLATTEN __attribute__((flatten))
#define NOINLINE __attribute__((noinline))

enum link_state {
    LINK_DIALLED,  /* waits for the peer's greeting, */
    LINK_ACCEPTED, /* and has yet to answer it */
    LINK_OPEN,
    LINK_DOWN,
    LINK_LINGERING, /* disconnected, but the peer may still write to what it was given */
};

/* Reading this back from a peer's memory proves that its pid is right, and may be copied from. */
struct token {
    uint64_t address; /* 0 if it allows no direct copies */
    uint8_t bytes[WEFT_GUID_SIZE];
};

/* A ring of our inbox, and whom it is lent to. */
struct loan {
    struct ring_end reader;
    struct shm_link *link;
    uint64_t last_used;
    bool recalled;
};

struct shm_link {
    struct weft_link link;
    enum link_state state;
    int socket;
    bool greeted; /* the peer has been sent our inbox */
    bool ended;   /* the peer will not touch it again */

    /* Sending, to the peer's inbox. */
    struct inbox *inbox;
    struct seat *seat;
    uint32_t seat_number, cell_hint;
    uint32_t ring_number, pieces_sent;
    struct ring_end writer;
    bool blocked;
    LIST_ENTRY(shm_link) blocked_place;

    /* Receiving, in ours. */
    uint32_t number; /* of its seat */
    uint32_t cells_received, pieces_received;
    struct loan *loan;

    pid_t pid;    /* as we see it; 0 if we cannot */
    bool visible; /* we could tell that its threads have stopped */
    struct token token;
    uint64_t proof_expires;
};

struct shm {
    const struct weft_core *core;
    struct inbox *inbox; /* NULL until the first link */
    uint64_t now;        /* as of the last progress */
    uint64_t next_look;  /* at the sockets */
    uint64_t naps;
    bool armed;
    uint32_t polled; /* a bit for each loan */
    LIST_HEAD(, shm_link) blocked;
    TAILQ_HEAD(, copy) copies;
    struct loan loans[RINGS];

    int epoll, listener, memory;
    uint64_t retry_at; /* when to try again what failed for want of descriptors, or 0 */
    const char *directory;
    struct token token;
    uint64_t serial; /* of the last exposure */
    uint32_t seats_used;
    struct shm_link *links[SEATS]; /* by seat */
    alignas(16) uint8_t staging[PIECE_MAX];
};

static inline struct seat *seat_here(const struct shm *shm, const struct shm_link *link)
{
    return &shm->inbox->seats[link->number - 1];
}

/* memory.c. Here and below, an int is 0 or an errno, except in the calls of the provider table. */
int inbox_create(struct shm *shm);
int inbox_map(int memory, struct inbox **inbox);
void inbox_unmap(struct inbox *inbox);

/* socket.c */
int directory_check(const struct shm *shm);
int shm_listen(void *self, const union weft_socket_address *addresses, size_t count, uint16_t port);
int shm_connect(void *self, const struct weft_route *route, struct weft_link **handle);
void shm_listener_accept(struct shm *shm);
void shm_listener_watch(struct shm *shm, bool watch);
void shm_listener_remove(const struct shm *shm);

/* greeting.c. Both give EAGAIN if they should be tried again. */
int greeting_send(struct shm *shm, struct shm_link *link);
int greeting_receive(const struct shm *shm, struct shm_link *link);

/* link.c */
/* Takes over the socket, even when it fails. */
int shm_link_create(struct shm *shm, int socket, pid_t pid, enum link_state state,
                    struct shm_link **created);
void shm_link_destroy(struct shm *shm, struct shm_link *link);
void shm_link_fail(struct shm *shm, struct shm_link *link, int error);
NOINLINE void shm_link_corrupt(struct shm *shm, struct shm_link *link);
/* Makes the peer's descriptor readable, and has it look at its seat. */
NOINLINE bool shm_link_poke(const struct shm_link *link);
void shm_link_serve(struct shm *shm, struct shm_link *link);
int shm_link_greet(struct shm *shm, struct shm_link *link);
void retry_later(struct shm *shm);
NOINLINE void retry_if_due(struct shm *shm);
void shm_disconnect(void *self, struct weft_link *handle, bool abrupt);

/* send.c */
size_t shm_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                uint32_t flags);
/* Takes up a ring that the peer has lent, or gives back one that it has recalled. */
void sender_follow_seat(struct shm_link *link);
void sender_unblock(struct shm_link *link);
/* Asks to be poked when there is room, and returns false if there is some already. */
bool sender_arm(struct shm_link *link);
NOINLINE bool senders_resume(struct shm *shm);

/* receive.c */
bool inbox_read(struct shm *shm);
bool inbox_is_empty(const struct shm *shm);
/* Takes back the link's ring if its peer has answered a recall. */
void loan_review(struct shm *shm, struct shm_link *link);
/* Delivers the last bytes of a link that has ended, and frees what it held in the inbox. */
void inbox_vacate(struct shm *shm, struct shm_link *link);

/* fence.c */
struct key {
    uint64_t serial, base, length;
    uint32_t index, access;
};
bool threads_are_visible(pid_t pid);
int shm_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposed);
void shm_withdraw(void *self, struct weft_exposure *handle);

/* copy.c */
void copies_enable(struct shm *shm, struct shm_link *link);
int shm_copy(void *self, struct weft_link *handle, const struct weft_copy *wanted);
NOINLINE void copies_advance(struct shm *shm);
void copies_drop(struct shm *shm, const struct shm_link *link);
