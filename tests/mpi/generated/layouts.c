/* Each layout twice: as the offsets of its elements, and as an MPI datatype. */
#include "buffers.h"

#include <stdlib.h>

const char *const layouts[] = {"plain",    "contiguous", "halves",   "vector",
                               "indexed",  "resized",    "backward", "struct",
                               "subarray", "absolute",   NULL};

/* INDEXED and ABSOLUTE have blocks of three elements, and each two of them change places. */
enum { BLOCK = 3 };

static int block_start(int block)
{
    return (block ^ 1) * (BLOCK + 1);
}

static int subarray_columns(int count)
{
    for (int columns = 8; columns > 1; columns--)
        if (count % columns == 0)
            return columns;
    return 1;
}

/* In extents of the element. */
static int position(enum layout layout, int count, int i)
{
    const int half = count / 2;
    switch (layout) {
    case PLAIN:
    case CONTIGUOUS:
        break;
    case HALVES: /* the second comes first in memory */
        return i < half ? count - half + 1 + i : i - half;
    case VECTOR:
        return 2 * i;
    case INDEXED:
    case ABSOLUTE:
        return block_start(i / BLOCK) + i % BLOCK;
    case RESIZED:
        return 3 * i;
    case BACKWARD:
        return -2 * i;
    case STRUCT:
        return i < half ? 2 + i : 3 + half + 2 * (i - half);
    case SUBARRAY: {
        const int columns = subarray_columns(count);
        return (1 + i / columns) * (columns + 3) + 2 + i % columns;
    }
    }
    return i;
}

void compute_offsets(struct buffer *buffer)
{
    buffer->offsets = allocate((size_t)buffer->elements * sizeof *buffer->offsets);
    for (int i = 0; i < buffer->elements; i++)
        buffer->offsets[i] =
            position(buffer->layout, buffer->elements, i) * (MPI_Aint)buffer->element->extent;
}

static void make_blocks(const struct buffer *buffer, int count, MPI_Aint base, MPI_Datatype *type)
{
    const int blocks = (count + BLOCK - 1) / BLOCK;
    int *const lengths = allocate((size_t)blocks * sizeof *lengths);
    int *const starts = allocate((size_t)blocks * sizeof *starts);
    MPI_Aint *const addresses = allocate((size_t)blocks * sizeof *addresses);
    for (int i = 0; i < blocks; i++) {
        lengths[i] = i + 1 < blocks ? BLOCK : count - i * BLOCK;
        starts[i] = block_start(i);
        addresses[i] = base + starts[i] * (MPI_Aint)buffer->element->extent;
    }
    MPI_Datatype element = element_type(buffer->element);
    if (buffer->layout == ABSOLUTE)
        CALL(MPI_Type_create_hindexed(blocks, lengths, addresses, element, type));
    else
        CALL(MPI_Type_indexed(blocks, lengths, starts, element, type));
    free(lengths);
    free(starts);
    free(addresses);
}

static void make_struct(MPI_Datatype element, MPI_Aint extent, int count, MPI_Datatype *type)
{
    const int half = count / 2;
    MPI_Datatype rest;
    CALL(MPI_Type_vector(count - half, 1, 2, element, &rest));
    CALL(MPI_Type_create_struct(2, (int[]){half, 1}, (MPI_Aint[]){2 * extent, (3 + half) * extent},
                                (MPI_Datatype[]){element, rest}, type));
    CALL(MPI_Type_free(&rest));
}

static void make_subarray(MPI_Datatype element, int count, MPI_Datatype *type)
{
    const int columns = subarray_columns(count), rows = count / columns;
    CALL(MPI_Type_create_subarray(2, (int[]){rows + 2, columns + 3}, (int[]){rows, columns},
                                  (int[]){1, 2}, MPI_ORDER_C, element, type));
}

void make_type(struct buffer *buffer, MPI_Aint base)
{
    MPI_Datatype element = element_type(buffer->element), *const type = &buffer->type;
    const MPI_Aint extent = (MPI_Aint)buffer->element->extent;
    /* No elements are one empty vector, or none of any other type. */
    const int count = buffer->elements || buffer->layout == VECTOR ? buffer->elements : 1;
    const int half = count / 2;
    buffer->count = count == buffer->elements;
    switch (buffer->layout) {
    case PLAIN:
        buffer->count = buffer->elements;
        *type = element;
        return;
    case CONTIGUOUS:
        CALL(MPI_Type_contiguous(count, element, type));
        break;
    case HALVES:
        CALL(MPI_Type_indexed(2, (int[]){half, count - half}, (int[]){count - half + 1, 0}, element,
                              type));
        break;
    case VECTOR:
        CALL(MPI_Type_vector(count, 1, 2, element, type));
        break;
    case INDEXED:
    case ABSOLUTE:
        make_blocks(buffer, count, base, type);
        break;
    case RESIZED:
        buffer->count = buffer->elements;
        CALL(MPI_Type_create_resized(element, -extent, 3 * extent, type));
        break;
    case BACKWARD:
        CALL(MPI_Type_create_hvector(count, 1, -2 * extent, element, type));
        break;
    case STRUCT:
        make_struct(element, extent, count, type);
        break;
    case SUBARRAY:
        make_subarray(element, count, type);
        break;
    }
    CALL(MPI_Type_commit(type));
}

void free_type(struct buffer *buffer)
{
    if (buffer->layout == PLAIN || buffer->type == MPI_DATATYPE_NULL)
        return;
    CALL(MPI_Type_free(&buffer->type));
    /* Reuse its memory, so that an MPI which kept no reference goes wrong. */
    MPI_Datatype other;
    CALL(MPI_Type_vector(5, 1, 7, MPI_SHORT, &other));
    CALL(MPI_Type_commit(&other));
    CALL(MPI_Type_free(&other));
}
