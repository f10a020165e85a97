/* The progress thread: flushes held batches, and makes progress once the program has not polled for
 * a tick. While the program polls it watches no provider, or it would wake for every message. */
#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "endpoint/endpoint.h"

#define SHORT_TICK MILLISECOND
#define LONG_TICK (10 * MILLISECOND)

static void wake_after(struct progress_thread *thread, enum thread_mode mode, uint64_t delay)
{
    const struct itimerspec once = {.it_value = timespec_of(delay)};
    atomic_store_explicit(&thread->mode, mode, memory_order_relaxed);
    timerfd_settime(thread->timer, 0, &once, NULL);
}

void progress_thread_notify(weft_endpoint *endpoint)
{
    struct progress_thread *const thread = &endpoint->thread;
    const enum thread_mode mode = atomic_load_explicit(&thread->mode, memory_order_relaxed);
    if (engine_needs_flush(endpoint->engine)) {
        atomic_store_explicit(&thread->batch_held, true, memory_order_relaxed);
        if (mode != THREAD_FLUSHING)
            wake_after(thread, THREAD_FLUSHING, SHORT_TICK);
    } else if (!endpoint->asleep_until && progress_thread_needs_notice(endpoint)) {
        wake_after(thread, THREAD_STANDBY, LONG_TICK);
    }
}

/* What the thread waits for next, besides its timerfd. */
struct wait_plan {
    bool providers;
    uint64_t until;
};

/* The program is polling. If it holds the lock, that call will flush the batch itself. */
static struct wait_plan stand_by(weft_endpoint *endpoint)
{
    struct progress_thread *const thread = &endpoint->thread;
    const bool held = atomic_exchange(&thread->batch_held, false);
    const enum thread_mode before =
        atomic_exchange(&thread->mode, held ? THREAD_FLUSHING : THREAD_STANDBY);
    thread->flushed = false;
    if (held && endpoint_try_lock(endpoint)) {
        thread->flushed = engine_needs_flush(endpoint->engine);
        engine_flush(endpoint->engine);
        endpoint_unlock(endpoint);
    }
    /* A call may just have relied on THREAD_FLUSHING, so one more short tick follows. */
    return (struct wait_plan){
        false, clock_now() + (held || before == THREAD_FLUSHING ? SHORT_TICK : LONG_TICK)};
}

static struct wait_plan take_over(weft_endpoint *endpoint)
{
    struct progress_thread *const thread = &endpoint->thread;
    struct engine *const engine = endpoint->engine;
    /* A leader that holds the lock and does not poll has been preempted. Do not wait for it. */
    if (!atomic_load_explicit(&endpoint->has_leader, memory_order_relaxed))
        endpoint_lock(endpoint);
    else if (!endpoint_try_lock(endpoint))
        return stand_by(endpoint);
    atomic_store(&thread->batch_held, false);
    if (endpoint->asleep_until) {
        atomic_store(&thread->mode, THREAD_SLEEPING);
        endpoint_unlock(endpoint);
        return (struct wait_plan){false, NEVER};
    }
    if (thread->flushed && !endpoint->leader)
        sessions_pause_batching(endpoint->sessions);
    thread->flushed = false;
    const uint64_t now = clock_now();
    const bool worked = engine_progress(engine, now);
    const bool handles = !endpoint->handling && active_is_ready(engine, true);
    if (handles)
        endpoint_run_handlers(endpoint, true);
    const bool idle = !worked && !handles && providers_arm(endpoint->providers);
    endpoint->must_rearm = !idle;
    atomic_store(&endpoint->reuses_left, 0); /* the next tick may be far off */
    thread->due = endpoint->base.timers.due;
    /* With more to do the thread returns at once, so calls need not wake it. */
    atomic_store(&thread->mode, idle ? THREAD_WATCHING : THREAD_FLUSHING);
    endpoint_unlock(endpoint);
    return (struct wait_plan){true, idle ? thread->due : now};
}

static void *run(void *argument)
{
    weft_endpoint *const endpoint = argument;
    struct wait_plan plan = {false, 0};
    uint32_t seen_polls = 0;
    for (;;) {
        uint64_t expirations;
        /* If a call has set the timerfd again since it fired, the read fails: sleep on. */
        if (endpoint_sleep(endpoint, endpoint->thread.timer, plan.providers, plan.until) &&
            read(endpoint->thread.timer, &expirations, sizeof expirations) <= 0)
            continue;
        if (atomic_load(&endpoint->thread.stopping))
            return NULL;
        const uint32_t polls = atomic_load_explicit(&endpoint->polls, memory_order_relaxed);
        atomic_fetch_add_explicit(&endpoint->thread.ticks, 1, memory_order_relaxed);
        plan = polls != seen_polls ? stand_by(endpoint) : take_over(endpoint);
        seen_polls = polls;
    }
}

int progress_thread_start(weft_endpoint *endpoint)
{
    struct progress_thread *const thread = &endpoint->thread;
    thread->timer = NEW_DESCRIPTOR(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    if (thread->timer < 0)
        return fail_system("set up the progress thread", errno);
    endpoint->locking = thread->running = true;
    const int error = thread_start(&thread->id, "weft-progress", run, endpoint);
    if (!error)
        return WEFT_OK;
    thread->running = false;
    return FAIL(
        WEFT_ERR_SYSTEM,
        "cannot start the progress thread: %s. Raise the limit on threads, or set keeper=off.",
        errno_phrase(error).text);
}

void progress_thread_stop(weft_endpoint *endpoint)
{
    struct progress_thread *const thread = &endpoint->thread;
    if (!thread->running)
        return;
    endpoint_lock(endpoint);
    thread->running = false;
    atomic_store(&thread->stopping, true);
    wake_after(thread, THREAD_FLUSHING, 1);
    endpoint_unlock(endpoint);
    pthread_join(thread->id, NULL);
}
