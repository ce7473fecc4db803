# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# One host, on which the job is an ordinary user's or is short of something.

# as_user KIB: later jobs run as nobody, with that much lockable memory. The one capability that
# they keep lets them read a checkout in a private home; it does not lift the limit.
as_user() {
    chmod 777 "$scratch"
    # shellcheck disable=SC2034 # launch_mpi reads it.
    wrapper=(prlimit --memlock=$(($1 * 1024)) setpriv --reuid 65534 --regid 65534 --clear-groups
        --inh-caps +dac_read_search --ambient-caps +dac_read_search)
}

memlock_8_mib() {
    as_user 8192
    run_checked openmpi4 2 light=1 count=300 mib=24 max=1048576 sizes crossing huge remap
    expect_stats 'bytes_shm == 0' 'bytes_verbs > 24 << 20'
}

memlock_64_kib() {
    as_user 64
    expect_failure 'sluice.*locked.* 64 KiB' run_checked openmpi4 2 probes
    grep -Eq 'need.* [0-9]+ [KM]iB|[0-9]+ [KM]iB.* need' failure.txt
}

test_case memlock-8-mib SLUICE_DEVICES=verbs memlock_8_mib
test_case memlock-64-kib SLUICE_DEVICES=verbs memlock_64_kib

# Open MPI's own cache of registrations misses a heap that shrinks and grows again.
test_case reused-window SLUICE_DEVICES=verbs through_libfabric run_checked openmpi5 2 windows passive-target
