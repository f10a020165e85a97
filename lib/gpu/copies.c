/* Handing pieces to the GPU, and finding out when they are done.
 *
 * A timer polls for that, at once while copies keep ending, and less often the longer none does.
 * A callback in the stream would hold up the next copy, and would not come after a GPU's fault. */
#include <errno.h>
#include <stdio.h>

#include "gpu/private.h"

/* So the wait for a copy grows by at most this fraction, and by at most this time. */
enum { POLL_FRACTION = 8 };
#define POLL_INTERVAL_MAX MILLISECOND

static struct piece *copy_at(const struct list *copy_node)
{
    return CONTAINER_OF(copy_node, struct piece, copy_node);
}

static void poll_soon(struct gpu *gpu)
{
    gpu->quiet_since = NEVER;
    timer_by(&gpu->base->timers, &gpu->timer, 0);
}

static void notify(struct gpu_buffers *buffers)
{
    list_append_once(&buffers->gpu->notices, &buffers->notice_node);
    poll_soon(buffers->gpu);
}

PRINTF(3) static void fail(struct gpu_buffers *buffers, int status, const char *format, ...)
{
    va_list arguments;
    notify(buffers);
    if (buffers->status != WEFT_OK)
        return;
    buffers->status = status;
    va_start(arguments, format);
    vsnprintf(buffers->why.text, sizeof buffers->why.text, format, arguments);
    va_end(arguments);
}

/* ---- Pieces and their memory ---- */

static uint8_t *ring_take(struct ring *ring)
{
    uint8_t *const buffer = ring->free;
    if (buffer)
        memcpy(&ring->free, buffer, sizeof ring->free);
    return buffer;
}

static void unpin(struct piece *piece)
{
    struct ring *const ring = &piece->device->gpu->ring;
    if (!piece->pinned)
        return;
    memcpy(piece->pinned, &ring->free, sizeof ring->free);
    ring->free = piece->pinned;
    ring->kept -= !piece->spill;
    piece->pinned = NULL;
}

struct piece *piece_create(struct gpu_buffers *buffers, enum gpu_stream stream, uint64_t offset,
                           size_t length)
{
    struct piece *const piece = pool_take(&buffers->gpu->base->pool, sizeof *piece);
    if (!piece) {
        fail(buffers, WEFT_ERR_MEMORY, "out of memory");
        return NULL;
    }
    *piece = (struct piece){.buffers = buffers,
                            .device = buffers->location.device,
                            .stream = stream,
                            .offset = offset,
                            .length = length};
    list_init(&piece->copy_node);
    list_append(&buffers->pieces, &piece->node);
    return piece;
}

void piece_free(struct piece *piece)
{
    struct pool *const pool = &piece->device->gpu->base->pool;
    unpin(piece);
    if (piece->spill)
        pool_give(pool, piece->spill, piece->spill_size);
    if (piece->mapping)
        piece->mapping->copies--;
    list_remove(&piece->node);
    list_remove(&piece->copy_node);
    pool_give(pool, piece, sizeof *piece);
}

bool piece_spill(struct piece *piece)
{
    piece->spill_size = piece->length;
    piece->spill = pool_take(&piece->buffers->gpu->base->pool, piece->spill_size);
    if (piece->spill)
        return true;
    fail(piece->buffers, WEFT_ERR_MEMORY, "out of memory");
    piece_free(piece);
    return false;
}

/* ---- Starting ---- */

/* A gather list may have parts in host memory too. The CPU copies those at once. */
static void copy_by_cpu(struct piece *piece, struct gpu_move move)
{
    struct base *const base = piece->buffers->gpu->base;
    const bool reads = piece->stream == GPU_TO_HOST;
    const struct iovec part = {reads ? (void *)move.from : move.to, move.length};
    const enum probe probe = reads ? PROBE_READ : PROBE_WRITE;
    if (probe_parts(&base->prober, &part, move.length, probe))
        copy_bytes(move.to, move.from, move.length);
    else
        fail(piece->buffers, WEFT_ERR_BUFFER, "%s", probe_phrase(&part, probe).text);
}

static size_t list_moves(struct piece *piece, struct gpu_move moves[COPY_MOVES])
{
    struct gpu_buffers *const buffers = piece->buffers;
    uint8_t *const other = piece->stream == GPU_BETWEEN ? piece->source : piece->pinned;
    size_t count = 0;
    for (size_t done = 0, step; done < piece->length; done += step) {
        const struct iovec part = span_at(&buffers->span, piece->offset + done);
        step = MIN(part.iov_len, piece->length - done);
        const struct gpu_move move = piece->stream == GPU_TO_HOST
                                         ? (struct gpu_move){other + done, part.iov_base, step}
                                         : (struct gpu_move){part.iov_base, other + done, step};
        if (gpu_location_has(&buffers->location, buffers->span.index))
            moves[count++] = move;
        else
            copy_by_cpu(piece, move);
    }
    return count;
}

/* No mapping keeps this process's own memory, and its sender may have given up since the fetch. */
static bool source_is_freed(const struct piece *piece)
{
    struct gpu_allocation found;
    return piece->stream == GPU_BETWEEN && !piece->mapping &&
           (!gpu_driver->locate(piece->source, &found) || found.id != piece->source_id);
}

static void launch_queued(struct gpu *gpu)
{
    while (!list_empty(&gpu->queued) && gpu->in_flight_count < IN_FLIGHT_COPIES) {
        struct gpu_move moves[COPY_MOVES];
        struct piece *const piece = copy_at(gpu->queued.next);
        if (piece->spill && !(piece->pinned = ring_take(&gpu->ring)))
            return;
        if (piece->spill && piece->stream == GPU_FROM_HOST)
            copy_bytes(piece->pinned, piece->spill, piece->length);
        const size_t count = list_moves(piece, moves);
        piece->error = source_is_freed(piece)
                           ? ESTALE
                           : gpu_driver->copy(piece->device->streams, piece->stream, moves, count,
                                              &piece->event);
        piece->state = PIECE_IN_FLIGHT;
        list_append(&gpu->in_flight[piece->stream], list_shift(&gpu->queued));
        gpu->in_flight_count++;
    }
}

/* A copy from another process waits for its mapping. */
static void queue_if_mapped(struct piece *piece)
{
    struct gpu_buffers *const buffers = piece->buffers;
    const struct mapping *const mapping = piece->mapping;
    const enum mapping_state state = mapping ? atomic_load(&mapping->state) : MAPPING_OPEN;
    if (state == MAPPING_OPENING)
        return;
    if (state == MAPPING_REFUSED) {
        LOG(buffers->gpu->base, INFO, "cannot map a peer's GPU memory: %s. It is staged instead.",
            gpu_driver->explain(mapping->error));
        buffers->refused = true;
        buffers->copies--;
        notify(buffers);
        piece_free(piece);
        return;
    }
    if (mapping)
        piece->source = (uint8_t *)mapping->base + piece->mapped_at;
    list_remove(&piece->copy_node);
    list_append(&buffers->gpu->queued, &piece->copy_node);
}

void piece_start(struct piece *piece)
{
    struct gpu *const gpu = piece->buffers->gpu;
    piece->state = PIECE_QUEUED;
    piece->buffers->copies++;
    list_append(&gpu->unmapped, &piece->copy_node);
    queue_if_mapped(piece);
    launch_queued(gpu);
    poll_soon(gpu);
}

/* ---- Ending ---- */

/* After a copy between GPUs has failed, the pipeline shows which end is at fault. */
static void end_copy(struct piece *piece)
{
    struct gpu_buffers *const buffers = piece->buffers;
    piece->device->gpu->in_flight_count--;
    if (!buffers) {
        piece_free(piece);
        return;
    }
    buffers->copies--;
    notify(buffers);
    if (!piece->dropped && piece->error && piece->stream == GPU_BETWEEN)
        buffers->refused = true;
    else if (!piece->dropped && piece->error)
        fail(buffers, WEFT_ERR_BUFFER, COPY_FAILED, gpu_driver->explain(piece->error));
    if (piece->dropped || piece->stream != GPU_TO_HOST) {
        piece_free(piece);
        return;
    }
    piece->state = PIECE_HELD;
    list_remove(&piece->copy_node);
    if (piece->spill) {
        copy_bytes(piece->spill, piece->pinned, piece->length);
        unpin(piece);
    }
}

/* A device's copies in one stream end in order, so its first that goes on ends the search. */
static void reap(struct gpu *gpu)
{
    for (size_t stream = 0; stream < GPU_STREAMS; stream++) {
        const struct gpu_device *busy = NULL;
        LIST_EACH (node, &gpu->in_flight[stream]) {
            struct piece *const piece = copy_at(node);
            if (piece->device == busy)
                continue;
            if (!piece->event ||
                gpu_driver->has_ended(piece->device->streams, piece->event, &piece->error))
                end_copy(piece);
            else
                busy = piece->device;
        }
    }
    launch_queued(gpu);
}

static bool can_keep(const struct ring *ring)
{
    return ring->free && ring->kept < ring->count - ring->count / 4;
}

bool piece_pin(struct piece *piece)
{
    struct gpu *const gpu = piece->buffers->gpu;
    if (!can_keep(&gpu->ring))
        reap(gpu);
    if (!can_keep(&gpu->ring))
        return false;
    piece->pinned = ring_take(&gpu->ring);
    gpu->ring.kept++;
    return true;
}

static bool has_copies(const struct gpu *gpu)
{
    return gpu->in_flight_count > 0 || !list_empty(&gpu->unmapped) || !list_empty(&gpu->notices);
}

static void poll_copies(struct timer *timer, uint64_t now)
{
    struct gpu *const gpu = CONTAINER_OF(timer, struct gpu, timer);
    LIST_EACH (node, &gpu->unmapped)
        queue_if_mapped(copy_at(node));
    reap(gpu);
    while (!list_empty(&gpu->notices))
        gpu->changed(
            gpu->owner,
            CONTAINER_OF(list_shift(&gpu->notices), struct gpu_buffers, notice_node)->user);
    gpu->quiet_since = MIN(gpu->quiet_since, now);
    if (has_copies(gpu))
        timer_by(&gpu->base->timers, timer,
                 now + MIN((now - gpu->quiet_since) / POLL_FRACTION, POLL_INTERVAL_MAX));
}

/* ---- An operation's buffers ---- */

struct gpu_buffers *gpu_buffers_create(const struct gpu_location *location,
                                       const struct iovec *parts, void *user)
{
    struct gpu *const gpu = location->device->gpu;
    struct gpu_buffers *const buffers = pool_take(&gpu->base->pool, sizeof *buffers);
    if (!buffers)
        return NULL;
    *buffers =
        (struct gpu_buffers){.gpu = gpu, .location = *location, .span.parts = parts, .user = user};
    list_init(&buffers->pieces);
    list_init(&buffers->notice_node);
    return buffers;
}

void gpu_stop(struct gpu_buffers *buffers)
{
    LIST_EACH (node, &buffers->pieces) {
        struct piece *const piece = piece_at(node);
        piece->dropped = true;
        buffers->copies -= piece->state == PIECE_QUEUED;
        if (piece->state != PIECE_IN_FLIGHT)
            piece_free(piece);
    }
}

void gpu_buffers_destroy(struct gpu_buffers *buffers)
{
    gpu_stop(buffers);
    while (!list_empty(&buffers->pieces))
        piece_at(list_shift(&buffers->pieces))->buffers = NULL;
    list_remove(&buffers->notice_node);
    pool_give(&buffers->gpu->base->pool, buffers, sizeof *buffers);
}

bool gpu_is_busy(const struct gpu_buffers *buffers)
{
    return buffers->copies > 0 || list_linked(&buffers->notice_node);
}

int gpu_status(const struct gpu_buffers *buffers, struct phrase *why)
{
    if (buffers->status != WEFT_OK)
        *why = buffers->why;
    return buffers->status;
}

/* ---- The endpoint's state ---- */

struct gpu *gpu_create(struct base *base, void (*changed)(void *owner, void *user),
                       void (*mapping_closed)(void *owner, uint32_t sender), void *owner)
{
    struct gpu *const gpu = pool_allocate(&base->pool, sizeof *gpu);
    if (!gpu)
        return NULL;
    gpu->base = base;
    gpu->changed = changed;
    gpu->mapping_closed = mapping_closed;
    gpu->owner = owner;
    pthread_mutex_init(&gpu->setup, NULL);
    list_init(&gpu->unmapped);
    list_init(&gpu->queued);
    for (size_t stream = 0; stream < GPU_STREAMS; stream++)
        list_init(&gpu->in_flight[stream]);
    list_init(&gpu->notices);
    timer_init(&gpu->timer, poll_copies);
    mappings_init(gpu);
    return gpu;
}

void gpu_drain(struct gpu *gpu)
{
    while (gpu && has_copies(gpu)) {
        const struct timespec due = timespec_of(gpu->timer.due);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        timer_stop(&gpu->base->timers, &gpu->timer);
        poll_copies(&gpu->timer, clock_now());
    }
}

void gpu_destroy(struct gpu *gpu)
{
    if (!gpu)
        return;
    timer_stop(&gpu->base->timers, &gpu->timer);
    mappings_destroy(gpu);
    devices_close(gpu);
    pthread_mutex_destroy(&gpu->setup);
    pool_release(&gpu->base->pool, gpu, sizeof *gpu);
}
