# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The production engine and devices on the simulated fabric and node.

simulate() {
    "$sluice_build/tests/simulation/simulate" "$@"
}

# Sluice's own messages may quote a buffer's address.
trace() {
    simulate --trace "$@" | sed 's/ at 0x[0-9a-f]*//'
}

# Two processes differ in their addresses, and a series in what ran before each seed.
same_trace() {
    trace --seed 7 --runs 20 >first.txt
    trace --seed 7 --runs 20 >second.txt
    cmp first.txt second.txt
    (($(wc -l <first.txt) > 1000)) || fail "the trace is nearly empty"
    trace --seed 26 | sed '$d' >alone.txt
    sed '$d' first.txt | tail -n "$(wc -l <alone.txt)" | cmp - alone.txt
}

bad_usage_is_refused() {
    expect_failure "unknown option '--sed'" simulate --sed 1
    expect_failure "missing after '--seed'" simulate --seed
    expect_failure "number '0'" simulate --runs 0
    expect_failure "number '-1'" simulate --seed -1
    expect_failure "unknown pattern" simulate --scale ring
}

# instructions PEERS: prints those of the crowd's exchange, its empty polls and its ticks.
instructions() {
    valgrind -q --tool=callgrind --callgrind-out-file=profile \
        "$sluice_build/tests/simulation/simulate" --scale crowd --per-node 128 --ranks "$1" >&2
    callgrind_annotate --inclusive=yes --threshold=100 --auto=no profile | tr -d , |
        awk 'match($0, /:crowd_(exchange|polls|ticks) /) { print substr($0, RSTART + 7, RLENGTH - 8), $1 }' |
        sort -u | awk '{ printf "%s ", $2 } END { print "" }'
}

# cost_follows_the_peers PEERS: a tenth of them and a hundred are the yardsticks.
cost_follows_the_peers() {
    local few tenth all
    read -ra few <<<"$(instructions 100)"
    read -ra tenth <<<"$(instructions $(($1 / 10)))"
    read -ra all <<<"$(instructions "$1")"
    echo "exchange, polls and ticks: ${few[*]}; ${tenth[*]}; ${all[*]}"
    ((few[2] > 0 && all[0] <= 12 * tenth[0])) || fail "ten times the peers cost over twelve times as much"
    ((100 * all[1] <= 101 * few[1])) || fail "an empty poll costs more with more peers"
    ((100 * all[2] <= 105 * few[2])) || fail "a tick costs more with more peers"
}

connected_peers_cost_little() {
    simulate --scale star --starved --set CONNECTIONS=1024 --set CONNECT_AFTER=0 | tee star.txt
    grep -q '^a connected peer' star.txt || fail "the hub is not connected to every rank"
}

test_defaults run=background
test_case seeds simulate --seed 1 --runs 3000
test_case marathons simulate --marathons --seed 1 --runs 12
test_case sanitized variant=asan simulate --seed 1 --runs 60
test_case same-trace same_trace
test_case usage bad_usage_is_refused
test_case addresses simulate --scale addresses
test_case all-to-all simulate --scale all-to-all --ranks 96
test_case all-to-all-starved simulate --scale all-to-all --ranks 96 --starved
test_case full-pools simulate --scale all-to-all --ranks 128 --per-node 64 --profile e810 --set CONNECT_AFTER=1
test_case crowd simulate --scale crowd --per-node 128
test_case crowd-cost needs=valgrind cost_follows_the_peers 20000
test_case crowd-cost-in-full soak=yes needs=valgrind cost_follows_the_peers 100000
test_case peer-cost connected_peers_cost_little
test_case incast-starved simulate --scale incast --starved
test_case neighbours-starved simulate --scale neighbours --ranks 256 --starved

# The largest take most of the memory.
test_defaults run=alone
test_case 100000-seeds soak=yes timeout=1800 simulate --seed 1 --runs 100000
test_case 600-marathons soak=yes timeout=900 simulate --marathons --seed 1 --runs 600
test_case 2000-sanitized soak=yes timeout=1800 variant=asan simulate --seed 1 --runs 2000
# These take up to 24 GB.
cluster=(--scale all-to-all --ranks 2048 --per-node 128)
test_case 2048/datagrams soak=yes timeout=3600 simulate "${cluster[@]}" --set VBUF_MAX=256
test_case 2048/full-pools soak=yes timeout=3600 simulate "${cluster[@]}" --set CONNECT_AFTER=1 \
    --set VBUF_MAX=128 --set VBUF_SIZE=1024 --set SQ_DEPTH=16
for pattern in all-to-all incast neighbours; do
    test_case "1024/$pattern" soak=yes timeout=1800 simulate --scale $pattern
done
for pattern in all-to-all neighbours; do
    test_case "1024/$pattern-starved" soak=yes timeout=1800 simulate --scale $pattern --starved
done
