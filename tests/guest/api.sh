# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The tests of the C API on verbs. survival.sh runs those of parting and pausing.

api() {
    SLUICE_DEVICES=verbs "$sluice_build/tests/api/$1" "${@:2}"
}

test_case matching api matching
test_case paths api paths shapes/default many/get many/put many/copy unmapped-{source,target}/{get,put}
test_case waiting api waiting wake/epoll flood/wait idle/wait timeouts group
for program in bad-input paths pressure threads waiting; do
    test_case "all/$program" soak=yes timeout=600 api $program
done
