/* Serving requests. This may run on weft's progress thread while Open MPI takes no locks, so
 * it calls nothing in Open MPI except the reduction functions. */
#include "osc.h"

/* Handlers run one at a time. */
static _Alignas(64) uint8_t found[DATA_MAX], combined[DATA_MAX];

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
        lock_request(window, &window->lock, message->peer, request);
        break;
    case REQUEST_UNLOCK:
        lock_release(window, &window->lock);
        break;
    case REQUEST_GLOBAL_FOR_LOCK_ALL:
    case REQUEST_GLOBAL_FOR_EXCLUSIVE:
        lock_request(window, &window->global_lock, message->peer, request);
        break;
    case REQUEST_GLOBAL_UNLOCK:
        lock_release(window, &window->global_lock);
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
