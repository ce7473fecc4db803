# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The provider in jobs that sluice-run has not prepared.

# unprepared MPI RANKS WORD...: runs the checked program with the provider installed, and nothing
# more. Any other transport stays on loopback.
unprepared() {
    local path=$sluice_prefix/lib/libfabric
    need_mpi "$1"
    # Its libfabric has no provider built in, and loads those of one folder only.
    if [[ $1 == intel ]]; then
        ln -sf "$(mpi_prefix intel)"/lib/lib{tcp,rxm}-fi.so "$path/libsluice-fi.so" .
        path=$scratch
    fi
    mpi_launcher "$1" "$2"
    FI_PROVIDER_PATH=$path SLUICE_STATS=$scratch/stats \
        OMPI_MCA_btl_tcp_if_include=lo UCX_TLS=self,sm FI_TCP_IFACE=lo \
        "${launcher[@]}" "$sluice_build/checked/$1" "${@:3}" 2>&1 | tee output.txt
}

merely_installed() {
    unprepared "$1" 2 negative-minimum
    ! compgen -G 'stats.*' || fail "the job ran on Sluice without naming it"
    ! grep '^sluice' output.txt || fail "Sluice spoke in a job that did not name it"
}

# Messages take Sluice, and windows do not.
named_to_open_mpi() {
    unprepared openmpi5 2 negative-minimum
    [[ $(grep -c '^sluice.*windows will not use Sluice.*sluice-run' output.txt) == 1 ]]
    read_stats
    expect_stats 'processes == 2' 'sent_ring + sent_channel > 0' 'rma_ops + atomic_ops == 0'
}

# These MPIs are known by their hints, with no word from sluice-run.
named_to_mpich() {
    export FI_PROVIDER=sluice MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
    # Only an endpoint that is known to be theirs reads this switch.
    FI_SLUICE_MPICH_ATOMICS=maybe expect_failure 'FI_SLUICE_MPICH_ATOMICS=maybe.*on or off' \
        unprepared "$1" 1 probes
    rm -f stats.*
    FI_SLUICE_MPICH_ATOMICS=on unprepared "$1" 3 light=1 name-operations=1 mixed-accumulates
    read_stats
    expect_stats 'processes == 3' 'atomic_ops > 0'
}

test_defaults run=parallel
for mpi in "${all_mpis[@]}"; do test_case "merely-installed/$mpi" timeout=60 merely_installed "$mpi"; done
test_case named/openmpi5 timeout=60 FI_PROVIDER=sluice named_to_open_mpi
test_case included/openmpi5 timeout=60 OMPI_MCA_mtl_ofi_provider_include=sluice named_to_open_mpi
for mpi in mpich mvapich; do
    test_case "named/$mpi" timeout=60 SLUICE_PROGRESS=thread named_to_mpich $mpi
done
