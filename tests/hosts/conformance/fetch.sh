# shellcheck shell=bash disable=SC2034,SC2154 # It shares variables with other files.
# Fetches the distribution's source packages into the cache. MPICH's holds fabtests too.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/conformance
mpich_source=$cache/source/test/mpi
fabtests_source=$cache/source/modules/libfabric/fabtests

# fetch_source PACKAGE SUITE FOLDER PATTERN...: unpacks those parts of it.
fetch_source() {
    local work=$cache/fetch-$1 apt
    has_apt || die "without apt, unpack the source of $1 as $3"
    note "fetching the source package $1 into $cache"
    rm -rf "$work"
    mkdir -p "$work/source"
    private_apt "$work" "$(system_mirror)" "$2"
    "${apt[@]}" source --download-only "$1"
    tar xf "$work/$1"_*.orig.tar.*z -C "$work/source" --strip-components=1 --wildcards "${@:4}" ||
        die "this release's $1 lacks a suite; unpack one that has it as $3"
    mv "$work/source" "$3"
    rm -rf "$work"
}

fetch_suites() {
    [[ -d $cache/source ]] ||
        fetch_source mpich "$(system_suite)" "$cache/source" '*/test/mpi' '*/modules/libfabric/fabtests'
}
