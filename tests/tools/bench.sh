# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# That the benchmarks run and report. How fast they run is not judged here.

driver() {
    python3 -B "$source_dir/bench/driver_test.py"
}

short_run() {
    "$source_dir/scripts/bench" --prefix "$sluice_prefix" --mpi openmpi4 --peers openmpi4 \
        --sections latency,bandwidth,rate,bibw,touched,match,apps,windows,polling --sizes 8,64k --rounds 1 --time 1 \
        --output 'my results'
    jq -e '.failures == [] and ([.samples[] | [.contender, .test]] | unique | length == 40)' \
        'my results/results.json'
    "$source_dir/scripts/bench" --show 'my results/results.json' --output again >/dev/null
    cmp {'my results',again}/results.md
}

demo() {
    "$source_dir/scripts/demo" | tee demo.txt
    [[ $(grep -cE '(latency|bandwidth) .*[0-9]x$' demo.txt) == 6 ]] || fail "a row is missing"
}

test_case driver run=parallel driver
test_case short-run run=parallel short_run
test_case demo soak=yes timeout=300 demo
