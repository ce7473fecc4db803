# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# What the provider offers where there is an adapter.

other_nodes() {
    export FI_PROVIDER_PATH=$sluice_prefix/lib/libfabric
    fi_info -p sluice -c 'FI_TAGGED|FI_REMOTE_COMM' | grep 'provider: sluice'
    SLUICE_DEVICES=shm expect_failure 'FI_REMOTE_COMM is not offered' \
        fi_info -p sluice -c 'FI_TAGGED|FI_REMOTE_COMM'
}

one_engine() {
    env -C "$sluice_build" EXPECT_MONITOR=1 tests/hosts/libfabric/one_engine
}

test_case other-nodes timeout=60 other_nodes
test_case one-engine timeout=60 one_engine
