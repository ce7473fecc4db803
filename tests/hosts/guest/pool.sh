# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Eight ranks that have too few connections for their peers, or none.

lossy() {
    trap 'on_both tc qdisc del dev rail0 root' EXIT
    on_both tc qdisc add dev rail0 root netem loss 1%
    "$@"
}

two_connections() {
    SLUICE_CONNECTIONS=2 SLUICE_RING_PEERS=1 run_with_atomics "$1" 8 light=1 "${@:2}"
    expect_stats 'sent_datagram > 0' 'sent_ring > 0' 'evictions > 0' 'rings_revoked > 0' \
        'rma_ops > 0' 'atomic_ops > 0' 'peers_lost == 0' 'bytes_shm == 0'
}

datagrams_alone() {
    SLUICE_CONNECTIONS=0 run_with_atomics "$1" 8 light=1 "${@:2}"
    expect_stats 'sent_datagram > 0' 'connections + sent_ring + sent_channel == 0' 'rndv_copy > 0' \
        'rma_ops > 0' 'atomic_ops > 0' 'peers_lost == 0' 'bytes_shm == 0'
}

with_retransmits() {
    lossy "$@"
    expect_stats 'retransmits > 0'
}

# The guests are slow, so less has to earn a connection, and a lost packet is repeated sooner.
quick=(SLUICE_CONNECT_AFTER=2 SLUICE_RING_AFTER=4 SLUICE_ACK_TIMEOUT=15)
test_defaults hosts=2 rails=2 SLUICE_DEVICES=rxe0
test_case two/lossy "${quick[@]}" lossy two_connections mpich shifting
test_case none/lossy soak=yes with_retransmits datagrams_alone mpich turns=2 ms=0 rounds=20 shifting

test_defaults hosts=2 rails=2 soak=yes timeout=900 SLUICE_DEVICES=rxe0
in_full=(rounds=300 shifting collectives windows passive-target counter)
for mpi in mpich openmpi5; do
    test_case "$mpi/two" two_connections $mpi "${in_full[@]}"
    test_case "$mpi/two-lossy" lossy two_connections $mpi "${in_full[@]}"
    test_case "$mpi/none" datagrams_alone $mpi "${in_full[@]}"
    test_case "$mpi/none-lossy" with_retransmits datagrams_alone $mpi "${in_full[@]}"
done
