# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The tests of the C API on verbs. survival.sh runs those of parting and pausing.

api() {
    SLUICE_DEVICES=verbs "$sluice_build/tests/api/$1" "${@:2}"
}

test_case matching soak=yes api matching masks/posted data claim/large multi/unexpected stranger
test_case paths soak=yes api paths many/{put,copy} unmapped-{source,target}/{get,put}
test_case waiting soak=yes api waiting wake/epoll flood/wait timeouts group
for program in bad-input delivery matching packed paths pressure threads waiting; do
    test_case "all/$program" soak=yes timeout=600 api $program
done
