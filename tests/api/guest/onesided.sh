# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The C API's one-sided operations on verbs, striped over two adapters.

on_verbs() {
    SLUICE_DEVICES=verbs "$sluice_build/tests/api/onesided_$1"
}

for program in transfers atomics refusals threads; do
    case $program in transfers | threads) soak=yes ;; *) soak=no ;; esac
    test_case $program hosts=2 rails=2 soak=$soak timeout=240 on_verbs $program
done
