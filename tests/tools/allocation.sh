# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; inner shells expand.
# sluice-info --allocation among nodes that are only host names, on loopback. Speeds are not judged.
export SLUICE_DEVICES=tcp:lo SLUICE_IDLE=yield

# on_nodes SCRIPT RANKS OPTION...: each rank runs the script, which may set $node, and then the check.
on_nodes() {
    local named=(unshare --user --map-root-user --uts)
    "${named[@]}" true || skip "this user may make no namespace"
    need_mpi mpich
    mpi_launcher mpich "$2"
    "${launcher[@]}" "${named[@]}" bash -c 'node=127.0.0.$((PMI_RANK + 1)); '"$1"'
        python3 -c "import socket; socket.sethostname(\"$node\")"
        exec sluice-info --allocation "$@"' bash "${@:3}" >out.txt 2>progress.txt || true
    cat progress.txt out.txt
    ! compgen -G '.sluice-allocation*' || fail "the card was left behind"
}

every_pair() {
    on_nodes '((PMI_RANK != 3)) || export SLUICE_CREDITS=5; ((PMI_RANK != 5)) || node=127.0.0.2' 6 --json
    grep -x 'round 5 of 5: tcp: 2 tested, 0 broken' progress.txt
    jq -e '(.nodes | length == 5) and (.links | map(.nodes) | unique | length == 10) and
        all(.links[]; .mb_per_s > 0) and (.ok | not) and [.findings[] | select(.kind != "slow").detail] ==
        ["127.0.0.4 has SLUICE_CREDITS=5 (environment), and others 32"]' out.txt
}

# One node's program is patched to name another release, and one rank never runs it.
odd_nodes() {
    local release
    release=$(sluice-info --version | cut -d' ' -f2)
    mkdir other
    sed "s/${release//./\\.}/${release//[0-9]/9}/g" "$sluice_prefix/bin/sluice-info" >other/sluice-info
    chmod +x other/sluice-info
    on_nodes '((PMI_RANK != 1)) || PATH=other:$PATH; ((PMI_RANK != 3)) || exit 0' 4 --rounds 1 --wait 6 \
        --leader "127.0.0.1:$((20000 + $$ % 10000))"
    grep -x "FAILED   release: 127.0.0.2 has release ${release//[0-9]/9}, and others $release" out.txt
    grep -x 'FAILED   absent: rank 3 never reported' out.txt
    grep -x '3 nodes, 1 links' out.txt
}

misuse() {
    expect_failure 'needs a rank on each of two nodes' sluice-info --allocation
    expect_failure 'takes a number' sluice-info --allocation --rounds some
    expect_failure 'port of --leader' sluice-info --allocation --leader node1:http
    PMI_RANK=1 PMI_SIZE=2 expect_failure 'sees no card.*--leader' sluice-info --allocation --wait 1
}

test_defaults run=parallel
test_case every-pair every_pair
test_case odd-nodes odd_nodes
test_case misuse misuse
