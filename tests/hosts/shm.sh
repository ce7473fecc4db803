# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Messages, windows and threads on shared memory, under each MPI.

# in_turn CASE MPI,MPI WORD...: a case that asks the same of the engine under any MPI. It runs
# each time under those named, and as a soak under the others.
in_turn() {
    local soak=yes
    [[ ,$2, != *,$mpi,* ]] || soak=no
    test_case "$mpi/$1" soak=$soak "${@:3}"
}

for mpi in "${all_mpis[@]}"; do
    # Alone, each rank has a core, and both run at once.
    test_defaults run=alone
    in_turn 2-ranks openmpi5,mpich messages "$mpi" 2
    test_case "$mpi/late-receiver" soak=yes run_checked "$mpi" 2 late-receiver
    test_case "$mpi/8-ranks-in-full" soak=yes timeout=600 messages "$mpi" 8
    test_case "$mpi/long-mix" soak=yes timeout=600 run_checked "$mpi" 4 seed=2 rounds=20000 mix
    test_case "$mpi/long-accumulates" soak=yes timeout=600 accumulates "$mpi" 4 turns=5000
    test_case "$mpi/long-flood" soak=yes run_checked "$mpi" 2 flood
    test_case "$mpi/stream" soak=yes timeout=600 run_checked "$mpi" 4 rounds=20000 stream
    in_turn sleeping openmpi4,mvapich SLUICE_IDLE=sleep messages "$mpi" 2 light=1 idle

    test_defaults run=parallel
    test_case "$mpi/3-ranks" messages "$mpi" 3 light=1 count=20000
    test_case "$mpi/windows" windows "$mpi" 3 light=1
    test_case "$mpi/accumulates" accumulates "$mpi" 3 light=1
    test_case "$mpi/one-rank-away" run_checked "$mpi" 2 receiver-away unread-frame receiver-away
    test_case "$mpi/progress-thread" progress_thread "$mpi" 2
    in_turn threads openmpi5,mpich,mvapich,intel run_checked "$mpi" 2 threads
    in_turn 8-ranks openmpi5,mvapich messages "$mpi" 8 light=1 max=1048576 count=4000
    in_turn starved openmpi5,mvapich "${starved[@]}" messages "$mpi" 2 light=1 count=20000
    in_turn starved-no-ring mpich "${starved[@]}" messages_without_ring "$mpi" 3 light=1 count=20000
    in_turn flood openmpi5,mpich run_checked "$mpi" 2 count=200000 flood
    in_turn last-first openmpi5,mvapich run_checked "$mpi" 2 last-first
done

for mpi in openmpi4 openmpi5; do
    test_case "$mpi/libfabric/messages" through_libfabric messages $mpi 3 light=1 count=20000
    test_case "$mpi/libfabric/windows" through_libfabric windows $mpi 3 light=1
    test_case "$mpi/libfabric/accumulates" through_libfabric accumulates $mpi 3 light=1
done
test_case openmpi5/libfabric/threads through_libfabric run_checked openmpi5 2 light=1 threads
for protocol in get put copy; do test_case "rendezvous/$protocol" rendezvous $protocol mpich 2 light=1; done
test_case openmpi4/windows-by-messages windows_by_messages openmpi4 2 light=1
test_case 4-gib soak=yes run=alone timeout=900 run_checked openmpi4 2 huge

# Under the default settings, the ranks of one node are neighbours.
one_node() {
    traffic='' launch_mpi "$1" 2 "$sluice_build/checked/$1" shared-window
    read_stats
    expect_stats 'processes == 2'
}

# MPICH takes four ranks for two nodes, so its own shared memory and Sluice work side by side.
two_cliques() {
    MPIR_CVAR_NUM_CLIQUES=2 traffic='' run_with_atomics "$1" 4 light=1 \
        mix wildcards windows counter mixed-accumulates
    expect_stats 'rma_ops > 0'
}

for mpi in "${all_mpis[@]}"; do test_case "$mpi/shared-window" one_node "$mpi"; done
for mpi in mpich mvapich; do test_case "$mpi/two-cliques" two_cliques $mpi; done

# Not every-op, window-errors or limits, which Intel MPI fails on its own transports too.
intel_requests() {
    run_checked intel 2 light=1 network-accumulates=1 send-modes matched cancel freed streamed \
        window-types wide-sums locks attaching windows-left partitioned
    expect_device
    expect_stats 'rma_ops > 0' 'atomic_ops == 0'
}

test_case intel/requests intel_requests

# The MPI and its launcher leak; the tests of the C API look for leaks of Sluice's own.
test_defaults run=parallel variant=asan timeout=300 ASAN_OPTIONS=detect_leaks=0
for protocol in get put copy; do
    test_case "asan/rendezvous/$protocol" rendezvous $protocol openmpi4 2 light=1
done
test_case asan/messages messages openmpi4 3 light=1 count=5000
test_case asan/starved "${starved[@]}" messages openmpi4 2 light=1
test_case asan/starved-no-ring "${starved[@]}" messages_without_ring openmpi4 2 light=1
test_case asan/windows windows openmpi4 2 light=1
test_case asan/libfabric through_libfabric messages openmpi4 2 light=1 windows
test_case asan/threads run_checked openmpi4 2 light=1 threads
test_case asan/progress-thread progress_thread openmpi4 2
test_case asan/last-first run_checked openmpi4 2 count=50000 last-first
