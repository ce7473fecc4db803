# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Peers that are killed, stopped or paused, through the C API on verbs.

api() {
    "$sluice_build/tests/api/$1" "${@:2}"
}

# side_by_side CASE...: these mostly wait for the outage limit, so they share that time.
side_by_side() {
    local name job jobs=()
    for name; do
        api parting "$name" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job"; done
}

on_verbs() {
    test_case "$1" timeout=240 SLUICE_DEVICES=verbs "${@:2}"
}

on_verbs killed soak=yes side_by_side killed/{idle,out-of-credits,sending/get}
on_verbs killed-elsewhere soak=yes api parting killed/{unconnected,unmatched,sending/copy} \
    killed/receiving/{copy,get,put}
on_verbs stopped soak=yes api parting stopped stopped/sender
on_verbs stopped-30-s soak=yes api parting stopped/30s
on_verbs closing soak=yes api parting close/{delivers,unaided,gives-up} first-send
on_verbs pause soak=yes api pause
