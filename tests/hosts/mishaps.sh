# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Jobs on shared memory that are killed, stopped, stuck, crowded or shut into containers.

# The process ids of the stream's ranks: the checked programs that work in this case's directory.
find_ranks() {
    local pid
    pids=()
    for pid in $(pgrep -f "^$sluice_build/checked/"); do
        [[ ! /proc/$pid/cwd -ef $scratch ]] || pids+=("$pid")
    done
    ((${#pids[@]} == $1)) || fail "found ${#pids[@]} ranks, not $1"
}

# Every file that Sluice has mapped is either gone from its directory or was never in one.
killed_job_leaves_nothing() {
    local pid
    start_stream mpich 2
    find_ranks 2
    for pid in "${pids[@]}"; do
        awk '$2 ~ /s$/ && /sluice/' "/proc/$pid/maps"
    done | tee segments.txt
    kill -KILL "${pids[@]}"
    ! wait "$stream" || fail "a killed job reported success"
    [[ -s segments.txt ]] || fail "the ranks mapped no segment of Sluice's"
    ! grep -v '(deleted)$' segments.txt || fail "these segments are files that outlive the job"
}

stopped_rank_survives() {
    SLUICE_OUTAGE_LIMIT=1s start_stream mpich 2
    find_ranks 2
    kill -STOP "${pids[1]}"
    sleep 3
    kill -CONT "${pids[1]}"
    stream_advances 20
    stop_stream
    expect_stats 'peers_lost == 0'
}

# A shell hides the death from the launcher, so that only Sluice can end the survivor's wait.
killed_rank_is_named() {
    need_mpi mpich
    : >rounds
    # shellcheck disable=SC2016 # That shell expands it.
    launch_mpi mpich 2 sh -c '"$@"; [ $? != 137 ] || sleep 30; exit 1' sh \
        "$sluice_build/checked/mpich" one-sided=0 stream 2>errors.txt &
    stream=$!
    stream_advances 60
    find_ranks 2
    kill -KILL "${pids[1]}"
    ! wait "$stream" || fail "the job reported success"
    cat errors.txt
    grep -E "sluice.*\b${pids[1]}\b" errors.txt | grep -F "$(uname -n)"
}

stuck_sends_are_explained() {
    SLUICE_STALL_WARNING=1s SLUICE_UNEXPECTED_MAX=64k run_checked openmpi4 2 count=5000 flood 2>errors.txt
    cat errors.txt
    [[ $(grep -Ec 'sluice.*(match|SLUICE_UNEXPECTED_MAX)' errors.txt) == 1 ]]
}

paths_are_logged() {
    SLUICE_LOG=info run_checked openmpi4 2 probes 2>log.txt
    cat log.txt
    grep -Eq 'sluice.*(shm|shared memory)' log.txt
}

need_namespaces() {
    unshare --user --map-root-user --mount --pid --ipc --fork true ||
        skip "this user may not make namespaces"
}

# Cross-memory calls cannot name a process in another pid namespace.
separate_namespaces() {
    need_namespaces
    need_mpi mpich
    # shellcheck disable=SC2016 # Each rank is process 1, so it needs a prefix of its own.
    SLUICE_RNDV=$1 run_mpi mpich 2 unshare --user --map-root-user --pid --ipc --fork \
        sh -c 'SLUICE_STATS=$SLUICE_STATS.$PMI_RANK exec "$@"' sh \
        "$sluice_build/checked/mpich" light=1 sizes crossing windows 2>&1 | tee errors.txt
    (($(grep -c ^sluice errors.txt) <= 2)) || fail "a rank gave more than one notice"
}

# Open MPI keeps its own files elsewhere, so that only Sluice could meet the full /dev/shm.
full_dev_shm() {
    need_namespaces
    # shellcheck disable=SC2016,SC2034 # The inner shell expands it, and launch_mpi reads it.
    wrapper=(unshare --user --map-root-user --mount env OMPI_ALLOW_RUN_AS_ROOT{,_CONFIRM}"=1" sh -c
        'mount -t tmpfs -o size=4k full /dev/shm && echo >/dev/shm/filler && exec "$@"' sh)
    run_checked openmpi4 2 light=1 sizes crossing
}

# MPICH's launcher gives each rank a session, and the kernel may then schedule each as a group.
crowded_ranks_sleep() {
    [[ $(cat /proc/sys/kernel/sched_autogroup_enabled 2>/dev/null) == 1 ]] ||
        skip "the kernel does not schedule by session, so a yield reaches every rank"
    grep -Eq '^[0-9]+:(cpu(,cpuacct)?):/$' /proc/self/cgroup || [[ $(</proc/self/cgroup) == 0::/ &&
        ! -e /sys/fs/cgroup/cpu.max ]] || skip "a control group overrides scheduling by session"
    taskset -cp "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)" $$
    run_checked mvapich 4 light=1 token crossing collectives
    expect_stats 'sleeps > 0'
}

ranks_on_their_own_cores_never_sleep() {
    (($(nproc) > 1)) || skip "there is only one core"
    HYDRA_BINDING=core run_checked mvapich 2 count=5000 flood token
    expect_stats 'sleeps == 0'
}

test_case crowded crowded_ranks_sleep
test_case uncrowded ranks_on_their_own_cores_never_sleep
test_case stuck-sends stuck_sends_are_explained
test_defaults run=parallel
test_case killed-job killed_job_leaves_nothing
test_case killed-rank killed_rank_is_named
test_case stopped-rank stopped_rank_survives
test_case paths-logged paths_are_logged
for protocol in auto get; do test_case "namespaces/$protocol" separate_namespaces $protocol; done
test_case full-dev-shm full_dev_shm
