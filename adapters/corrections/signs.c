/* ompi_op_init() gives MPI_OFFSET the reductions of uint64_t, so max(3, -2) is -2. In 4.1, it also
 * gives MPI_UNSIGNED_LONG those of a signed type.
 *
 * The TCP BTL hides the first in short accumulates, which it does by atomics that are always
 * signed. btl/ofi's atomics are always unsigned, so `weft mpi-env` has accumulates use the
 * reductions. */
#include <stdint.h>
#include <sys/param.h>

#include "corrections.h"

/* Returns the datatype's entry in the table of reduction types, or NULL. */
static int *reduction_type_of(const char *datatype_name)
{
    const void *const datatype = find_symbol(datatype_name);
    const void *const *const datatypes = find_symbol("ompi_datatype_basicDatatypes");
    int *const reduction_types = find_symbol("ompi_op_ddt_map");
    const size_t count = MIN(symbol_size(datatypes) / sizeof *datatypes,
                             symbol_size(reduction_types) / sizeof *reduction_types);
    for (size_t id = 0; datatype && id < count; id++)
        if (datatypes[id] == datatype)
            return &reduction_types[id];
    return NULL;
}

bool correct_signs(void)
{
    int *const offset = reduction_type_of("ompi_mpi_offset");
    int *const unsigned_long = reduction_type_of("ompi_mpi_unsigned_long");
    const int *const as_signed = reduction_type_of("ompi_mpi_int64_t");
    const int *const as_unsigned = reduction_type_of("ompi_mpi_uint64_t");
    if (!offset || !as_signed || !as_unsigned)
        return false;
    if (*offset == *as_unsigned)
        *offset = *as_signed;
    if (unsigned_long && sizeof(unsigned long) == sizeof(uint64_t))
        *unsigned_long = *as_unsigned;
    return true;
}
