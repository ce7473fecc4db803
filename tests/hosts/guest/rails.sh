# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Two hosts with two rails that are shaped, delayed, cut and mended.

mend_rails() {
    local rail
    for rail in rail0 rail1; do
        ip link set $rail up
        on_both tc qdisc del dev $rail root &>/dev/null || true
    done
}

# disturb RAIL NETEM-OPTION...: applies to what node1 sends.
disturb() {
    tc qdisc replace dev "$1" root netem limit 10000 "${@:2}"
}

bytes_on() {
    cat "/sys/class/net/$1/statistics/tx_bytes"
}

has_carried() {
    (($(bytes_on "$1") > $2))
}

# Seconds in which traffic must go on after a rail is cut or mended. Only a quiet machine can show
# that it takes 5, so that is left to the soak.
patience=40

promptly() {
    patience=5 "$@"
}

# back_in_use RAIL: it carries more than probes would.
back_in_use() {
    wait_until $patience has_carried "$1" $(($(bytes_on "$1") + 65536))
}

# Unshaped, a rail's speed is whatever the guests' scheduler gives it.
striping() {
    disturb rail0 rate 16mbit
    disturb rail1 rate 16mbit
    run_checked mvapich 2 ms=1000 bandwidth
    expect_stats '10 * bytes_rxe0 >= 3 * bytes_verbs' '10 * bytes_rxe1 >= 3 * bytes_verbs'
}

# Low enough for the guests to fill both rails on a busy machine.
shape_four_to_one() {
    disturb rail0 rate 16mbit
    disturb rail1 rate 4mbit
}

slow_rail_carries_less() {
    shape_four_to_one
    run_checked mvapich 2 ms=1000 bandwidth
    expect_stats 'bytes_rxe0 > 2 * bytes_rxe1' '20 * bytes_rxe1 > bytes_rxe0'
}

slow_rail_still_helps() {
    local alone both
    shape_four_to_one
    alone=$(SLUICE_DEVICES=rxe0 figure run_checked mvapich 2 ms=8000 bandwidth)
    both=$(figure run_checked mvapich 2 ms=8000 bandwidth)
    ((10 * both >= 11 * alone)) || fail "$both kB/s on both rails and $alone on the fast one"
}

# The second rail crawls until it has carried its first chunk, and is then as fast as the first.
recovered_rail_is_used_again() {
    local job
    need_mpi mvapich
    disturb rail0 rate 32mbit
    disturb rail1 rate 4mbit
    run_checked mvapich 2 ms=16000 bandwidth &
    job=$!
    wait_until 60 has_carried rail1 $(($(bytes_on rail1) + 262144))
    disturb rail1 rate 32mbit
    wait $job
    read_stats
    expect_stats '10 * bytes_rxe1 >= 2 * bytes_verbs'
}

delayed_rail() {
    disturb rail1 delay 20ms
    run_checked mvapich 2 light=1 count=500 crossing wildcards posted-order
    expect_stats 'bytes_rxe0 > 0' 'bytes_rxe1 > 0'
}

pull_each_rail() {
    local rail
    for rail in rail0 rail1; do
        ip link set $rail down
        stream_advances $patience
        ip link set $rail up
        back_in_use $rail
        stream_advances $patience
    done
}

# keep_sent_packets 1|0: whether node2's driver keeps a packet until rail0's cable has taken it.
keep_sent_packets() {
    node-sh node2 "ip link set rail0 down; ethtool --coalesce rail0 tx-frames $1; ip link set rail0 up"
}

# Rank 0 is stopped, so it tells nobody of its port. The cable fills up, and rank 1's next probe
# stays in the driver.
pull_with_packets_held() {
    local rank0
    rank0=$(jq .pid stats.node1.*.json)
    node-sh node2 ip neighbour change 198.18.0.1 dev rail0 nud permanent
    kill -STOP "$rank0"
    ip link set rail0 down
    node-sh node2 'timeout 7 dd if=/dev/zero bs=8000 status=none >/dev/udp/198.18.0.1/9; ip link set rail0 down'
    kill -CONT "$rank0"
    for _ in {1..10}; do stream_advances $patience; done
    on_both ip link set rail0 up
    back_in_use rail0
}

# Soft-RoCE takes 50 s to destroy a queue pair while a driver holds one of its packets.
held_packets() {
    trap 'ip link set rail0 up; keep_sent_packets 0' EXIT
    keep_sent_packets 1
    failover mpich pull_with_packets_held
}

lose_one_direction() {
    local rail
    for rail in rail0 rail1; do
        disturb $rail loss 100%
        stream_advances $((2 * patience))
        tc qdisc del dev $rail root
        back_in_use $rail
    done
}

lose_one_percent() {
    on_both tc qdisc add dev rail0 root netem loss 1%
    on_both tc qdisc add dev rail1 root netem loss 1%
    for _ in 1 2 3; do stream_advances 30; done
    mend_rails
}

# failover MPI FAULT...
failover() {
    local fault
    start_stream "$1" 2
    for fault in "${@:2}"; do
        echo "$fault, after $(wc -c <rounds) rounds"
        "$fault"
    done
    stop_stream
    expect_stats 'failovers > 0' 'failbacks > 0' 'rma_ops > 0' 'atomic_ops > 0'
}

# outage MPI SECONDS: longer than the adapter goes on retrying.
outage() {
    SLUICE_DEVICES=rxe0 start_stream "$1" 2
    ip link set rail0 down
    sleep "$2"
    ip link set rail0 up
    stream_advances $((3 * patience))
    stop_stream
    expect_stats 'bytes_rxe0 == bytes_verbs'
}

mending() {
    trap mend_rails EXIT
    "$@"
}

with_rails() {
    test_case "$1" hosts=2 rails=2 timeout=240 "${@:2}"
}

with_rails striping striping
with_rails slow-rail soak=yes mending slow_rail_carries_less
with_rails slow-rail-helps soak=yes mending slow_rail_still_helps
with_rails recovered-rail soak=yes mending recovered_rail_is_used_again
with_rails delayed-rail mending delayed_rail
with_rails failover mending failover mpich pull_each_rail
with_rails held-packets soak=yes timeout=120 needs=ethtool held_packets
with_rails failover-lossy soak=yes mending promptly failover mpich pull_each_rail lose_one_direction lose_one_percent
with_rails failover-openmpi5 soak=yes mending promptly failover openmpi5 pull_each_rail lose_one_direction lose_one_percent
with_rails failover-often soak=yes timeout=900 mending promptly failover mvapich pull_each_rail{,,,,} lose_one_direction{,,}
with_rails outage mending outage mpich 4
with_rails long-outage soak=yes mending promptly outage mpich 10
