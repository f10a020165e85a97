/* Waiting. One thread at a time polls and hands out the events, and the others follow it. */
#include "core.h"

#include <semaphore.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 64 };

struct waiter {
    struct waiter *next;
    const Operation *operation;
    uint64_t activity;
    sem_t wakeup;
};

/* This thread's signal mask, while it is in a poll that blocks signals. A handler gets it back,
 * or the threads and processes that it starts could never be signalled. */
static _Thread_local const sigset_t *own_mask;

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int as_deadline(PyObject *timeout, void *deadline)
{
    const double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (PyErr_Occurred())
        return 0;
    if (seconds >= 0) {
        *(double *)deadline = now() + seconds;
        return 1;
    }
    raise_error(WEFT_ERR_ARGUMENT,
                PyUnicode_FromFormat("the timeout is %R. Give 0 or more seconds, or None for no "
                                     "limit.",
                                     timeout),
                WEFT_ANY_PEER, false);
    return 0;
}

int slice_ms(double deadline)
{
    const double left = (deadline - now()) * 1e3;
    return left <= 0 ? 0 : left < SLICE_MS ? (int)left + 1 : SLICE_MS;
}

/* The lock is free: closing clears the handle before it asks for the lock. */
struct call call_begin(Endpoint *endpoint)
{
    weft_endpoint *const handle = endpoint->handle;
    pthread_rwlock_rdlock(&endpoint->use);
    return (struct call){endpoint, handle, PyEval_SaveThread()};
}

void call_end(struct call call)
{
    pthread_rwlock_unlock(&call.endpoint->use);
    PyEval_RestoreThread(call.thread);
}

bool is_interrupted(void)
{
    log_flush();
    return raise_deferred() || PyErr_CheckSignals() < 0;
}

bool is_in_handler(const Endpoint *endpoint)
{
    const unsigned long thread = PyThread_get_thread_ident();
    return endpoint->poller == thread || endpoint->handler == thread;
}

void on_active_message(weft_endpoint *Py_UNUSED(handle), const weft_event *message,
                       const void *data)
{
    Endpoint *const endpoint = message->context;
    const sigset_t *const mask = own_mask;
    sigset_t blocked;
    if (mask)
        pthread_sigmask(SIG_SETMASK, mask, &blocked);
    own_mask = NULL;
    const PyGILState_STATE state = PyGILState_Ensure();
    endpoint->handler = PyThread_get_thread_ident();
    run_callback(endpoint->on_message,
                 Py_BuildValue("INIKIK", message->channel,
                               PyBytes_FromStringAndSize(data, (Py_ssize_t)message->length),
                               message->peer, message->tag, message->flags, message->value),
                 SHIELDED);
    endpoint->handler = 0;
    endpoint->activity++;
    PyGILState_Release(state);
    own_mask = mask;
    if (mask)
        pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

static void dispatch(Endpoint *endpoint, const weft_event *event, PyObject *explanation)
{
    endpoint->activity++;
    if (event->context)
        operation_complete(event->context, event, explanation);
    else if (event->kind == WEFT_EVENT_CLOSED)
        endpoint->drained = true;
    else
        run_callback(endpoint->on_event,
                     Py_BuildValue("IIKKiO", event->kind, event->peer, event->tag, event->value,
                                   event->status, explanation),
                     SHIELDED);
}

/* A signal ends the wait at once, so that a receive takes no message that comes after Ctrl-C. */
static int poll_until_signal(weft_endpoint *handle, weft_event *events, int timeout_ms)
{
    if (timeout_ms == 0)
        return weft_poll(handle, events, EVENTS_AT_ONCE, 0);
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    own_mask = &mask;
    weft_set_deadline(handle, WEFT_FOREVER, WEFT_BY_SIGNAL);
    const int count = weft_poll(handle, events, EVENTS_AT_ONCE, timeout_ms);
    weft_set_deadline(handle, WEFT_FOREVER, 0);
    own_mask = NULL;
    return count == WEFT_ERR_INTERRUPTED ? 0 : count;
}

/* If that follower is ready too, it passes the lead on in the same way. */
static void pass_lead(const Endpoint *endpoint)
{
    if (!endpoint->poller && endpoint->followers)
        sem_post(&endpoint->followers->wakeup);
}

/* This may wait for a peer, so another thread takes the events meanwhile. */
static void remove_regions(Endpoint *endpoint, const weft_key *keys, size_t count)
{
    wake_followers(endpoint);
    pass_lead(endpoint);
    for (size_t i = 0; i < count; i++)
        endpoint_remove_region(endpoint, keys[i]);
}

static bool lead(Endpoint *endpoint, int timeout_ms)
{
    weft_event events[EVENTS_AT_ONCE];
    weft_key regions[EVENTS_AT_ONCE];
    size_t region_count = 0;
    endpoint->poller = PyThread_get_thread_ident();
    const struct call call = call_begin(endpoint);
    const int count = poll_until_signal(call.handle, events, timeout_ms);
    call_end(call);
    /* Only the last can have failed. Its text is copied before any callback can replace it. */
    PyObject *const explanation =
        count > 0 && events[count - 1].status != WEFT_OK ? text_of(weft_last_error()) : NULL;
    PyErr_Clear();
    for (int i = 0; i < count; i++) {
        const Operation *const operation = events[i].context;
        if (operation && operation->region)
            regions[region_count++] = operation->region;
        dispatch(endpoint, &events[i], explanation && i == count - 1 ? explanation : Py_None);
    }
    Py_XDECREF(explanation);
    endpoint->poller = 0;
    if (region_count > 0)
        remove_regions(endpoint, regions, region_count);
    return count >= 0 || raise_last_error(count);
}

static bool is_ready(const Endpoint *endpoint, const struct waiter *waiter)
{
    if (waiter->operation)
        return waiter->operation->done;
    return endpoint->activity != waiter->activity || endpoint->drained || !endpoint->handle;
}

static void follow(Endpoint *endpoint, struct waiter *waiter, int timeout_ms)
{
    const double end = now() + timeout_ms * 1e-3;
    const struct timespec until = {(time_t)end, (long)((end - (double)(time_t)end) * 1e9)};
    sem_init(&waiter->wakeup, 0, 0);
    waiter->next = endpoint->followers;
    endpoint->followers = waiter;
    PyThreadState *const thread = PyEval_SaveThread();
    sem_clockwait(&waiter->wakeup, CLOCK_MONOTONIC, &until);
    PyEval_RestoreThread(thread);
    struct waiter **link = &endpoint->followers;
    while (*link != waiter)
        link = &(*link)->next;
    *link = waiter->next;
    sem_destroy(&waiter->wakeup);
}

void wake_followers(Endpoint *endpoint)
{
    for (struct waiter *waiter = endpoint->followers; waiter; waiter = waiter->next)
        if (is_ready(endpoint, waiter))
            sem_post(&waiter->wakeup);
}

void forget_parents_threads(Endpoint *endpoint)
{
    if ((endpoint->poller || endpoint->followers) && endpoint->process != getpid()) {
        endpoint->poller = 0;
        endpoint->followers = NULL;
    }
}

static enum outcome take_turns(Endpoint *endpoint, struct waiter *waiter, double deadline,
                               bool interruptible)
{
    for (int timeout_ms = 1; !is_ready(endpoint, waiter);) {
        if (timeout_ms == 0)
            return EXPIRED;
        timeout_ms = slice_ms(deadline);
        if (endpoint->poller || !endpoint->handle)
            follow(endpoint, waiter, timeout_ms);
        else if (lead(endpoint, timeout_ms))
            wake_followers(endpoint);
        else
            return RAISED;
        if (interruptible && is_interrupted())
            return RAISED;
    }
    return READY;
}

enum outcome progress_wait(Endpoint *endpoint, const Operation *operation, double deadline,
                           bool interruptible)
{
    struct waiter waiter = {.operation = operation, .activity = endpoint->activity};
    forget_parents_threads(endpoint);
    const enum outcome outcome = take_turns(endpoint, &waiter, deadline, interruptible);
    pass_lead(endpoint);
    return outcome;
}
