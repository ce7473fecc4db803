# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The registration cache on a kernel that really pins pages. tests/unit/remap has the trials.

# remap SCENARIO...: every trial is right, and its messages went over verbs.
remap() {
    rm -f stats.*.json
    SLUICE_STATS=$scratch/stats "$sluice_build/tests/unit/remap/remap" "$@" | tee trials.txt
    read_stats
    expect_stats 'sent_rndv > 0' 'bytes_shm == 0'
}

never_stale() {
    echo 8 >/proc/sys/vm/nr_hugepages
    trap 'echo 0 >/proc/sys/vm/nr_hugepages' EXIT
    remap changes threads huge-page
    expect_stats "rndv_$SLUICE_RNDV == sent_rndv"
    # Some kernels refuse to pin a shared read-only file, which is then copied.
    remap read-only
    expect_stats "rndv_$SLUICE_RNDV >= 2"
}

# A fork leaves pinned pages with the parent, so only those trials replace nothing.
stale_without_invalidation() {
    local status=0
    "$sluice_build/tests/unit/remap/remap-blind" changes | tee trials.txt || status=$?
    ((status == 1)) || fail "the trials ended with status $status"
    ! grep -v ' fork ' trials.txt | grep -v '^wrong ' || fail "these trials missed a stale cache"
}

# region_counts CAP: the adapter's regions after 12, 24 and 36 pairs of buffers.
region_counts() {
    SLUICE_REG_CACHE_ENTRIES=$1 remap many-buffers
    mapfile -t regions < <(sed -n 's/^regions //p' trials.txt)
}

regions_stay_level() {
    region_counts 4096
    ((regions[2] >= regions[0] + 48)) || fail "the count does not show cached regions"
    region_counts 8
    ((regions[0] == regions[1] && regions[1] == regions[2])) || fail "the count of regions grew"
}

# This kernel is likely older than the host's, and an ordinary user gets a lesser userfaultfd.
as_ordinary_user() {
    cp "$sluice_build/tests/unit/$1" "/dev/shm/$1"
    setpriv --reuid=65534 --regid=65534 --clear-groups "/dev/shm/$1"
    rm "/dev/shm/$1"
}

test_case get SLUICE_DEVICES=verbs SLUICE_RNDV=get never_stale
test_case put soak=yes SLUICE_DEVICES=verbs SLUICE_RNDV=put never_stale
test_case put-blind soak=yes SLUICE_DEVICES=verbs SLUICE_RNDV=put stale_without_invalidation
test_case get-blind SLUICE_DEVICES=verbs SLUICE_RNDV=get stale_without_invalidation
# A ring is a region too, and would be set up between two of the counts.
test_case level SLUICE_RING_SLOTS=0 SLUICE_DEVICES=verbs SLUICE_RNDV=get regions_stay_level
test_case monitor soak=yes as_ordinary_user monitor
test_case unreported soak=yes as_ordinary_user unreported
