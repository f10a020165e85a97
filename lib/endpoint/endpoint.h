/* The endpoint: the message layer behind a lock, the calls that wait, and the progress thread. */
#pragma once

#include <semaphore.h>
#include <signal.h>

#include "base/base.h"
#include "connect/connect.h"
#include "message/message.h"
#include "session/session.h"

/* When the progress thread will next look at the endpoint. */
enum thread_mode {
    THREAD_FLUSHING, /* after a short tick: sends are being held for batching */
    THREAD_STANDBY,  /* after a long tick: the program is polling */
    THREAD_WATCHING, /* when a provider or a timer has work: the program is not polling */
    THREAD_SLEEPING, /* when it is woken: a blocking call watches the providers itself */
};

struct progress_thread {
    pthread_t id;
    bool running;
    atomic_bool stopping;
    _Atomic enum thread_mode mode;
    atomic_bool batch_held; /* a call has left a batch unsent since the last tick */
    bool flushed;           /* the thread sent such a batch at the last tick */
    atomic_uint ticks;
    uint64_t due; /* the next timer, in THREAD_WATCHING */
    int timer;    /* wakes it. A timerfd: an eventfd would preempt the caller at once. */
};

/* What weft_descriptor() returns: an epoll set of the providers' descriptors and these two. */
struct event_descriptor {
    int epoll;
    atomic_int signal; /* an eventfd */
    int timer;
    bool signalled;
    uint64_t timer_due;
};

/* A blocking call. One of them, the leader, makes progress for all. The followers sleep. */
struct waiter {
    bool (*ready)(const weft_endpoint *endpoint, const struct waiter *waiter);
    const struct op *op;
    uint64_t since; /* the value of a counter that it waits to see change */
    struct list node;
    sem_t wakeup;
    bool posted;
    const sigset_t *signals; /* if not NULL, it sleeps with this mask, and notes a handler's run */
    atomic_bool signalled;
};

struct weft_endpoint {
    struct base base;
    struct engine *engine;
    struct sessions *sessions;
    struct connector *connector;
    struct providers *providers;
    struct lock lock;
    bool locking, forked, joining, in_barrier;
    bool unusual;        /* `forked`, or detect_memory: one test keeps both off the fast path */
    bool oversubscribed; /* this host has more of the job's ranks than CPUs for them */

    struct waiter *leader;
    struct list followers;
    uint64_t asleep_until;  /* the leader's, or 0 */
    int wakeup;             /* an eventfd that wakes the leader */
    uint32_t sleepers;      /* counts followers, a sleeping leader and the event descriptor */
    atomic_bool has_leader; /* for the progress thread, before it has the lock */
    bool must_rearm;        /* the providers were polled since the sleepers were last notified */
    atomic_bool woken;      /* by weft_wake() */
    uint32_t waiting_polls; /* while there are any, only they may clear `woken` */

    uint64_t waited;    /* by all blocking calls */
    bool has_deadlines; /* some thread has set one, and so the key exists */
    pthread_key_t deadlines;

    bool handling;
    uintptr_t handler_thread;
    uint64_t handled;

    atomic_uint polls;     /* counts the program's rounds of progress */
    uint64_t now;          /* as of the last clock read: see endpoint_time() */
    _Atomic uint64_t tick; /* the same */
    uint32_t reuses;       /* of `now` */
    atomic_uint reuses_left;
    bool caught_up; /* the last poll found no direct message */
    /* Set by endpoint_note_idle(), and cleared by whoever next takes the lock. */
    _Atomic(const struct provider *) watched;
    int descriptors[PROVIDERS_MAX];
    size_t descriptor_count;

    struct progress_thread thread;
    struct event_descriptor event_descriptor;
    void (*on_close)(void *context); /* or NULL */
    void *close_context;
    struct {
        pid_t process; /* that opened it. Not every fork runs the handlers that set `forked`. */
        bool seized, gave_up;
    } exit;
    struct list node; /* among the process's endpoints */
};

/* Tells the calling thread from the others, without a call where the compiler can. */
static inline uintptr_t this_thread(void)
{
#if __GNUC__ >= 11 && (defined __x86_64__ || defined __aarch64__)
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

/* fork.c */
void endpoint_set_registered(weft_endpoint *endpoint, bool registered);
/* The list of endpoints, or NULL if its lock is taken. */
const struct list *registry_try_lock(void);
void registry_unlock(void);
void endpoint_close_descriptors(weft_endpoint *endpoint);
/* Explains that the endpoint is NULL, or the parent process's. */
COLD void endpoint_refuse(const weft_endpoint *endpoint);

/* exit.c */
void endpoint_drain_at_exit(weft_endpoint *endpoint);

/* wakeup.c: wakes the sleepers that the lock's holder has given something to do. */
NOINLINE void endpoint_notify(weft_endpoint *endpoint);

static inline void endpoint_watch(weft_endpoint *endpoint, const struct provider *provider)
{
    atomic_store_explicit(&endpoint->watched, provider, memory_order_release);
}

static inline void endpoint_lock(weft_endpoint *endpoint)
{
    if (LIKELY(endpoint->locking))
        lock_take(&endpoint->lock);
    else
        lock_mark(&endpoint->lock); /* for exit.c */
    endpoint_watch(endpoint, NULL);
}

static inline bool endpoint_try_lock(weft_endpoint *endpoint)
{
    if (!lock_try(&endpoint->lock))
        return false;
    endpoint_watch(endpoint, NULL);
    return true;
}

static inline bool progress_thread_needs_notice(const weft_endpoint *endpoint)
{
    const struct progress_thread *const thread = &endpoint->thread;
    const enum thread_mode mode = atomic_load_explicit(&thread->mode, memory_order_relaxed);
    if (!sessions_need_flush(endpoint->sessions))
        return UNLIKELY(mode > THREAD_STANDBY) &&
               (mode == THREAD_SLEEPING || endpoint->must_rearm ||
                endpoint->base.timers.due < thread->due);
    return mode != THREAD_FLUSHING ||
           !atomic_load_explicit(&thread->batch_held, memory_order_relaxed);
}

static inline void endpoint_unlock(weft_endpoint *endpoint)
{
    const bool locking = endpoint->locking;
    if (UNLIKELY(endpoint->sleepers || (locking && progress_thread_needs_notice(endpoint))))
        endpoint_notify(endpoint);
    lock_release(&endpoint->lock);
}

/* A public call begins with endpoint_enter() and, if that succeeds, ends with endpoint_leave(). */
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

/* gpu.c */
/* Like endpoint_enter(), and sets OP_GPU if some of the checked buffers are in GPU memory. */
int endpoint_enter_locating(weft_endpoint *endpoint, struct op_args *args,
                            struct gpu_location *location);
/* Unlocks the endpoint meanwhile. The caller frees `*copy`, even after an error. */
int endpoint_gather_from_gpu(weft_endpoint *endpoint, const struct op_args *args, void **copy);

/* The shortest calls test this first, so that their arguments need not outlive the test. */
static inline bool endpoint_is_unusual(const weft_endpoint *endpoint)
{
    return UNLIKELY(!endpoint || endpoint->unusual);
}

/* If this is false, endpoint_lock() does for endpoint_enter_locating(). */
static inline bool endpoint_must_locate(const weft_endpoint *endpoint, const struct op_args *args)
{
    return endpoint_is_unusual(endpoint) || UNLIKELY(args->flags & OP_HAS_REGION);
}

/* progress.c */
enum { POLLS_PER_CLOCK_READ = 64 };
/* The time to give to a poll. While all traffic is in shared memory, it may be slightly old. */
uint64_t endpoint_time(weft_endpoint *endpoint);
/* After POLLED_IDLE, and last before unlocking: lets the next polls do without the lock. */
void endpoint_note_idle(weft_endpoint *endpoint);
/* Without the lock: whether a poll would find nothing to do. If so, it counts as one. */
bool endpoint_is_idle(weft_endpoint *endpoint);
enum polled {
    POLLED_WORK,
    POLLED_NOTHING,
    POLLED_IDLE, /* nothing either, and only the direct links needed a look */
};
/* Moves data and runs handlers once, without waiting. */
enum polled endpoint_poll(weft_endpoint *endpoint, uint64_t now);
/* Runs a bounded number of handlers. None may be running already. */
NOINLINE void endpoint_run_handlers(weft_endpoint *endpoint, bool async_only);

/* wait.c */
/* Fails inside a handler. */
int endpoint_may_block(const weft_endpoint *endpoint);
/* Sleeps without the lock, on `wakeup` and maybe the providers. True if `wakeup` is readable. */
bool endpoint_sleep(const weft_endpoint *endpoint, int wakeup, bool providers, uint64_t until);
/* Makes progress until the waiter is ready or the deadline has passed. */
NOINLINE void endpoint_wait_until(weft_endpoint *endpoint, struct waiter *waiter,
                                  uint64_t deadline);
/* The same, but it fails if weft_set_deadline() has it end sooner. */
int endpoint_wait(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline);
/* The same, until something happens in the engine. */
int endpoint_await_change(weft_endpoint *endpoint, uint64_t deadline);
/* One round of waiting for a write that a peer has begun, and that could not be stopped. */
void endpoint_await_writers(weft_endpoint *endpoint);
/* Ends an operation with OP_AWAITED, and returns once its buffer is free. */
void endpoint_cancel(weft_endpoint *endpoint, struct op *op);
/* Flushes, and waits for any write to this memory that a peer has begun. */
void endpoint_reclaim(weft_endpoint *endpoint, struct iovec memory);
/* Waits for an operation that was started with OP_AWAITED, frees it, and returns its status. */
int endpoint_await(weft_endpoint *endpoint, struct op *op, weft_event *event);

/* deadline.c. endpoint_wait() on an endpoint that has deadlines. */
NOINLINE int deadline_wait(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline);
/* Fails if this thread's deadline has passed, or it has been woken or `signalled`. */
int deadline_check(weft_endpoint *endpoint, bool signalled);
/* For a call that succeeds although its wait failed for `reason`: leaves a wake to the next. */
void deadline_keep_wake(weft_endpoint *endpoint, int reason);
/* This thread's, or NEVER. */
uint64_t deadline_of_thread(const weft_endpoint *endpoint);

static inline uint64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
}

/* progress_thread.c. Stop it even if starting failed. */
int progress_thread_start(weft_endpoint *endpoint);
void progress_thread_stop(weft_endpoint *endpoint);
void progress_thread_notify(weft_endpoint *endpoint);

/* event_descriptor.c */
void event_descriptor_notify(weft_endpoint *endpoint);
NOINLINE void event_descriptor_clear(weft_endpoint *endpoint);
void event_descriptor_close(struct event_descriptor *descriptor);
