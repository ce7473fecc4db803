# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The C API's one-sided operations on verbs, striped over two adapters.

on_verbs() {
    SLUICE_DEVICES=verbs "$sluice_build/tests/api/onesided_$1" "${@:2}"
}

# Each case opens the adapters anew, which is slow here. These are the ones that the adapter decides.
test_defaults hosts=2 rails=2
test_case atomics on_verbs atomics every_operation/{registered,adapter} in_order/adapter tickets_by_adapter
test_case refusals soak=yes on_verbs refusals {wrong_key,outside,against_rights,among_good_ones}/registered \
    {against_rights,misaligned,closed_region,among_atomics}/adapter closed_region/registered unmapped_buffer
for program in transfers atomics refusals strided threads; do
    test_case "all/$program" soak=yes timeout=600 on_verbs $program
done
