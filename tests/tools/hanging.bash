# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Starts and ends the jobs of hang.c, for the tests of sluice-top and of the report.

# compile_hang MPI
compile_hang() {
    need_mpi "$1"
    mpi_compile "$1" "$sluice_build/hang/$1.$$" "$source_dir/tests/tools/hang.c"
    mv "$sluice_build/hang/$1.$$" "$sluice_build/hang/$1"
}

compile_for_guests() {
    ! mpi_install mpich || compile_hang mpich
}

has_pids() {
    (($(find . -name 'pid.*' -size +0 | wc -l) == $1))
}

end_hang() {
    # shellcheck disable=SC2046 # One word a process.
    [[ $nodes ]] || kill -KILL $(cat pid.*) 2>/dev/null || true
    kill "$hang" 2>/dev/null || true
    wait "$hang" || true
}

# start_hang MPI RANKS MODE [SLUICE-RUN-OPTION...]: sets hang to sluice-run's pid.
start_hang() {
    [[ $nodes ]] || compile_hang "$1"
    need_mpi "$1"
    mpi_launcher "$1" "$2" "$nodes"
    sluice-run --all-traffic "${@:4}" "${launcher[@]}" "$sluice_build/hang/$1" "$3" 2>errors.txt &
    hang=$!
    trap 'end_hang; cat errors.txt' EXIT
    wait_until 100 has_pids "$2"
}
