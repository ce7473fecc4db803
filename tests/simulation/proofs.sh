# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The checks on the checks. Each of the long ones builds the product once more.

script() {
    BUILD_DIR=$build_root "$source_dir/scripts/$1" "${@:2}"
}

test_case faults-apply run=parallel script mutate --list
test_case mutate soak=yes timeout=1800 script mutate
test_case coverage soak=yes timeout=900 script coverage
test_case fuzz soak=yes timeout=1200 script fuzz
test_case instructions soak=yes timeout=600 script instructions
