/* The message layer: tagged and active messages, and one-sided operations. It never waits and takes
 * no lock; the endpoint does both. This is its only exported header. */
#pragma once

#include "base/base.h"
#include "gpu/gpu.h"

struct engine; /* one endpoint's message layer */
struct op;     /* an operation, from its start until its event is polled */
struct message;
struct peer;
struct sessions;

/* ---- The engine ---- */

/* Close it even if opening failed. `*opened` is NULL if there was no memory for it. */
int engine_open(struct base *base, struct engine **opened);
/* The session layer has the table of peers. */
struct sessions *engine_sessions(struct engine *engine);
struct gpu *engine_gpu(struct engine *engine);
/* Cancels the receives that name it, and lets its other operations finish. */
void peer_remove(struct engine *engine, weft_peer number);
/* The same, but they all end at the next flush. The peer may have been removed already. */
void peer_abort(struct engine *engine, weft_peer number);
/* Asks about the accepted peers whose WEFT_EVENT_PEER_JOINED is still queued. Those that it refuses
 * are aborted, and that event is dropped. */
void peers_screen(struct engine *engine, weft_acceptor *acceptor, void *context);
void peer_set_context(struct peer *peer, void *context);
/* Removes every peer. Each session then ends by close_timeout at the latest, unless it lingers.
 * With `announce`, an event follows the last. Fails only without memory for that. */
int engine_shutdown(struct engine *engine, bool announce);
bool engine_is_shutting_down(const struct engine *engine);
/* The first failure of a send or put since the shutdown began, with the last error set. */
int engine_shutdown_status(const struct engine *engine);
/* Only with no live peers. Takes NULL. */
void engine_close(struct engine *engine);

/* Does a bounded amount of work, and says whether there was or still is any. */
bool engine_progress(struct engine *engine, uint64_t now);
/* Sends the records that are held for batching. */
void engine_flush(struct engine *engine);
bool engine_needs_flush(const struct engine *engine);

bool engine_has_events(const struct engine *engine);
NOINLINE size_t engine_take_events(struct engine *engine, weft_event *events, size_t capacity);
/* For a poll that is about to wait: a held event of a peer's end may be due. If this returns true,
 * engine_has_events() may have changed either way. */
bool engine_review_departures(struct engine *engine);
/* Grows whenever something happens that a waiting call may care about. */
uint64_t engine_changes(const struct engine *engine);

/* Before the process exits. Whether regions or unfinished operations refer to its memory. */
bool engine_borrows_memory(const struct engine *engine);
/* Ends those, with no events. Only blocking calls go on. */
void engine_abandon(struct engine *engine);
/* Exchanges acks, and says whether the peers have all that has completed. If not, it names one that
 * needs more progress. It touches none of the program's memory. */
bool engine_drain(struct engine *engine, struct phrase *awaited);

/* For weft_describe(). */
size_t engine_count_events(const struct engine *engine);
void engine_describe_waits(const struct engine *engine, struct text *text);

/* counts.c. Sets all that this layer and those below know, for one peer or WEFT_ANY_PEER. */
void engine_tally(const struct engine *engine, weft_peer number, weft_counts *counts);

/* ---- barrier.c ---- */

void barrier_set_rank(struct engine *engine, uint32_t rank);
/* Enters the next barrier, unless the last one is unfinished, and takes any step that is due.
 * Returns 1 once all ranks have come, 0 until then, or an error. */
int barrier_test(struct engine *engine);

/* ---- Operations. A call that returns one gives NULL without memory. ---- */

/* Beside the public flags. */
enum {
    OP_ACTIVE = 1 << 16,     /* an active message */
    OP_AWAITED = 1 << 17,    /* a blocking call collects it, so it has no event */
    OP_HAS_REGION = 1 << 24, /* `region` is set */
    OP_GPU = 1 << 25,        /* so is `location`: some of its buffers are in GPU memory */
    OP_SETTLING = 1 << 26,   /* it has ended, but the GPU has yet to finish a copy: see gpu.c */
};

struct buffers {
    const struct iovec *parts;
    size_t count;
    uint64_t length;
};

/* The checked arguments of a call that starts an operation. */
struct op_args {
    struct peer *peer; /* NULL for any */
    uint32_t channel;
    uint32_t flags;
    uint64_t tag, immediate;
    struct buffers buffers;
    weft_key region; /* from the options */
    const struct gpu_location *location;
    void *context;
};

/* Finds the buffers that are in GPU memory, by their region. */
int region_locate(const struct engine *engine, const struct op_args *args,
                  struct gpu_location *location);

/* For one with OP_AWAITED. */
bool op_is_done(const struct op *op);
/* Frees one that is done, and returns its status with the last error set. `event` may be NULL. */
int op_collect(struct engine *engine, struct op *op, weft_event *event);

/* A blocking send that has completed at once leaves `*started` NULL. */
int send_start(struct engine *engine, const struct op_args *args, struct op **started);
/* Sends an active message eagerly, with no operation, or does nothing if it would have to wait. */
bool send_try(const struct op_args *args);
/* Sends a copy of an active message, with no event. */
NOINLINE int send_quietly(struct engine *engine, const struct op_args *args);

struct op *receive_start(struct engine *engine, const struct op_args *args, uint64_t mask);
NOINLINE int receive_claimed(struct engine *engine, struct op_args args, uint64_t claim);
/* Returns 1 if a message matches, 0 if none does, or an error. */
int receive_probe(struct engine *engine, const struct op_args *args, uint64_t mask,
                  weft_event *found);

/* cancel.c. Finds an operation and gives it OP_AWAITED, or sets the last error and returns NULL. */
struct op *op_seize(struct engine *engine, const void *context);
/* Ends one with OP_AWAITED. Returns the memory that a peer may have begun to write. */
struct iovec op_cancel(struct engine *engine, struct op *op);
/* Queues the event of one that was seized, and is done. */
void op_report(struct engine *engine, struct op *op);
/* From now on, blocking calls act as if they had WEFT_CANCELABLE. */
void engine_allow_deadlines(struct engine *engine);

/* ---- Active messages ---- */

struct handler {
    weft_handler *run;
    void *context;
    bool async; /* the progress thread may run it too */
};

/* An active message on its way to `run`. */
struct active_call {
    weft_handler *run;
    weft_event event;
    const void *data;
    struct message *message; /* that holds the data, if it is from active_begin() */
};

/* Sets the handler of the channel with that number. */
void active_set_handler(struct engine *engine, uint32_t number, struct handler handler);
/* Whether a message is ready for its handler. */
bool active_is_ready(const struct engine *engine, bool async_only);
/* Takes that message, if there is one. Its data is valid until active_end(). */
bool active_begin(struct engine *engine, bool async_only, struct active_call *call);
void active_end(struct engine *engine, const struct active_call *call);

/* ---- The direct path ---- */

struct link;
struct weft_message;

/* Takes a message of a direct link. Returns true if `may_handle` and it is an active message whose
 * turn it is: that stays in the link's memory, and `call` is filled in. */
bool engine_take_message(struct engine *engine, struct link *link,
                         const struct weft_message *message, bool may_handle,
                         struct active_call *call);
/* After that: whether engine_progress() has nothing to do, and no active message is queued. */
bool engine_skip_progress(struct engine *engine, uint64_t now);

/* ---- One-sided operations ---- */

struct rma_args {
    uint16_t kind; /* WEFT_EVENT_PUT, _GET or _ATOMIC */
    weft_key key;
    uint64_t offset, operand, compare;
    uint64_t *found;
    weft_atomic_op atomic;
};

int region_register(struct engine *engine, void *base, size_t length, uint32_t access,
                    const weft_memory *memory, weft_key *key);
/* For a new region in GPU memory, which then owns the dma-buf. */
void region_set_gpu(struct engine *engine, weft_key key, const struct gpu_region *gpu);
/* Whether a peer's put or get that has ended still has a copy by the GPU in this memory. */
bool engine_gpu_may_touch(const struct engine *engine, struct iovec memory);
/* Whether a peer has yet to close its mapping of a deregistered allocation, and which. */
bool engine_awaits_unmapping(const struct engine *engine, const void *address, struct phrase *peer);
/* A peer's write may yet land in `memory`: see providers_may_write(), and the calls above. */
int region_deregister(struct engine *engine, weft_key key, struct iovec *memory);
int rma_start(struct engine *engine, const struct op_args *args, const struct rma_args *rma);
struct op *rma_flush_start(struct engine *engine, const struct op_args *args);

static inline size_t atomic_width(weft_atomic_op op)
{
    return op % 2 ? sizeof(uint32_t) : sizeof(uint64_t);
}
