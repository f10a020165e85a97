/* Serving requests. This may run on weft's keeper thread beside an Open MPI that takes no locks, so
 * it calls nothing of Open MPI's but its reduction functions. */
#include "osc.h"

struct lock_waiter {
    struct lock_waiter *next;
    weft_peer peer;
    uint64_t origin_window;
    bool exclusive;
};

/* Handlers run one at a time. */
static _Alignas(64) uint8_t found[DATA_MAX], combined[DATA_MAX];

/* ---- Data ---- */

/* The runs follow data of any length, so they are not aligned. */
static struct run run_at(const uint8_t *runs, size_t index)
{
    struct run run;
    memcpy(&run, runs + index * sizeof run, sizeof run);
    return run;
}

/* Only the target knows what a dynamic window holds. The origin checks the other kinds. */
static bool is_accessible(const struct window *window, const struct request *request,
                          const uint8_t *runs)
{
    for (size_t i = 0; window->flavor == MPI_WIN_FLAVOR_DYNAMIC && i < request->run_count; i++)
        for (struct run run = run_at(runs, i); run.count > 0; run.count--, run.offset += run.stride)
            if (!is_attached(window, run.offset, run.length))
                return false;
    return true;
}

enum direction { FROM_WINDOW, INTO_WINDOW };

static void copy(const struct window *window, const struct request *request, const uint8_t *runs,
                 uint8_t *packed, enum direction direction)
{
    for (size_t i = 0; i < request->run_count; i++) {
        struct run run = run_at(runs, i);
        for (; run.count > 0; run.count--, run.offset += run.stride, packed += run.length) {
            void *const block = pointer_from((uintptr_t)window->base + run.offset);
            if (direction == INTO_WINDOW)
                memcpy(block, packed, run.length);
            else
                memcpy(packed, block, run.length);
        }
    }
}

/* Leaves the old bytes in `found`, if the request fetches them. */
static void apply(const struct window *window, const struct request *request, const uint8_t *runs)
{
    uint8_t *const data = (uint8_t *)(request + 1);
    if (request->fetches)
        copy(window, request, runs, found, FROM_WINDOW);
    if (request->kind == REQUEST_REDUCE) {
        copy(window, request, runs, combined, FROM_WINDOW);
        reduce(request, data, combined);
        copy(window, request, runs, combined, INTO_WINDOW);
    } else if (request->kind == REQUEST_WRITE ||
               (request->kind == REQUEST_COMPARE_SWAP &&
                memcmp(found, data + request->length, request->length) == 0)) {
        copy(window, request, runs, data, INTO_WINDOW);
    }
}

/* ---- Locks ---- */

/* A reader does not queue behind a waiting writer. Otherwise two ranks in MPI_Win_lock_all, which
 * locks each target at its first use, could wait for each other through a third. */
static bool try_grant(struct window *window, const struct lock_waiter *waiter)
{
    if (window->has_writer || (waiter->exclusive && window->readers > 0))
        return false;
    window->has_writer = waiter->exclusive;
    window->readers += !waiter->exclusive;
    send_reply(window, waiter->peer, waiter->origin_window, REPLY_LOCKED, 0, (struct iovec){0});
    return true;
}

static void lock(struct window *window, weft_peer peer, const struct request *request)
{
    const struct lock_waiter waiter = {NULL, peer, request->origin_window,
                                       request->kind == REQUEST_LOCK_EXCLUSIVE};
    if (try_grant(window, &waiter))
        return;
    struct lock_waiter *const queued = must_have(malloc(sizeof *queued));
    *queued = waiter;
    *window->last_waiter = queued;
    window->last_waiter = &queued->next;
}

static void unlock(struct window *window)
{
    window->readers -= !window->has_writer;
    window->has_writer = false;
    if (window->readers > 0)
        return;
    for (struct lock_waiter **link = &window->waiters; *link && !window->has_writer;) {
        struct lock_waiter *const waiter = *link;
        if (!try_grant(window, waiter)) {
            link = &waiter->next;
            continue;
        }
        *link = waiter->next;
        if (!*link)
            window->last_waiter = link;
        free(waiter);
    }
}

/* ---- The handler ---- */

void on_request(weft_endpoint *weft, const weft_event *message, const void *data)
{
    (void)weft;
    const struct request *const request = data;
    const uint8_t *const runs =
        (const uint8_t *)data + message->length - request->run_count * sizeof(struct run);
    struct window *const window = pointer_from(request->window);
    struct member *const origin = &window->members[request->origin];
    struct iovec fetched = {found, 0};
    pthread_mutex_lock(&window->mutex);
    switch ((enum request_kind)request->kind) {
    case REQUEST_READ:
    case REQUEST_WRITE:
    case REQUEST_REDUCE:
    case REQUEST_COMPARE_SWAP:
        if (!is_accessible(window, request, runs)) {
            origin->was_refused = true;
            break;
        }
        apply(window, request, runs);
        fetched.iov_len = request->fetches ? request->length : 0;
        break;
    case REQUEST_FLUSH:
        break;
    case REQUEST_LOCK_SHARED:
    case REQUEST_LOCK_EXCLUSIVE:
        lock(window, message->peer, request);
        break;
    case REQUEST_UNLOCK:
        unlock(window);
        break;
    case REQUEST_COMPLETE:
        window->completes++;
        break;
    }
    if (request->wants_reply) {
        send_reply(window, message->peer, request->origin_window,
                   origin->was_refused ? REPLY_REFUSED : REPLY_DONE, message->tag, fetched);
        origin->was_refused = false;
    }
    pthread_mutex_unlock(&window->mutex);
}
