# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The checks of scripts/lint, and proof that the one for layers can fail.

upward_include_is_caught() {
    mkdir -p src/{credit,link,rndv}
    echo '#include "credit/credit.h"' >src/link/fine.c
    awk -f "$source_dir/scripts/lib/layers.awk" src/link/fine.c
    for header in '"link/peer.h"' '"../link/peer.h"' '<infiniband/verbs.h>' '<rdma/fabric.h>' '<mpi.h>'; do
        echo "#include $header" >src/credit/wrong.c
        expect_failure '^src/credit/wrong.c:1: ' \
            awk -f "$source_dir/scripts/lib/layers.awk" src/credit/wrong.c
    done
    mkdir -p src/hosts/one
    printf '#include "%s"\n' sluice.h hosts/one/own.h >src/hosts/one/fine.c
    awk -f "$source_dir/scripts/lib/layers.awk" src/hosts/one/fine.c
    for header in base/list.h transport/endpoint.h hosts/other/its.h; do
        echo "#include \"$header\"" >src/hosts/one/wrong.c
        expect_failure '^src/hosts/one/wrong.c:1: a host' \
            awk -f "$source_dir/scripts/lib/layers.awk" src/hosts/one/wrong.c
    done
    mkdir -p src/device
    sed 's/^\tPOSTED(verbs, .*/& \\\n\tPOSTED(pigeon, __VA_ARGS__)/' "$source_dir/src/device/device.h" >src/device/device.h
    for line in 'if (on_shm)' 'sl_verbs_post(lane);' '/* Shared memory is fast. */' 'case SL_DEVICE_pigeon:'; do
        echo "$line" >src/link/wrong.c
        expect_failure '^src/link/wrong.c:1: this names a device' \
            awk -f "$source_dir/scripts/lib/layers.awk" src/link/wrong.c
    done
    echo 'if (peer->status || peer->credits.limit.slots)' >src/rndv/wrong.c
    expect_failure '^src/rndv/wrong.c:1: peer->credits' \
        awk -f "$source_dir/scripts/lib/layers.awk" src/rndv/wrong.c
}

lint() {
    "$source_dir/scripts/lint" --only "$@"
}

# The runner's build compiles the same sources, so only a warning there calls for another.
no_warnings() {
    [[ -e $sluice_build/warned ]] || return 0
    lint warnings
    rm "$sluice_build/warned"
}

test_defaults run=background needs=lint timeout=900
for check in tidy format shell layers unbuilt; do test_case $check lint $check; done
test_case warnings no_warnings
test_case strict-build soak=yes lint warnings
test_case layers-bite upward_include_is_caught
