# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The tests of `make check` that drive a host's interface with no MPI.

for program in $(test_programs ^tests/hosts/); do
    test_case "${program#tests/hosts/}" run=parallel run_program "$program"
done
