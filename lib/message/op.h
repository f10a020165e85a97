/* An operation: what a call started or a peer asked for, from then until its event is polled. */
#pragma once

#include "message/message.h"
#include "session/session.h"

enum op_role {
    OP_EVENT, /* nothing but an event */
    OP_SEND,
    OP_RECEIVE,
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
    OP_FLUSH,
    OP_FLUSH_MARK,  /* a flush's place among one peer's requests */
    OP_ACTIVE_SINK, /* these four serve a peer */
    OP_BUFFER_SINK,
    OP_PUT_SINK,
    OP_GET_SOURCE,
};

/* Beside the flags of weft.h and message.h. */
enum {
    OP_DONE = 1 << 18,
    OP_SINK = 1 << 19,   /* its transfer takes chunks */
    OP_SOURCE = 1 << 20, /* its transfer has been started */
    OP_UNTOLD = 1 << 21, /* it is among the failures that a flush would report */
    OP_DIRECT = 1 << 22, /* the provider is copying it, with no help from the target */
    OP_ASKS = 1 << 23,   /* it must go as a request, since that failed */
};

struct op {
    struct ticket ticket; /* in a queue of the session, among the posted, or among the events */
    enum op_role role;
    uint32_t flags;
    struct peer *peer; /* NULL for a wildcard, and once it is done */
    char *why;
    uint64_t id; /* by which the peer refers to it, or 0 */
    weft_event event;

    struct iovec *parts; /* &part, or pooled */
    size_t part_count;
    struct iovec part;
    uint64_t length;

    union {
        struct {
            uint64_t mask;
            uint32_t shape; /* or NO_SHAPE until it is indexed */
            uint64_t stamp;
            struct index_entry entry;
        } posted;
        struct transfer transfer;
    };

    union {
        struct {
            struct list place; /* among the peer's requests, and then among the untold */
            weft_key key, local_region;
            uint64_t offset, operand, compare;
            uint64_t *found;
            weft_atomic_op atomic;
            struct op *flush; /* of a mark */
        } request;
        uint32_t marks;          /* that a flush waits for */
        struct arrival *arrival; /* that an active or buffer sink fills */
        struct region *region;   /* that a put sink or get source touches */
    };
};

/* Takes a copy of a gather list of several parts. */
NOINLINE bool op_copy_parts(struct engine *engine, struct op *op, const struct iovec *list,
                            size_t count);

/* Gives it a number by which its peer can refer to it; false without memory. */
NOINLINE bool op_enlist(struct engine *engine, struct op *op);
struct op *op_find(struct engine *engine, const struct peer *peer, uint64_t id);
void op_delist(struct engine *engine, struct op *op);

/* Prepares its transfer, of the first `length` bytes of its buffers. */
void op_prepare_transfer(struct op *op, uint64_t length, uint64_t remote_id);

/* Ends an operation, wherever it is queued. */
PRINTF(4) void op_fail(struct engine *engine, struct op *op, int status, const char *format, ...);
COLD void op_fail_memory(struct engine *engine, struct op *op);
COLD void op_fail_with_peer(struct engine *engine, struct op *op, const struct peer *peer);
/* Ends one that is in no queue, with the status that its event holds. */
NOINLINE void op_finish(struct engine *engine, struct op *op);

/* Sets this thread's last error, if it failed, and returns its status. */
int op_explain(const struct op *op);
