/* Looks for the files, since a package may hold only some of what was built. */
#include "parts.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft.h>

#define REINSTALL "`./dev install PREFIX` in weft's source"
#define CURE(headers, package)                                                                     \
    "Run " REINSTALL ", which needs " headers ". If weft is from a Debian package, add " package "."

const struct part parts[PARTS] = {
    [PART_VERBS] = {"verbs", "", "libweft-verbs.so", CURE("libibverbs-dev", "weft-verbs")},
    [PART_OFI] = {"ofi", "", "libweft-ofi.so", CURE("libfabric-dev", "weft-libfabric")},
    [PART_CUDA] = {"cuda", "", "libweft-cuda.so", "Install weft again: every build has this part."},
    [PART_PMIX] = {"pmix", "", "libweft-pmix.so", CURE("libpmix-dev", "weft-pmix")},
    [PART_OMPI4] = {"ompi_adapter", "/openmpi", "mca_btl_weft.so",
                    CURE("libopenmpi-dev", "weft-openmpi")},
    [PART_OMPI5] = {"ompi5_adapter", "/openmpi5", "mca_btl_weft.so",
                    "Run " REINSTALL ", with that Open MPI on the PATH and -Dompi5_headers."},
    [PART_LIBFABRIC] = {"libfabric_adapter", "/libfabric", "libweft-fi.so",
                        CURE("libfabric-dev", "weft-libfabric")},
};

bool part_locate(enum part_id id, char directory[PATH_MAX])
{
    Dl_info library;
    char resolved[PATH_MAX], file[2 * PATH_MAX];
    *directory = '\0';
    if (!dladdr(weft_version(), &library) || !realpath(library.dli_fname, resolved))
        return false;
    snprintf(directory, PATH_MAX, "%s%s", dirname(resolved), parts[id].folder);
    snprintf(file, sizeof file, "%s/%s", directory, parts[id].file);
    return access(file, R_OK) == 0;
}
