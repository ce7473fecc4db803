# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# A job that cannot run on Sluice fails and says why; it never runs on something else.

# refused MPI PATTERN: each rank may say it once.
refused() {
    expect_failure "$2" launch_mpi "$1" 2 "$sluice_build/checked/$1" probes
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

test_defaults run=parallel
for mpi in "${all_mpis[@]}"; do
    test_case "$mpi/bad-knob" SLUICE_CREDITS=many refused "$mpi" 'SLUICE_CREDITS.*many'
    test_case "$mpi/no-such-device" SLUICE_DEVICES=shm,nosuch0 refused "$mpi" '^sluice.*nosuch0'
    test_case "$mpi/no-adapter" SLUICE_DEVICES=verbs no_adapter "$mpi"
done
test_case bad-keyword SLUICE_RNDV=fast refused openmpi4 'SLUICE_RNDV.*auto.*get.*put.*copy'
test_case misspelt-knob SLUICE_CREDIT=8 misspelt_knob
