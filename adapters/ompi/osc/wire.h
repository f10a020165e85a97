/* The active messages of one-sided calls. Like ob1's, they carry addresses that only the process
 * they came from interprets, and assume one byte order. */
#pragma once

#include <stdint.h>

/* Together these keep a request within weft's default eager limit. */
enum { DATA_MAX = 24 << 10, RUNS_MAX = 256 };

enum request_kind {
    REQUEST_READ,         /* changes nothing */
    REQUEST_WRITE,        /* data: the new bytes */
    REQUEST_REDUCE,       /* data: the operands */
    REQUEST_COMPARE_SWAP, /* data: the new value, then the one to compare */
    REQUEST_FLUSH,
    REQUEST_LOCK_SHARED,
    REQUEST_LOCK_EXCLUSIVE,
    REQUEST_UNLOCK,
    REQUEST_GLOBAL_FOR_LOCK_ALL, /* these three go to rank 0 */
    REQUEST_GLOBAL_FOR_EXCLUSIVE,
    REQUEST_GLOBAL_UNLOCK,
    REQUEST_COMPLETE,
};

/* The data follows, and then the runs. The message's tag comes back in the reply. */
struct request {
    uint64_t window, origin_window;
    uint32_t origin; /* its rank */
    uint32_t length; /* bytes in all runs */
    uint16_t run_count;
    uint16_t type; /* Open MPI's id of a predefined datatype */
    uint8_t kind;  /* a request_kind */
    uint8_t op;    /* an index into `reductions` */
    uint8_t fetches;
    uint8_t wants_reply;
};
_Static_assert(sizeof(struct request) % 16 == 0, "the data must be aligned for any type");

/* `count` blocks of `length` bytes in the target's window, `stride` apart. */
struct run {
    uint64_t offset, stride;
    uint32_t length, count;
};

enum reply_kind {
    REPLY_DONE,    /* that request and all earlier ones are applied */
    REPLY_REFUSED, /* the same, but one of them named memory that is not attached */
    REPLY_LOCKED,
    REPLY_GLOBALLY_LOCKED,
    REPLY_POSTED, /* unsolicited: the target has called MPI_Win_post */
};

/* What was fetched follows. */
struct reply {
    uint64_t window;
    uint32_t target; /* its rank */
    uint32_t kind;   /* a reply_kind */
};
