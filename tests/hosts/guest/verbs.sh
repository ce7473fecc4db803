# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Messages, windows and threads on verbs, between two hosts.

small_queues() {
    SLUICE_SQ_DEPTH=4 SLUICE_CQ_DEPTH=16 run_checked "$@" crossing wildcards
    expect_stats 'ext_queued > 0' 'coalesced > 0' 'bytes_verbs > 0'
}

# Shared memory within each host, and verbs between them.
mixed() {
    "$@"
    expect_stats 'bytes_shm > 0' 'bytes_verbs > 0'
}

# The default settings: the MPI's own shared memory within each host, and Sluice between them.
two_nodes() {
    traffic='' run_with_atomics "$@" turns=3 rounds=10 mix counter mixed-accumulates
    expect_stats 'bytes_shm == 0' 'bytes_verbs > 0'
}

# With the cache in play, the pages that the remap scenario replaces have been registered before.
cached() {
    rendezvous "$@"
    expect_stats 'reg_hits > 0' 'reg_misses > 0'
}

# Only packets of the channel carry a CRC, so nothing may travel any other way.
with_crc() {
    SLUICE_CRC=on run_checked "$@" "${messaging[@]}"
    expect_device
    expect_stats 'sent_ring == 0' 'sent_channel > 0' 'rndv_copy > 0' 'rndv_get + rndv_put == 0'
}

between_hosts() {
    test_case "$1" hosts=2 rails=2 timeout=240 "${@:2}"
}

between_hosts messages messages mvapich 2 light=1 max=1048576 count=300 rounds=30
between_hosts openmpi4/2-ranks soak=yes messages openmpi4 2 light=1
between_hosts mvapich/2-ranks soak=yes messages mvapich 2 light=1
between_hosts mvapich/3-ranks soak=yes mixed messages mvapich 3 light=1 max=1048576
between_hosts openmpi4/8-ranks soak=yes timeout=600 mixed messages openmpi4 8 light=1 max=65536 count=200
between_hosts openmpi4/3-ranks soak=yes mixed messages openmpi4 3 light=1
between_hosts mvapich/8-ranks soak=yes timeout=600 mixed messages mvapich 8 light=1 max=1048576
between_hosts openmpi5/2-ranks soak=yes messages openmpi5 2 light=1
between_hosts intel/2-ranks soak=yes messages intel 2 light=1
between_hosts intel/windows soak=yes mixed windows intel 4 light=1
between_hosts intel/two-nodes two_nodes intel 4 light=1
between_hosts mpich/2-ranks soak=yes messages mpich 2 light=1

between_hosts starved soak=yes "${starved[@]}" messages openmpi4 2 light=1 max=262144 count=300 rounds=15
between_hosts starved-no-ring soak=yes "${starved[@]}" messages_without_ring mvapich 2 light=1 max=1048576 rounds=15
between_hosts small-queues small_queues mvapich 2 light=1
between_hosts mvapich/starved soak=yes "${starved[@]}" messages mvapich 2 light=1
between_hosts openmpi4/starved-no-ring soak=yes "${starved[@]}" messages_without_ring openmpi4 2 light=1

# Soft-RoCE's largest transfer is 8 MiB, so 17 MiB has to be split.
between_hosts rendezvous/put cached put mvapich 2 light=1 max=262144 count=100 mib=17 huge
between_hosts rendezvous/get soak=yes cached get mvapich 2 light=1 max=262144 count=100 mib=17 huge
between_hosts rendezvous/copy soak=yes rendezvous copy mvapich 2 light=1 max=4194304 count=300
between_hosts rendezvous/auto soak=yes rendezvous auto openmpi4 2 light=1 max=1048576 count=300

between_hosts openmpi5/windows soak=yes mixed windows openmpi5 4 light=1
between_hosts mpich/windows mixed windows mpich 4 light=1
between_hosts openmpi4/windows soak=yes windows openmpi4 2 light=1
between_hosts openmpi4/libfabric/windows soak=yes through_libfabric windows openmpi4 2 light=1 dynamic=0
between_hosts openmpi5/libfabric/messages soak=yes through_libfabric messages openmpi5 2 light=1
between_hosts openmpi4/windows-by-messages soak=yes windows_by_messages openmpi4 2 light=1
between_hosts mvapich/windows soak=yes windows mvapich 2 light=1
between_hosts mpich/accumulates soak=yes accumulates mpich 4 light=1 turns=3
between_hosts mpich/two-nodes soak=yes two_nodes mpich 4 light=1
between_hosts mvapich/two-nodes soak=yes two_nodes mvapich 4 light=1
between_hosts threads soak=yes run_checked openmpi4 2 light=1 threads
between_hosts progress-thread progress_thread mvapich 2 light=1 count=200 mib=17
between_hosts sleeping soak=yes SLUICE_IDLE=sleep run_checked mvapich 2 light=1 percent=25 idle count=300 crossing

between_hosts osu soak=yes timeout=480 osu_point_to_point mvapich -m 1:32768 -i 2 -x 1
between_hosts osu-in-full soak=yes timeout=1800 osu_point_to_point mvapich -m 1:1048576 -i 2 -x 1
between_hosts netpipe soak=yes netpipe -n 2 -u 1048576

between_hosts plain-adapter soak=yes SLUICE_SRQ=off SLUICE_INLINE_SIZE=0 SLUICE_REG_CACHE_ENTRIES=0 \
    SLUICE_RAIL_POLICY=round_robin messages mvapich 2 light=1 max=262144 count=300
between_hosts crc soak=yes SLUICE_RAIL_POLICY=round_robin with_crc mvapich 2 light=1 max=262144 count=300
between_hosts two-queue-pairs soak=yes SLUICE_QPS_PER_PORT=2 SLUICE_RAIL_POLICY=round_robin \
    run_checked mvapich 2 light=1 count=300 crossing wildcards
