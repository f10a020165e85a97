/* Walking MPI's datatypes a message at a time: the origin's as packed bytes, the target's as runs.
 */
#pragma once

#include "osc.h"

#include <opal/datatype/opal_convertor.h>

/* A buffer as MPI's calls name it. In a window, `address` is an offset. */
struct buffer {
    const void *address;
    int count;
    ompi_datatype_t *type;
};

static inline size_t buffer_size(struct buffer buffer)
{
    return buffer.type->super.size * (size_t)buffer.count;
}

enum convertor_use { FOR_SENDING, FOR_RECEIVING };

/* End it with OBJ_DESTRUCT. */
void convertor_open(opal_convertor_t *convertor, struct buffer buffer, enum convertor_use use);
/* Returns false unless the data is one block that the CPU can read. */
bool convertor_block(opal_convertor_t *convertor, void **block);

struct packer {
    opal_convertor_t convertor;
    const uint8_t *next; /* the packed bytes that have not been taken */
    size_t ready;        /* how many there are */
    uint8_t *staging;    /* NULL if the buffer is one block */
};

void packer_open(struct packer *packer, struct buffer buffer);
/* Makes at least `least` bytes ready. The buffer must have that many left. */
void packer_fill(struct packer *packer, size_t least);
struct iovec packer_take(struct packer *packer, size_t length);
void packer_close(struct packer *packer);

enum { BLOCKS_AT_ONCE = 32 };

struct walker {
    bool is_one_block; /* then it needs no convertor */
    opal_convertor_t convertor;
    struct iovec blocks[BLOCKS_AT_ONCE];
    uint32_t next, count;
};

void walker_open(struct walker *walker, struct buffer buffer);
/* Describes up to `most` of the next bytes, and sets the request's `length` and `run_count`. It
 * stops only at a multiple of `element` bytes, which `most` must be too. */
void walker_take(struct walker *walker, size_t most, size_t element, struct run runs[RUNS_MAX],
                 struct request *request);
void walker_close(struct walker *walker);
