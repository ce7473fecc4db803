# shellcheck shell=bash
# What every script shares. Sourcing this file brings in the others beside it.
#
#   source_dir   the top of the checkout
#   build_root   where the scripts build: $BUILD_DIR, or build/ in the checkout

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build_root=$(realpath -m "${BUILD_DIR:-$source_dir/build}")

# note TEXT...: tells the user what is going on, apart from the script's results.
note() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    note "$@"
    exit 1
}

# usage: prints the comment that opens the calling script.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

# bad_usage TEXT...: answers a wrong command line.
bad_usage() {
    note "$@"
    usage >&2
    exit 2
}

# logged FILE COMMAND...: keeps a command's output in FILE, and shows the end of it on failure.
logged() {
    local log=$1
    shift
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    note "'$*' failed; all of its output is in $log"
    return 1
}

# shellcheck source=scripts/lib/packages.sh
source "$source_dir/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/build.sh
source "$source_dir/scripts/lib/build.sh"
# shellcheck source=scripts/lib/mpi.sh
source "$source_dir/scripts/lib/mpi.sh"
