# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# What waiting costs. These compare timings, so they are soaks and want a quiet machine.

median() {
    sort -n | awk '{ values[NR] = $1 } END { print values[int((NR + 1) / 2)] }'
}

# at_most PERCENT FILE FILE: compares the medians of two files of figures.
at_most() {
    local ours theirs
    ours=$(median <"$2") theirs=$(median <"$3")
    echo "medians: $2 $ours, $3 $theirs"
    ((100 * ours <= $1 * theirs)) || fail "$2 takes more than $1% of the time of $3"
}

sleeping_costs_no_latency() {
    local idle
    for idle in spin sleep{,} spin{,} sleep{,} spin{,} sleep; do
        SLUICE_IDLE=$idle figure run_checked openmpi4 2 token >>"$idle.ns"
    done
    at_most 110 sleep.ns spin.ns
}

# peer_token MPI OPTION...: eight ranks on the MPI's own transport.
peer_token() {
    mpi_launcher "$1" 8
    figure "${launcher[@]}" "${@:2}" "$sluice_build/checked/$1" token
}

# crowded_token MPI PERCENT: eight ranks on two cores, against the better Open MPI's own transport.
crowded_token() {
    local best
    need_mpi openmpi5
    taskset -cp 0,1 $$
    for _ in 1 2 3 4 5; do
        figure run_checked "$1" 8 token >>sluice.ns
        peer_token openmpi4 --mca pml ob1 --mca btl self,vader >>openmpi4.ns
        peer_token openmpi5 --mca pml ob1 --mca btl self,sm >>openmpi5.ns
    done
    for best in openmpi4 openmpi5; do at_most "$2" sluice.ns $best.ns; done
}

test_case sleep-latency soak=yes sleeping_costs_no_latency
for mpi in openmpi4 openmpi5; do test_case "token/$mpi" soak=yes crowded_token $mpi 100; done
for mpi in mpich mvapich; do test_case "token/$mpi" soak=yes crowded_token $mpi 150; done
