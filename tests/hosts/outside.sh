# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Other people's benchmarks on shared memory, run for their checks and not for their figures.

osu_one_sided() {
    local program
    need_mpi mvapich
    for program in "$osu_dir"/one-sided/*; do
        case ${program##*/} in
        osu_acc_latency) run_osu "$1" 2 osu_acc_latency -c -m 1:65536 -i 20 -x 2 ;;
        osu_cas_latency) run_osu "$1" 2 osu_cas_latency -c -i 20 -x 2 ;;
        # With its default of flushes, this one fails its own check on every transport.
        osu_fop_latency) run_osu "$1" 2 osu_fop_latency -c -i 20 -x 2 -s lock ;;
        *) run_osu "$1" 2 "${program##*/}" -m 1:1048576 -i 5 -x 1 ;;
        esac
    done
}

# osu_collectives MPI PATTERN
osu_collectives() {
    local program
    need_mpi mvapich
    for program in "$osu_dir"/collective/*; do
        [[ ${program##*/} =~ $2 ]] || continue
        case $program in
        *barrier) run_osu "$1" 4 "${program##*/}" -i 20 -x 2 ;;
        *) run_osu "$1" 4 "${program##*/}" -c -m 1:262144 -i 2 -x 1 ;;
        esac
    done
}

run_hpcc() {
    command -v hpcc >/dev/null || skip "hpcc is not installed"
    # With no input file, hpcc takes a default problem of its own.
    run_mpi openmpi4 2 hpcc
    grep -x Success=1 hpccoutf.txt
    ! grep -E 'FAILED|^MPIRandomAccess.*_Errors=[^0]' hpccoutf.txt || fail "hpcc found errors"
}

test_defaults run=parallel
test_case osu/point-to-point/mpich osu_point_to_point mpich -m 1:1048576 -i 3 -x 1
test_case osu/point-to-point/mvapich soak=yes osu_point_to_point mvapich -m 1:1048576 -i 3 -x 1
test_case osu/one-sided/mpich soak=yes osu_one_sided mpich
test_case osu/one-sided/mvapich osu_one_sided mvapich
for mpi in mpich mvapich; do
    test_case "osu/all-collectives/$mpi" soak=yes run=alone timeout=900 osu_collectives $mpi .
done
test_case osu/collectives osu_collectives mvapich '^osu_(allreduce|alltoall|barrier|bcast|iallgather)$'
test_case netpipe netpipe -n 10 -u 8388608
test_case hpcc soak=yes timeout=300 run_hpcc
