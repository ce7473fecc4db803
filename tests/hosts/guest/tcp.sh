# shellcheck shell=bash disable=SC2154,SC2034 # The runner sets and reads the rest.
# Two hosts that have no adapter, and two whose only RDMA rail fails beside a plain link.

# Both also have one address twice over, as Docker gives them, and one that leads nowhere.
with_no_adapter() {
    trap 'on_both ip link del docker0; on_both ip link del spare0
        on_both rdma link add rxe0 type rxe netdev rail0; on_both rdma link add rxe1 type rxe netdev rail1
        on_both chmod -R a+rw /dev/infiniband' EXIT
    on_both rdma link del rxe0
    on_both rdma link del rxe1
    on_both ip link add docker0 up type dummy
    on_both ip addr add 172.17.0.1/16 dev docker0
    on_both ip link add spare0 up type dummy
    ip addr add 198.18.50.1/24 dev spare0
    node-sh node2 ip addr add 198.18.50.2/24 dev spare0
    without_rdma=yes
    "$@"
}

# The README's steps, with the default settings.
readme_steps() {
    need_mpi "$1"
    sluice-info --check | tee check.txt
    grep -q '^ok  *loopback on tcp:' check.txt
    node-sh node2 "${sluice_prefix@Q}/bin/sluice-perf --listen" &
    sluice-perf --check --time 100 --sizes 8,256k node2 | tee perf.txt
    wait $!
    grep -q 'none was wrong' perf.txt
    grep -qx 'Carried by: TCP 100.0%' perf.txt
    traffic='' run_checked "$1" 2 light=1 max=1048576 rounds=10 mix sizes 2>&1 | tee job.txt
    read_stats
    expect_device
    expect_stats 'fallbacks == 0' 'sent_rndv > 0'
    ! grep -q 'sluice\[' job.txt || fail "the job did not run in silence"
}

has_carried() {
    (($(<"/sys/class/net/$1/statistics/tx_bytes") > $2))
}

in_use() {
    wait_until 60 has_carried "$1" $(($(<"/sys/class/net/$1/statistics/tx_bytes") + 262144))
}

# last_rail MPI: rxe0 is down for longer than the outage limit.
last_rail() {
    local limit=8 back
    trap 'ip link set rail0 up' EXIT
    SLUICE_DEVICES=rxe0,tcp:rail100 SLUICE_OUTAGE_LIMIT=${limit}s start_stream "$1" 2 2>job.txt
    ip link set rail0 down
    back=$((SECONDS + limit + 2))
    in_use rail100
    while ((SECONDS <= back)); do stream_advances 40; done
    ip link set rail0 up
    in_use rail0
    stream_advances 40
    stop_stream
    cat job.txt
    grep -q 'over TCP (rail100' job.txt || fail "nothing said that TCP was in use"
    expect_stats 'fallbacks == 2' 'failbacks > 0' 'peers_lost == 0' 'bytes_tcp > 0' 'bytes_rxe0 > 0' \
        'rma_ops > 0' 'atomic_ops > 0'
}

test_defaults hosts=2 rails=2 timeout=240
test_case last-rail last_rail mpich
test_case no-adapter soak=yes with_no_adapter readme_steps mvapich

test_defaults hosts=2 rails=2 timeout=900 soak=yes
test_case openmpi5/last-rail last_rail openmpi5
for mpi in "${all_mpis[@]}"; do
    test_case "$mpi/messages" with_no_adapter messages "$mpi" 2 light=1 max=1048576 count=300 rounds=30
    test_case "$mpi/windows" with_no_adapter windows "$mpi" 2 light=1
done
