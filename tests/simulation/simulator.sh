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

test_defaults run=background
test_case seeds simulate --seed 1 --runs 3000
test_case marathons simulate --marathons --seed 1 --runs 12
test_case sanitized variant=asan simulate --seed 1 --runs 60
test_case same-trace same_trace
test_case usage bad_usage_is_refused
test_case addresses simulate --scale addresses
test_case all-to-all simulate --scale all-to-all --ranks 96
test_case all-to-all-starved simulate --scale all-to-all --ranks 96 --starved
test_case peer-cost simulate --scale star --starved
test_case incast-starved simulate --scale incast --starved
test_case neighbours-starved simulate --scale neighbours --ranks 256 --starved

# The largest take most of the memory.
test_defaults run=alone
test_case 100000-seeds soak=yes timeout=1800 simulate --seed 1 --runs 100000
test_case 600-marathons soak=yes timeout=900 simulate --marathons --seed 1 --runs 600
test_case 2000-sanitized soak=yes timeout=1800 variant=asan simulate --seed 1 --runs 2000
for pattern in all-to-all incast neighbours; do
    test_case "1024/$pattern" soak=yes timeout=1800 simulate --scale $pattern
done
for pattern in all-to-all neighbours; do
    test_case "1024/$pattern-starved" soak=yes timeout=1800 simulate --scale $pattern --starved
done
