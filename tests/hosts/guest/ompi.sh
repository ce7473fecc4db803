# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Open MPI's native components on verbs, between two hosts.

on_verbs() {
    "$@"
    expect_device
}

test_defaults hosts=2 rails=2 timeout=400
test_case openmpi4/requests on_verbs run_checked openmpi4 2 light=1 matched streamed cancel
for mpi in openmpi4 openmpi5; do
    test_case "$mpi/all-requests" soak=yes on_verbs run_checked $mpi 2 light=1 "${requests[@]}"
    test_case "$mpi/windows" soak=yes timeout=900 typed_windows $mpi 3 light=1
    test_case "$mpi/futures" soak=yes needs=python3-mpi4py futures $mpi
    test_case "$mpi/coarrays" soak=yes needs=gfortran,libcoarrays-openmpi-dev prepare=build_coarrays coarrays $mpi 2
done
test_case adapter-atomics soak=yes timeout=900 SLUICE_ATOMICS=adapter \
    run_checked openmpi4 2 light=1 counter wide-sums locks
