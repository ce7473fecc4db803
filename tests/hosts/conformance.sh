# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# libfabric's own tools, and a quick slice of what scripts/conformance runs in full.

export_provider() {
    export FI_PROVIDER_PATH=$sluice_prefix/lib/libfabric
}

one_export() {
    [[ $(nm -D --defined-only --format=just-symbols "$sluice_prefix/lib/libfabric/libsluice-fi.so") == fi_prov_ini ]]
    export_provider
    fi_info -p sluice -t FI_EP_RDM -c 'FI_TAGGED|FI_RMA|FI_ATOMIC' | grep 'provider: sluice'
}

pingpong() {
    export_provider
    SLUICE_STATS=$scratch/stats "$source_dir/tests/hosts/conformance/run-fabtest" 60 '' fi_pingpong -e rdm -c -I 10
    read_stats
    expect_stats 'processes == 2' 'sent_rndv > 0'
}

test_defaults run=parallel
test_case fi_info one_export
test_case fi_pingpong pingpong

quick_mpi='pt2pt/(anyall|rcancel|probenull|sendrecv2) |coll/(alltoall1|gather) |rma/(test2|fetchandadd|lockcontention) '
quick_fabtests='_test|tagged_peek|multi_recv|writedata.* 5$|cntr_pingpong'

build_slice() {
    has_apt || skip "the suites come from a Debian source package"
    "$source_dir/scripts/conformance" --build-only "$@"
}

build_fabtests_slice() {
    build_slice --suite fabtests "$quick_fabtests"
}

build_mpi_slice() {
    build_slice --suite pt2pt,coll,rma --mpi openmpi4,mpich "$quick_mpi"
}

# slice OPTION... PATTERN: a test that also fails elsewhere would not fail the script.
slice() {
    [[ $3 != --mpi ]] || need_mpi "$4"
    "$source_dir/scripts/conformance" --prefix "$sluice_prefix" --results "$scratch" --limit 60 "$@"
    ! cut -f 4 results.tsv | grep -Evx 'pass|skip' || fail "every test of this slice should pass"
}

test_case fabtests timeout=300 prepare=build_fabtests_slice slice --suite fabtests "$quick_fabtests"
# MPICH's suite takes minutes to configure.
for mpi in openmpi4 mpich; do
    test_case $mpi soak=yes timeout=300 prepare=build_mpi_slice \
        slice --suite pt2pt,coll,rma --mpi $mpi "$quick_mpi"
done
