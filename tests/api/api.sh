# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The cases of tests/api that `make check` leaves out for their size, and a census of the knobs.

api() {
    "$sluice_build/tests/api/$1" "${@:2}"
}

# The parser's own test names them all, so it does not count. The simulator omits the prefix.
every_knob_is_set() {
    local knob knobs unset=()
    mapfile -t knobs < <(sed -n 's/.*KNOB("SLUICE_\([A-Z_]*\)".*/\1/p' "$source_dir/src/base/config.c")
    ((${#knobs[@]} > 10)) || fail "cannot find the table of knobs"
    for knob in "${knobs[@]}"; do
        grep -rqE --exclude=config.c --include='*.[ch]' --include='*.sh' "(SLUICE_|\")$knob=" \
            "$source_dir/tests" || unset+=("SLUICE_$knob")
    done
    ((${#unset[@]} == 0)) || fail "no test sets ${unset[*]}"
}

test_case every-knob run=parallel every_knob_is_set
for protocol in auto copy; do
    test_case "4-gib/$protocol" soak=yes timeout=300 api paths "4-gib/$protocol"
done
test_case stopped-30s soak=yes api parting stopped/30s
test_case linger soak=yes api parting close/lingers close/both-linger
