/* weft_set_deadline(): ending a thread's blocking calls at a time, by weft_wake() or by a signal.
 */
#include <poll.h>

#include "endpoint/endpoint.h"

/* A thread's value is its deadline, with the interruptions in the lowest bits. 0 is neither. */
enum { INTERRUPTIONS = WEFT_BY_WAKE | WEFT_BY_SIGNAL };
_Static_assert(sizeof(void *) == sizeof(uint64_t), "a thread's value holds a time");

static uint64_t value_of_thread(const weft_endpoint *endpoint)
{
    return endpoint->has_deadlines ? (uintptr_t)pthread_getspecific(endpoint->deadlines) : 0;
}

uint64_t deadline_of_thread(const weft_endpoint *endpoint)
{
    const uint64_t deadline = value_of_thread(endpoint) & ~(uint64_t)INTERRUPTIONS;
    return deadline ? deadline : NEVER;
}

int weft_set_deadline(weft_endpoint *endpoint, int timeout_ms, uint32_t interruptions)
{
    if (interruptions & ~(uint32_t)INTERRUPTIONS)
        return FAIL(WEFT_ERR_ARGUMENT, "the interruptions 0x%x are unknown. Use WEFT_BY_*.",
                    interruptions);
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    const uint64_t deadline = timeout_ms < 0 ? 0 : deadline_after(timeout_ms);
    const uintptr_t value = (deadline & ~(uint64_t)INTERRUPTIONS) | interruptions;
    int error = endpoint->has_deadlines ? 0 : pthread_key_create(&endpoint->deadlines, NULL);
    if (!error) {
        endpoint->has_deadlines = true;
        engine_allow_deadlines(endpoint->engine);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never used as a pointer */
        error = pthread_setspecific(endpoint->deadlines, (void *)value);
    }
    return endpoint_leave(endpoint, error ? fail_system("keep a deadline", error) : WEFT_OK);
}

struct limited_waiter {
    struct waiter waiter;
    const struct waiter *inner;
    uint32_t interruptions;
};

static bool is_ready(const weft_endpoint *endpoint, const struct waiter *waiter)
{
    const struct limited_waiter *const limited = (const struct limited_waiter *)waiter;
    return limited->inner->ready(endpoint, limited->inner) ||
           (waiter->signals && waiter->signalled) ||
           ((limited->interruptions & WEFT_BY_WAKE) && atomic_load(&endpoint->woken));
}

/* A handler that ran while the call polls would go unseen. So signals are blocked except in sleep,
 * and a call that is too busy to sleep lets them in now and then. */
static void wait_for_signals_too(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, own;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &own);
    waiter->signals = &own;
    do {
        endpoint_wait_until(endpoint, waiter, MIN(deadline, clock_now() + STOP_CHECK_INTERVAL));
        if (ppoll(NULL, 0, &(struct timespec){0}, &own) < 0)
            waiter->signalled = true;
    } while (!waiter->ready(endpoint, waiter) && clock_now() < deadline);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
}

int deadline_check(weft_endpoint *endpoint, bool signalled)
{
    if (signalled ||
        ((value_of_thread(endpoint) & WEFT_BY_WAKE) && atomic_exchange(&endpoint->woken, false)))
        return FAIL(WEFT_ERR_INTERRUPTED, "the call was interrupted by %s.",
                    signalled ? "a signal" : "weft_wake()");
    return clock_now() >= deadline_of_thread(endpoint)
               ? FAIL(WEFT_ERR_TIMEOUT, "the deadline has passed.")
               : WEFT_OK;
}

void deadline_keep_wake(weft_endpoint *endpoint, int reason)
{
    if (reason == WEFT_ERR_INTERRUPTED && (value_of_thread(endpoint) & WEFT_BY_WAKE))
        atomic_store(&endpoint->woken, true);
}

int deadline_wait(weft_endpoint *endpoint, struct waiter *waiter, uint64_t deadline)
{
    const uint64_t limit = deadline_of_thread(endpoint);
    struct limited_waiter limited = {{is_ready}, waiter, value_of_thread(endpoint) & INTERRUPTIONS};
    const bool by_wake = limited.interruptions & WEFT_BY_WAKE;
    const bool by_signal = limited.interruptions & WEFT_BY_SIGNAL;
    endpoint->waiting_polls += by_wake;
    if (by_signal)
        wait_for_signals_too(endpoint, &limited.waiter, MIN(deadline, limit));
    else
        endpoint_wait_until(endpoint, &limited.waiter, MIN(deadline, limit));
    endpoint->waiting_polls -= by_wake;
    /* A call that waits for one operation reports its end, whatever else has happened. */
    const bool signalled = by_signal && limited.waiter.signalled;
    return waiter->ready(endpoint, waiter) && (waiter->op || !signalled)
               ? WEFT_OK
               : deadline_check(endpoint, signalled);
}
