# shellcheck shell=bash disable=SC2154,SC2034 # It shares variables with scripts/conformance.
# libfabric's fabtests: their build, and the run of one line of fabtests.list.

fabtests=$cache/fabtests

configure_fabtests() {
    [[ ! -e $fabtests/configured ]] || return 0
    note "configuring fabtests"
    mkdir -p "$fabtests"
    # fi_ubertest swaps addresses over its socket, yet also asks the provider to resolve the
    # server's name, and lacks the option with which the other programs leave that out.
    sed -i '/fi_getinfo(FT_FIVERSION, ft_strptr/ { N; s/ft_strptr([a-z_.]*)/NULL/g }' \
        "$fabtests_source/ubertest/uber.c"
    logged "$fabtests/autogen.log" "${each[@]}" env -C "$fabtests_source" ./autogen.sh
    logged "$fabtests/configure.log" "${each[@]}" env -C "$fabtests" "$fabtests_source/configure" \
        CFLAGS='-O0 -w' --disable-{shared,dependency-tracking}
    touch "$fabtests/configured"
}

# build_fabtest PROGRAM: leaves it in $fabtests/bin.
build_fabtest() {
    local target
    [[ ! -x $fabtests/bin/$1 ]] || return 0
    target=$(grep -Eom1 "[a-z]+/$1\b" "$fabtests_source/Makefile.am")
    logged "$fabtests/make.log" "${each[@]}" make -C "$fabtests" "$target"
    install -D "$fabtests/$target" "$fabtests/bin/$1"
}

list_fabtests() {
    sed -E 's/ *#.*//; /^$/d' "$source_dir/tests/hosts/conformance/fabtests.list"
}

# judge_fabtest PROGRAM ARGUMENT...: sets verdict and reason. The programs named *_test open no
# endpoint, and so leave no statistics.
judge_fabtest() {
    local status=0
    reason=$(awk -F ' *# *' -v test="$*" '$1 == test { print $2 }' \
        "$source_dir/tests/hosts/conformance/fabtests.list")
    [[ -z $reason ]] || { verdict=skip && return; }
    "${each[@]}" env FI_PROVIDER=sluice FI_PROVIDER_PATH="$prefix/lib/libfabric" \
        PATH="$fabtests/bin:$PATH" "$source_dir/tests/hosts/conformance/run-fabtest" "${limit:-180}" \
        "$nodes" "$@" </dev/null >"$log.sluice" 2>&1 || status=$?
    if ((status == 124)) && [[ -n $limit ]]; then
        verdict="cut"
    elif ((status)); then
        verdict=FAIL reason="exit status $status"
    elif [[ $1 != *_test ]] && ! ran_on_sluice; then
        verdict=FAIL reason="Sluice wrote no statistics"
    fi
}
