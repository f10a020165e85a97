/* The variables for the MPIs that Hydra launches. They run on the libfabric adapter. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_env.h"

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
    use_provider();
    variable_set("FI_PROVIDER", "weft");
    variable_set("MPIR_CVAR_CH4_NETMOD", "ofi");
}
