# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The kernels on CPU threads, whose ring leads to an adapter that reaches the stand-in's memory.

# shellcheck source=tests/gpu/common.sh
source "$source_dir/tests/gpu/common.sh"

on_verbs() {
    use_stand_in
    SLUICE_DEVICES=verbs SLUICE_STATS=$scratch/stats STAND_IN_PEERMEM=1 "$sluice_build/tests/kernel/calls" network
    read_stats
    expect_stats "$@"
}

test_case threads soak=yes timeout=300 on_verbs 'gpu_direct > 0'
test_case no-flush soak=yes timeout=300 STAND_IN_FAIL=cuFlushGPUDirectRDMAWrites on_verbs 'gpu_direct == 0' 'gpu_staged > 0'
