# shellcheck shell=bash disable=SC2154,SC2034 # It shares variables with scripts/conformance.
# Runs an MPI job on Sluice, and after a failure on other transports, to find whose fault it is.

# settings_for_own MPI: its shared memory, and TCP between the guests or to a spawned job.
settings_for_own() {
    local memory=sm
    [[ $1 != openmpi4 ]] || memory=vader
    [[ $1 != intel ]] || echo "FI_PROVIDER_PATH=$(mpi_prefix intel)/lib"
    printf '%s\n' OMPI_MCA_pml=ob1 "OMPI_MCA_btl=self,$memory,tcp" UCX_TLS=sm,self \
        FI_PROVIDER=tcp {OMPI_MCA_btl_tcp_if_include,FI_TCP_IFACE}="$interface"
}

# settings_for_tcp MPI: puts libfabric's own provider in Sluice's place. Open MPI refuses tcp for
# windows, and takes sockets, the other provider that libfabric has for TCP.
settings_for_tcp() {
    local providers=tcp,ofi_rxm path=/nonexistent
    [[ $1 != openmpi* ]] || providers+=,sockets
    [[ $1 != intel ]] || path=$(mpi_prefix intel)/lib
    printf '%s\n' FI_PROVIDER_PATH="$path" FI_PROVIDER=$providers \
        FI_{TCP,SOCKETS}_IFACE="$interface" OMPI_MCA_btl_ofi_provider_include=sockets \
        OMPI_MCA_mtl_ofi_provider_include='tcp;ofi_rxm,sockets'
}

# run_job sluice|own|tcp MPI RANKS SECONDS PROGRAM...: with the variables in the array settings.
run_job() {
    local transport=$1 mpi=$2 through=()
    mpi_launcher "$mpi" "$3" "$nodes"
    [[ $transport == own ]] || through=(sluice-run --all-traffic ${route:+"$route"})
    [[ $transport == sluice ]] || mapfile -t -O ${#through[@]} through < <(echo env &&
        "settings_for_$transport" "$mpi")
    "${each[@]}" env ${settings+"${settings[@]}"} timeout -v -k 5 "${limit:-$4}" "${through[@]}" \
        "${launcher[@]}" "${@:5}" </dev/null >"$log.$transport" 2>&1 ||
        { echo "exit status $?" >>"$log.$transport" && return 1; }
}

# judge_mpi RUNNER MPI WORD...: sets verdict and reason. A fault in an MPI's libfabric code excuses
# only a job that went through it.
judge_mpi() {
    if "$1" sluice "${@:2}"; then
        ran_on_sluice || verdict=FAIL reason="Sluice wrote no statistics"
    elif [[ -n $limit ]] && grep -q '^timeout: ' "$log.sluice"; then
        verdict="cut"
    elif ! "$1" own "${@:2}"; then
        verdict=own reason="it also fails on the MPI's own transport"
    elif [[ $2 != openmpi* || $route ]] && ! "$1" tcp "${@:2}"; then
        verdict=tcp reason="it also fails on libfabric's tcp provider"
    else
        verdict=FAIL
    fi
}
