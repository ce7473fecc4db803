# shellcheck shell=bash disable=SC2034,SC2154 # The runner and the cases set and read the rest.
# Checks that read the same on every device. Each takes an MPI and a number of ranks
# first, and passes further words on to the checked program.

messaging=(sizes crossing wildcards posted-order probes synchronous truncation datatypes mix collectives)
requests=(send-modes matched cancel freed limits streamed regular)
typed_windows=(window-types every-op wide-sums locks window-errors attaching windows-left)
starved=(SLUICE_CREDITS=2 SLUICE_SQ_DEPTH=4 SLUICE_CQ_DEPTH=16)

# A case sets this where the default devices must come to TCP.
without_rdma=

on_tcp() {
    [[ $without_rdma || ${SLUICE_DEVICES:-} == tcp* ]]
}

# expect_device: the bytes went by verbs between guests, and by shared memory otherwise.
expect_device() {
    if on_tcp; then
        expect_stats 'bytes_tcp > 0' 'bytes_verbs == 0' 'peers_lost == 0'
    elif [[ $nodes || ${SLUICE_DEVICES:-} == verbs ]]; then
        expect_stats 'bytes_verbs > 0'
    else
        expect_stats 'bytes_shm > 0' 'bytes_verbs + bytes_tcp == 0'
    fi
}

messages() {
    run_checked "$@" sender-away "${messaging[@]}"
    expect_device
    expect_stats 'sent_channel > 0' 'sent_rndv > 0'
    on_tcp || expect_stats 'sent_ring > 0'
}

messages_without_ring() {
    SLUICE_RING_SLOTS=0 run_checked "$@" sender-away "${messaging[@]}"
    expect_device
    expect_stats 'sent_ring == 0' 'sent_channel > 0' 'backlogged > 0' 'credit_updates > 0'
}

# rendezvous get|put|copy|auto MPI RANKS...
rendezvous() {
    local protocol=$1
    SLUICE_RNDV=$protocol run_checked "${@:2}" sizes crossing truncation datatypes remap
    expect_device
    expect_stats 'rndv_get + rndv_put + rndv_copy > 0'
    # Small pieces, and sends that a long queue has turned into rendezvous, are always copied.
    case $protocol in
    get) expect_stats 'rndv_get > rndv_copy' 'rndv_put == 0' ;;
    put) expect_stats 'rndv_put > rndv_copy' 'rndv_get == 0' ;;
    copy) expect_stats 'rndv_get + rndv_put == 0' ;;
    esac
}

# MVAPICH hands no atomic to any provider unless the window names its operations, and Intel MPI
# tries to only with another hint.
run_with_atomics() {
    [[ $1 != mvapich ]] || set -- "$1" "$2" name-operations=1 "${@:3}"
    [[ $1 != intel ]] || set -- "$1" "$2" network-accumulates=1 "${@:3}"
    run_checked "$@"
}

# expect_atomics MPI: Intel MPI is offered none, and sends its accumulates as messages.
expect_atomics() {
    if [[ $1 == intel ]]; then expect_stats 'atomic_ops == 0'; else expect_stats 'atomic_ops > 0'; fi
}

windows() {
    run_with_atomics "$@" windows passive-target counter
    expect_device
    expect_stats 'rma_ops > 0'
    expect_atomics "$1"
}

# The manual's cure for Open MPI 4.1.4 over libfabric, whose osc/rdma deadlocks on a remote dynamic
# window. Each rank puts and gets 1 MiB in each of two windows that are not shared, which must show as Sluice's bytes.
windows_by_messages() {
    route=--libfabric run_mpi "$1" "$2" --mca osc ^rdma "$sluice_build/checked/$1" "${@:3}" windows
    expect_device
    expect_stats 'rma_ops == 0' "bytes_shm + bytes_verbs + bytes_tcp > $2 * (4 << 20)"
}

typed_windows() {
    run_checked "$@" "${typed_windows[@]}"
    expect_device
    expect_stats 'rma_ops > 0' 'atomic_ops > 0'
}

# futures MPI: Debian's mpi4py runs on either Open MPI. Its workers are spawned, or are the other ranks.
futures() {
    local python
    need_mpi "$1"
    mpi_preload "$1"
    python=(env "$preload" /usr/bin/python3 -B)
    /usr/bin/python3 -c 'import mpi4py' || skip "mpi4py (python3-mpi4py) is not installed"
    run_mpi "$1" 3 "${python[@]}" -m mpi4py.futures "$source_dir/tests/hosts/ompi/futures.py"
    expect_device
    [[ -z $nodes ]] || return 0
    # The spawned workers have only the launcher's environment.
    wrapper=(env "$preload")
    launch_mpi "$1" 1 "${python[@]}" "$source_dir/tests/hosts/ompi/futures.py"
    read_stats
    expect_stats 'processes == 3' 'sent_rndv > 0'
}

build_coarrays() {
    ! pkg-config --exists caf-openmpi ||
        gfortran -fcoarray=lib -o "$build_root/coarrays" "$source_dir/tests/hosts/ompi/coarrays.f90" -lcaf_openmpi
}

# coarrays MPI RANKS
coarrays() {
    [[ -x $build_root/coarrays ]] || skip "OpenCoarrays (libcoarrays-openmpi-dev) is not installed"
    need_mpi "$1"
    mpi_preload "$1"
    run_mpi "$1" "$2" env "$preload" "$build_root/coarrays"
    expect_device
    expect_stats 'rma_ops > 0' 'atomic_ops > 0'
}

accumulates() {
    run_with_atomics "$@" mixed-accumulates negative-minimum
    expect_device
    expect_atomics "$1"
}

progress_thread() {
    SLUICE_PROGRESS=thread run_checked "$@" both-away crossing
    expect_device
}

# osu_point_to_point MPI OPTION...
osu_point_to_point() {
    local name
    for name in osu_latency osu_bw osu_bibw osu_mbw_mr; do
        run_osu "$1" 2 $name -c "${@:2}"
        expect_device
    done
}

# netpipe OPTION...
netpipe() {
    command -v NPopenmpi >/dev/null || skip "NetPIPE (netpipe-openmpi) is not installed"
    run_mpi openmpi4 2 NPopenmpi -i "$@" 2>&1 | tee netpipe.txt
    grep -q 'Integrity check passed' netpipe.txt
    ! grep -iq 'check failed' netpipe.txt || fail "NetPIPE found wrong data"
}

# start_stream MPI RANKS...: starts the stream, and returns once it is under way.
start_stream() {
    need_mpi "$1"
    : >rounds
    run_with_atomics "$@" stream &
    stream=$!
    stream_advances 60
}

rounds_exceed() {
    kill -0 "$stream" 2>/dev/null || fail "the stream has ended"
    (($(wc -c <rounds) > $1))
}

# stream_advances SECONDS: a round that began after this call ends within that time.
stream_advances() {
    wait_until "$1" rounds_exceed $(($(wc -c <rounds) + 1))
}

stop_stream() {
    : >stop
    wait "$stream"
    read_stats
}

# figure COMMAND...: prints the figure of a timing scenario.
figure() {
    "$@" >figure.txt
    cat figure.txt >&2
    awk '$1 == "figure" { print $2; found = 1 } END { exit !found }' figure.txt
}

# on_both COMMAND...: on each of the two guests.
on_both() {
    "$@"
    node-sh node2 "$@"
}
