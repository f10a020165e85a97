/* What the files of the message layer share. Each calls only those that are listed before it. */
#pragma once

#include "message/message.h"
#include "session/session.h"

enum { GET_INLINE_MAX = 4096 };
enum { IN_FLIGHT_MAX = 1024 }; /* bounds the replies that a target has to keep for one peer */

enum op_role {
    OP_EVENT, /* nothing but an event */
    OP_SEND,
    OP_RECEIVE,
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
    OP_FLUSH,
    OP_FLUSH_MARK,  /* a flush's position among one peer's one-sided operations */
    OP_ACTIVE_SINK, /* these four serve a peer */
    OP_BUFFER_SINK,
    OP_PUT_SINK,
    OP_GET_SOURCE,
};

/* Beside the flags of weft.h and message.h. */
enum {
    OP_DONE = 1 << 18,
    OP_SINK = 1 << 19,       /* its transfer is set up, to receive */
    OP_SOURCE = 1 << 20,     /* or to send */
    OP_UNREPORTED = 1 << 21, /* it has failed, and the next weft_flush() says so */
    OP_OFFLOADED = 1 << 22,  /* the provider is copying it, with no help from the target */
    OP_NO_OFFLOAD = 1 << 23, /* that failed, so it must go as a request */
    OP_QUEUED = 1 << 27,     /* max_queued counts it */
    OP_LISTED = 1 << 28,     /* `by_context` is in the engine's list */
    OP_INDEXED = 1 << 29,    /* or in its index */
    OP_MATCHED = 1 << 30,    /* a receive that waits for its message's data */
    OP_TRACKED = OP_QUEUED | OP_LISTED | OP_INDEXED,
};

struct op {
    struct pending pending; /* its node also links it among the posted receives, or the events */
    enum op_role role;
    uint32_t flags;
    struct peer *peer; /* NULL for a wildcard, and once it is done */
    char *why;
    uint64_t id; /* by which the peer refers to it, or 0 */
    weft_event event;
    struct index_entry by_context; /* for weft_cancel(): see queue.c */

    struct iovec *parts; /* &part, or pooled */
    size_t part_count;
    struct iovec part;
    uint64_t length;
    weft_key local_region;   /* with OP_HAS_REGION: that is said to hold its buffers */
    struct gpu_buffers *gpu; /* with OP_GPU */

    union {
        struct {
            uint64_t mask;
            uint32_t mask_class; /* or NO_CLASS until it is indexed */
            uint64_t sequence;
            struct index_entry entry;
        } posted;
        struct transfer transfer;
    };

    void (*finish)(struct engine *engine, struct op *op); /* for roles from OP_PUT on */
    union {
        struct {
            struct list node; /* among the peer's, and then among the unreported */
            struct rma_args args;
            union {
                uint64_t flushes_before; /* that the endpoint had started */
                struct op *flush;        /* of a mark */
            };
        } rma;
        struct {
            uint64_t number; /* from 0, in the order started */
            uint32_t marks;  /* that it waits for */
        } flush;
        struct message *message; /* that an active or buffer sink fills */
        struct region *region;   /* that a put sink or get source touches */
        struct {
            uint32_t unreceived; /* whole messages of its peer */
            uint32_t arrivals;   /* the engine's, as the peer ended */
        } departure;
        struct {
            struct message *buffer; /* that its data is arriving in, or NULL */
            uint32_t arrival;
            uint8_t flags; /* of the record */
        } matched;
    };
};

/* An unexpected message's place in the matcher's index, for one class of searches. */
struct message_entry {
    struct index_entry entry;
    struct message *message; /* NULL while it is not indexed */
    struct message_entry *next;
};

/* A message that has arrived, eagerly or as an RTS. It is kept if no receive takes it at once. */
struct message {
    struct message_entry indexed; /* those for further classes are pooled */
    struct list peer_node, channel_node;
    struct channel *channel;
    uint64_t tag, length, immediate;
    uint64_t remote_id; /* of the send, if this came as an RTS */
    uint64_t claim;
    uint8_t *data; /* `small`, or pooled */
    uint8_t flags; /* its record's */
    bool incomplete;
    int8_t failure;            /* with RECORD_BUFFERED: why its sender has given it up, or 0 */
    bool hidden;               /* from wildcards */
    uint32_t arrival;          /* its place in the order of arrival; it wraps */
    union {                    /* with RECORD_BUFFERED */
        struct list room_node; /* until it has `data` */
        struct op *receive;    /* that has matched it while its data arrives, or NULL */
    };
    _Alignas(16) uint8_t small[64];
};

/* One channel of one peer. */
struct channel {
    struct flow flow;
    struct channel *next;
    struct peer *peer;
    struct list unexpected;
    struct list active, active_later; /* active messages with memory, and those behind them */
    struct list ready_node, async_node;
    uint64_t active_bytes; /* the memory of the large ones */
};

struct peer {
    struct session *session;
    struct engine *engine;
    struct channel *channels; /* the last used first */
    weft_peer number;
    bool removed;
    bool has_quiet_failure;
    bool probed;     /* since it last got a link */
    bool wants_room; /* it has given WEFT_ERR_FULL, and WEFT_EVENT_ROOM has yet to follow */
    void *context;
    uint64_t queued_bytes;
    struct list rkeys;
    uint32_t rkey_count;
    uint32_t queued;
    uint32_t ids;          /* operations that it can refer to */
    uint32_t served;       /* its puts and gets that are under way here */
    uint32_t posted;       /* receives that name it */
    uint32_t in_flight;    /* one-sided requests that it has not answered */
    struct list rma_ops;   /* all that are unfinished, in order, with the marks of flushes */
    struct list busy_node; /* while there are any */
    struct op *departure;  /* the event of its end, while that is held */
};

struct region {
    struct index_entry by_key;
    weft_key key;
    uint8_t *base;
    uint64_t length;
    uint32_t access;
    uint32_t users;
    weft_peer only_peer; /* with WEFT_ACCESS_ONE_PEER */
    struct list rkeys;
    struct gpu_region gpu;
    struct index_entry by_allocation; /* in GPU memory */
};

/* Receives that ignore the same things. A message is looked up once for each class in use. */
struct mask_class {
    uint64_t mask;
    bool any_peer;
    size_t users;
};

/* Searches for messages that ignore the same things. */
struct search_class {
    uint64_t mask;
    bool any_peer;
    struct list *last; /* the channel's messages up to this one are indexed; or the list's head */
};

/* The unexpected messages of all peers on one channel. */
struct message_queue {
    struct list messages;
    struct search_class *classes; /* NULL until a search passes over a message */
    uint32_t unindexed_searches;
};

/* Most messages match the oldest receive, and most receives the oldest message. So both are indexed
 * only once that fails. */
struct matcher {
    struct index posted;
    struct list posted_order;
    struct list *unindexed; /* the first that is not indexed, or the list's head */
    uint32_t unindexed_count;
    struct mask_class *classes;
    uint32_t class_count, class_capacity;
    uint64_t sequence;

    struct {
        size_t count;
        struct index index;
        struct pool *pool;
        uint64_t comparisons; /* of searches that the oldest message did not satisfy */
        struct message_queue channels[WEFT_CHANNELS];
    } unexpected;
};

/* Events of peers that have left or are lost, and whose messages have yet to be received. */
struct departures {
    struct list held;      /* the oldest first */
    uint32_t oldest_taken; /* the lowest `arrival` that was received since the last review */
    struct timer timer;
    struct op marker;
};

/* This rank's part in the job's barriers. */
struct barrier {
    uint32_t rank;    /* WEFT_NO_RANK until it has joined */
    uint32_t arrived; /* a bit for each child that has come to the present barrier */
    enum { BARRIER_OUTSIDE, BARRIER_GATHERING, BARRIER_REPORTED, BARRIER_RELEASED } step;
    int status; /* of the failure that rules out all further barriers */
    uint32_t failed_rank;
};

struct engine {
    struct base *base;
    struct sessions *sessions;
    struct matcher matcher;

    struct gpu *gpu;
    struct list settling;     /* operations, and events that must not overtake them */
    bool has_gpu_regions;     /* or has had */
    struct index allocations; /* from here on, see shares.c */
    struct list shares, revoked_shares, unmap_requests;

    struct slots ops, claims;
    struct index regions, rkeys;
    uint8_t key_seed[16]; /* a region's key is a keyed hash of `keys_made` */
    uint64_t keys_made;
    struct list events;
    struct list quiet_sends; /* completed, and freed at the next progress */
    struct list busy_peers, unreported;
    uint64_t flushes;           /* started so far */
    struct list ready_channels; /* whose first active message can be handled */
    struct list ready_async;    /* those of them that the progress thread may handle */
    struct handler handlers[WEFT_CHANNELS];
    uint64_t active_bytes; /* of all channels */
    uint64_t changes;

    uint64_t buffered_bytes;   /* in the buffers of buffered.c */
    struct list awaiting_room; /* messages that would be buffered, the oldest first */

    struct index by_context; /* operations that weft_cancel() may ask for */
    struct list unindexed;   /* more of them, in the order started */
    bool has_contexts, has_deadlines;
    struct barrier barrier;
    struct op *closed; /* WEFT_EVENT_CLOSED, until it is due */
    uint32_t seized;   /* operations in weft_cancel(), whose events must come before that */

    bool exiting;
    bool shutting_down;
    int shutdown_status; /* how the first send or put failed since then */
    char *shutdown_why;
    uint32_t arrivals; /* numbers messages and held departures */
    struct departures departures;
    struct timer trim_timer;
    bool worked; /* since that timer last ran */
};

static inline struct op *op_at(const struct list *node)
{
    return CONTAINER_OF(node, struct op, pending.node);
}

/* Whether its data is in weft's memory, and not the program's. */
static inline bool op_has_own_memory(const struct op *op)
{
    return op->role == OP_ACTIVE_SINK || op->role == OP_BUFFER_SINK ||
           (op->role == OP_SEND && (op->flags & WEFT_QUIET));
}

static inline bool op_is_cancelable(const struct engine *engine, const struct op *op)
{
    return (op->flags & WEFT_CANCELABLE) || ((op->flags & OP_AWAITED) && engine->has_deadlines);
}

/* Copies data to the start of its buffers. */
static inline void op_write(struct op *op, const uint8_t *data, size_t length)
{
    if (op->flags & OP_GPU)
        gpu_write(op->gpu, data, length);
    else
        scatter(op->parts, data, length);
}

/* Whether its data is short enough to go inside a record, and the CPU can copy it there. */
static inline bool op_fits_record(const struct op *op)
{
    return op->length <= session_eager_limit(op->peer->session) && !(op->flags & OP_GPU);
}

static inline struct message *message_at(const struct list *peer_node)
{
    return CONTAINER_OF(peer_node, struct message, peer_node);
}

static inline bool arrived_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static inline bool peer_is_open(const struct peer *peer)
{
    return session_state(peer->session) == SESSION_OPEN;
}

static inline struct region *region_find(const struct engine *engine, weft_key key)
{
    struct index_entry *const entry = index_first(&engine->regions, (struct index_key){key, 0});
    return entry ? CONTAINER_OF(entry, struct region, by_key) : NULL;
}

static inline bool region_holds(const struct region *region, struct iovec memory)
{
    const uintptr_t offset = (uintptr_t)memory.iov_base - (uintptr_t)region->base;
    return offset <= region->length && memory.iov_len <= region->length - offset;
}

/* channel.c. Creates it on first use; NULL without memory. */
struct channel *channel_find(struct peer *peer, uint32_t number);
/* The same for a record that has arrived: without memory, the session fails. */
struct channel *channel_for_record(struct peer *peer, uint32_t number);
void channels_destroy(struct peer *peer);

/* match.c */
bool matcher_init(struct matcher *matcher, struct pool *pool);
void matcher_destroy(struct matcher *matcher, struct pool *pool);
/* The receive's event holds the peer, channel and tag. */
void matcher_post(struct matcher *matcher, struct pool *pool, struct op *receive, uint64_t mask);
void matcher_unpost(struct matcher *matcher, struct op *receive);
/* The oldest receive of all, if that matches, or NULL. */
struct op *matcher_oldest_if(const struct matcher *matcher, weft_peer peer, uint32_t channel,
                             uint64_t tag);
/* Unposts and returns the oldest receive that matches, or NULL. */
struct op *matcher_take_receive(struct matcher *matcher, struct pool *pool, weft_peer peer,
                                uint32_t channel, uint64_t tag);
/* After the peer in some receive's event has changed. */
void matcher_reindex_receives(struct matcher *matcher);
NOINLINE void matcher_keep(struct matcher *matcher, struct message *message);
/* Puts a message back among the others, by its arrival. */
void matcher_restore(struct matcher *matcher, struct message *message);
/* From now on only a receive that names its peer matches it. */
void matcher_hide(struct matcher *matcher, struct message *message);
void matcher_drop(struct matcher *matcher, struct message *message);
/* The oldest that matches, or NULL. `named` is the channel of the named peer, or NULL for any. */
NOINLINE struct message *matcher_find_message(struct matcher *matcher, const struct channel *named,
                                              uint32_t channel, uint64_t tag, uint64_t mask);

/* queue.c */
/* Fails if max_queued allows no further operation to wait for this peer. */
int queue_admit(struct peer *peer);
/* Counts an operation that may have to wait, and lets weft_cancel() find it. */
void queue_add(struct op *op);
/* Does only the second. */
void queue_list(struct engine *engine, struct op *op);
/* Undoes both. */
NOINLINE void queue_remove(struct engine *engine, struct op *op);
/* Queues WEFT_EVENT_ROOM, if that is due. */
void queue_announce_room(struct peer *peer);
/* An operation with this context that weft_cancel() may end, or NULL. */
struct op *queue_find(struct engine *engine, const void *context);

/* op.c */
/* Sets all but its event. */
void op_init(struct op *op, enum op_role role, uint32_t flags, struct peer *peer);
struct op *op_create(struct engine *engine, enum op_role role, uint16_t kind, struct peer *peer);
/* An event about a peer, for which the memory reserve is spent if need be. */
struct op *op_create_event(struct peer *peer, uint16_t kind);
void op_free(struct engine *engine, struct op *op);
/* Without memory, these two return false. */
bool op_set_buffers(struct engine *engine, struct op *op, const struct op_args *args);
NOINLINE bool op_assign_id(struct op *op);
void op_release_id(struct op *op);
struct op *op_find(const struct peer *peer, uint64_t id);
/* Sets up a transfer of the first `length` bytes of its buffers. `end` is OP_SINK or OP_SOURCE. */
void op_init_transfer(struct op *op, uint32_t end, uint64_t length, uint64_t remote_id);
/* Has `emit` write its record, or leaves it pending on that channel. It fails if the peer is lost.
 */
void op_submit(struct op *op, uint32_t number, bool (*emit)(struct channel *, struct op *));
/* Queues the event of an operation that is in no queue and has no id. */
void op_complete(struct engine *engine, struct op *op);
/* Ends one that is in no queue, with the status that its event holds. */
NOINLINE void op_finish(struct engine *engine, struct op *op);
/* The same for a receive that has its data, which fails if the message was truncated. */
NOINLINE void op_finish_receive(struct engine *engine, struct op *receive);
/* These end an operation wherever it is queued. */
PRINTF(4) void op_fail(struct engine *engine, struct op *op, int status, const char *format, ...);
COLD void op_fail_memory(struct op *op);
COLD void op_fail_with_peer(struct op *op);
/* The other end of its transfer has failed with that status. */
COLD void op_fail_with_source(struct op *sink, int status);
/* For one that has failed: sets this thread's last error and the event's explanation. */
COLD int op_explain(struct op *op);
/* Done as events are handed out, so that none refers to the context of a peer that is removed. */
NOINLINE void events_add_contexts(const struct engine *engine, weft_event *events, size_t count);

/* shares.c */
void shares_add_region(struct engine *engine, struct region *region);
void shares_remove_region(struct engine *engine, struct region *region);
bool share_note(struct peer *peer, struct transfer *source);
bool peer_owes_unmapping(const struct peer *peer);
void shares_on_mapping_closed(void *owner, uint32_t number);
COLD bool shares_on_record(struct peer *peer, const struct record *record);
/* Starts to close the mappings between the two, at both ends. */
void shares_close(struct peer *peer);
bool shares_are_closing(const struct peer *peer);
/* Its session has ended, so no answer will come. */
void shares_end(struct peer *peer);

/* gpu.c, which also calls op.c and rendezvous.c */
/* These two need its buffers set, and fail without memory. */
bool op_set_location(struct op *op, const struct gpu_location *location);
bool op_set_gpu_region(struct op *op, const struct region *region);
/* For one that is ending. If this returns false, op_finish() is called for it again. */
COLD bool op_has_settled(struct engine *engine, struct op *op);
/* Forgets its copies, even those in flight. */
void op_leave_gpu(struct op *op);
void op_on_gpu_change(void *engine, void *user);
/* Queues an event behind those of the operations that are settling. */
void event_after_settling(struct engine *engine, struct op *event);
bool peer_awaits_gpu(const struct peer *peer);
void region_leave_gpu(struct engine *engine, struct region *region);

/* departure.c */
void departures_init(struct departures *departures);
/* Queues the event of a peer that has ended, or holds it. */
COLD void departure_announce(struct op *event);
/* While any is held: a kept message has been received, handled or dropped. */
COLD void departures_note_taken(const struct message *message);
/* Queues WEFT_EVENT_CLOSED, if it is wanted and the last peer has gone. */
void engine_announce_closed(struct engine *engine);

/* send.c */
bool send_emit(struct channel *channel, struct op *op);

/* offload.c */
/* Starts an operation that has an id as a copy by the provider, if it can be. */
bool offload_start(struct op *op);
const struct gpu_region *offload_register_region(struct peer *peer, struct transfer *transfer);
bool offload_wants_rkey(const struct op *op);
void offload_done(struct op *op, int error);
void offload_detach(struct peer *peer, bool fenced);
void rkey_send(struct peer *peer, weft_key key, struct region *region);
void rkeys_revoke(weft_key key, struct region *region);
NOINLINE bool rkey_on_record(struct peer *peer, struct record *record);

/* rma.c */
NOINLINE bool rma_emit(struct channel *channel, struct op *op);
/* Takes its marks back, and ends it. */
void rma_cancel_flush(struct engine *engine, struct op *flush);
/* Moves the unfinished ones of a peer that never had a link. */
void rma_move_all(struct peer *from, struct peer *to);
bool rma_on_reply(struct op *op, int status, uint64_t value, struct reader data);

/* rendezvous.c */
void send_reply(struct peer *peer, uint64_t id, int status, uint64_t value, struct iovec data);
/* Receives the first `length` bytes of the peer's operation `remote_id`. */
NOINLINE void rendezvous_start(struct op *sink, uint64_t length, uint64_t remote_id, bool pushed);
void rendezvous_filled(struct peer *peer, struct transfer *transfer);
COLD void rendezvous_failed(struct peer *peer, struct transfer *transfer, int status,
                            const char *why);
NOINLINE bool rendezvous_on_cts(struct peer *peer, struct record *record);
NOINLINE bool rendezvous_on_reply(struct peer *peer, struct record *record);
NOINLINE bool rendezvous_on_fin(struct peer *peer, struct record *record);

/* target.c */
void regions_deregister_all(struct engine *engine);
NOINLINE bool target_on_record(struct peer *peer, struct record *record);
/* Returns the credit of a put that notified. */
NOINLINE void target_notice_polled(struct engine *engine, const struct op *notice);

/* incoming.c */
enum credit_type message_credit_type(const struct message *message);
/* The memory that its data takes outside the struct. */
uint64_t message_footprint(const struct message *message);
/* The credit that it holds while it is kept. */
uint64_t message_held(const struct message *message);
weft_event message_event(const struct message *message, uint16_t kind);
/* Points `data` at memory for its length. */
bool message_allocate(struct engine *engine, struct message *message);
/* Describes the message in the receive's event. */
void message_match(struct op *receive, const struct message *message);
/* The same, and moves the data. `data` is ignored for an RTS. */
void message_deliver(struct engine *engine, struct op *receive, const struct message *message,
                     const uint8_t *data);
/* Notes that a receive has to wait for its data, which may be arriving in a `buffer`. */
void message_await(struct op *receive, const struct message *message, struct message *buffer);
/* Returns its credit. It must have left its channel's queues. */
void message_release(struct message *message);
void message_free(struct engine *engine, struct message *message);
/* Releases and frees it, and tells a sender that still waits for a CTS that none will come. */
void message_discard(struct message *message, int status);

/* active.c */
void active_arrived(struct message *message);
/* Readies the call for a message that is still in its link's memory, unless it has to wait. */
bool active_begin_in_place(const struct engine *engine, struct peer *peer,
                           const struct record *record, struct active_call *call);
/* Drops one whose data has not been asked for. */
void active_withdraw(struct message *message);
/* Drops the messages that can no longer be completed, or all. */
void active_drop(struct channel *channel, bool all);

/* buffered.c */
bool message_is_buffered(const struct message *message);
NOINLINE void buffered_arrived(struct message *message, bool pushed);
/* Buffers all of the peer's tagged messages that wait here as an RTS. */
NOINLINE void buffered_requested(struct peer *peer, bool synchronous_too);
/* These two take one that has left the matcher, and free it once its data has stopped arriving. */
NOINLINE void buffered_receive(struct op *receive, struct message *message);
NOINLINE void buffered_discard(struct message *message);

/* receive.c */
void receive_unpost(struct engine *engine, struct op *receive);
/* Fails the receives that name `peer`, or with NULL all. */
void receives_fail(struct engine *engine, const struct peer *peer, int status, const char *why);
/* Has a posted receive take an unexpected message, if one matches. */
void receive_retry(struct engine *engine, struct op *receive);
/* Gives a message that a canceled receive had matched to the next receive. */
void receive_hand_on(struct engine *engine, struct message *message);
/* Discards one that is unexpected. */
void receive_discard(struct engine *engine, struct message *message);
/* Discards the peer's unexpected and claimed messages. */
void receives_forget_peer(struct peer *peer);

/* cancel.c */
NOINLINE bool cancel_on_record(struct peer *peer, struct record *record);

/* barrier.c */
NOINLINE bool barrier_on_record(struct peer *peer, struct record *record);
void barrier_on_attached(struct peer *peer);

/* merge.c */
COLD void peer_merge(struct peer *alias, struct peer *known);

/* dispatch.c and peer.c: the session layer's calls. */
/* The fast path: delivers an eager message that has no flags and matches the oldest receive.
 * For any other record it does nothing, and returns false. */
bool dispatch_expected(struct peer *peer, const struct record *record);
/* The record comes by value, so that the caller's can stay in registers. */
NOINLINE bool dispatch_record(struct peer *peer, struct record record);
bool dispatch_records(struct peer *peer, const uint8_t *bytes, size_t length);
extern const struct session_events peer_events;
