/* MPI's predefined reductions on packed data, by Open MPI's own functions. */
#include "osc.h"

#include <ompi/datatype/ompi_datatype_internal.h>
#include <ompi/mca/coll/base/coll_base_functions.h>

static const MPI_Op reductions[] = {
    MPI_SUM, MPI_MAX, MPI_MIN,  MPI_PROD, MPI_LAND,   MPI_BAND,
    MPI_LOR, MPI_BOR, MPI_LXOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC,
};

/* Open MPI 4.1 and 5.0 compare MPI_OFFSET as unsigned, and 4.1 MPI_UNSIGNED_LONG as signed. */
static const ompi_datatype_t *with_right_sign(const ompi_datatype_t *type)
{
    const bool wide = type->super.size == sizeof(uint64_t);
    return wide && type == MPI_OFFSET          ? MPI_INT64_T
           : wide && type == MPI_UNSIGNED_LONG ? MPI_UINT64_T
                                               : type;
}

int reduction_encode(MPI_Op op, const ompi_datatype_t *predefined, struct request *request)
{
    for (size_t i = 0; i < sizeof reductions / sizeof(MPI_Op) && predefined; i++) {
        if (reductions[i] == op) {
            request->op = (uint8_t)i;
            request->type = (uint16_t)with_right_sign(predefined)->id;
            return MPI_SUCCESS;
        }
    }
    return MPI_ERR_OP;
}

/* A pair such as MPI_SHORT_INT is a value and an int, and is padded in memory but not when packed.
 */
struct pair_layout {
    size_t stride, index_offset;
};

static void copy_pairs(uint8_t *to, struct pair_layout to_layout, const uint8_t *from,
                       struct pair_layout from_layout, size_t value_size, size_t count)
{
    for (; count > 0; count--, to += to_layout.stride, from += from_layout.stride) {
        memcpy(to, from, value_size);
        memcpy(to + to_layout.index_offset, from + from_layout.index_offset, sizeof(int));
    }
}

/* Not MPI_Reduce_local, which counts references without a lock. */
void reduce(const struct request *request, const void *operands, void *values)
{
    /* Handlers run one at a time, and padding never doubles a pair. */
    static _Alignas(64) uint8_t padded_operands[2 * DATA_MAX], padded_values[2 * DATA_MAX];
    ompi_datatype_t *const type = (ompi_datatype_t *)ompi_datatype_basicDatatypes[request->type];
    MPI_Op op = reductions[request->op];
    const size_t size = type->super.size, count = request->length / size;
    const size_t extent = (size_t)(type->super.ub - type->super.lb);
    if (extent == size) {
        mca_coll_base_reduce_local(operands, values, (int)count, type, op, NULL);
        return;
    }
    const size_t value_size = size - sizeof(int);
    const struct pair_layout packed = {size, value_size};
    const struct pair_layout padded = {extent, (size_t)type->super.true_ub - sizeof(int)};
    copy_pairs(padded_operands, padded, operands, packed, value_size, count);
    copy_pairs(padded_values, padded, values, packed, value_size, count);
    mca_coll_base_reduce_local(padded_operands, padded_values, (int)count, type, op, NULL);
    copy_pairs(values, packed, padded_values, padded, value_size, count);
}
