/* The variables for Open MPI: weft's own components, or else the libfabric adapter. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_env.h"

static void use_components(const char *directory)
{
    variable_prepend("OMPI_MCA_mca_base_component_path", directory, ':',
                     "SYSTEM_DEFAULT:USER_DEFAULT");
    variable_set("OMPI_MCA_btl", "self,weft");
}

/* Open MPI itself tells whether the BTL was built for it: only then does it load and show weft's
 * settings. The directory reaches the shell as a variable, so that it stays text. */
static bool fits_this_mpi(const char *directory)
{
    bool ran;
    if (setenv("WEFTMPI_DIRECTORY", directory, 1) != 0)
        give_up("out of memory");
    const char *const shown =
        output_of("OMPI_MCA_mca_base_component_path=$WEFTMPI_DIRECTORY OMPI_MCA_btl=weft "
                  "ompi_info --param btl weft --parsable 2>&1",
                  &ran);
    if (ran && strstr(shown, ":btl_weft_peer_timeout:"))
        return true;
    fprintf(stderr,
            "weft mpi-env: the components in %s were built for another Open MPI, so this one can "
            "use weft only through libfabric.\n",
            directory);
    return false;
}

/* ob1 over btl/ofi. The other way, pml/cm over mtl/ofi, has these bugs in 5.0:
 *
 *   - A restarted MPI_Bsend_init takes its count of bytes for a count of elements.
 *   - MPI_Mrecv into a derived type frees its buffer without unpacking it.
 *   - MPI_Ssend never returns if its receive is truncated. */
static void use_libfabric(void)
{
    use_provider();
    /* Probing libfabric's other providers would triple MPI_Init's time. */
    variable_prepend("FI_PROVIDER", "weft", ',', "");
    variable_set("OMPI_MCA_opal_common_ofi_provider_include", "weft");
    variable_set("OMPI_MCA_btl", "self,ofi");
    /* Both messages and RDMA. In 5.0, windows abort if btl/ofi has only messages. */
    variable_set("OMPI_MCA_btl_ofi_mode", "2");
    /* 5.0: btl/ofi's atomics are always unsigned, so that max(3, -2) is -2. Short accumulates loop
     * on compare-and-swap instead. A get and a put would undo another rank's MPI_Compare_and_swap,
     * which takes no lock. */
    variable_set("OMPI_MCA_osc_rdma_acc_use_amo", "0");
    /* 5.0: by RDMA, ob1 writes a truncated message past the end of its buffer. */
    variable_set("OMPI_MCA_pml_ob1_max_rdma_per_request", "0");
    /* The provider avoids more bugs: open_mpi.c, reorder.c, endpoint_cache.c and progress.c. */
    variable_set("FI_WEFT_BTL_OFI", "1");
    /* btl/ofi asks for FI_DELIVERY_COMPLETE only for its puts, which always have it. */
    variable_set("FI_WEFT_INJECT_COMPLETE", "1");
    /* Open MPI's defaults keep too few fragments in flight to fill a batch of weft's. */
    variable_set("OMPI_MCA_pml_ob1_send_pipeline_depth", "16");
    variable_set("OMPI_MCA_btl_ofi_rd_num", "64");
}

void use_open_mpi(const char *version)
{
    char directory[PATH_MAX];
    if (strncmp(version, "4.1.", 4) == 0) {
        require_part(PART_OMPI4, directory);
        use_components(directory);
    } else if (strtol(version, NULL, 10) >= 5) {
        if (part_locate(PART_OMPI5, directory) && fits_this_mpi(directory)) {
            use_components(directory);
            /* Else mpirun passes Open MPI's path on to PMIx, which complains about each entry.
             * The colon is a list of nothing: an empty value crashes mpirun. */
            if (!getenv("PMIX_MCA_mca_base_component_path"))
                variable_set("PMIX_MCA_mca_base_component_path", ":");
        } else if (strncmp(version, "5.0.", 4) == 0) {
            use_libfabric();
        } else {
            give_up("Open MPI %s needs weft's components to be built for it, since only 5.0 can "
                    "use weft through libfabric. See \"Building the components\" in docs/mpi.md.",
                    version);
        }
        /* Otherwise only OMPI_* reaches the other hosts. */
        variable_prepend("PMIX_MCA_pmdl_ompi_include_envars", "FI_*,WEFT_*", ',', "OMPI_*,OPAL_*");
    } else {
        give_up(
            "Open MPI %s is not supported. Put the mpirun of Open MPI 4.1 or later on the PATH.",
            version);
    }
    variable_set("OMPI_MCA_pml", "ob1");
    /* These two would go around weft. */
    variable_set("OMPI_MCA_osc", "^ucx");
    variable_set("OMPI_MCA_coll_hcoll_enable", "0");
}
