/* Sending requests and replies, and counting the replies that are due. */
#include "osc.h"

#include <opal/runtime/opal_progress.h>

enum { PARTS_MAX = 4 };

static const weft_options quietly = {.struct_size = sizeof quietly, .flags = WEFT_QUIET};

void window_progress(struct window *window)
{
    pthread_mutex_unlock(&window->mutex);
    opal_progress();
    pthread_mutex_lock(&window->mutex);
}

weft_peer member_peer(struct window *window, int rank)
{
    struct member *const member = &window->members[rank];
    if (OPAL_UNLIKELY(member->peer == WEFT_ANY_PEER))
        member->peer = window->peer_of(&ompi_comm_peer_lookup(window->communicator, rank)->super);
    if (OPAL_UNLIKELY(member->peer == WEFT_ANY_PEER))
        abort_job("a rank of this window does not use weft. Give every rank the same MCA "
                  "parameters.");
    return member->peer;
}

void pending_add(struct window *window, int rank)
{
    window->members[rank].pending++;
    window->pending++;
}

void pending_remove(struct window *window, int rank)
{
    window->members[rank].pending--;
    window->pending--;
}

/* A reply acknowledges all earlier requests. The first access after a flush asks for one, so that a
 * flush right after it needs no message. A request also asks after every DATA_MAX bytes, so that
 * the limit on pending replies also limits the data that weft buffers. */
static bool needs_reply(struct window *window, int rank, const struct request *request)
{
    struct member *const member = &window->members[rank];
    const bool is_first =
        request->run_count > 0 && member->unacknowledged == 0 && member->pending == 0;
    /* Nothing waits for these requests, so they must be flushed before the window is freed. */
    if (request->run_count > 0 || request->kind == REQUEST_GLOBAL_UNLOCK)
        member->unacknowledged +=
            sizeof *request + request->length + request->run_count * sizeof(struct run);
    if (request->wants_reply || request->fetches || is_first ||
        member->unacknowledged >= DATA_MAX) {
        member->unacknowledged = 0;
        pending_add(window, rank);
        return true;
    }
    if (!member->is_dirty)
        window->dirty.list[window->dirty.count++] = rank;
    member->is_dirty = true;
    return false;
}

void send_request(struct window *window, int rank, struct request request, uint64_t tag,
                  const struct iovec *parts, size_t count)
{
    struct iovec all[PARTS_MAX] = {{&request, sizeof request}};
    for (size_t i = 0; i < count; i++)
        all[1 + i] = parts[i];
    request.window = window->records[rank].window;
    request.origin_window = (uintptr_t)window;
    request.origin = (uint32_t)window->rank;
    request.wants_reply = needs_reply(window, rank, &request);
    must(weft_send_active(window->weft, member_peer(window, rank), CHANNEL_OSC_REQUESTS, tag, all,
                          1 + count, &quietly, NULL));
}

void send_reply(struct window *window, weft_peer peer, uint64_t origin_window, enum reply_kind kind,
                uint64_t tag, struct iovec data)
{
    struct reply reply = {origin_window, (uint32_t)window->rank, kind};
    const struct iovec parts[] = {{&reply, sizeof reply}, data};
    must(weft_send_active(window->weft, peer, CHANNEL_OSC_REPLIES, tag, parts,
                          1 + (data.iov_len > 0), &quietly, NULL));
}
