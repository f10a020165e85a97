/* Has Open MPI 5 insert the address of every process that may connect. By itself it inserts one
 * only when it first sends there, so a rank would never let in a sender that it only receives from.
 */
#include "../corrections/corrections.h"
#include "adapter.h"

typedef int add_procs_function(void **procs, size_t count);

static add_procs_function *ob1_add_procs;
static void **(*list_all_procs)(size_t *count);

/* In 5.0, a spawn, connect or accept passes a count of 0 for the other job's processes. ob1 skips
 * those that it has already. */
static int add_procs(void **procs, size_t count)
{
    void **const all = count == 0 ? list_all_procs(&count) : NULL;
    const int status = ob1_add_procs(all ? all : procs, count);
    free(all);
    return status;
}

/* Open MPI opens its endpoint before it copies ob1's table of functions, which begins with this
 * one, and before it reads the cutoff. */
bool open_mpi_insert_every_process(void)
{
    uint32_t *cutoff;
    add_procs_function **slot;
    const struct import imports[] = {
        {"ompi_add_procs_cutoff", &cutoff},
        {"mca_pml_ob1", &slot},
        {"mca_pml_ob1_add_procs", &ob1_add_procs},
        {"ompi_proc_all", &list_all_procs},
        {NULL, NULL},
    };
    if (!find_symbols(imports) || (*slot != ob1_add_procs && *slot != add_procs))
        return false;
    *cutoff = UINT32_MAX;
    *slot = add_procs;
    return true;
}
