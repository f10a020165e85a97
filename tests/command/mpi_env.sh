#!/usr/bin/env bash
# What `weft mpi-env` makes of each mpirun, here a stand-in that only tells its version.
source "$(dirname "$0")/tap.bash"
unset "${!OMPI_@}" "${!FI_@}" "${!MPIR_@}" "${!WEFTMPI_@}"

# pretend TEXT: a library with both adapters, under an awkward name, and an mpirun that says TEXT.
pretend() {
    lib="$PWD/it's a \$lib"
    mkdir -p bin "$lib"/{openmpi,libfabric}
    cp "$(dirname "$COMMAND")/../lib/libweft.so.1" "$lib"
    touch "$lib/openmpi/mca_btl_weft.so" "$lib/libfabric/libweft-fi.so"
    echo "$1" >version
    printf '#!/bin/sh\ncat version\n' >bin/mpirun
    chmod +x bin/mpirun
    export PATH=$PWD/bin:$PATH LD_LIBRARY_PATH=$lib
}

hydra() { printf "HYDRA build details:\n    Version:   %s\n    Configure options:  '%s'\n" "$@"; }

apply() {
    expect_status 0 weft mpi-env "$@"
    eval "$(<out)"
}

refused() {
    expect_status 1 weft mpi-env
    expect_text err "$1"
    ! eval "$(<out)" || fail "eval succeeded"
}

test_open_mpi_4_gets_the_component_once() {
    pretend 'mpirun (Open MPI) 4.1.6'
    export OMPI_MCA_mca_base_component_path=/mine
    apply
    apply
    expect_equal "$OMPI_MCA_mca_base_component_path" "$lib/openmpi:/mine"
    expect_equal "$(printenv OMPI_MCA_pml OMPI_MCA_btl | xargs)" "ob1 self,weft"
}

test_open_mpis_ways_around_weft_are_closed() {
    local version
    for version in 4.1.6 5.0.11; do
        pretend "mpirun (Open MPI) $version"
        apply
        expect_equal "$(printenv OMPI_MCA_{osc,coll_hcoll_enable} | xargs)" "^ucx 0"
    done
}

test_open_mpi_5_0_gets_the_provider() {
    pretend "mpirun (Open MPI) 5.0.11"
    apply
    expect_equal "$(printenv FI_PROVIDER_PATH)" "$lib/libfabric"
    expect_equal "$(printenv OMPI_MCA_{pml,btl} FI_PROVIDER | xargs)" "ob1 self,ofi weft"
}

# Its ompi_info shows weft's settings only if the component fits.
test_open_mpi_5_gets_the_components_that_were_built_for_it() {
    pretend 'mpirun (Open MPI) 5.0.11'
    mkdir "$lib/openmpi5"
    touch "$lib/openmpi5/mca_btl_weft.so"
    # shellcheck disable=SC2016 # for the script
    printf '#!/bin/sh\ncat "$OMPI_MCA_mca_base_component_path/mca_btl_weft.so"\n' >bin/ompi_info
    chmod +x bin/ompi_info
    apply
    expect_text err 'were built for another Open MPI'
    expect_equal "$OMPI_MCA_btl" self,ofi

    echo mca:btl:weft:param:btl_weft_peer_timeout:value:1s >"$lib/openmpi5/mca_btl_weft.so"
    apply
    expect_equal "$(<err)" ''
    expect_equal "$OMPI_MCA_btl ${OMPI_MCA_mca_base_component_path%%:*}" "self,weft $lib/openmpi5"
    expect_equal "$(env | grep -c ^FI_)" 0
}

test_unset_restores_every_variable() {
    pretend 'mpirun (Open MPI) 5.0.11'
    export OMPI_MCA_pml="it's \$(mine)"$'\n' OMPI_MCA_osc='' FI_PROVIDER_PATH=/mine
    export -p >before
    apply
    apply
    apply --unset
    export -p | diff before - || fail "the environment differs"
    apply --unset
    expect_equal "$(<out)" ''
}

test_unset_keeps_what_the_user_has_changed_since() {
    pretend 'mpirun (Open MPI) 4.1.6'
    apply
    export OMPI_MCA_btl=self,tcp
    apply --unset
    expect_equal "$(env | grep -E '^(OMPI_|WEFTMPI_)')" OMPI_MCA_btl=self,tcp
}

test_wefts_entry_leaves_a_list_that_the_user_has_extended() {
    pretend 'mpirun (Open MPI) 5.0.11'
    apply
    export FI_PROVIDER_PATH=/before:$FI_PROVIDER_PATH:/after FI_PROVIDER=$FI_PROVIDER,efa
    apply --unset
    expect_equal "$(env | grep -E '^(FI_|WEFTMPI_)' | sort | xargs)" \
        "FI_PROVIDER=efa FI_PROVIDER_PATH=/before:/after"
}

test_another_mpi_leaves_nothing_stale() {
    pretend "$(hydra 5.0.2 --with-device=ch4:ofi)"
    (apply && export -p >fresh)
    echo 'mpirun (Open MPI) 5.0.11' >version
    apply
    hydra 5.0.2 --with-device=ch4:ofi >version
    apply
    expect_equal "$(<err)" ''
    export -p | diff fresh - || fail "the environment differs"
}

test_overriding_the_users_variable_is_reported() {
    pretend 'mpirun (Open MPI) 4.1.6'
    export OMPI_MCA_pml=ucx OMPI_MCA_btl=self,weft
    apply
    expect_text err 'OMPI_MCA_pml was "ucx", and is now "ob1"'
    expect_equal "$(wc -l <err)" 1
}

test_a_refusal_changes_nothing() {
    pretend 'mpirun (Open MPI) 4.1.6'
    apply
    echo 'Other MPI' >version
    refused 'not supported'
    expect_equal "$(<out)" false
}

test_a_variables_name_cannot_become_a_command() {
    expect_status 0 env 'WEFTMPI_SET_a;b=1' 'a;b=1' 'WEFTMPI_SET_=1' "$COMMAND" mpi-env --unset
    expect_equal "$(<out)" ''
}

test_mpich_gets_the_provider() {
    pretend "$(hydra 5.0.2 --with-device=ch4:ucx,ofi)"
    apply
    expect_equal "$(printenv FI_PROVIDER_PATH)" "$lib/libfabric"
    expect_equal "$(printenv FI_PROVIDER MPIR_CVAR_CH4_{NETMOD,OFI_ENABLE_PT2PT_NOPACK} | xargs)" "weft ofi 0"
    expect_equal "$(printenv FI_WEFT_INJECT_COMPLETE MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS | xargs)" "1 0"
}

test_intel_mpi_gets_the_provider_beside_its_own() {
    pretend 'Intel(R) MPI Library for Linux* OS, Version 2021.17 Build 20251009 (id: 0345ffb)'
    export FI_PROVIDER_PATH=/intel/lib I_MPI_OFI_PROVIDER=tcp
    apply
    expect_equal "$(printenv FI_PROVIDER_PATH)" "$lib/libfabric:/intel/lib"
    expect_equal "$(printenv FI_PROVIDER I_MPI_OFI_PROVIDER MPIR_CVAR_CH4_OFI_ENABLE_RMA | xargs)" "weft weft 0"
    expect_equal "$(printenv FI_WEFT_INJECT_COMPLETE MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS | xargs)" "1 0"
}

test_an_unsupported_mpi_is_named() {
    pretend 'mpirun (Open MPI) 4.0.3'
    refused 'Open MPI 4.0.3 is not supported'
    echo 'mpirun (Open MPI) 6.0.0' >version
    refused "Open MPI 6.0.0 needs weft's components"
    hydra 4.0.2 --with-device=ch4:ucx >version
    refused 'MPICH 4.0.2 with the device ch4:ucx is not supported'
    hydra 3.3 --prefix=/usr >version
    refused 'MPICH 3.3 is not supported'
    echo 'Other MPI, Version 2021.9' >version
    refused 'not supported: "Other MPI, Version 2021.9"'
}

test_a_missing_adapter_is_named() {
    pretend 'mpirun (Open MPI) 4.1.4'
    rm "$lib/openmpi/mca_btl_weft.so"
    refused 'openmpi/mca_btl_weft.so is missing.'
    expect_text err './dev install'
}

test_a_missing_mpirun_is_reported() {
    expect_status 1 env PATH=/nonexistent "$COMMAND" mpi-env
    expect_text err 'Put the mpirun'
}

run_tests
