# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; jq and inner shells expand.
# The statistics files, and the report in its three forms.
# shellcheck source=tests/tools/hanging.bash
source "$source_dir/tests/tools/hanging.bash"

# files_show FILTER FILE...
files_show() {
    jq -es "$1" "${@:2}" &>/dev/null
}

all_written() {
    files_show 'length == 3 and all(.[]; . as $own | any(.peers[]; .rank and .sent > 10000 * ($own.rank + 1)))' \
        .sluice-report.*/*.json
}

expect_ring() {
    jq -e '.ranks == 3 and .unfinished == 3 and .bytes_sent.shm >= 60012 and
        .sizes["512"] >= 10 and .sizes["1024"] >= 10 and .sizes["2048"] >= 10 and
        [.traffic[] | select(.bytes >= 10000) | [.from, .to, (.bytes / 10000 | floor)]] ==
            [[0, 1, 1], [1, 2, 2], [2, 0, 3]] and
        [.processes[].rank] == [0, 1, 2] and (.processes | map(.job) | unique | length == 1 and .[0])' job.json
}

ranks_killed() {
    start_hang "$1" 3 receives --report-json job.json --report-html job.html
    wait_until 30 all_written
    # shellcheck disable=SC2046 # One word a process.
    kill -KILL $(cat pid.*)
    ! wait "$hang" || fail "the job ended well"
    grep 'Sluice report: 3 processes' errors.txt
    grep 'unfinished  *3 ' errors.txt
    expect_ring
    jq -e --arg release "$(sluice-run --version | cut -d' ' -f2)" 'all(.processes[]; .release == $release)' job.json
    grep -q 'rank 2 to rank 0: 29' job.html
    ! compgen -G '.sluice-report.*' || fail "the report left its folder behind"
}

# As when a batch system ends a job that has run out of time.
all_killed() {
    start_hang mpich 3 receives --report
    wait_until 30 all_written
    # shellcheck disable=SC2046 # One word a process.
    kill -KILL "$hang" $(cat pid.*)
    sluice-run --report-from .sluice-report.* --report-json - >job.json
    expect_ring
}

pid_namespaces() {
    local alone=(unshare --user --map-root-user --pid --fork)
    "${alone[@]}" true || skip "this user may make no namespace"
    need_mpi mpich
    mpi_launcher mpich 2
    SLUICE_DEVICES=tcp:lo SLUICE_STATS=stats sluice-run "${launcher[@]}" "${alone[@]}" \
        "$sluice_build/checked/mpich" probes
    files_show 'map([.pid, .rank, .finished, .bytes_sent.tcp > 0]) | sort ==
        [[1, 0, true, true], [1, 1, true, true]]' stats.*.json || fail "the files are: $(echo stats.*)"
}

# Its processes have no rank, and get from each other.
without_ranks() {
    sluice-run --report-json job.json "$sluice_build/examples/symmetric-heap"
    jq -e '.ranks == 4 and .unfinished == 0 and ([.traffic[].from] | unique == [0, 1, 2, 3]) and
        ([.sizes[]] | add) >= .counters.rma_ops + .counters.atomic_ops and .counters.rma_ops > 0' job.json
}

several_jobs() {
    mkdir old
    echo '{"job": "7", "rank": 0, "sent_ring": 1}' >old/run.a.1.json
    echo '{"sent_ring": 4, "bytes_sent": {"shm": 2048}}' >old/first-release.a.3.json
    touch -d '1 minute ago' old/*
    echo '{"job": "8", "rank": 0, "sent_ring": 2}' >old/run.a.2.json
    sluice-run --report-from old/run --report-json - 2>errors.txt | jq -e '.counters.sent_ring == 2'
    grep "of 2 runs this is the last, '8'" errors.txt
    sluice-run --report-from old/ --job 7 --report-json - | jq -e '.counters.sent_ring == 1'
    sluice-run --report-from old/first-release --report-html old.html --report-json - |
        jq -e '.counters.sent_ring == 4 and .bytes_sent.shm == 2048 and .unfinished == 0'
    expect_failure 'no statistics of job 9' sluice-run --report-from old --job 9
    expect_failure 'cannot write no/page.html' sluice-run --report-html no/page.html touch ran
    [[ ! -e ran ]] || fail "the job ran, though its report could not be written"
    expect_failure 'statistics are kept' sluice-run --report-json /dev/full sh -c \
        'cp old/run.a.1.json "$SLUICE_STATS.a.1.json"; exit 3'
}

# Under a prefix that the whole site shares, other jobs come and go.
shared_prefix() {
    local example=$sluice_build/examples/ping-pong
    SLUICE_STATS=stats sluice-run --report-json job.json sh -c '"$0" && SLUICE_RUN_ID=other "$0"' "$example"
    files_show 'length == 4' stats.*.json
    jq -e '.processes | length == 2' job.json
    sluice-run --report-from stats --report-json - | jq -e '[.processes[].run] == ["other", "other"]'
}

# Leaves job.html: 300 ranks in a ring, with markup in each name.
make_page() {
    local rank
    for rank in {0..299}; do
        printf '{"job": "</title><i>j", "node": "<img src=x onerror=alert(1)>&amp;", "release": "<u>",
            "rank": %d, "sizes": {"8": 2, "1024": 1}, "bytes_sent": {"<b>x": 5},
            "peers": [{"rank": %d, "sent": 1024}]}' "$rank" $(((rank + 1) % 300)) >"stats.a.$rank.json"
    done
    sluice-run --report-from stats --report-html job.html
}

page() {
    make_page
    python3 "$source_dir/tests/tools/read-page.py" <job.html
}

page_in_browser() {
    local options=(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --user-data-dir="$scratch/browser")
    command -v chromium || skip "there is no chromium"
    ((EUID)) || options+=(--no-sandbox)
    make_page
    chromium "${options[@]}" --dump-dom "file://$scratch/job.html" | python3 "$source_dir/tests/tools/read-page.py"
}

test_defaults run=parallel timeout=150
test_case ranks-killed-openmpi5 ranks_killed openmpi5
test_case ranks-killed-mpich soak=yes ranks_killed mpich
test_case all-killed all_killed
test_case pid-namespaces pid_namespaces
test_case without-ranks without_ranks
test_case several-jobs several_jobs
test_case shared-prefix shared_prefix
test_case page page
test_case page-in-browser soak=yes needs=chromium page_in_browser
