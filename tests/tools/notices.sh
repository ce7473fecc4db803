# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; inner shells expand.
# What sluice-run says, with no setting, of a job that Sluice did not carry.

# notice PATTERN WORD...: sluice-run with these words succeeds, and its one line matches. With an
# empty pattern it must have none.
notice() {
    mkdir -p empty
    TMPDIR=$scratch/empty env -C empty sluice-run "${@:2}" 2>errors.txt || fail "$(cat errors.txt)"
    cat errors.txt
    if [[ $1 ]]; then
        [[ $(grep -c ^sluice-run errors.txt) == 1 ]] || fail "not one line from: ${*:2}"
        grep -q "^sluice-run: Sluice carried $1" errors.txt || fail "another line from: ${*:2}"
    else
        ! grep -q ^sluice-run errors.txt || fail "a false notice from: ${*:2}"
    fi
    [[ -z $(find empty -mindepth 1 -name '*sluice*') ]] || fail "files were left behind"
}

open_mpi() {
    need_mpi "$1"
    mpi_launcher "$1" 2
    notice '' "${launcher[@]}" --mca btl self "$sluice_build/checked/$1" probes
    notice 'nothing.*no MPI program' "${launcher[@]}" true
    notice '' "${launcher[0]}" --version
}

# Over libfabric, Open MPI 4 makes windows of messages once osc/rdma is gone, and Open MPI 5 has only
# UCX left.
windows_on_ucx() {
    local mpi option osc expected
    while read -r mpi option osc expected; do
        need_mpi "$mpi"
        mpi_launcher "$mpi" 2
        notice "$expected" "$option" "${launcher[@]}" --mca btl self --mca osc "$osc" \
            "$sluice_build/checked/$mpi" probes </dev/null
    done <<'LINES'
openmpi4 --libfabric ^rdma
openmpi4 --libfabric sm,ucx no windows
openmpi5 --libfabric ^rdma no windows
openmpi5 --libfabric ^sm
openmpi5 --host-shm ^rdma
openmpi4 --host-shm ^sluice no windows
LINES
}

one_node() {
    need_mpi "$1"
    mpi_launcher "$1" 2
    launcher+=("$sluice_build/checked/$1" probes)
    notice 'nothing.*one node.*--all-traffic' "${launcher[@]}"
    notice '' --all-traffic "${launcher[@]}"
    SLUICE_DEVICES=shm notice '' "${launcher[@]}"
    [[ $1 == intel ]] || MPIR_CVAR_NUM_CLIQUES=2 notice '' "${launcher[@]}"
}

# A library of that name stands for an MPI without libfabric. The job fails, as real ones may.
no_libfabric() {
    local status=0
    need_mpi mpich
    mpi_launcher mpich 2
    echo 'int nothing;' | gcc -shared -o libmpi.so.12 -x c -
    cp libmpi.so.12 libfabric.so.1
    launcher+=(env "LD_PRELOAD=$scratch/libmpi.so.12" sh -c)
    notice 'nothing.*did not load libfabric' "${launcher[@]}" 'sleep 1'
    notice 'nothing.*did not open it' "${launcher[@]}" \
        "LD_PRELOAD=\"\$LD_PRELOAD $scratch/libfabric.so.1\" exec sleep 1"
    sluice-run "${launcher[@]}" 'sleep 1; exit 3' 2>errors.txt || status=$?
    ((status == 3)) || fail "the status is $status"
    grep 'did not load libfabric' errors.txt
}

some_ranks() {
    need_mpi mpich
    mpi_launcher mpich 1
    notice 'only a part: . of the 4 ranks' "${launcher[@]}" "$sluice_build/examples/ping-pong" : \
        -n 3 true
}

openshmem() {
    if ! command -v oshcc || ! command -v oshrun; then skip "Open MPI's OpenSHMEM is missing"; fi
    printf '#include <shmem.h>\nint main(void) { shmem_init(); shmem_finalize(); }\n' >shmem.c
    oshcc -o shmem shmem.c
    # With its memory hooks, Debian's build crashes at exit on any transport.
    OMPI_MCA_memory=^patcher notice 'only a part.*OpenSHMEM' oshrun --oversubscribe -n 2 "$scratch/shmem"
}

# The stand-ins start nothing here, as real launchers do when all hosts are other ones.
elsewhere() {
    mkdir bin
    printf '#!/bin/sh\nsleep "${STAY:-0}"\n' >bin/mpirun
    chmod +x bin/mpirun
    ln -s mpirun bin/site-agent
    PATH=$scratch/bin:$PATH
    notice nothing mpirun -n 2 ./app
    notice nothing mpirun -host "localhost:2,$(uname -n)" ./app
    notice '' mpirun -n 2 -host localhost,far ./app
    notice '' mpirun --hostfile hosts ./app
    PBS_NODEFILE=hosts notice '' mpirun ./app
    STAY=1 notice '' sh -c 'site-agent far "PATH=/x; orted -mca a b"; true'
    STAY=1 notice '' sh -c 'mpirun -host far ./app; true'
}

others() {
    notice 'nothing.*no MPI program' true
    notice nothing sluice-run true
    notice '' "$sluice_build/examples/ping-pong"
    ! sluice-run false 2>errors.txt || fail "the status was lost"
    [[ ! -s errors.txt ]] || fail "a notice for a job that failed by itself"
    need_mpi mpich
    mpi_launcher mpich 2
    "${launcher[@]}" sluice-run --all-traffic "$sluice_build/checked/mpich" probes 2>errors.txt
    [[ ! -s errors.txt ]] || fail "a rank judged the whole job: $(cat errors.txt)"
}

other_network() {
    unshare --user --map-root-user --net true || skip "this user may not make namespaces"
    notice '' unshare --user --map-root-user --net sh -c '"$0" && sleep 0.5' \
        "$sluice_build/examples/ping-pong"
}

# sluice-run looks at a job's processes now and then, and these last only a second.
for check in no_libfabric some_ranks openshmem elsewhere other_network; do
    test_case "${check//_/-}" timeout=60 $check
done
test_defaults run=parallel timeout=120
for mpi in openmpi4 openmpi5; do test_case $mpi open_mpi $mpi; done
for mpi in mpich mvapich intel; do test_case $mpi one_node $mpi; done
test_case windows-on-ucx windows_on_ucx
test_case others others
