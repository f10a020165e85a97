/* A rank that waits for the others in MPI_Init wakes every 100 µs. On a host with many more ranks
 * than CPUs, that starves the launcher and the ranks that are still starting. So it sleeps longer.
 */
#include "btl.h"

#include <ompi/runtime/mpiruntime.h>
#include <opal/runtime/opal_progress.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

static useconds_t nap;
static long sleeps; /* of the thread, after the last call */
static atomic_bool registered;

static long count_sleeps(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* Open MPI sleeps between polls only while it waits for the launcher. A wait for a message, as in
 * a spawned job, does not sleep, and is not slowed. */
static int rest(void)
{
    if (ompi_mpi_state != OMPI_MPI_STATE_INIT_STARTED) {
        startup_close();
        return 0;
    }
    if (count_sleeps() != sleeps)
        usleep(nap);
    sleeps = count_sleeps();
    return 0;
}

/* Each CPU then wakes one rank in a millisecond. */
void startup_open(void)
{
    const long ranks = (long)opal_process_info.num_local_peers + 1;
    const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    if (cpus < 1 || ranks <= cpus || ompi_mpi_state != OMPI_MPI_STATE_INIT_STARTED)
        return;
    nap = (useconds_t)(1000 * ranks / cpus);
    registered = opal_progress_register(rest) == OPAL_SUCCESS;
}

void startup_close(void)
{
    if (atomic_exchange(&registered, false))
        opal_progress_unregister(rest);
}
