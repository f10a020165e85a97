/* What the files of the message layer share. */
#pragma once

#include "base/slots.h"
#include "message/match.h"

struct peer {
    struct session session;
    weft_peer number;
    bool removed;
    bool has_quiet_failure;
    bool probed; /* since it last got a link */
    struct list grants;
    uint32_t grant_count;
    uint32_t enlisted;      /* operations that it can refer to */
    uint32_t served;        /* its requests that are under way here */
    uint32_t posted;        /* receives that name it */
    uint32_t in_flight;     /* one-sided requests that it has not answered */
    struct list requests;   /* all that are unfinished, in order, with the marks of flushes */
    struct list busy_place; /* while there are any */
};

struct region {
    struct index_entry by_key;
    uint8_t *base;
    uint64_t length;
    uint32_t access;
    uint32_t users;
    struct list grants;
};

struct engine {
    struct base *base;
    struct sessions sessions;
    struct matcher matcher;

    struct peer **peers; /* NULL where one was removed */
    uint32_t peer_count, peer_capacity;
    uint32_t ranks; /* so many of the first peers are a job's ranks */
    uint32_t live_peers;

    struct slots ops, claims;
    struct index regions, grants;
    weft_key next_key;
    struct list events;
    struct list quiet_sends; /* completed, and freed at the next progress */
    struct list busy_peers, untold;
    struct list active_lanes; /* whose first message can be handled */
    struct handler handlers[WEFT_CHANNELS];
    uint64_t news; /* counts what has happened that a waiting call may care about */

    uint64_t buffered_bytes;   /* in the buffers of buffered.c */
    struct list awaiting_room; /* arrivals that would be buffered, the oldest first */

    int given_up; /* how the first send or put failed since closing began */
    char *given_up_why;
    struct timer trim_timer;
    bool worked; /* since that timer last ran */
};

static inline struct peer *peer_of(const struct session *session)
{
    return CONTAINER_OF(session, struct peer, session);
}

static inline struct engine *engine_of(const struct session *session)
{
    return CONTAINER_OF(session->all, struct engine, sessions);
}

/* All but its event. */
static inline void op_init(struct op *op, enum op_role role, uint32_t flags, struct peer *peer)
{
    list_init(&op->ticket.place);
    op->role = role;
    op->flags = flags;
    op->peer = peer;
    op->why = NULL;
    op->id = 0;
    op->parts = &op->part;
}

static inline struct op *op_create(struct engine *engine, enum op_role role, uint16_t kind,
                                   struct peer *peer)
{
    struct op *const op = pool_take(&engine->base->pool, sizeof *op);
    if (!op)
        return NULL;
    op_init(op, role, 0, peer);
    op->event = (weft_event){.kind = kind, .peer = peer ? peer->number : WEFT_ANY_PEER};
    return op;
}

NOINLINE void op_free_extras(struct engine *engine, struct op *op);

static inline void op_free(struct engine *engine, struct op *op)
{
    if (UNLIKELY(op->why || op->parts != &op->part))
        op_free_extras(engine, op);
    pool_give(&engine->base->pool, op, sizeof *op);
}

static inline bool op_set_buffers(struct engine *engine, struct op *op,
                                  const struct buffers *buffers)
{
    op->length = buffers->length;
    if (buffers->count > 1)
        return op_copy_parts(engine, op, buffers->parts, buffers->count);
    op->part = (struct iovec){buffers->count ? buffers->parts->iov_base : NULL, buffers->length};
    return true;
}

/* Queues the event of an operation that is in no queue and has no number. */
static inline void op_complete(struct engine *engine, struct op *op)
{
    op->flags |= OP_DONE;
    op->peer = NULL;
    if (!(op->flags & (OP_AWAITED | WEFT_QUIET)))
        list_append(&engine->events, &op->ticket.place);
    else if (!(op->flags & OP_AWAITED))
        list_append(op->event.status == WEFT_OK ? &engine->quiet_sends : &engine->events,
                    &op->ticket.place);
    engine->news++;
}

/* engine.c */
/* Queues an operation on its lane. With an ended peer it fails. */
void engine_submit(struct engine *engine, struct op *op, uint32_t channel);

/* peer.c */
struct peer *peer_create(struct engine *engine);
void peer_attached(struct engine *engine, struct peer *peer, bool first);
void peer_ended(struct engine *engine, struct peer *peer);
COLD struct phrase peer_name(const struct peer *peer);

/* send.c */
bool send_emit(struct engine *engine, struct lane *lane, struct op *op);

/* transfer.c: pull, reply and confirm, the steps that all bulk operations share. */
void reply(struct peer *peer, uint64_t id, int status, uint64_t value, struct iovec data);
NOINLINE void decline(struct peer *peer, uint64_t id, int status);
/* Asks for the first `length` bytes of the peer's operation `remote_id`, unless they are `pushed`.
 */
NOINLINE void transfer_pull(struct engine *engine, struct op *sink, uint64_t length,
                            uint64_t remote_id, bool pushed);
void transfer_filled(struct engine *engine, struct op *sink);
NOINLINE bool transfer_on_pull(struct engine *engine, struct peer *peer, struct record *record);
NOINLINE bool transfer_on_reply(struct engine *engine, struct peer *peer, struct record *record);
NOINLINE bool transfer_on_confirm(struct engine *engine, struct peer *peer, struct record *record);

/* arrival.c */
bool arrival_on_record(struct engine *engine, struct peer *peer, struct record *record);
/* A shortcut after a message on `channel`: takes those that follow while they have no flags and
 * find their receives, and returns the rest of the frame. It leaves anything wrong untouched. */
NOINLINE struct reader arrival_on_run(struct engine *engine, struct peer *peer, uint32_t channel,
                                      struct reader frame);
weft_event arrival_event(const struct arrival *arrival, uint16_t kind);
/* Points `data` at memory for its length. */
bool arrival_make_room(struct engine *engine, struct arrival *arrival);
/* Returns its credit. It must no longer be on its lane. */
void arrival_release(struct arrival *arrival);
void arrival_free(struct engine *engine, struct arrival *arrival);
/* Releases and frees it, and tells a sender that waits that it will not be received. */
void arrival_discard(struct engine *engine, struct arrival *arrival, int status);

/* buffered.c: tagged envelopes with RECORD_BUFFERED that found no receive. */
static inline bool arrival_is_buffered(const struct arrival *arrival)
{
    return arrival->remote_id && (arrival->flags & RECORD_BUFFERED);
}
NOINLINE void buffered_arrived(struct engine *engine, struct arrival *arrival, bool pushed);
/* Gives that flag to all of the peer's tagged envelopes that are waiting. */
NOINLINE void buffered_requested(struct engine *engine, struct peer *peer, bool synchronous_too);
NOINLINE void buffered_filled(struct engine *engine, struct arrival *arrival, bool whole);
/* These two take one that has left the matcher, and free it once its data has stopped arriving. */
NOINLINE void buffered_receive(struct engine *engine, struct op *receive, struct arrival *arrival);
NOINLINE void buffered_discard(struct engine *engine, struct arrival *arrival);

/* receive.c */
/* `peer` sent what `message` describes; its data is at `data`, unless this is an envelope. */
void receive_deliver(struct engine *engine, struct op *receive, struct peer *peer,
                     const struct arrival *message, const uint8_t *data);
void receive_finish(struct engine *engine, struct op *receive);
/* Fails the receives that name `peer`, or with NULL all. */
void receives_fail(struct engine *engine, const struct peer *peer, int status, const char *why);
void receives_forget_peer(struct engine *engine, struct peer *peer);

/* active.c */
void active_arrived(struct engine *engine, struct arrival *arrival);
void active_filled(struct engine *engine, struct arrival *arrival, bool whole);
/* Drops the messages that can no longer be completed, or all. */
void active_drop(struct engine *engine, struct lane *lane, bool all);

/* request.c: one-sided operations that this endpoint starts. */
NOINLINE bool request_emit(struct engine *engine, struct lane *lane, struct op *op);
bool request_on_reply(struct engine *engine, struct op *op, int status, uint64_t value,
                      struct reader data);
void request_finished(struct engine *engine, struct op *op);

/* direct.c: puts and gets that the provider does alone, by a key that the target has granted. */
/* Starts an enlisted one that way, if it can be. */
bool direct_start(struct engine *engine, struct op *op);
bool direct_wants_key(const struct engine *engine, const struct op *op);
void direct_ended(struct engine *engine, struct op *op, int error);
void direct_grant(struct engine *engine, struct peer *peer, weft_key key, struct region *region);
void direct_revoke(struct engine *engine, weft_key key, struct region *region);
void direct_detach(struct engine *engine, struct peer *peer);
NOINLINE bool direct_on_record(struct engine *engine, struct peer *peer, struct record *record);

/* target.c: regions, and the one-sided operations that peers start on them. */
enum { GET_INLINE_MAX = 4096 };
/* Bounds the replies that a target has to keep for one peer. */
enum { IN_FLIGHT_MAX = 1024 };
/* The table of peers doubles, and counts in 32 bits. */
#define NUMBERS_MAX (UINT32_C(1) << 31)
void regions_destroy(struct engine *engine);
NOINLINE bool target_on_record(struct engine *engine, struct peer *peer, struct record *record);
void target_finished(struct engine *engine, struct op *op);
void notice_polled(struct engine *engine, const struct op *notice);

static inline struct region *region_find(const struct engine *engine, weft_key key)
{
    struct index_entry *const entry = index_first(&engine->regions, (struct index_key){key, 0});
    return entry ? CONTAINER_OF(entry, struct region, by_key) : NULL;
}
