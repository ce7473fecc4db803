# shellcheck shell=bash disable=SC2154,SC2034 # The runner sets and reads the rest.
# Open MPI's native components: what they must do, and how they are loaded.

# The children's statistics count too.
spawning() {
    launch_mpi "$1" 2 "$sluice_build/checked/$1" spawn
    read_stats
    expect_stats 'processes == 6' 'rma_ops == 8'
    launch_mpi "$1" 2 "$sluice_build/checked/$1" connect
    read_stats
    expect_stats 'processes == 4' 'peers_lost == 0'
}

# A shell hides the death from the launcher, which would end the job.
dead_peer() {
    local job
    need_mpi "$1"
    mpi_launcher "$1" 3
    # shellcheck disable=SC2016 # That shell expands it.
    sluice-run "${launcher[@]}" sh -c '"$@"; [ $? != 137 ] || sleep 60; exit 1' sh \
        "$sluice_build/checked/$1" dead-peer 2>errors.txt &
    job=$!
    (wait_until 40 test -e survived.0 -a -e survived.1) || cat errors.txt
    kill $job
    wait $job || true
    [[ -e survived.0 && -e survived.1 ]]
    grep 'sluice.*lost peer' errors.txt
}

# by_hand MPI FOLDER WORD...: with no sluice-run. Any other transport stays on loopback.
by_hand() {
    need_mpi "$1"
    mpi_launcher "$1" 2
    rm -f stats.*
    SLUICE_STATS=$scratch/stats OMPI_MCA_btl_tcp_if_include=lo UCX_TLS=self,sm \
        OMPI_MCA_opal_mca_base_component_path=$2:SYS_DEFAULT "${launcher[@]}" "${@:3}"
}

# Copies in a folder that Open MPI searches are enough.
without_sluice_run() {
    local program=("$sluice_build/checked/$1" light=1 probes windows) options
    need_mpi "$1"
    cp "$sluice_prefix"/lib/sluice/mca_*.so .
    for options in '' '--mca pml sluice --mca osc sluice,sm'; do
        # shellcheck disable=SC2086 # Several words.
        by_hand "$1" "$scratch" $options "${program[@]}"
        read_stats
        expect_stats 'processes == 2' 'host_ompi == 2' 'sent_ring + sent_channel > 0' 'rma_ops > 0'
    done
    by_hand "$1" "$scratch" --mca pml ob1 --mca osc sluice,sm "${program[0]}" light=1 locks
    read_stats
    expect_stats 'sent_ring + sent_channel + sent_datagram + sent_rndv == 0' 'rma_ops > 0'
    expect_failure 'sluice.*--mca osc sluice,sm' by_hand "$1" "$scratch" --mca osc sluice \
        "${program[0]}" shared-window
    OMPI_MCA_opal_mca_base_component_path=$scratch:SYS_DEFAULT "$(dirname "${launcher[0]}")/ompi_info" >info.txt
    [[ $(grep -Ec 'MCA (pml|osc): sluice' info.txt) == 2 ]] || fail "ompi_info does not list both"
}

# installation_with [FLAG...]: a copy with no build of the components, or with one for the system's
# Open MPI after those flags. Its loader knows no other place.
installation_with() {
    local name folder=prefix/lib/sluice flags=(-std=c11 -D_GNU_SOURCE -w -shared -fPIC -I"$source_dir"/{include,src})
    rm -rf prefix
    cp -a "$sluice_prefix" prefix
    rm "$folder"/*
    flags+=(-Lprefix/lib "-Wl,-rpath,$scratch/prefix/lib")
    for name in pml osc; do
        gcc "${flags[@]}" -DSL_{PREFIX,COMPONENTDIR}=\"/nowhere\" "$source_dir/src/hosts/ompi/loader.c" -lsluice \
            -o "$folder/mca_${name}_sluice.so"
    done
    PATH=$scratch/prefix/bin:$PATH
    (($#)) || return 0
    mapfile -t -O ${#flags[@]} flags < <("$source_dir/scripts/ompi-headers" --flags "$(system_ompi)" | sed 1d)
    # The check is all that may run, so the rest of the build is left out.
    printf '#include "hosts/ompi/host.h"\nconst mca_pml_base_component_t sl_pml_component;
        const ompi_osc_base_component_t sl_osc_component;' >rest.c
    printf '#include <ompi_config.h>\n#undef %s\n#define %s %s\n' "$1" "$1" "$2" >changed.h
    gcc "${flags[@]}" -include changed.h "$source_dir/src/hosts/ompi/fit.c" rest.c \
        -o "$folder/ompi-$("$(system_ompi)/bin/ompi_info" --version | sed -n 's/^Open MPI v//p')-0.so"
}

declines() {
    local cure='scripts/ompi-headers /.* && \./configure .*--with-ompi=/.*sluice-run --libfabric'
    installation_with
    expect_failure "no components for this Open MPI [0-9.]+; .*$cure" run_checked openmpi4 2 probes
    route=--libfabric run_checked openmpi4 2 probes
    by_hand openmpi4 "$scratch/prefix/lib/sluice" "$sluice_build/checked/openmpi4" probes 2>warnings.txt
    [[ $(grep -Ec "warning: .*$cure" warnings.txt) == 1 ]] || fail "not one warning: $(cat warnings.txt)"
    installation_with OPAL_MAX_OBJECT_NAME 128
    expect_failure "has another size.*$cure" run_checked openmpi4 2 probes
    installation_with OMPI_RELEASE_VERSION 99
    expect_failure "it is for [0-9.]+99.*$cure" run_checked openmpi4 2 probes
}

# With that option, Open MPI's launcher sometimes outlives ranks that fail in MPI_Init.
fault_tolerance_is_refused() {
    wrapper=(timeout --foreground -k 2 30)
    expect_failure 'sluice.*fault tolerance' run_mpi openmpi5 2 --with-ft ulfm "$sluice_build/checked/openmpi5" probes
    ! grep -q 'probes passed' failure.txt || fail "the job ran all the same"
}

headers_are_explained() {
    local script=$source_dir/scripts/ompi-headers prefix
    need_mpi openmpi5
    prefix=$(mpi_prefix openmpi5)
    export XDG_CACHE_HOME=$scratch/cache
    expect_failure 'no working .*/bin/ompi_info' "$script" "$scratch"
    expect_failure 'no file missing.tar' "$script" "$prefix" missing.tar
    mkdir other
    printf 'major=4\nminor=1\nrelease=2\n' >other/VERSION
    tar cf other.tar other
    expect_failure 'has Open MPI 4.1.2, and .* has 5' "$script" "$prefix/" other.tar
    expect_failure "get them with: .*scripts/ompi-headers $prefix" \
        "$(realpath --relative-to . "$build_root/sources")/configure" -q --with-ompi="$prefix" --with-ompi="$(system_ompi)"
}

# The source package's tarball stands for one that a user brings.
headers_from_tarball() {
    local apt
    has_apt || skip "the tarball comes from a Debian source package"
    private_apt "$scratch/apt" "$(system_mirror)" "$(system_suite)"
    "${apt[@]}" source --download-only openmpi
    export XDG_CACHE_HOME=$scratch/cache
    "$source_dir/scripts/ompi-headers" "$(system_ompi)" apt/openmpi_*.orig.tar.*z
    build_root=$scratch/build build_sluice from-tarball
    grep "$scratch/cache" "$sluice_build"/src/hosts/ompi/*.flags
    run_mpi openmpi4 2 "$build_root/default/checked/openmpi4" light=1 "${requests[@]}" "${typed_windows[@]}"
}

test_defaults run=parallel
for mpi in openmpi4 openmpi5; do
    test_case "$mpi/requests" run_checked $mpi 3 "${requests[@]}"
    test_case "$mpi/windows" typed_windows $mpi 3
    test_case "$mpi/spawn" timeout=120 spawning $mpi
    test_case "$mpi/dead-peer" timeout=60 dead_peer $mpi
    test_case "$mpi/futures" needs=python3-mpi4py futures $mpi
    test_case "$mpi/coarrays" needs=gfortran,libcoarrays-openmpi-dev prepare=build_coarrays coarrays $mpi 3
    test_case "$mpi/without-sluice-run" without_sluice_run $mpi
    test_case "$mpi/many-communicators" soak=yes timeout=900 run_checked $mpi 2 communicators=65530 limits
done
test_case threads run_checked openmpi5 2 light=1 threads "${requests[@]}" "${typed_windows[@]}" \
    threaded-{windows,flush,free}
test_case sessions run_checked openmpi5 3 sessions partitioned
test_case session-threads run_mpi openmpi5 2 --bind-to none "${sluice_build:-}/checked/openmpi5" session-threads
test_case sessions-alone run_checked openmpi5 3 no-init=1 sessions
test_case declines declines
test_case fault-tolerance fault_tolerance_is_refused
test_case headers headers_are_explained
test_case headers-from-tarball soak=yes timeout=900 headers_from_tarball

test_defaults run=parallel variant=asan timeout=300 ASAN_OPTIONS=detect_leaks=0
test_case asan run_checked openmpi4 3 light=1 "${requests[@]}" "${typed_windows[@]}"
test_case asan-threads run_checked openmpi4 2 light=1 threaded-{windows,free}
