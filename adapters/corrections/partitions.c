/* Open MPI 5's part/persist makes a persistent request for each partition, and finds the partition
 * by the size of the type where it should use the extent.
 *
 * If the two differ, the call gets a copy of its type, whose name holds the address of the buffer.
 * The address of each persistent request with such a type is then scaled from size to extent. */
#include <stdint.h>
#include <stdio.h>

#include "corrections.h"

#define NAME_FORMAT "weft's partitions at %p"
enum { MAX_OBJECT_NAME = 64 }; /* as in Open MPI's mpi.h */

typedef int init_function(void *buffer, size_t parts, size_t count, void *type, int peer, int tag,
                          void *communicator, void *info, void **request);

/* mca_part_base_module_t. */
struct part {
    void *progress;
    init_function *precv_init, *psend_init;
    void *start, *pready, *parrived;
};

static struct {
    int (*type_size)(void *type, long long *size);
    int (*type_extent)(void *type, ptrdiff_t *lower_bound, ptrdiff_t *extent);
    int (*type_create)(int count, void *old, void **type);
    int (*type_commit)(void **type), (*type_free)(void **type);
    int (*set_name)(void *type, const char *name), (*get_name)(void *type, char *name, int *length);
    send_function *_Atomic *isend_init;
    receive_function *_Atomic *irecv_init;
} mpi;

static struct part persist; /* its own functions */
static send_function *_Atomic pml_isend_init;
static receive_function *_Atomic pml_irecv_init;

struct spacing {
    long long size;
    ptrdiff_t extent;
};

static struct spacing spacing_of(void *type)
{
    struct spacing spacing = {0};
    mpi.type_size(type, &spacing.size);
    mpi.type_extent(type, &(ptrdiff_t){0}, &spacing.extent);
    return spacing;
}

static void *corrected(const void *address, void *type)
{
    char name[MAX_OBJECT_NAME];
    void *buffer;
    if (mpi.get_name(type, name, &(int){0}) != 0 || sscanf(name, NAME_FORMAT, &buffer) != 1)
        return (void *)address;
    const struct spacing spacing = spacing_of(type);
    const uintptr_t index = ((uintptr_t)address - (uintptr_t)buffer) / (uintptr_t)spacing.size;
    return (void *)((uintptr_t)buffer + index * (uintptr_t)spacing.extent);
}

static int isend_init(const void *address, size_t count, void *type, int peer, int tag, int mode,
                      void *communicator, void **request)
{
    return pml_isend_init(corrected(address, type), count, type, peer, tag, mode, communicator,
                          request);
}

static int irecv_init(void *address, size_t count, void *type, int peer, int tag,
                      void *communicator, void **request)
{
    return pml_irecv_init(corrected(address, type), count, type, peer, tag, communicator, request);
}

/* Done only once it is needed, so that the persistent requests of other programs pay nothing. */
static void wrap_pml(void)
{
    send_function *const send = *mpi.isend_init;
    receive_function *const receive = *mpi.irecv_init;
    if (send != isend_init) {
        pml_isend_init = send;
        *mpi.isend_init = isend_init;
    }
    if (receive != irecv_init) {
        pml_irecv_init = receive;
        *mpi.irecv_init = irecv_init;
    }
}

static int init(init_function *original, void *buffer, size_t parts, size_t count, void *type,
                int peer, int tag, void *communicator, void *info, void **request)
{
    const struct spacing spacing = spacing_of(type);
    if (spacing.size == 0 || spacing.size == spacing.extent)
        return original(buffer, parts, count, type, peer, tag, communicator, info, request);
    char name[MAX_OBJECT_NAME];
    void *named;
    int status = mpi.type_create(1, type, &named); /* MPI_Type_dup would copy attributes */
    if (status != 0)
        return status;
    wrap_pml();
    snprintf(name, sizeof name, NAME_FORMAT, buffer);
    if ((status = mpi.type_commit(&named)) == 0 && (status = mpi.set_name(named, name)) == 0)
        status = original(buffer, parts, count, named, peer, tag, communicator, info, request);
    mpi.type_free(&named);
    return status;
}

static int psend_init(void *buffer, size_t parts, size_t count, void *type, int peer, int tag,
                      void *communicator, void *info, void **request)
{
    return init(persist.psend_init, buffer, parts, count, type, peer, tag, communicator, info,
                request);
}

static int precv_init(void *buffer, size_t parts, size_t count, void *type, int peer, int tag,
                      void *communicator, void *info, void **request)
{
    return init(persist.precv_init, buffer, parts, count, type, peer, tag, communicator, info,
                request);
}

bool correct_partitions(void)
{
    const struct import imports[] = {
        {"PMPI_Type_size_x", &mpi.type_size},       {"PMPI_Type_get_extent", &mpi.type_extent},
        {"PMPI_Type_contiguous", &mpi.type_create}, {"PMPI_Type_commit", &mpi.type_commit},
        {"PMPI_Type_free", &mpi.type_free},         {"PMPI_Type_set_name", &mpi.set_name},
        {"PMPI_Type_get_name", &mpi.get_name},      {NULL, NULL},
    };
    struct part *const module = find_symbol("ompi_part_persist");
    if (!module || module->psend_init == psend_init)
        return true;
    mpi.isend_init = find_pml_slot("mca_pml_ob1_isend_init");
    mpi.irecv_init = find_pml_slot("mca_pml_ob1_irecv_init");
    if (!is_known_series() || symbol_size(find_symbol("mca_part")) != sizeof *module ||
        !mpi.isend_init || !mpi.irecv_init || !find_symbols(imports))
        return false;
    persist = *module;
    module->psend_init = psend_init;
    module->precv_init = precv_init;
    return true;
}
