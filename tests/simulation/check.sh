# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The simulation's tests of `make check`.

test_defaults run=parallel
for program in $(test_programs ^tests/simulation/); do
    test_case "plain/${program#tests/simulation/}" run_program "$program"
done
test_case asan/fuzz/seeds variant=asan run_program tests/simulation/fuzz/seeds
