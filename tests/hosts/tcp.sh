# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Messages, windows and threads over TCP on loopback, under each MPI.

for mpi in "${all_mpis[@]}"; do
    test_defaults run=parallel SLUICE_DEVICES=tcp:lo
    test_case "$mpi/messages" messages "$mpi" 2 light=1 count=5000
    test_case "$mpi/windows" windows "$mpi" 2 light=1
    test_case "$mpi/accumulates" accumulates "$mpi" 3 light=1 turns=3

    test_defaults run=alone soak=yes timeout=600 SLUICE_DEVICES=tcp:lo
    test_case "$mpi/in-full" messages "$mpi" 2
    test_case "$mpi/8-ranks" messages "$mpi" 8 light=1 max=1048576 count=1000
    test_case "$mpi/3-windows" windows "$mpi" 3 light=1
    test_case "$mpi/starved" "${starved[@]}" messages "$mpi" 2 light=1 count=5000
    test_case "$mpi/sleeping" SLUICE_IDLE=sleep messages "$mpi" 2 light=1 idle
    test_case "$mpi/progress-thread" progress_thread "$mpi" 2
    test_case "$mpi/threads" run_checked "$mpi" 2 light=1 threads
    test_case "$mpi/one-rank-away" run_checked "$mpi" 2 receiver-away unread-frame receiver-away
    test_case "$mpi/floods" run_checked "$mpi" 2 count=200000 flood last-first
    test_case "$mpi/crc" SLUICE_CRC=on messages "$mpi" 2 light=1
    [[ $mpi == openmpi* ]] || continue
    test_case "$mpi/requests" run_checked "$mpi" 2 "${requests[@]}"
    test_case "$mpi/typed-windows" typed_windows "$mpi" 3 light=1
    test_case "$mpi/libfabric/messages" through_libfabric messages "$mpi" 2 light=1
    test_case "$mpi/libfabric/windows" through_libfabric windows "$mpi" 2 light=1 dynamic=0
done
