/* The pipeline: buffers cross host memory in pieces, so that the GPU copies one while the network
 * moves another. A link's bytes cannot wait, so a piece that finds no pinned buffer takes pooled
 * memory, and is copied once more. */
#include "gpu/private.h"

/* As many of `length` bytes as one pinned buffer and one copy take. */
static size_t piece_length(const struct gpu_buffers *buffers, uint64_t offset, uint64_t length)
{
    struct span span = buffers->span;
    const size_t most = MIN(length, buffers->gpu->ring.size);
    size_t taken = 0;
    for (size_t moves = 0; moves < COPY_MOVES && taken < most; moves++)
        taken += span_at(&span, offset + taken).iov_len;
    return MIN(taken, most);
}

static struct piece *stage(struct gpu_buffers *buffers, enum gpu_stream stream, uint64_t offset,
                           uint64_t length, bool may_spill)
{
    struct piece *const piece =
        buffers->status == WEFT_OK
            ? piece_create(buffers, stream, offset, piece_length(buffers, offset, length))
            : NULL;
    if (!piece || piece_pin(piece))
        return piece;
    if (may_spill)
        return piece_spill(piece) ? piece : NULL;
    piece_free(piece);
    return NULL;
}

static uint8_t *data_of(const struct piece *piece)
{
    return piece->spill ? piece->spill : piece->pinned;
}

/* ---- From the GPU ---- */

size_t gpu_read_ahead(struct gpu_buffers *buffers, uint64_t from, uint64_t end, size_t most,
                      bool urgent)
{
    size_t held = 0;
    LIST_EACH (node, &buffers->pieces) {
        const struct piece *const piece = piece_at(node);
        if (piece->dropped || piece->offset + piece->length <= from)
            continue;
        from = piece->offset + piece->length;
        held++;
    }
    for (; held < most && from < end; held++) {
        struct piece *const piece =
            stage(buffers, GPU_TO_HOST, from, end - from, urgent && held < 2);
        if (!piece)
            return most;
        from += piece->length;
        piece_start(piece);
    }
    return held;
}

struct iovec gpu_staged(const struct gpu_buffers *buffers, uint64_t offset)
{
    LIST_EACH (node, &buffers->pieces) {
        const struct piece *const piece = piece_at(node);
        const uint64_t skip = offset - piece->offset;
        if (piece->state == PIECE_HELD && skip < piece->length && buffers->status == WEFT_OK)
            return (struct iovec){data_of(piece) + skip, piece->length - skip};
    }
    return (struct iovec){NULL, 0};
}

static bool is_spent(const struct piece *piece, uint64_t offset)
{
    return piece->state == PIECE_HELD && piece->offset + piece->length <= offset;
}

bool gpu_has_spent(const struct gpu_buffers *buffers, uint64_t offset)
{
    return !list_empty(&buffers->pieces) && is_spent(piece_at(buffers->pieces.next), offset);
}

void gpu_free_spent(struct gpu_buffers *buffers, uint64_t offset)
{
    while (gpu_has_spent(buffers, offset))
        piece_free(piece_at(buffers->pieces.next));
}

/* ---- To the GPU ---- */

/* Each link fills its own piece. Those are at the front of the list. */
static struct piece *being_filled(const struct gpu_buffers *buffers, uint64_t offset)
{
    LIST_EACH (node, &buffers->pieces) {
        struct piece *const piece = piece_at(node);
        if (piece->state != PIECE_HELD)
            break;
        if (piece->offset + piece->landed == offset)
            return piece;
    }
    return NULL;
}

struct iovec gpu_place(struct gpu_buffers *buffers, uint64_t offset, size_t length)
{
    struct piece *piece = being_filled(buffers, offset);
    if (!piece && (piece = stage(buffers, GPU_FROM_HOST, offset, length, true))) {
        list_remove(&piece->node);
        list_append(buffers->pieces.next, &piece->node);
    }
    return piece ? (struct iovec){data_of(piece) + piece->landed, piece->length - piece->landed}
                 : (struct iovec){NULL, length};
}

static void start_landed(struct piece *piece)
{
    piece->length = piece->landed;
    list_remove(&piece->node);
    list_append(&piece->buffers->pieces, &piece->node);
    piece_start(piece);
}

void gpu_landed(struct gpu_buffers *buffers, uint64_t offset, size_t length)
{
    struct piece *const piece = being_filled(buffers, offset);
    if (piece && (piece->landed += length) == piece->length)
        start_landed(piece);
}

void gpu_flush(struct gpu_buffers *buffers)
{
    while (!list_empty(&buffers->pieces) && piece_at(buffers->pieces.next)->state == PIECE_HELD) {
        struct piece *const piece = piece_at(buffers->pieces.next);
        (piece->landed > 0 ? start_landed : piece_free)(piece);
    }
}

void gpu_write(struct gpu_buffers *buffers, const uint8_t *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        const struct iovec place = gpu_place(buffers, done, length - done);
        if (!place.iov_base)
            return;
        copy_bytes(place.iov_base, data + done, place.iov_len);
        gpu_landed(buffers, done, place.iov_len);
        done += place.iov_len;
    }
}
