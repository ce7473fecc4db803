# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# The Spin model of flow control: it holds, and each broken rule is noticed.

# search MODE [PATTERN] -- CREDITS SLOTS SQ VBUFS RESERVE [MACRO...]
search() {
    local check=()
    while [[ $1 != -- ]]; do check+=("$1") && shift; done
    "$source_dir/tests/simulation/model/check" "${check[@]}" "CREDITS=$2" "SLOTS=$3" "SQ=$4" "VBUFS=$5" \
        "RESERVE=$6" "${@:7}"
}

install_spin() {
    need_packages spin
    command -v spin >/dev/null || skip 'spin is not installed'
}

# The figures are credits, ring slots, send-queue slots, vbufs, and the reserve among them.
test_case channel prepare=install_spin search cycles -- 2 0 2 4 2
test_case ring prepare=install_spin search holds -- 2 1 2 4 2
test_case few-vbufs prepare=install_spin search cycles -- 3 2 1 3 2
test_case lazy-updates soak=yes prepare=install_spin search holds -- 3 0 2 5 2
test_case overcommitted soak=yes prepare=install_spin search holds -- 2 1 1 4 2 RECEIVES=1

test_case no-reserve prepare=install_spin search fails deadlock -- 2 1 2 2 0
test_case never-urgent soak=yes prepare=install_spin search fails deadlock -- 3 0 1 3 2 FAULT_NEVER_URGENT
test_case update-in-backlog soak=yes prepare=install_spin search fails 'deadlock|non-progress' -- 2 0 2 4 2 FAULT_UPDATE_WAITS_IN_BACKLOG
test_case no-queue-guard soak=yes prepare=install_spin search fails posted -- 2 0 1 4 2 FAULT_NO_QUEUE_GUARD
test_case endless-updates soak=yes prepare=install_spin search fails non-progress -- 2 0 1 3 2 RECEIVES=2 FAULT_UPDATE_ANSWERS_UPDATE
