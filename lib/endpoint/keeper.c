/* The keeper thread: it sends held batches, and moves data once the caller has stayed away for a
 * tick. While the caller polls it watches nothing, or it would wake for every message. */
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "endpoint/endpoint.h"

#define FAST_TICK MILLISECOND
#define SLOW_TICK (10 * MILLISECOND)

static void nudge(struct keeper *keeper, enum pace pace, uint64_t delay)
{
    const struct itimerspec once = {.it_value = timespec_of(delay)};
    atomic_store_explicit(&keeper->pace, pace, memory_order_relaxed);
    timerfd_settime(keeper->nudge, 0, &once, NULL);
}

void keeper_publish(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    const enum pace pace = atomic_load_explicit(&keeper->pace, memory_order_relaxed);
    if (engine_holds_work(&endpoint->engine)) {
        atomic_store_explicit(&keeper->held, true, memory_order_relaxed);
        if (pace != PACE_FAST)
            nudge(keeper, PACE_FAST, FAST_TICK);
    } else if (pace >= PACE_WATCHING && !endpoint->asleep_until &&
               (pace == PACE_PARKED || endpoint->disarmed ||
                endpoint->engine.base.timers.due < keeper->due)) {
        nudge(keeper, PACE_SLOW, SLOW_TICK);
    }
}

static void schedule(weft_endpoint *endpoint, bool watch, uint64_t delay)
{
    struct keeper *const keeper = &endpoint->keeper;
    const uint64_t microseconds = delay / MICROSECOND + (delay > 0);
    const struct timeval timeout = {(time_t)(microseconds / 1000000),
                                    (suseconds_t)(microseconds % 1000000)};
    for (size_t i = 0; i < endpoint->descriptor_count; i++)
        watch ? event_add(keeper->watches[i], NULL) : event_del(keeper->watches[i]);
    delay == NEVER ? event_del(keeper->tick) : event_add(keeper->tick, &timeout);
}

/* The caller is polling. If it is in a call just now, it will see to its batches itself. */
static void stand_by(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    const bool held = atomic_exchange(&keeper->held, false);
    const enum pace before = atomic_exchange(&keeper->pace, held ? PACE_FAST : PACE_SLOW);
    if (held && lock_borrow(&endpoint->lock, false)) {
        sessions_pump(&endpoint->engine.sessions);
        endpoint_unlock(endpoint);
    }
    /* A call may have seen the fast pace just before it ended, so one more fast tick follows. */
    schedule(endpoint, false, held || before == PACE_FAST ? FAST_TICK : SLOW_TICK);
}

static void take_over(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    struct engine *const engine = &endpoint->engine;
    lock_borrow(&endpoint->lock, true);
    atomic_store(&keeper->held, false);
    if (endpoint->asleep_until) {
        atomic_store(&keeper->pace, PACE_PARKED);
        schedule(endpoint, false, NEVER);
        endpoint_unlock(endpoint);
        return;
    }
    const uint64_t now = clock_now();
    const bool idle = !engine_progress(engine, now) && providers_arm(&engine->sessions.path);
    endpoint->disarmed = !idle;
    keeper->due = engine->base.timers.due;
    /* With more to do it comes straight back, and until then needs no nudge. */
    atomic_store(&keeper->pace, idle ? PACE_WATCHING : PACE_FAST);
    if (!idle || keeper->due <= now)
        schedule(endpoint, true, 0);
    else
        schedule(endpoint, true, keeper->due == NEVER ? NEVER : keeper->due - now);
    endpoint_unlock(endpoint);
}

static void on_event(evutil_socket_t descriptor, short what, void *argument)
{
    (void)what;
    weft_endpoint *const endpoint = argument;
    struct keeper *const keeper = &endpoint->keeper;
    const uint32_t polls = atomic_load_explicit(&endpoint->polls, memory_order_relaxed);
    uint64_t expirations;
    /* A nudge that was set again meanwhile has nothing to read, and comes later. */
    if (descriptor == keeper->nudge && read(descriptor, &expirations, sizeof expirations) < 0)
        return;
    if (atomic_load(&keeper->stopping))
        event_base_loopbreak(keeper->loop);
    else if (polls != keeper->seen_polls)
        stand_by(endpoint);
    else
        take_over(endpoint);
    keeper->seen_polls = polls;
}

static void *run(void *argument)
{
    weft_endpoint *const endpoint = argument;
    schedule(endpoint, false, 0);
    event_base_dispatch(endpoint->keeper.loop);
    return NULL;
}

/* libevent ends the process if it cannot make its own pipe, so there must be room for one. */
static int create_loop(struct keeper *keeper)
{
    int room[2];
    if (pipe2(room, O_CLOEXEC) < 0)
        return errno;
    close(room[0]);
    close(room[1]);
    struct event_config *const config = event_config_new();
    if (!config)
        return ENOMEM;
    /* With so few descriptors, poll() makes it free to stop and start watching them. */
    event_config_avoid_method(config, "epoll");
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER);
    keeper->loop = event_base_new_with_config(config);
    event_config_free(config);
    return keeper->loop ? 0 : ENOMEM;
}

static struct event *create_watch(weft_endpoint *endpoint, int descriptor)
{
    return event_new(endpoint->keeper.loop, descriptor, EV_READ | EV_PERSIST, on_event, endpoint);
}

static int create_events(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    keeper->tick = evtimer_new(keeper->loop, on_event, endpoint);
    keeper->nudged = create_watch(endpoint, keeper->nudge);
    bool made = keeper->tick && keeper->nudged && event_add(keeper->nudged, NULL) == 0;
    for (size_t i = 0; i < endpoint->descriptor_count && made; i++) {
        keeper->watches[i] = create_watch(endpoint, endpoint->descriptors[i]);
        made = keeper->watches[i] != NULL;
    }
    return made ? 0 : ENOMEM;
}

int keeper_start(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    keeper->nudge = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    int error = keeper->nudge < 0 ? errno : create_loop(keeper);
    if (!error)
        error = create_events(endpoint);
    if (error)
        return fail_system("set up the keeper thread", error);
    lock_init(&endpoint->lock);
    endpoint->locking = keeper->running = true;
    error = thread_start(&keeper->thread, "weft-keeper", run, endpoint);
    if (!error)
        return WEFT_OK;
    keeper->running = false;
    return FAIL(
        WEFT_ERR_SYSTEM,
        "cannot start the keeper thread: %s. Raise the limit on threads, or set keeper=off.",
        errno_phrase(error).text);
}

static void free_event(struct event *event)
{
    if (event)
        event_free(event);
}

void keeper_stop(weft_endpoint *endpoint)
{
    struct keeper *const keeper = &endpoint->keeper;
    if (keeper->running) {
        endpoint_lock(endpoint);
        keeper->running = false;
        atomic_store(&keeper->stopping, true);
        nudge(keeper, PACE_FAST, 1);
        endpoint_unlock(endpoint);
        pthread_join(keeper->thread, NULL);
    }
    free_event(keeper->tick);
    free_event(keeper->nudged);
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        free_event(keeper->watches[i]);
    if (keeper->loop)
        event_base_free(keeper->loop);
}
