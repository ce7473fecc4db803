# shellcheck shell=bash disable=SC2154 # common.sh and scripts/test set the rest.
# Runs one test under its time limit and keeps the score, on this machine or in a guest.
#
# A test is described by a line of six fields: its name, its file under tests/, its time limit,
# where it runs ("here", or HOSTSxRAILS), whether it is a soak, and its preparation or a dash.

test_dir=$build_root/test
results=$test_dir/results
run_case=$source_dir/tests/runner/run-case

# record PASS|FAIL|SKIP NAME DETAIL
record() {
    echo "$1 $2 (${3//$'\n'/ })" | tee -a "$results"
}

# run_test run|prepare NAME FILE LIMIT: leaves the exit status in test_status.
run_test() {
    local step=$1 name=$2 file=$3 limit=$4 start=$SECONDS log=$test_dir/$2.log scratch=$test_dir/$2.d
    rm -rf "$scratch"
    mkdir -p "$scratch"
    # timeout takes the test into a process group of its own, out of reach of the keyboard.
    scratch=$scratch timeout -k 5 "$limit" "$run_case" "$step" "$source_dir/tests/$file" "$name" \
        </dev/null >"$log" 2>&1 &
    trap 'kill $! 2>/dev/null; exit 130' INT TERM
    test_status=0
    wait $! 2>/dev/null || test_status=$?
    trap - INT TERM
    # Whatever the test left running is still in that group.
    kill -- -$! 2>/dev/null || true

    case $test_status in
    0) [[ $step == prepare ]] || record PASS "$name" "$((SECONDS - start)) s" ;;
    77) record SKIP "$name" "$(tail -n 1 "$log")" ;;
    124 | 137) record FAIL "$name" "timed out or killed after $((SECONDS - start)) s" ;;
    *) record FAIL "$name" "exit status $test_status after $((SECONDS - start)) s" ;;
    esac
    if ((test_status != 0 && test_status != 77)); then
        tail -n 30 "$log" | sed 's/^/    /'
    else
        [[ $verbose == no ]] || sed 's/^/    /' "$log"
        rm -rf "$scratch"
    fi
}

# summarise: repeats what did not pass, prints the totals, and fails if any test did.
summarise() {
    echo
    grep -v '^PASS' "$results" | sort -r || true
    awk -v seconds=$SECONDS -v logs="$test_dir" '{ n[$1]++ } END {
        printf "Took %d s; the logs are in %s\n", seconds, logs
        printf "%d passed, %d failed, %d skipped\n", n["PASS"], n["FAIL"], n["SKIP"]
        exit n["FAIL"] > 0
    }' "$results"
}
