/* The endpoint: the message layer behind a lock, the calls that wait, and the keeper thread. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/lock.h"
#include "message/message.h"
#include "path/path.h"

/* When the keeper will next look at the endpoint. */
enum pace {
    PACE_FAST,     /* in a millisecond: batches are being held */
    PACE_SLOW,     /* at its next tick: the caller is polling */
    PACE_WATCHING, /* when a provider or a timer has work: the caller is away */
    PACE_PARKED,   /* when nudged: a call is asleep, and watches for itself */
};

struct keeper {
    pthread_t thread;
    bool running;
    atomic_bool stopping;
    _Atomic enum pace pace;
    atomic_bool held; /* a call has left a batch behind since the last tick */
    bool rescued;     /* it sent a batch at the last tick */
    atomic_uint ticks;
    uint64_t due; /* while it is watching */
    int nudge;    /* a timerfd: setting it does not wake the keeper on the caller's core */
};

/* What weft_descriptor() gives out. */
struct beacon {
    int epoll;
    atomic_int signal; /* an eventfd */
    int timer;
    bool signalled;
    uint64_t timer_due;
};

/* A call that waits. One of them, the leader, moves data for all. */
struct waiter {
    bool (*ready)(const weft_endpoint *endpoint, const struct waiter *waiter);
    const struct op *op;
    uint64_t since; /* the value of a counter that it waits to see change */
    struct list place;
    sem_t turn;
    bool called;
};

/* A reading of the clock that polls in a tight loop share. */
struct reading {
    uint64_t time;
    uint64_t tick; /* the keeper's, or else the coarse clock's */
    uint32_t uses, uses_allowed;
};

struct weft_endpoint {
    struct base base;
    struct engine *engine;
    struct path *path;
    struct lock lock;
    bool locking, forked, joining;

    struct waiter *leader;
    struct list followers;
    uint64_t asleep_until; /* the leader's, or 0 */
    int alarm;             /* an eventfd that wakes it */
    atomic_bool is_led;    /* there is a leader: for the keeper, before it has the lock */
    atomic_bool woken;
    uint32_t waiting_polls; /* which have the first claim to that */
    uint32_t crowded;       /* for so many more yields, the core is taken to be shared */
    long switches;          /* how often the leader had been preempted, when last asked */
    uint32_t audience;      /* the followers, a leader that sleeps, and the beacon */

    bool handling;
    pthread_t handler_thread;
    uint64_t handled;

    atomic_uint polls; /* counts the callers' rounds of progress */
    uint64_t last_poll;
    struct reading reading;
    bool disarmed; /* the providers have made progress since everybody was last told */
    int descriptors[PROVIDERS_MAX];
    size_t descriptor_count;

    struct keeper keeper;
    struct beacon beacon;
    struct list place; /* among the process's endpoints */
};

/* endpoint.c */
COLD void endpoint_refuse(const weft_endpoint *endpoint);

/* publish.c */
/* Tells whoever sleeps on the endpoint of what the lock's holder has changed. */
NOINLINE void endpoint_publish(weft_endpoint *endpoint);

static inline void endpoint_lock(weft_endpoint *endpoint)
{
    if (LIKELY(endpoint->locking))
        lock_take(&endpoint->lock);
}

/* Whether the keeper will look soon enough without being told. */
static inline bool keeper_is_content(const weft_endpoint *endpoint)
{
    const enum pace pace = atomic_load_explicit(&endpoint->keeper.pace, memory_order_relaxed);
    if (!engine_needs_flush(endpoint->engine))
        return pace <= PACE_SLOW;
    return pace == PACE_FAST && atomic_load_explicit(&endpoint->keeper.held, memory_order_relaxed);
}

static inline void endpoint_unlock(weft_endpoint *endpoint)
{
    if (UNLIKELY(endpoint->audience || (endpoint->locking && !keeper_is_content(endpoint))))
        endpoint_publish(endpoint);
    if (LIKELY(endpoint->locking))
        lock_give(&endpoint->lock);
}

/* Every public call begins with the one and, if that succeeds, ends with the other. */
static inline int endpoint_enter(weft_endpoint *endpoint)
{
    if (!endpoint || endpoint->forked) {
        endpoint_refuse(endpoint);
        return endpoint ? WEFT_ERR_STATE : WEFT_ERR_ARGUMENT;
    }
    endpoint_lock(endpoint);
    return WEFT_OK;
}

static inline int endpoint_leave(weft_endpoint *endpoint, int result)
{
    endpoint_unlock(endpoint);
    return result;
}

/* wait.c */
/* Fails inside a handler. */
int endpoint_may_block(const weft_endpoint *endpoint);
/* Runs a bounded number of them. None may be running. */
NOINLINE void endpoint_run_handlers(weft_endpoint *endpoint, bool async_only);
/* Moves data and runs handlers once, without waiting. */
void endpoint_poll(weft_endpoint *endpoint, uint64_t now);
/* Does so until the waiter is ready or the deadline has passed. */
NOINLINE void endpoint_wait(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline);
/* Waits for an operation that was started with OP_AWAITED, frees it, and returns its status. */
int endpoint_await(weft_endpoint *endpoint, struct op *op, weft_event *event);

static inline uint64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
}

/* keeper.c. Stop it even if starting failed. */
int keeper_start(weft_endpoint *endpoint);
void keeper_stop(weft_endpoint *endpoint);
void keeper_publish(weft_endpoint *endpoint);

/* beacon.c */
void beacon_publish(weft_endpoint *endpoint);
void beacon_clear(weft_endpoint *endpoint);
void beacon_close(struct beacon *beacon);
