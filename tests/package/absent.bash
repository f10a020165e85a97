# shellcheck shell=bash disable=SC2154 # package.bash sets the prefix
# What the weft in $prefix does when it was built without a library: it says what is missing.

lacks_libibverbs() {
    WEFT_PROVIDERS=verbs expect_status 1 weft bench idle
    expect_text err 'libweft-verbs.so: cannot open shared object file'
}

# needs_adapter MPIRUN_VERSION PACKAGE
needs_adapter() {
    printf '#!/bin/sh\necho "mpirun (Open MPI) %s"\n' "$1" >mpirun
    chmod +x mpirun
    PATH=$PWD:$PATH expect_status 1 weft mpi-env
    expect_text err "$2"
}

lacks_libfabric() {
    WEFT_PROVIDERS=ofi expect_status 1 weft bench idle
    expect_text err 'libweft-ofi.so: cannot open shared object file'
    needs_adapter 5.0.1 libfabric-dev
}

lacks_pmix() {
    PMIX_NAMESPACE=job PMIX_RANK=0 expect_status 1 weft bench idle
    expect_text err 'weft-pmix'
}

lacks_orte() { needs_adapter 4.1.4 libopenmpi-dev; }
