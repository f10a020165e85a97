/* weft's one-sided component (osc) for Open MPI: what its files share.
 *
 * A call becomes active messages, which the target applies one at a time and in order. That alone
 * makes accumulates atomic and ordered. weft's progress thread runs the handler while the target is
 * outside MPI. Only large contiguous transfers use weft's own put and get. */
#pragma once

#include "../adapter.h"

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/win/win.h>
#include <pthread.h>

#include "wire.h"

/* What each rank tells the others when a window is made. */
struct window_record {
    uint64_t window;
    weft_key key; /* or 0, if only active messages reach it */
    uint64_t size, unit;
};

enum access {
    ACCESS_CLOSED,
    ACCESS_AWAITS_POST,
    ACCESS_AWAITS_LOCK,
    ACCESS_LOCKED,
    ACCESS_OPEN, /* with no lock to release */
};

/* Another rank of a window, or this one. */
struct member {
    weft_peer peer; /* WEFT_ANY_PEER until first used */
    enum access access;
    uint32_t pending;        /* replies, puts and gets */
    uint32_t transfers;      /* calls that still use the program's buffers */
    uint32_t unacknowledged; /* bytes sent since the last request that wanted a reply */
    uint32_t posts;          /* its MPI_Win_post calls that no access epoch has used yet */
    bool is_exclusive;       /* this rank has locked it exclusively, and holds the global lock */
    bool is_dirty;           /* it is in the window's `dirty` */
    bool was_refused;        /* this rank has refused a request from it, and not yet said so */
};

struct ranks {
    int *list;
    int count;
};

enum epoch { EPOCH_NONE, EPOCH_START, EPOCH_LOCK, EPOCH_LOCK_ALL };

struct lock {
    int holders;
    enum request_kind mode; /* of the holders */
    struct lock_waiter *waiters, **last;
};

struct window {
    ompi_osc_base_module_t module;
    weft_endpoint *weft;
    weft_peer (*peer_of)(const opal_proc_t *process);
    ompi_communicator_t *communicator;
    int rank, size, flavor;
    uint8_t *base;
    struct iovec mapping; /* of an allocated window */
    struct window_record *records;

    /* Guards the rest, and the window's memory while a request is applied. Handlers take it, so it
     * is never held across progress. */
    pthread_mutex_t mutex;
    struct member *members;

    /* As an origin. */
    enum epoch epoch;
    bool after_fence;
    bool holds_global_lock; /* in EPOCH_LOCK_ALL */
    uint64_t global_requests, global_grants;
    int locks;                   /* held in EPOCH_LOCK */
    struct ranks opened;         /* in EPOCH_START */
    struct ranks dirty;          /* those that may have unacknowledged bytes */
    uint32_t pending, transfers; /* the sums over the members */
    int error;                   /* for the next synchronization call to return */

    /* As a target. */
    bool exposed;
    int expected_completes, completes;
    struct lock lock, global_lock;
    void *attached; /* a tsearch tree */
};

static inline struct window *window_enter(ompi_win_t *win)
{
    struct window *const window = (struct window *)win->w_osc_module;
    pthread_mutex_lock(&window->mutex);
    return window;
}

static inline int window_leave(struct window *window, int result)
{
    pthread_mutex_unlock(&window->mutex);
    return result;
}

/* NOLINTBEGIN(performance-no-int-to-ptr): addresses come back from peers as numbers */
static inline void *pointer_from(uint64_t address)
{
    return (void *)(uintptr_t)address;
}
/* NOLINTEND(performance-no-int-to-ptr) */

/* Every function below needs the window's mutex, except for the handlers and *_fill_module. */

/* messages.c */
void window_progress(struct window *window);
weft_peer member_peer(struct window *window, int rank);
/* Fills in the request's origin and window. `tag` comes back in the reply. */
void send_request(struct window *window, int rank, struct request request, uint64_t tag,
                  const struct iovec *parts, size_t count);
void send_reply(struct window *window, weft_peer peer, uint64_t origin_window, enum reply_kind kind,
                uint64_t tag, struct iovec data);
void pending_add(struct window *window, int rank);
void pending_remove(struct window *window, int rank);

/* operations.c */
void operations_fill_module(ompi_osc_base_module_t *module);
weft_handler on_reply;

/* epochs.c */
void epochs_fill_module(ompi_osc_base_module_t *module);
/* Waits until the epoch lets this rank access that one. Returns an MPI error if it never will. */
int epoch_await_access(struct window *window, int rank);
int flush_everything(struct window *window);

/* target.c */
weft_handler on_request;

/* locks.c */
void lock_request(struct window *window, struct lock *lock, weft_peer peer,
                  const struct request *request);
void lock_release(struct window *window, struct lock *lock);

/* reduce.c */
/* Returns an MPI error, or fills in the request's `op` and `type`. */
int reduction_encode(MPI_Op op, const ompi_datatype_t *predefined, struct request *request);
/* Both are packed and aligned. */
void reduce(const struct request *request, const void *operands, void *values);

/* attach.c */
void attach_fill_module(ompi_osc_base_module_t *module);
bool is_attached(const struct window *window, uint64_t address, uint64_t length);
void detach_everything(struct window *window);
