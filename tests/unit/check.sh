# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Each test of `make check`, plain and under the sanitizers.

make_check() {
    local test=$2 status=0
    use_variant "$1"
    rm -f "$sluice_build/${test%.test}".{log,trs}
    # The runner has made the plain build's programs; a sanitizer's are made as they are needed.
    make -s -C "$sluice_build" -j"$(nproc)" check TESTS="$test" check_PROGRAMS= check_LTLIBRARIES= \
        >make.txt 2>&1 || status=$?
    test=$sluice_build/${test%.test}
    # Automake ends the log with its own verdict; the test's last word comes before that.
    sed '$d' "$test.log" || cat make.txt
    ! grep -q '^:test-result: SKIP' "$test.trs" || exit 77
    return $status
}

# shellcheck disable=SC2016 # make expands this.
for test in $(make -s -C "$sluice_build" --eval 'list-tests: ; @echo $(TESTS)' list-tests); do
    name=${test#tests/}
    # These mostly wait, and once, under the sanitizers, is enough for every run.
    case $name in
    api/delivery | api/parting | api/pause | api/pressure | api/strangers | api/waiting) soak=yes ;;
    *) soak=no ;;
    esac
    test_case "plain/$name" soak=$soak timeout=300 make_check default "$test"
    case $name in unit/* | api/*) test_case "asan/$name" timeout=300 make_check asan "$test" ;; esac
    case $name in api/*thread*) test_case "tsan/$name" timeout=300 make_check tsan "$test" ;; esac
done
