# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The API tests of `make check`, plain, under the sanitizers and over TCP.

for program in $(test_programs ^tests/api/); do
    name=${program#tests/api/}
    # The first three bound a delay or a share of a core, or race against a transfer. All seven mostly
    # wait, so once, under the sanitizers, is enough for every run.
    case $name in
    parting | pressure | waiting) run=alone soak=yes tcp_soak=yes ;;
    delivery | pause | strangers | tcp) run=parallel soak=yes tcp_soak=no ;;
    *) run=parallel soak=no tcp_soak=no ;;
    esac
    test_defaults run=$run timeout=300
    test_case "plain/$name" soak=$soak run_program "$program"
    test_case "asan/$name" variant=asan run_program "$program"
    case $name in
    containers | strangers | tcp) ;;
    *) test_case "tcp/$name" soak=$tcp_soak variant=asan SLUICE_DEVICES=tcp:lo run_program "$program" ;;
    esac
    [[ $name != *thread* ]] || test_case "tsan/tcp/$name" variant=tsan SLUICE_DEVICES=tcp:lo run_program "$program"
    [[ $name != *thread* ]] || test_case "tsan/$name" variant=tsan run_program "$program"
done
