# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; inner shells expand.
# sluice-run as a wrapper: what it passes on, what it refuses, and its report.

# expect_status STATUS COMMAND...: keeps the output in out.txt.
expect_status() {
    local status=0
    "${@:2}" >out.txt 2>&1 || status=$?
    ((status == $1)) || fail "status $status instead of $1 from '${*:2}': $(cat out.txt)"
}

usage_errors() {
    local words
    for words in sluice-run 'sluice-run --bogus true' 'sluice-run --provider-dir' \
        'sluice-run --env true' 'sluice-info -x' 'sluice-info extra' 'sluice-perf --bogus' \
        'sluice-perf --sizes' 'sluice-perf -s 4k-1k' 'sluice-perf -s 2g' 'sluice-perf -s 8,' \
        'sluice-perf --port 70000' 'sluice-perf --time 0' 'sluice-perf -t speed' \
        'sluice-perf --listen --check'; do
        # shellcheck disable=SC2086 # Several words.
        expect_status 2 $words
        grep -q "^Usage: ${words%% *}" out.txt || fail "no usage from '$words'"
    done
}

# Each option in a tool's help is in its man page.
man_pages() {
    local tool option
    for tool in sluice-{run,info,perf}; do
        for option in $($tool --help | grep -oE -- '--[a-z-]+' | sort -u); do
            grep -qF -- "${option//-/\\-}" "$sluice_prefix/share/man/man1/$tool.1" ||
                [[ $tool$option == sluice-run--config ]] || fail "$tool.1 lacks $option"
        done
    done
}

# transparent [--report]
transparent() {
    local words=(--help '' 'two words' '$HOME' "it's" --env) job status=0
    [[ $(sluice-run "$@" printf '<%s>' "${words[@]}") == "$(printf '<%s>' "${words[@]}")" ]]
    [[ $(echo input | sluice-run "$@" cat) == input ]]
    expect_status 42 sluice-run "$@" sh -c 'exit 42'
    expect_status 127 sluice-run "$@" ./no-such-launcher
    expect_status 126 sluice-run "$@" "$scratch"
    expect_status $((128 + 15)) sluice-run "$@" sh -c 'kill $$'

    sluice-run "$@" sh -c 'trap ": >usr1" USR1; trap "exit 7" TERM; : >up
        while sleep 0.05; do :; done' &
    job=$!
    wait_until 10 test -e up
    kill -USR1 $job
    wait_until 10 test -e usr1
    kill -TERM $job
    wait $job || status=$?
    ((status == 7)) || fail "the launcher's handler did not decide the status: $status"
    [[ -z $(find . -name '.sluice-report*') ]] || fail "the report left its folder behind"
}

settings() {
    local name seen
    seen=$(FI_PROVIDER=tcp OMPI_MCA_pml=ucx MVP_CH4_NETMOD=ucx OMPI_MCA_coll=^adapt \
        SLURM_EXPORT_ENV=NONE sluice-run env)
    for name in FI_PROVIDER=sluice OMPI_MCA_pml=cm MVP_CH4_NETMOD=ofi 'OMPI_MCA_coll=\^adapt,sm.*' \
        SLURM_EXPORT_ENV=ALL MPIR_CVAR_NOLOCAL=0; do
        grep -qx "$name" <<<"$seen" || fail "the launcher did not get $name"
    done
    [[ $(sluice_Credits=7 sluice-run printenv SLUICE_CREDITS) == 7 ]]
    diff <(sluice-run env | grep -v ^_= | sort) <(sluice-run sluice-run env | grep -v ^_= | sort)
}

# expect_nolocal VALUE [OPTION...]: both when it runs a launcher and when it prints the settings.
expect_nolocal() {
    [[ $(sluice-run "${@:2}" printenv MPIR_CVAR_NOLOCAL) == "$1" &&
        $(sluice-run "${@:2}" --env) == *"export MPIR_CVAR_NOLOCAL='$1'"* ]] ||
        fail "MPIR_CVAR_NOLOCAL is not $1 with '${*:2}' and SLUICE_DEVICES='${SLUICE_DEVICES:-}'"
}

traffic_within_a_node() {
    local devices
    expect_nolocal 0
    expect_nolocal 0 --host-shm
    expect_nolocal 1 --all-traffic
    for devices in shm verbs ' SHM ' Verbs, shm,shm mlx5_0:1,mlx5_1; do
        SLUICE_DEVICES=$devices expect_nolocal 1
    done
    for devices in '' auto shm,verbs 'mlx5_0, shm' 'not valid'; do
        SLUICE_DEVICES=$devices expect_nolocal 0
    done
    sluice_devices=shm expect_nolocal 1
    SLUICE_DEVICES=shm expect_nolocal 0 --host-shm
}

conflicts() {
    local words
    ln -s "$(type -P true)" srun
    for words in 'true --mca pml ob1' 'true -mca mtl psm2' 'true -x FI_PROVIDER=tcp' \
        'true -genv MPIR_CVAR_CH4_NETMOD ucx' 'true -genvnone' './srun --export=NONE' \
        '--all-traffic true -genv MPIR_CVAR_NOLOCAL 0'; do
        # shellcheck disable=SC2086 # Several words.
        expect_status 2 sluice-run $words
        grep -q 'off Sluice' out.txt
    done
    sluice-run true --mca pml cm --mca btl self -x FI_PROVIDER -genv A b
    sluice-run ./srun --export=ALL,A=b
    sluice-run --host-shm true -genv MPIR_CVAR_NOLOCAL 0 -x =
}

# The installation moves to an awkward path, and --env must still give exactly the settings.
moved_prefix() {
    local home="$scratch/it's \$(touch injected) here"
    cp -a "$sluice_prefix" "$home"
    ln -s "$home/bin/sluice-run" link
    [[ $(./link printenv FI_PROVIDER_PATH) == "$home"/lib*/libfabric ]]
    export SLUICE_STATS="$home/\`touch injected\`"$'\n;'
    diff <(eval "$(./link --env)" && env | grep -v '^_=\|^SHLVL' | sort) \
        <(./link env | grep -v '^_=\|^SHLVL' | sort)
    [[ ! -e injected ]] || fail "--env let a path run as a command"
    PATH=$home/bin:$PATH run_checked openmpi4 2 probes
    expect_failure 'no libsluice-fi.so in' sluice-run --provider-dir "$scratch" true
}

report_sums() {
    cat >job <<'JOB'
for pid in 1 2; do
    echo '{"sent_ring": 1000, "sent_channel": 500, "sent_rndv": 0, "backlogged": 750, "reg_hits": 3,
        "reg_misses": 1, "failovers": 1, "bytes_sent": {"shm": 1024, "rxe0": 1048576}}' \
        >"$SLUICE_STATS.host.$pid.json"
done
echo '{"sent_ring": 99' >"$SLUICE_STATS.host.3.json"
JOB
    echo '{"sent_ring": 5}' >mine.earlier.9.json
    touch -d '1 minute ago' mine.earlier.9.json
    local line prefix
    for prefix in '' mine; do
        SLUICE_STATS=$prefix sluice-run --report sh job 2>report.txt
        cat report.txt
        for line in '2 processes' 'shm 2.0 KiB, rxe0 2.0 MiB' '3000: ring 2000, channel 1000' \
            '1500 for credits (50.0%)' '75.0% cache hits' '2 failovers' SLUICE_CREDITS \
            'left out.*host.3.json'; do
            grep -q "$line" report.txt || fail "the report lacks: $line"
        done
        ! grep -q SLUICE_SQ_DEPTH report.txt || fail "advice without a cause"
    done
    [[ -e mine.host.1.json ]] || fail "the user's own files were removed"
    sluice-run --report true 2>&1 | grep 'no process left statistics'
}

report_of_job() {
    need_mpi "$1"
    mpi_launcher "$1" 2
    SLUICE_STATS=$scratch/stats sluice-run --report "${launcher[@]}" "$sluice_build/checked/$1" \
        probes 2>report.txt
    read_stats
    expect_stats "sent_ring + sent_channel + sent_rndv == $(sed -n 's/^ *messages *\([0-9]*\):.*/\1/p' \
        report.txt)" 'bytes_shm > 0'
}

test_case usage usage_errors
test_case man-pages man_pages
test_case transparent transparent
test_case transparent-with-report transparent --report
test_case settings settings
test_case traffic-within-a-node traffic_within_a_node
test_case conflicts conflicts
test_case moved-prefix moved_prefix
test_case report-sums report_sums
test_case report-of-job report_of_job openmpi4
