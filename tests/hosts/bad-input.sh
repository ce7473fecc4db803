# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# A job that cannot run on Sluice fails and says why; it never runs on something else.

# Hydra may drop what a rank wrote just before it aborted, so the ranks write to a file.
launch_and_show() {
    local status=0
    # shellcheck disable=SC2016 # The inner shell expands these.
    launch_mpi "$1" 2 sh -c 'exec "$1" probes 2>>"$0"' "$scratch/ranks.txt" "$sluice_build/checked/$1" ||
        status=$?
    cat "$scratch/ranks.txt"
    return $status
}

# refused MPI PATTERN: each rank may say it once.
refused() {
    expect_failure "$2" launch_and_show "$1"
    ! grep -q 'probes passed' failure.txt || fail "the job ran all the same"
    (($(grep -Ec "$2" failure.txt) <= 2)) || fail "a rank said it more than once"
}

no_adapter() {
    ! compgen -G '/sys/class/infiniband/*' >/dev/null || skip "this machine has an adapter"
    refused "$1" '^sluice.* no RDMA adapter'
}

misspelt_knob() {
    run_checked openmpi4 2 probes 2>warnings.txt
    cat warnings.txt
    [[ $(grep -c 'SLUICE_CREDIT\b.*SLUICE_CREDITS' warnings.txt) == [12] ]]
}

for mpi in "${all_mpis[@]}"; do
    test_case "$mpi/bad-knob" SLUICE_CREDITS=many refused "$mpi" 'SLUICE_CREDITS.*many'
    test_case "$mpi/no-such-device" SLUICE_DEVICES=shm,nosuch0 refused "$mpi" '^sluice.*nosuch0'
    test_case "$mpi/no-adapter" SLUICE_DEVICES=verbs no_adapter "$mpi"
done
test_case bad-keyword SLUICE_RNDV=fast refused openmpi4 'SLUICE_RNDV.*auto.*get.*put.*copy'
test_case misspelt-knob SLUICE_CREDIT=8 misspelt_knob
