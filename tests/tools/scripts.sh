# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; inner shells expand.
# The scripts that build and test, as a newcomer runs them.

# copy_checkout: enters a copy of the sources that has no build.
copy_checkout() {
    mkdir checkout
    list_sources | tar -C "$source_dir" --null -T - -ch | tar -C checkout -x
    cd checkout || return
    unset BUILD_DIR
}

# Every file outside the scripts' own folder, with its time.
snapshot() {
    find . -path ./build -prune -o ! -type d -printf '%p %T@\n' | sort
}

listing_builds_nothing() {
    local tool
    mkdir traps
    for tool in make gcc cc autoreconf pkg-config apt-get dpkg-query sudo micromamba mamba conda; do
        printf '#!/bin/sh\necho "$0" >>"%s"\nexit 1\n' "$scratch/called" | install /dev/stdin traps/$tool
    done
    copy_checkout
    snapshot >../before.txt
    export PATH=$scratch/traps:$PATH XDG_CACHE_HOME=$scratch/cache
    bash scripts/test --list >../usual.txt
    scripts/soak --list >../soaks.txt
    snapshot | diff ../before.txt -
    [[ ! -e ../called ]] || fail "listing called $(cat ../called)"
    [[ ! -e build && ! -e ../cache ]] || fail "listing built or fetched something"
    grep -x unit/check/asan/ring ../usual.txt
    grep -x hosts/guest/rails/failover ../usual.txt
    ! sort ../usual.txt ../soaks.txt | uniq -d | grep . || fail "these names stand twice"
}

# The runner reads the programs from the makefile's sources, and must find what make does.
lists_agree() {
    make -s -C "$sluice_build" --eval 'list-tests: ; @printf "%s\n" $(TESTS)' list-tests | sort >make.txt
    test_programs '^tests/(unit|simulation|api|hosts)/' | sort | diff make.txt -
    make -s -C "$sluice_build" check TESTS=tests/simulation/strictness | grep '^# PASS: *1$'
}

# A runner that loses a verdict would let anything through.
verdicts() {
    local test_dir=$scratch/test results=$scratch/results source_dir=$scratch name
    mkdir -p "$test_dir" tests
    : >"$results"
    cat >tests/cases.sh <<'CASES'
group=cases
refuse() { return 3; }
test_case passes true
test_case fails refuse
test_case skips skip "no reason"
test_case hangs sleep 600
test_case unprepared prepare=refuse true
test_case unprepared-too prepare=refuse true
CASES
    for name in passes fails skips; do echo "cases/$name cases.sh 600 parallel no - -"; done >test/chosen
    printf '%s\n' 'cases/hangs cases.sh 1 parallel no - -' 'cases/forgotten cases.sh 1 1x1 no - -' \
        cases/unprepared{,-too}' cases.sh 600 parallel no refuse -' >>test/chosen
    prepare_tests cases/unprepared cases.sh 0 refuse
    pending parallel | in_pool 2 run_test
    expect_failure '^1 passed, 5 failed, 1 skipped$' summarise
}

# A few targets stand for the whole build, which the soak below makes.
beside_a_build_in_place() {
    local targets=(src/base/libengine_la-checksum.lo tests/tools/refuse-call) target
    local build='source scripts/lib/common.sh; configure_sluice default; make_sluice make "$@"'
    copy_checkout
    cp -pr "$build_root"/sources/{aclocal.m4,m4,build-aux,configure,Makefile.in} .
    touch aclocal.m4 configure Makefile.in
    logged ../configure.txt ./configure
    make "${targets[@]}"
    snapshot >../before.txt
    bash -ec "$build" bash "${targets[@]}"
    for target in "${targets[@]}"; do
        [[ -f build/default/$target ]] || fail "the scripts took the checkout's own $target"
    done
    make "${targets[@]}"
    snapshot | diff ../before.txt -
    echo '#error edited' >>src/base/checksum.c
    expect_failure 'error edited' bash -ec "$build" bash "${targets[@]}"
}

readme_in_place() {
    ./autogen.sh
    ./configure --prefix="$scratch/prefix"
    make -j"$(nproc)"
    make install
}

readme_scripts() {
    scripts/demo
    scripts/test tools/tools/info-check unit/check/plain/ring
    scripts/simulate --runs 1
    scripts/check-abi
}

# in_order STEP...: the scripts leave the checkout as they found it.
in_order() {
    local step
    copy_checkout
    for step; do
        snapshot >../before.txt
        "$step"
        [[ $step != readme_scripts ]] || snapshot | diff ../before.txt -
    done
}

test_case make-check lists_agree
test_defaults run=background
test_case list listing_builds_nothing
test_case in-place beside_a_build_in_place
test_case verdicts run=parallel verdicts
test_defaults soak=yes timeout=1800
test_case readme/make-first in_order readme_in_place readme_scripts readme_in_place
test_case readme/scripts-first in_order readme_scripts readme_in_place readme_scripts
