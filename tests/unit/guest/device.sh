# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The verbs device by itself on Soft-RoCE.

lanes() {
    "$sluice_build/tests/unit/verbs/lanes" --adapter
}

# On a rail of its own, so that a failure leaves the other cases theirs.
tampering() {
    ip link add spare type dummy
    trap 'rdma link delete spare; ip link delete spare' EXIT
    ip link set spare up
    ip address add 198.19.0.1/24 dev spare
    rdma link add spare type rxe netdev spare
    "$sluice_build/tests/unit/verbs/soft_roce"
}

test_case lanes lanes
test_case tampering tampering
