# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; jq expands.
# What a site does between two hosts: chooses adapters, checks the allocation, and looks into a job.
# shellcheck source=tests/tools/hanging.bash
source "$source_dir/tests/tools/hanging.bash"

# uses DEVICES PORTS
uses() {
    local ports
    ports=$(SLUICE_DEVICES=$1 sluice-info --json | jq -r '[.ports[] | select(.rail).device] | sort | join(" ")')
    [[ $ports == "$2" ]] || fail "SLUICE_DEVICES=$1 takes '$ports', not '$2'"
}

device_names() {
    uses ^rxe1 rxe0
    uses 'rxe*' 'rxe0 rxe1'
    uses 'shm,rxe?,^rail0' rxe1
    SLUICE_DEVICES=rail1 run_checked mpich 2 probes
    expect_stats 'bytes_rxe1 == bytes_verbs' 'bytes_rxe1 > 0'
}

# check_allocation MPI OPTION...: leaves the output in out.txt, and returns the launcher's status.
check_allocation() {
    mpi_launcher "$1" 2 "$nodes"
    "${launcher[@]}" "$sluice_prefix/bin/sluice-info" --allocation "${@:2}" | tee out.txt
}

# shape RAIL NETEM-OPTION...: what node2 sends. Unshaped, a speed is the guests' scheduler's choice.
shape() {
    trap 'node-sh node2 "tc qdisc del dev rail0 root; tc qdisc del dev rail1 root" || true' EXIT
    node-sh node2 tc qdisc replace dev "$1" root netem limit 10000 "${@:2}"
}

equal_rails() {
    need_mpi "$1"
    shape rail0 delay 10ms rate 8mbit
    shape rail1 delay 10ms rate 8mbit
    check_allocation "$1"
    grep '^No link stands out' out.txt
    grep -x '2 nodes, 3 links' out.txt
}

slowed_rail() {
    need_mpi "$1"
    shape rail0 delay 10ms rate 16mbit
    shape rail1 delay 10ms rate 2mbit
    ! SLUICE_DEVICES=verbs check_allocation "$1" || fail "the check passed"
    grep 'FAILED   slow: rxe1:1 between node1 and node2: 0\.[012] MB/s' out.txt
    (($(grep -c FAILED out.txt) == 1)) || fail "more than the one link was named"
}

cut_rail() {
    need_mpi "$1"
    shape rail0 loss 100%
    ! SLUICE_DEVICES=verbs check_allocation "$1" --json || fail "the check passed"
    sed -n '/^{/,/^}/p' out.txt | jq -e '[.findings[] | [.kind, .rail, .nodes]] == [["broken", "rxe0:1", ["node1", "node2"]]] and
        any(.links[]; .rail == "rxe1:1" and .result == "ok")'
}

port_down() {
    need_mpi mpich
    trap 'node-sh node2 ip link set rail1 up' EXIT
    node-sh node2 ip link set rail1 down
    ! check_allocation mpich || fail "the check passed"
    grep 'FAILED   broken: rxe1:1 on node2: the port is down' out.txt
    ! SLUICE_DEVICES=rxe1,tcp check_allocation mpich || fail "the check passed"
    grep 'FAILED   broken: node2: SLUICE_DEVICES names rxe1' out.txt
}

merged_cycle() {
    sluice-top --json >node1.json
    node-sh node2 "${sluice_prefix@Q}/bin/sluice-top --json" | sluice-top --merge node1.json - >top.txt
    grep -q '^Cycle: rank 0 -> rank 1 -> rank 0.*deadlock' top.txt
}

cycle_between_nodes() {
    start_hang mpich 2 receives
    trap 'kill -KILL "$(<pid.0)"; node-sh node2 kill -KILL "$(<pid.1)"; end_hang' EXIT
    wait_until 60 merged_cycle
    sluice-top --once | tee here.txt
    grep -E 'rank 0 waits to receive from rank 1 \(node2:[0-9]+\), tag 40' here.txt
    grep -E 'rank 0: rxe[01+rxe]* (ring|channel|datagrams) to 1' here.txt
}

test_defaults hosts=2 rails=2
test_case device-names device_names
test_case slowed-rail slowed_rail mpich
test_case cut-rail cut_rail mpich
test_case equal-rails-openmpi4 soak=yes equal_rails openmpi4
test_case equal-rails-openmpi5 soak=yes equal_rails openmpi5
test_case port-down soak=yes port_down
test_case cycle-between-nodes prepare=compile_for_guests cycle_between_nodes
