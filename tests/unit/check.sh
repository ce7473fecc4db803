# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The unit tests of `make check`, plain and under the sanitizers.

test_defaults run=parallel
for program in $(test_programs ^tests/unit/); do
    test_case "plain/${program#tests/unit/}" run_program "$program"
    test_case "asan/${program#tests/unit/}" variant=asan run_program "$program"
done
