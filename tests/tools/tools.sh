# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# sluice-info, sluice-perf and the examples, on shared memory.
export SLUICE_STATS=${scratch:-.}/stats

info_config() {
    SLUICE_CREDITS=7 SLUICE_STATS=$'a"b\\c\td\xffé' sluice-info --config --json >knobs.json
    iconv -f UTF-8 -t UTF-8 knobs.json >/dev/null
    jq -e '.knobs | INDEX(.name) | .SLUICE_CREDITS.value == "7" and .SLUICE_CREDITS.default != "7"
        and .SLUICE_STATS.value == "a\"b\\c\td\ufffdé"' knobs.json
    SLUICE_CREDITS=7 sluice-info --config | grep -x SLUICE_CREDITS=7
    SLUICE_CREDITS=many expect_failure SLUICE_CREDITS sluice-info --config
}

knobs_page() {
    sluice-info --config --json | jq -rf "$source_dir/tools/info/knobs.jq" |
        diff "$source_dir/docs/knobs.md" - || fail "docs/knobs.md is stale: run 'make knobs-doc'"
}

# Each message that the page's tables quote is one that Sluice can print.
troubleshooting_page() {
    local text count=0
    cat "$sluice_prefix"/{lib/libsluice.so,lib/libfabric/libsluice-fi.so,lib/sluice/*.so,bin/sluice-run} >programs
    while read -r text; do
        grep -qaF -- "${text/libsluice-fi.so/%s}" programs || fail "nothing prints: $text"
        count=$((count + 1))
    done < <(sed -n '/^## /,$p' "$source_dir/docs/troubleshooting.md" | grep '^| `' | cut -d'|' -f2 |
        awk -F'`' '{ for (i = 2; i < NF; i += 2) print $i }')
    ((count > 40)) || fail "only $count messages were found on the page"
}

tuning_page() {
    local counter
    "$sluice_build/examples/ping-pong"
    read_stats
    for counter in $(jq -r 'keys[], (.peers[] | keys[])' stats.*.json | sort -u); do
        grep -q "\`$counter\`" "$source_dir"/docs/{tuning,inside-a-job}.md || fail "the manual lacks $counter"
    done
}

# Containers often refuse the cross-memory calls, so the guests test that check.
info_check() {
    export SLUICE_DEVICES=shm SLUICE_CMA=off
    sluice-info --check --json | tee check.json
    jq -e '.ok and (.checks | INDEX(.name) |
        .provider.result == "ok" and .["loopback on shm"].result == "ok")' check.json
    ! compgen -G 'stats.*' || fail "the check left statistics, as if it were part of a job"
    SLUICE_DEVICES=absent0 expect_failure 'FAILED +ports.*absent0' sluice-info --check
}

perf_local() {
    sluice-perf --check --time 10 --sizes 0,8,1000,16k-64k,300KiB | tee perf.txt
    # Each size has a row in each table, and the percentiles rise.
    awk '$1 ~ /^[0-9]+$/ { rows++ }
        NF == 9 && $1 ~ /^[0-9]+$/ { for (i = 4; i < 9; i++) if ($i <= 0 || $i > $(i + 1)) bad = 1 }
        END { exit bad || rows != 14 }' perf.txt || fail "the tables are wrong"
    grep -x 'Carried by: shared memory 100.0%' perf.txt
    read_stats
    expect_stats 'processes == 2' 'sent_ring > 0' 'sent_rndv > 0'
}

perf_server_killed() {
    local port=$((20000 + $$ % 10000)) server
    sluice-perf --listen --bind 127.0.0.1 --port $port &
    server=$!
    (wait_until 20 grep -qs Latency failure.txt && kill -KILL $server) &
    expect_failure 'sluice-perf: .*(gone|failed)' sluice-perf --time 60000 --port $port 127.0.0.1
}

# example NAME COMPILER LANGUAGE PATTERN: builds against the installation, with pkg-config alone.
example() {
    export PKG_CONFIG_PATH=$sluice_prefix/lib/pkgconfig LD_LIBRARY_PATH=$sluice_prefix/lib
    # shellcheck disable=SC2046 # Several words.
    "$2" -Wall -Wextra -Werror -x "$3" "$sluice_prefix/share/doc/sluice/examples/$1.c" -o example \
        $(pkg-config --cflags --libs sluice)
    ./example >example.txt
    grep "$4" example.txt
    read_stats
    expect_stats 'sent_ring + sent_channel + rma_ops > 0'
}

test_defaults run=parallel
test_case info-config info_config
test_case knobs-page knobs_page
test_case info-check info_check
test_case perf-local perf_local
test_case perf-server-killed perf_server_killed
test_case ping-pong-c example ping-pong gcc c 'player 0: the ball was hit 2000 times'
test_case ping-pong-c++ example ping-pong g++ c++ 'player 1: the ball was hit 2000 times'
test_case symmetric-heap-c example symmetric-heap gcc c '4 ranks passed'
test_case symmetric-heap-c++ example symmetric-heap g++ c++ '4 ranks passed'
test_case troubleshooting-page troubleshooting_page
test_case tuning-page tuning_page
