/* Walking datatypes with Open MPI's convertor. */
#include "layouts.h"

#include <sys/param.h>

enum { ELEMENT_BLOCKS_MAX = 2 }; /* a pair with a gap in it */

void convertor_open(opal_convertor_t *convertor, struct buffer buffer, enum convertor_use use)
{
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    if (use == FOR_SENDING)
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &buffer.type->super,
                                                 (size_t)buffer.count, buffer.address, 0,
                                                 convertor);
    else
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &buffer.type->super,
                                                 (size_t)buffer.count, buffer.address, 0,
                                                 convertor);
}

bool convertor_block(opal_convertor_t *convertor, void **block)
{
    opal_convertor_get_current_pointer(convertor, block);
    return !opal_convertor_need_buffers(convertor);
}

/* ---- The origin's data ---- */

void packer_open(struct packer *packer, struct buffer buffer)
{
    void *block;
    convertor_open(&packer->convertor, buffer, FOR_SENDING);
    const bool whole = convertor_block(&packer->convertor, &block);
    packer->staging = whole ? NULL : must_have(malloc(MIN(buffer_size(buffer), DATA_MAX)));
    packer->next = whole ? block : packer->staging;
    packer->ready = whole ? buffer_size(buffer) : 0;
}

/* Open MPI may stop packing between the two halves of a pair, so a few bytes can be left over. */
void packer_fill(struct packer *packer, size_t least)
{
    if (packer->ready >= least)
        return;
    packer->next = memmove(packer->staging, packer->next, packer->ready);
    struct iovec space = {packer->staging + packer->ready,
                          MIN(packer->convertor.local_size, DATA_MAX) - packer->ready};
    size_t packed = space.iov_len;
    if (opal_convertor_pack(&packer->convertor, &space, &(uint32_t){1}, &packed) < 0 ||
        packer->ready + packed < least)
        abort_job("Open MPI could not pack a datatype.");
    packer->ready += packed;
}

struct iovec packer_take(struct packer *packer, size_t length)
{
    const struct iovec taken = {(void *)packer->next, length};
    packer->next += length;
    packer->ready -= length;
    return taken;
}

void packer_close(struct packer *packer)
{
    free(packer->staging);
    OBJ_DESTRUCT(&packer->convertor);
}

/* ---- The target's layout ---- */

void walker_open(struct walker *walker, struct buffer buffer)
{
    walker->is_one_block = ompi_datatype_is_contiguous_memory_layout(buffer.type, buffer.count);
    walker->blocks[0] = (struct iovec){
        pointer_from((uintptr_t)buffer.address + (uint64_t)buffer.type->super.true_lb),
        buffer_size(buffer)};
    walker->next = 0;
    walker->count = walker->is_one_block;
    if (!walker->is_one_block)
        convertor_open(&walker->convertor, buffer, FOR_SENDING);
}

static struct iovec *next_block(struct walker *walker)
{
    for (;; walker->next++) {
        if (walker->next == walker->count) {
            walker->next = 0;
            walker->count = BLOCKS_AT_ONCE;
            opal_convertor_raw(&walker->convertor, walker->blocks, &walker->count, &(size_t){0});
            if (walker->count == 0)
                abort_job("Open MPI could not list the blocks of a datatype.");
        }
        if (walker->blocks[walker->next].iov_len > 0)
            return &walker->blocks[walker->next];
    }
}

static bool extend(struct run *run, uint64_t offset, uint32_t length)
{
    if (length != run->length ||
        (run->count > 1 && offset != run->offset + run->count * run->stride))
        return false;
    if (run->count++ == 1)
        run->stride = offset - run->offset;
    return true;
}

void walker_take(struct walker *walker, size_t most, size_t element, struct run runs[RUNS_MAX],
                 struct request *request)
{
    size_t taken = 0;
    uint16_t count = 0;
    while (taken < most && (count + ELEMENT_BLOCKS_MAX <= RUNS_MAX || taken % element != 0)) {
        struct iovec *const block = next_block(walker);
        const uint64_t offset = (uintptr_t)block->iov_base;
        size_t length = MIN(block->iov_len, most - taken);
        /* When the table is nearly full, start no element that it might have no room to finish. */
        if (count + ELEMENT_BLOCKS_MAX >= RUNS_MAX)
            length = MIN(length, element - taken % element);
        if (count == 0 || !extend(&runs[count - 1], offset, (uint32_t)length))
            runs[count++] = (struct run){offset, 0, (uint32_t)length, 1};
        *block = (struct iovec){pointer_from(offset + length), block->iov_len - length};
        taken += length;
    }
    request->length = (uint32_t)taken;
    request->run_count = count;
}

void walker_close(struct walker *walker)
{
    if (!walker->is_one_block)
        OBJ_DESTRUCT(&walker->convertor);
}
