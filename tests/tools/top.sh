# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; jq and inner shells expand.
# sluice-top on jobs that hang, are stopped, or run. None has a setting for it.
# shellcheck source=tests/tools/hanging.bash
source "$source_dir/tests/tools/hanging.bash"

# Other tests' jobs run beside ours.
find_job() {
    job=$(sluice-top --json | jq -er --argjson pid "$(<pid.0)" '.processes[] | select(.pid == $pid).job')
}

shows() {
    sluice-top --job "$job" --json >top.json && jq -e "$1" top.json >/dev/null
}

# expect_lines PATTERN...
expect_lines() {
    local pattern
    sluice-top --job "$job" --once | tee top.txt
    for pattern; do
        grep -Eq -- "$pattern" top.txt || fail "no line matches: $pattern"
    done
}

cycle_of_receives() {
    start_hang "$1" 3 receives ${2:+"$2"}
    find_job
    wait_until 30 shows '.cycles[0].closed and all(.processes[]; .state == "waiting" and
        any(.waits[]; .kind == "message" and .seconds > 1))'
    expect_lines '^Cycle: rank 0 -> rank 2 -> rank 1 -> rank 0\. .*deadlock' \
        'rank 0 waits to receive from rank 2, tag 40, .*4 B, for [0-9.]+ s' \
        'rank 2 waits to receive from rank 1, tag 42' \
        'rank 1 has posted no receive for a message from rank 0, tag 9' \
        "^ +1 +[^ ]+:$(<pid.1) +waiting " 'rank 1: shm (ring|channel) to 0'
    shows '.processes[1] | .devices.shm.bytes >= 20004 and any(.peers[]; .rank == 2 and .sent >= 20004)'

    # shellcheck disable=SC2046 # One word a process.
    kill -STOP $(cat pid.*)
    wait_until 30 shows 'all(.processes[]; .state == "stopped")'
    expect_lines '^Cycle: rank 0 -> rank 2 -> rank 1 -> rank 0' 'from rank 1 \(stopped\), tag 42'
    end_hang
    wait_until 30 shows '.processes == []'
}

cycle_of_sends() {
    start_hang "$1" 3 sends
    find_job
    wait_until 30 shows '.cycles[0].closed and any(.processes[2].waits[]; .seconds > 1)'
    expect_lines '^Cycle: rank 0 -> rank 1 -> rank 0' \
        'rank 0 waits to send to rank 1, tag 5, .*1.0 MiB, .*needs a match' \
        'rank 1 waits to send to rank 0, tag 6, .*needs a match' \
        'rank 2 waits to receive from any peer, any tag'
}

straggler() {
    start_hang "$1" 2 straggler
    find_job
    wait_until 30 shows '[.processes[].state] == ["computing", "waiting"] and .cycles == [] and
        .processes[1].waits[0].seconds > 1'
    expect_lines 'rank 1 waits to receive from rank 0 \(computing\), in a collective'
}

# Each has a receive for the other, but a message is on its way.
stopped_is_no_deadlock() {
    start_hang mpich 2 question
    find_job
    wait_until 30 shows '.processes[1] | .state == "waiting" and .waits[0].seconds > 1'
    kill -STOP "$(<pid.1)"
    : >ask
    wait_until 30 shows '.processes[0] | .state == "waiting" and .waits[0].seconds > 1'
    expect_lines 'rank 0 waits to receive from rank 1 \(stopped\)' 'rank 0: shm .*unacknowledged, to 1'
    shows '.cycles == []'
}

# The same receive is posted over and over in one record, and must not pass for an old one.
busy() {
    start_hang mpich 2 busy
    find_job
    local _ operations=0
    for _ in 1 2 3 4 5; do
        wait_until 30 shows ".processes[0].operations > $operations"
        operations=$(jq '.processes[0].operations' top.json)
    done
    wait_until 30 shows '.cycles == [] and all(.processes[]; .state == "running" and
        .devices.shm.rate > 0 and .operation_rate > 0 and all(.waits[]; .seconds < 1))'
    expect_lines '^ +0 .* running .* shm [0-9.]+ (B|[KMG]iB)/s'
    python3 "$source_dir/tests/tools/top-at-terminal.py" "$job"
}

# hold WRAPPER...: runs two processes that have Sluice open, and sets holder.
hold() {
    "$@" sluice-perf --test latency --time 100000 >/dev/null 2>&1 &
    holder=$!
}

sees() {
    "${@:2}" sluice-top --json | jq -e --argjson pid "$1" 'any(.processes[]; .pid == $pid)' >/dev/null
}

other_users() {
    local as=(setpriv --clear-groups --regid 65534 --reuid)
    "${as[@]}" 65534 true 2>/dev/null || skip "only root can play two users"
    prefix=$(mktemp -d)
    trap 'kill ${holder:-} 2>/dev/null; rm -rf "$prefix"' EXIT
    cp -a "$sluice_prefix"/{bin,lib} "$prefix"
    chmod 755 "$prefix"
    export PATH=$prefix/bin:$PATH LD_LIBRARY_PATH=$prefix/lib SLUICE_IDLE=yield
    hold "${as[@]}" 65534
    wait_until 30 sees $holder "${as[@]}" 65534
    "${as[@]}" 65533 sluice-top --json | jq -e '.processes == [] and .unreadable == 0'
    "${as[@]}" 65533 sluice-top --once | grep -x 'No process of yours has Sluice open here.'
}

in_container() {
    export SLUICE_RUN_ID=contained-$$ SLUICE_IDLE=yield
    local inside=(unshare --user --map-root-user --pid --kill-child --mount-proc --ipc --uts)
    "${inside[@]}" true || skip "this user may make no namespace"
    hold env -u SLURM_JOB_ID "${inside[@]}"
    trap 'kill -KILL $holder' EXIT
    job=$SLUICE_RUN_ID
    wait_until 30 shows '[.processes[].state] == ["running", "running"]'
}

# view NAME RANK ACTIVITY [PEER...]: a node's view of one process, which waits for those ranks.
view() {
    jq -n --arg name "$1" --argjson rank "$2" --arg activity "$3" '{processes: [{job: "j", $rank, $name,
        state: $activity, $activity, endpoints: ["e\($rank)"], waits: [$ARGS.positional[] |
        {kind: "receive", seconds: 5, tag: 3, peer: {endpoint: "e\(.)"}}]}]}' --args "${@:4}"
}

merging() {
    { view $'a\e[2J:1' 0 waiting 1 2 && view b:1 1 waiting 0; } >two.json
    view c:1 2 computing 0 | sluice-top --merge two.json - | tee top.txt
    grep -x 'Cycle: rank 0 -> rank 1 -> rank 0. Each waits for the next, and some for others too.' top.txt
    grep 'rank 0 waits to receive from rank 2 (computing), tag 3' top.txt
    ! grep -q $'\e' top.txt || fail "a name reached the terminal as it was"
    view c:1 2 waiting 1 | sluice-top --json --merge two.json - | jq -e '[.cycles[].closed] == [true]'
    view c:1 2 waiting 2 | sluice-top --merge - | grep '^Cycle: rank 2 -> rank 2'
    echo '{"processes": [1, {"waits": [null, {"peer": 3}], "peers": [[]], "endpoints": [0]}]}' >odd.json
    sluice-top --merge odd.json | grep '2 processes'
    head -c 100 two.json >cut.json
    expect_failure 'cut.json is not the output' sluice-top --merge cut.json
    expect_failure 'cannot read absent' sluice-top --merge absent
    expect_failure 'takes seconds' sluice-top --interval 0
}

test_defaults run=parallel timeout=150
for mpi in openmpi5 mpich intel; do
    test_case "receives-$mpi" cycle_of_receives $mpi
    test_case "sends-$mpi" cycle_of_sends $mpi
    test_case "straggler-$mpi" straggler $mpi
done
for mpi in openmpi4 mvapich; do
    test_case "receives-$mpi" soak=yes cycle_of_receives $mpi
    test_case "sends-$mpi" soak=yes cycle_of_sends $mpi
    test_case "straggler-$mpi" soak=yes straggler $mpi
done
test_case receives-through-libfabric soak=yes cycle_of_receives openmpi5 --libfabric
test_case straggler-asleep soak=yes SLUICE_IDLE=sleep straggler openmpi5
test_case straggler-with-thread soak=yes SLUICE_PROGRESS=thread straggler openmpi5
test_case stopped stopped_is_no_deadlock
test_case busy busy
test_case other-users other_users
test_case in-container in_container
test_case merging merging
