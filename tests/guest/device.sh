# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The verbs device by itself on Soft-RoCE: the checks that also run on the simulated adapters.

lanes() {
    "$sluice_build/tests/unit/verbs/lanes" --adapter
}

test_case lanes lanes
