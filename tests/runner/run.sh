# shellcheck shell=bash disable=SC2154 # common.sh and scripts/test set the rest.
# Runs tests under their time limits and keeps the score, on this machine or in a guest.
#
# A test is described by a line of seven fields: its name, its file under tests/, its time limit,
# how it runs (alone, parallel, background, or on HOSTSxRAILS guests), whether it is a soak, its
# preparation, and the packages that it needs. A dash stands for none.

test_dir=$build_root/test
results=$test_dir/results
run_case=$source_dir/tests/runner/run-case

# record PASS|FAIL|SKIP NAME DETAIL
record() {
    echo "$1 $2 (${3//$'\n'/ })" | tee -a "$results"
}

# pending HOW: prints the chosen tests that run in this way and have no verdict yet.
pending() {
    awk -v how="$1" 'FILENAME == ARGV[1] { done[$2]; next } $4 == how && !($1 in done)' \
        "$results" "$test_dir/chosen"
}

# run_step run|prepare NAME FILE LIMIT: leaves the exit status in test_status, and the output in log.
run_step() {
    local scratch
    log=$test_dir/$2.log scratch=$test_dir/$2.d
    rm -rf "$scratch"
    mkdir -p "$scratch"
    # timeout takes the test into a process group of its own, out of reach of the keyboard.
    scratch=$scratch timeout -k 5 "$4" "$run_case" "$1" "$source_dir/tests/$3" "$2" \
        </dev/null >"$log" 2>&1 &
    trap 'kill $! 2>/dev/null; exit 130' INT TERM
    test_status=0
    wait $! 2>/dev/null || test_status=$?
    trap - INT TERM
    # Whatever the test left running is still in that group.
    kill -- -$! 2>/dev/null || true
    ((test_status != 0 && test_status != 77)) || rm -rf "$scratch"
}

# judge NAME SECONDS: records what the last step gave.
judge() {
    case $test_status in
    0) record PASS "$1" "$2 s" ;;
    77) record SKIP "$1" "$(tail -n 1 "$log")" ;;
    124 | 137) record FAIL "$1" "timed out or killed after $2 s" ;;
    *) record FAIL "$1" "exit status $test_status after $2 s" ;;
    esac
}

# run_test NAME FILE LIMIT
run_test() {
    local start=$SECONDS
    run_step run "$@"
    # One write, so that the lines of tests that end together do not mix.
    cat <<<"$(
        judge "$1" $((SECONDS - start))
        if ((test_status != 0 && test_status != 77)); then
            tail -n 30 "$log" | sed 's/^/    /'
        elif [[ $verbose == yes ]]; then
            sed 's/^/    /' "$log"
        fi
    )"
}

# prepare_tests NAME FILE LIMIT PREPARATION: if it fails, so does every test that shares it.
prepare_tests() {
    local name start=$SECONDS
    run_step prepare "$1" "$2" 0
    ((test_status)) || return 0
    while read -r name; do
        judge "$name" $((SECONDS - start))
    done < <(awk -v preparation="$4" '$6 == preparation { print $1 }' "$test_dir/chosen")
    ((test_status == 77)) || tail -n 30 "$log" | sed 's/^/    /'
}

# Open MPI's launchers share one folder there, and one that ends may remove it under another.
# It sets a trap, so it is for a job of its own.
with_own_tmpdir() {
    TMPDIR=$(mktemp -d)
    export TMPDIR
    trap 'rm -rf "$TMPDIR"' EXIT
    "$@"
}

# in_pool SIZE FUNCTION: calls it for each test on standard input, for that many at a time.
in_pool() {
    local name file limit preparation
    trap 'kill $(jobs -p) 2>/dev/null; exit 130' INT TERM
    while read -r name file limit _ _ preparation _; do
        while (($(jobs -rp | wc -l) >= $1)); do wait -n || true; done
        with_own_tmpdir "$2" "$name" "$file" "$limit" "$preparation" &
    done
    wait
}

# summarise: repeats what did not pass, prints the totals, and fails if any test did.
summarise() {
    local name
    while read -r name; do
        record FAIL "$name" "it never ran"
    done < <(awk 'FILENAME == ARGV[1] { done[$2]; next } !($1 in done) { print $1 }' \
        "$results" "$test_dir/chosen")
    echo
    grep -v '^PASS' "$results" | sort -r || true
    awk -v seconds=$SECONDS -v logs="$test_dir" '{ n[$1]++ } END {
        printf "Took %d s; the logs are in %s\n", seconds, logs
        printf "%d passed, %d failed, %d skipped\n", n["PASS"], n["FAIL"], n["SKIP"]
        exit n["FAIL"] > 0
    }' "$results"
}
