# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Checked messages on shared memory with knobs far from their defaults.

# shows CONDITION...: the messages arrive, and the statistics show the knob's effect.
shows() {
    run_checked openmpi4 3 light=1 max=1048576 "${messaging[@]}"
    expect_stats "$@"
}

# The two ranks must settle on sizes that both can take.
unequal_ranks() {
    local program=("$sluice_build/checked/mpich" light=1 max=1048576 "${messaging[@]}")
    launch_mpi mpich 1 env "$@" "${program[@]}" : -n 1 "${program[@]}"
    read_stats
    expect_stats 'processes == 2' 'sent_rndv > 0'
}

test_defaults run=parallel
test_case short-headers shows 'short_headers > 0'
test_case small-eager-max SLUICE_EAGER_MAX=256 shows 'sent_rndv > 3000'
test_case packetized SLUICE_EAGER_MAX=2M SLUICE_VBUF_SIZE=1k shows 'sent_channel > 0'
test_case two-slots SLUICE_RING_SLOTS=2 shows 'sent_ring > 0' 'sent_channel > 0'
test_case no-ring-peers SLUICE_RING_PEERS=0 shows 'sent_ring == 0'
test_case late-ring SLUICE_RING_AFTER=65535 shows 'sent_ring == 0'
test_case no-room-for-unexpected SLUICE_UNEXPECTED_MAX=0 shows 'held_back > 0'
test_case no-cross-memory SLUICE_CMA=off shows 'rndv_copy > 0' 'rndv_get + rndv_put == 0'
test_case crc SLUICE_CRC=on shows 'sent_rndv > 0'
test_case yielding SLUICE_IDLE=yield shows 'sleeps == 0'
test_case unequal-ranks unequal_ranks SLUICE_CREDITS=3 SLUICE_VBUF_SIZE=2k SLUICE_RING_SLOTS=4 SLUICE_EAGER_MAX=1k
