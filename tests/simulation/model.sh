# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The Spin models of flow control and of eviction: they hold, and each broken rule is noticed.

check_model() {
    command -v spin >/dev/null || skip 'spin is not installed'
    "$source_dir/tests/simulation/model/check" "$@"
}

# search MODE [PATTERN] -- CREDITS SLOTS SQ VBUFS RESERVE [MACRO...]
search() {
    local check=()
    while [[ $1 != -- ]]; do check+=("$1") && shift; done
    check_model flow "${check[@]}" "CREDITS=$2" "SLOTS=$3" "SQ=$4" "VBUFS=$5" "RESERVE=$6" "${@:7}"
}

# The figures are credits, ring slots, send-queue slots, vbufs, and the reserve among them.
test_defaults needs=spin run=background
test_case channel soak=yes search cycles -- 2 0 2 4 2
test_case ring soak=yes search holds -- 2 1 2 4 2
test_case few-vbufs search cycles -- 3 2 1 3 2
test_case lazy-updates soak=yes search holds -- 3 0 2 5 2
test_case overcommitted soak=yes search holds -- 2 1 1 4 2 RECEIVES=1

test_case no-reserve search fails deadlock -- 2 1 2 2 0
test_case never-urgent soak=yes search fails deadlock -- 3 0 1 3 2 FAULT_NEVER_URGENT
test_case update-in-backlog soak=yes search fails 'deadlock|non-progress' -- 2 0 2 4 2 FAULT_UPDATE_WAITS_IN_BACKLOG
test_case no-queue-guard soak=yes search fails posted -- 2 0 1 4 2 FAULT_NO_QUEUE_GUARD
test_case endless-updates soak=yes search fails non-progress -- 2 0 1 3 2 RECEIVES=2 FAULT_UPDATE_ANSWERS_UPDATE

# evict MODE [PATTERN] -- MESSAGES ATOMICS CALLS EVICTIONS MISHAPS [MACRO...]
evict() {
    local check=()
    while [[ $1 != -- ]]; do check+=("$1") && shift; done
    check_model evict "${check[@]}" "MESSAGES=$2" "ATOMICS=$3" "CALLS=$4" "EVICTIONS=$5" "MISHAPS=$6" "${@:7}"
}

test_case eviction evict cycles -- 1 1 1 2 1
test_case eviction-reordered soak=yes timeout=900 evict cycles -- 2 1 1 2 1
test_case eviction-called-twice soak=yes timeout=900 evict holds -- 1 1 2 2 1

test_case always-agrees evict fails atomic_lost -- 1 1 1 1 0 FAULT_ALWAYS_AGREES
test_case atomic-after-asking soak=yes evict fails atomic_lost -- 1 1 1 1 0 FAULT_ATOMIC_AFTER_ASKING
test_case agrees-before-ready soak=yes evict fails deadlock -- 1 1 1 1 0 FAULT_AGREES_BEFORE_READY
test_case no-keep soak=yes evict fails deadlock -- 1 1 1 1 0 FAULT_NO_KEEP
test_case no-replay soak=yes evict fails 'out_of_order|deadlock' -- 2 0 1 1 0 FAULT_NO_REPLAY
test_case datagrams-during-call soak=yes evict fails out_of_order -- 1 0 1 1 0 FAULT_DATAGRAMS_DURING_CALL
