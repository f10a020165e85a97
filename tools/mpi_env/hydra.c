/* The variables for the MPIs that Hydra launches. They run on the libfabric adapter. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_env.h"

/* MPICH and Intel MPI share a device, ch4:ofi, and its variables. */
static void use_ofi_netmod(void)
{
    use_provider();
    variable_set("FI_PROVIDER", "weft");
    /* Hydra hands the ranks' addresses around unencrypted. */
    variable_set("FI_WEFT_MPICH", "1");
    /* They ask for FI_DELIVERY_COMPLETE for the sake of their puts, which always have it. It would
     * cost each send a round trip, where MPI needs only its buffer back. */
    variable_set("FI_WEFT_INJECT_COMPLETE", "1");
    /* MPICH 4 and 5, Intel MPI 2021: an accumulate that is too long for the provider is done by the
     * target's own code, which is not atomic beside the provider's atomics on the same words. */
    variable_set("MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0");
}

/* `about` lists the options that it was configured with. Since version 4 the default is ch4. */
void use_mpich(const char *version, const char *about)
{
    char device[64] = "ch4:ofi";
    const char *const option = strstr(about, "--with-device=");
    if (option)
        (void)sscanf(option, "--with-device=%63[^' \n]", device);
    if (strtol(version, NULL, 10) < 4 || strncmp(device, "ch4", 3) != 0 ||
        (strchr(device, ':') && !strstr(device, "ofi")))
        give_up("MPICH %s%s%s is not supported. Use MPICH 4 or later with the device ch4:ofi.",
                version, option ? " with the device " : "", option ? device : "");
    use_ofi_netmod();
    variable_set("MPIR_CVAR_CH4_NETMOD", "ofi");
    /* MPICH 5.0: after a matched probe from any source, MPI_Mrecv crashes if the datatype's pieces
     * fit the provider's list of buffers, which is longer than TCP's. So it always packs. */
    variable_set("MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0");
}

void use_intel_mpi(void)
{
    use_ofi_netmod();
    variable_set("I_MPI_OFI_PROVIDER", "weft");
    /* Intel MPI 2021.17: MPI_Put crashes on a provider that chooses keys but addresses by offset.
     * Without RMA it sends messages instead, as it does on its own TCP. */
    variable_set("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0");
}
