# shellcheck shell=bash disable=SC2154 # common.sh and the runner set the rest.
# What a test case may call, beside scripts/lib. These variables are set for it:
#
#   scratch         its working directory, which both guests see
#   sluice_build    the build tree, with the programs of `make check` built
#   sluice_prefix   where that build is installed; its tools are first on the path
#   nodes           "node1,node2" between two guests, and otherwise empty

nodes=
# The option that launch_mpi gives sluice-run. A case empties it to get the default.
traffic=--all-traffic
# And this one, which a case sets to --libfabric.
route=
# Some MPIs link UCX, which spends a third of a second of each start on patching the C library.
export UCX_MEM_EVENTS=no
sanitize_address=("-fsanitize=address,undefined" -fno-sanitize-recover=all -fno-omit-frame-pointer)

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

skip() {
    echo "$*"
    exit 77
}

# use_variant default|asan|tsan
use_variant() {
    sluice_build=$build_root/$1
    sluice_prefix=$sluice_build/prefix
    PATH=$sluice_prefix/bin:$PATH
}

# test_programs PATTERN: prints the matching TESTS of `make check`, and needs no build for that.
test_programs() {
    awk -v pattern="$1" '
        function expand(text,    words, count, i) {
            count = split(text, words)
            for (i = 1; i <= count; i++)
                if (words[i] ~ /^\$\(/) expand(values[substr(words[i], 3, length(words[i]) - 3)])
                else if (words[i] ~ pattern) print words[i]
        }
        { while (sub(/\\$/, "") && (getline more) > 0) $0 = $0 " " more }
        $2 ~ /^\+?=$/ { for (i = 3; i <= NF; i++) values[$1] = values[$1] " " $i }
        END { expand(values["TESTS"]) }' "$source_dir"/tests/*/Makemodule.am
}

# run_program PATH: runs one of them as `make check` does.
run_program() {
    env -C "$sluice_build" "$@"
}

# A sanitizer's report needs line numbers only, and the rest of -g is slow to compile.
build_asan() {
    local programs
    mapfile -t programs < <(test_programs '^tests/(unit/|api/|simulation/fuzz/)')
    build_sluice asan CFLAGS="-O1 -g1 ${sanitize_address[*]}" LDFLAGS="${sanitize_address[*]}"
    make_sluice check "${programs[@]}" tests/simulation/simulate
    compile_checked openmpi4 "${sanitize_address[@]}" -g1
}

build_tsan() {
    local programs
    mapfile -t programs < <(test_programs '^tests/api/.*thread')
    configure_sluice tsan CFLAGS="-O1 -g1 -fsanitize=thread" LDFLAGS=-fsanitize=thread
    make_sluice check "${programs[@]}"
}

# compile_checked MPI [FLAG...]: builds tests/hosts/mpi into one program, if a source has changed.
compile_checked() {
    local mpi=$1 program=$sluice_build/checked/$1
    shift
    [[ -x $program && -z $(find "$source_dir/tests/hosts/mpi" -newer "$program") ]] ||
        mpi_compile "$mpi" "$program" -O1 "$@" "$source_dir"/tests/hosts/mpi/*.c
}

need_mpi() {
    mpi_installed "$1" || skip "$1 is not installed; it needs micromamba, mamba or conda"
}

# wait_until SECONDS COMMAND...: fails the test unless the command succeeds in that time.
wait_until() {
    local limit=$1 deadline=$((${EPOCHREALTIME//[.,]/} + $1 * 1000000))
    shift
    until "$@"; do
        ((${EPOCHREALTIME//[.,]/} < deadline)) || fail "not within $limit s: $*"
        sleep 0.1
    done
}

# expect_failure PATTERN COMMAND...: the command must fail, and print a line that matches.
expect_failure() {
    local pattern=$1 status=0
    shift
    ("$@") >failure.txt 2>&1 || status=$?
    cat failure.txt
    ((status != 77)) || exit 77
    ((status != 0)) || fail "this should have failed: $*"
    grep -Eq -- "$pattern" failure.txt || fail "no line matches: $pattern"
}

# launch_mpi MPI RANKS PROGRAM...: runs a job on Sluice, over both guests if there are two, and
# through the command in the array wrapper if the case has set one.
launch_mpi() {
    need_mpi "$1"
    mpi_launcher "$1" "$2" "$nodes"
    shift 2
    rm -f "$scratch"/stats.*.json
    SLUICE_STATS=$scratch/stats ${wrapper+"${wrapper[@]}"} sluice-run ${traffic:+"$traffic"} ${route:+"$route"} \
        "${launcher[@]}" "$@"
}

# run_mpi MPI RANKS PROGRAM...: the same, and proves that every rank ran on Sluice.
run_mpi() {
    launch_mpi "$@" || fail "the job ended with status $?"
    read_stats
    expect_job_on_sluice "$1" "$2"
}

# expect_job_on_sluice MPI RANKS: by the statistics last read.
expect_job_on_sluice() {
    expect_stats "processes == $2" \
        'sent_ring + sent_channel + sent_datagram + sent_rndv + rma_ops + atomic_ops > 0'
    if [[ $1 == openmpi* && ! $route ]]; then expect_stats "host_ompi == $2"; else expect_stats "host_libfabric == $2"; fi
}

# through_libfabric COMMAND...
through_libfabric() {
    route=--libfabric
    "$@"
}

# run_checked MPI RANKS [SETTING=VALUE...] SCENARIO...: runs scenarios of tests/hosts/mpi.
run_checked() {
    run_mpi "$1" "$2" "$sluice_build/checked/$1" "${@:3}"
}

# read_stats [NAME]: sums what SLUICE_STATS=$scratch/stats, or NAME, left. Each device's bytes become
# bytes_DEVICE, and those of all adapters bytes_verbs. host_NAME counts a host's processes.
# shellcheck disable=SC2120 # Only cases give a name.
read_stats() {
    local files=("$scratch/${1:-stats}".*.json)
    [[ -e ${files[0]} ]] || fail "no statistics were written, so the job did not run on Sluice"
    stats=$(jq -rs '
        map(. + (.bytes_sent | with_entries(.key |= "bytes_" + .)) + {
            processes: 1,
            ("host_" + .host): 1,
            bytes_shm: (.bytes_sent.shm // 0),
            bytes_verbs: (.bytes_sent | del(.shm, .tcp) | add // 0),
            bytes_tcp: (.bytes_sent.tcp // 0)
        } | to_entries[] | select(.value | type == "number"))
        | group_by(.key) | map("\(.[0].key)=\(map(.value) | add)") | join(" ")' "${files[@]}")
    echo "statistics: $stats"
}

# expect_stats CONDITION...: each is shell arithmetic over the counters last read.
expect_stats() {
    local condition
    # shellcheck disable=SC2086 # One word a counter.
    local ${stats//[^[:alnum:]= ]/_}
    for condition; do
        ((condition)) || fail "the statistics do not show $condition"
    done
}

# run_osu MPI RANKS NAME OPTION...: runs an OSU benchmark. With -c, each of its rows must pass.
run_osu() {
    need_mpi mvapich
    osu_program "$1" "$3"
    run_mpi "$1" "$2" "${osu[@]}" "${@:4}" | tee osu.txt
    read_stats >/dev/null
    grep -Eq '^ *[0-9]' osu.txt || fail "$3 printed no result"
    ! grep -Eiq 'fail' <(grep -v ^statistics: osu.txt) || fail "$3 found wrong data"
    [[ " $* " != *" -c "* ]] || grep -iq pass osu.txt || fail "$3 validated nothing"
}
