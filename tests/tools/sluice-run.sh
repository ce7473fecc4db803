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
        'sluice-perf --listen --check' 'sluice-top --bogus'; do
        # shellcheck disable=SC2086 # Several words.
        expect_status 2 $words
        grep -q "^Usage: ${words%% *}" out.txt || fail "no usage from '$words'"
    done
}

# Each option in a tool's help is in its man page.
man_pages() {
    local tool option
    for tool in sluice-{run,info,perf,top}; do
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

has_ended() {
    [[ $(ps -o state= -p "$1") != [^Z] ]]
}

count_is() {
    [[ $(<count) == "$1" ]]
}

# Real-time signals queue, so one that came twice cannot pass for one.
signals() {
    local job launcher helper
    gcc -o counter "$source_dir/tests/tools/count-signals.c"
    setsid sluice-run ./counter count &
    job=$!
    wait_until 10 test -s count
    launcher=$(pgrep -P $job -x counter) helper=$(pgrep -P $job | grep -vx "$launcher")
    # shellcheck disable=SC2064 # The job has left this case's group.
    trap "kill -KILL -- -$job 2>/dev/null || true" EXIT
    kill -s RTMIN -- -$job
    wait_until 10 count_is 1
    kill -s RTMIN $job
    wait_until 10 count_is 2
    pkill -RTMIN -s $job -f '^sluice-run'
    wait_until 10 count_is 3
    # This one makes the launcher write its count again, once all earlier ones have been handed on.
    kill -s RTMIN+1 $job
    wait_until 10 count_is '3 in all'
    kill -KILL $job
    wait_until 10 has_ended "$launcher"
    wait_until 10 has_ended "$helper"
}

terminal() {
    gcc -o counter "$source_dir/tests/tools/count-signals.c"
    python3 -B "$source_dir/tests/tools/at-terminal.py"
}

# lasting: sorts an environment, without what differs from one run to the next.
lasting() {
    grep -Ev '^(_|SHLVL|SLUICERUN_SOCKET|SLUICE_RUN_ID)=' | sed 's/;SLUICE_RUN_ID//' | sort
}

settings() {
    local name seen
    seen=$(FI_PROVIDER=tcp OMPI_MCA_pml=ucx MVP_CH4_NETMOD=ucx OMPI_MCA_coll=^adapt \
        SLURM_EXPORT_ENV=NONE sluice-run --libfabric env)
    for name in FI_PROVIDER=sluice OMPI_MCA_pml=cm MVP_CH4_NETMOD=ofi 'OMPI_MCA_coll=\^adapt,sm.*' \
        SLURM_EXPORT_ENV=ALL MPIR_CVAR_NOLOCAL=0; do
        grep -qx "$name" <<<"$seen" || fail "the launcher did not get $name"
    done
    seen=$(OMPI_MCA_pml=cm OMPI_MCA_mca_base_component_path=/site sluice-run env)
    grep -qx OMPI_MCA_pml=sluice <<<"$seen"
    grep -qx "OMPI_MCA_opal_mca_base_component_path=$sluice_prefix/lib/sluice:/site" <<<"$seen"
    grep -qx OMPI_MCA_coll_hcoll_enable=0 <<<"$seen"
    ! grep OMPI_MCA_coll= <<<"$seen" || fail "Open MPI has lost some collectives"
    [[ $(sluice-run printenv I_MPI_FABRICS) == shm:ofi ]]
    [[ $(sluice-run --all-traffic printenv I_MPI_FABRICS) == ofi ]]
    [[ $(sluice_Credits=7 sluice-run printenv SLUICE_CREDITS) == 7 ]]
    diff <(sluice-run env | lasting) <(sluice-run sluice-run env | lasting)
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
    for devices in shm verbs ' SHM ' 'Verbs,' shm,shm mlx5_0:1,mlx5_1; do
        SLUICE_DEVICES=$devices expect_nolocal 1
    done
    for devices in '' auto shm,verbs 'mlx5_0, shm' 'not valid'; do
        SLUICE_DEVICES=$devices expect_nolocal 0
    done
    sluice_devices=shm expect_nolocal 1
    SLUICE_DEVICES=shm expect_nolocal 0 --host-shm
}

# Launchers that only print whether they were asked for all traffic.
stand_in_launchers() {
    printf '#!/bin/sh\nprintenv MPIR_CVAR_NOLOCAL\n' >mpirun
    chmod +x mpirun
    ln -s mpirun mpiexec.hydra
    PATH=$scratch:$PATH
}

# each_line_gives refused|0|1: tries each line of standard input as the arguments of sluice-run.
each_line_gives() {
    local line
    while read -r line; do
        if [[ $1 == refused ]]; then
            eval "expect_status 2 sluice-run $line"
            grep -q 'off Sluice' out.txt
        else
            eval "expect_status 0 sluice-run $line"
            [[ $(head -n 1 out.txt) == "$1" ]] || fail "'$line' gave: $(cat out.txt)"
        fi
    done
}

conflicts() {
    stand_in_launchers
    each_line_gives refused <<'LINES'
true --mca pml ob1
--libfabric mpirun --mca pml sluice ./app
mpirun -np 2 --oversubscribe -mca mtl psm2 ./app
mpirun --map-by core --prtemca a b -H here -x FI_PROVIDER=tcp ./app
mpirun --unheard-of 3 --mca=pml ob1 ./app
mpirun --mca mca_base_env_list 'A=b;FI_PROVIDER=tcp' ./app
mpirun -n 1 ./app -v : -n 1 -x FI_PROVIDER=tcp ./app
timeout -k 5 60 env A=b mpirun --mca pml ob1 ./app
mpiexec.hydra -genv A b -GENV MPIR_CVAR_CH4_NETMOD ucx ./app
mpiexec.hydra -n=2 --genv=FI_PROVIDER=tcp ./app
mpiexec.hydra -l -genvnone ./app
mpiexec.hydra ./app : -envlist A,B ./app
--all-traffic mpiexec.hydra -genv MPIR_CVAR_NOLOCAL 0 ./app
--all-traffic mpiexec.hydra -genv I_MPI_FABRICS shm ./app
LINES
    each_line_gives 0 <<'LINES'
mpirun --mca pml cm --mca btl self -x FI_PROVIDER -genv A b ./app
mpirun -genv MPIR_CVAR_NOLOCAL 0 -x =
mpirun -np 2 --oversubscribe ./app --mca pml ob1 -x FI_PROVIDER=tcp -genvnone
mpirun -n 1 ./app -envnone : -n 1 ./app -env FI_PROVIDER tcp
mpirun -np 2 -- ./app -genvnone
mpirun -np 2 ./app mpirun --mca pml ob1
mpirun -genv OPTIONS -genvnone ./app
mpirun -wdir -genvnone ./app
env A=b mpirun ./app -genvnone
mpirun -genv
mpirun --mca pml cm :
mpirun --mca pml sluice --mca osc sluice,sm ./app
LINES
}

# With no srun on the path, a line that is not refused ends for want of one. The tests under Slurm
# try the same lines on srun itself.
srun_export() {
    local verdict line
    while read -r verdict line; do
        if [[ $verdict == lose ]]; then
            each_line_gives refused <<<"$line"
        else
            eval "expect_status 127 env PATH=${sluice_prefix@Q}/bin sluice-run $line"
        fi
    done < <(grep -v '^#' "$source_dir/tests/runner/srun-lines")
    each_line_gives refused <<<'srun --export=ALL,MVP_CH4_NETMOD=ucx APP'
}

devices_in_options() {
    stand_in_launchers
    each_line_gives 1 <<'LINES'
mpiexec.hydra -genv SLUICE_DEVICES shm ./app
mpiexec.hydra -n 2 -env sluice_devices=' Verbs' ./app
mpirun -x SLUICE_DEVICES=mlx5_0:1 ./app
LINES
    each_line_gives 0 <<'LINES'
mpiexec.hydra ./app -genv SLUICE_DEVICES shm
--host-shm mpiexec.hydra -genv SLUICE_DEVICES shm ./app
LINES
    # An option outranks the environment.
    SLUICE_DEVICES=shm each_line_gives 0 <<<'mpiexec.hydra -genv SLUICE_DEVICES auto ./app'
}

# The installation moves to an awkward path, and --env must still give exactly the settings.
moved_prefix() {
    local home="$scratch/it's \$(touch injected) here"
    cp -a "$sluice_prefix" "$home"
    ln -s "$home/bin/sluice-run" link
    [[ $(./link printenv FI_PROVIDER_PATH) == "$home"/lib*/libfabric ]]
    export SLUICE_STATS="$home/\`touch injected\`"$'\n;'
    diff <(eval "$(./link --env)" && env | lasting) <(./link env | lasting)
    [[ ! -e injected ]] || fail "--env let a path run as a command"
    PATH=$home/bin:$PATH run_checked openmpi4 2 probes
    PATH=$home/bin:$PATH route=--libfabric run_checked openmpi4 2 probes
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

test_defaults run=parallel
test_case usage usage_errors
test_case man-pages man_pages
test_case transparent transparent
test_case transparent-with-report transparent --report
test_case settings settings
test_case traffic-within-a-node traffic_within_a_node
test_case conflicts conflicts
test_case srun-export srun_export
test_case devices-in-options devices_in_options
test_case signals timeout=60 signals
test_case terminal run=alone timeout=60 terminal
test_case moved-prefix moved_prefix
test_case report-sums report_sums
test_case report-of-job report_of_job openmpi4
