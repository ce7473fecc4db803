# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; inner shells expand.
# The tools on verbs: sluice-info against each fault that it knows, and the rest between two hosts.

info_ports() {
    sluice-info | tee info.txt
    grep -q 'rxe0' info.txt
    SLUICE_DEVICES=rxe1 sluice-info --json | jq -e '.ports | INDEX(.device) |
        .rxe1.rail == 0 and .rxe1.mtu == 4096 and (.rxe1.gid | endswith("198.18.1.1")) and
        .rxe0.rail == null and (.rxe0.passed_over | test("SLUICE_DEVICES"))'
}

healthy() {
    sluice-info --check --json | tee check.json
    jq -e '.ok and all(.checks[]; .result == "ok" or (.name | startswith("GPU"))) and
        ([.checks[].name | select(startswith("loopback"))] | length == 4)' check.json
}

# finds CHECK WRAPPER...: under the wrapper that check fails, and has a cure.
finds() {
    local status=0
    "${@:2}" "${info:-sluice-info}" --check --json >check.json || status=$?
    cat check.json
    ((status == 1)) || fail "the status is $status"
    jq -e --arg name "$1" '(.ok | not) and
        any(.checks[]; .name == $name and .result == "failed" and (.cure | length > 0))' check.json
}

# after_mount SCRIPT COMMAND...: the fault ends with the command's mount namespace.
after_mount() {
    unshare --mount sh -ec "$1"'; exec "$@"' sh "${@:2}"
}

# Root without its capabilities is bound by a file's mode.
closed_device() {
    chmod 000 /dev/infiniband/uverbs0
    trap 'chmod 666 /dev/infiniband/uverbs0' EXIT
    finds 'device permissions' setpriv --bounding-set -all --inh-caps -all
}

broken_provider() {
    cp -a "$sluice_prefix" prefix
    echo junk >prefix/lib/libfabric/libsluice-fi.so
    info=prefix/bin/sluice-info finds provider env
    rm prefix/lib/libfabric/libsluice-fi.so
    finds provider env FI_PROVIDER_PATH="$scratch"
}

# A port that is active, but whose packets go nowhere.
dead_rail() {
    ip route del table local 198.18.1.1
    trap 'ip route add table local local 198.18.1.1 dev rail1' EXIT
    ip route add table local blackhole 198.18.1.1
    trap 'ip route replace table local local 198.18.1.1 dev rail1' EXIT
    finds 'loopback on rxe1:1' env
    jq -e 'any(.checks[]; .name == "loopback on rxe0:1" and .result == "ok")' check.json
}

# has_note CHECK CURE WRAPPER...: that check passes, with a cure that matches.
has_note() {
    "${@:3}" sluice-info --check --json | tee check.json
    jq -e --arg name "$1" --arg cure "$2" \
        'any(.checks[]; .name == $name and .result == "ok" and (.cure // "" | test($cure)))' check.json
}

fabric_notes() {
    has_note 'traffic class of rxe0:1' SLUICE_TRAFFIC_CLASS env
    has_note 'receives on rxe0:1' SLUICE_SRQ env SLUICE_SRQ=off
    has_note 'connections on rxe0:1' 'queue pairs' env MPI_LOCALNRANKS=20000
    finds 'connections on rxe0:1' env MPI_LOCALNRANKS=128 SLUICE_CONNECTIONS=100000
    trap 'ip link set rail1 up' EXIT
    ip link set rail1 down
    has_note 'port rxe1:1' 'take it up' env
}

report_shows_no_cache() {
    need_mpi mpich
    mpi_launcher mpich 2 node1
    SLUICE_DEVICES=verbs "$refuse" userfaultfd sluice-run --report "${launcher[@]}" \
        "$sluice_build/checked/mpich" probes 2>&1 | tee out.txt
    grep -q 'registration  no cache' out.txt
    grep -q 'try: allow userfaultfd' out.txt
}

# Without CAP_SYS_PTRACE, Yama binds root too.
yama_admits_the_job() {
    local scope=/proc/sys/kernel/yama/ptrace_scope unprivileged=(setpriv --bounding-set -sys_ptrace)
    [[ -e $scope ]] || skip "the kernel has no Yama"
    # shellcheck disable=SC2064 # The value is the present one.
    trap "echo $(<$scope) >$scope" EXIT
    echo 1 >$scope
    has_note 'cross-memory calls' ptrace_scope "${unprivileged[@]}"
    # shellcheck disable=SC2034 # run_mpi reads it.
    wrapper=("${unprivileged[@]}")
    nodes=node1 SLUICE_DEVICES=shm SLUICE_RNDV=get run_checked "$1" 2 light=1 max=262144 sizes
    expect_stats 'rndv_get > 0'
    echo 2 >$scope
    finds 'cross-memory calls' "${unprivileged[@]}"
}

perf_between_hosts() {
    node-sh node2 "SLUICE_STATS=${scratch@Q}/stats ${sluice_prefix@Q}/bin/sluice-perf --listen" &
    SLUICE_STATS=$scratch/stats sluice-perf --check --time 100 --sizes 8,256k node2 | tee perf.txt
    wait
    grep -q 'none was wrong' perf.txt
    read_stats
    expect_stats 'processes == 2' 'bytes_shm == 0' 'bytes_rxe0 > 256 << 10'
}

example_on_verbs() {
    SLUICE_STATS=$scratch/stats "$sluice_build/examples/symmetric-heap"
    read_stats
    expect_stats 'rma_ops > 0' 'atomic_ops > 0'
}

# Knobs reach a remote rank, beside the user's own -x and --mca.
forwarding() {
    need_mpi "$1"
    mpi_launcher "$1" 1 node2
    SLUICE_STATS='/a b/n=1' MINE=yes sluice-run "${launcher[@]}" -x MINE --mca btl self env >env.txt
    local line
    for line in 'SLUICE_STATS=/a b/n=1' MINE=yes FI_PROVIDER=sluice OMPI_MCA_btl=self \
        OMPI_MCA_pml=sluice "FI_PROVIDER_PATH=$sluice_prefix/lib/libfabric"; do
        grep -qxF "$line" env.txt || fail "the rank on node2 did not get $line"
    done
}

# Ranks on other nodes cannot be heard, which is no reason to doubt them.
no_false_notice() {
    need_mpi mpich
    mpi_launcher mpich 2 "$1"
    printf '%q ' exec "${launcher[@]}" -wdir / "$sluice_build/checked/mpich" probes >job
    sluice-run sh job 2>&1 | tee out.txt
    grep -q 'probes passed' out.txt
    ! grep -q ^sluice-run out.txt || fail "a notice for a job on $1"
}

shape=(hosts=2 rails=2)
refuse=${sluice_build:-}/tests/tools/refuse-call
test_case info-ports "${shape[@]}" info_ports
test_case check-healthy "${shape[@]}" healthy
test_case check-locked-memory "${shape[@]}" finds 'locked memory' prlimit --memlock=65536
test_case check-permissions "${shape[@]}" closed_device
test_case check-shared-memory "${shape[@]}" finds 'shared memory' \
    after_mount 'mount -t tmpfs -o size=64k small /dev/shm'
test_case check-cross-memory "${shape[@]}" finds 'cross-memory calls' "$refuse" process_vm_readv
test_case check-userfaultfd "${shape[@]}" finds userfaultfd "$refuse" userfaultfd
test_case check-fabric "${shape[@]}" fabric_notes
test_case report-no-cache "${shape[@]}" report_shows_no_cache
test_case yama "${shape[@]}" yama_admits_the_job mpich
test_case yama-openmpi5 "${shape[@]}" soak=yes yama_admits_the_job openmpi5
test_case check-provider "${shape[@]}" broken_provider
test_case check-loopback "${shape[@]}" soak=yes dead_rail
test_case perf "${shape[@]}" perf_between_hosts
test_case symmetric-heap "${shape[@]}" SLUICE_DEVICES=verbs example_on_verbs
test_case forwarding-openmpi4 "${shape[@]}" soak=yes forwarding openmpi4
test_case forwarding-openmpi5 "${shape[@]}" forwarding openmpi5
test_case no-false-notice "${shape[@]}" no_false_notice node2
test_case no-false-notice-on-both "${shape[@]}" soak=yes no_false_notice node1,node2
