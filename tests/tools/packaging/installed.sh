# shellcheck shell=bash disable=SC2154 # common.sh sets the rest.
# Uses the Sluice that the search paths lead to. It is a file of its own so that a shell in another
# mount namespace can read it.

run_example() {
    local compiler
    for compiler in "gcc -x c" "g++ -x c++"; do
        # shellcheck disable=SC2046 # One word a flag.
        $compiler "$(pkg-config --variable=prefix sluice)/share/doc/sluice/examples/ping-pong.c" \
            -o ping-pong $(pkg-config --cflags --libs sluice)
        timeout 60 ./ping-pong
    done
}

# run_job MPI HOST [OPTION]: the program must find that host's module through sluice-run alone.
run_job() {
    mpi_launcher "$1" 2
    rm -f stats.*.json
    env -u LD_LIBRARY_PATH timeout 120 sluice-run "${@:3}" "${launcher[@]}" ./checked light=1 sizes
    jq -es --arg host "$2" 'length == 2 and all(.bytes_sent.shm > 0 and .host == $host)' stats.*.json >/dev/null ||
        die "Sluice did not carry the job as its host $2"
}

# use_installation SYSCONFDIR [MPI]: with an Open MPI, by default the system's. The jobs leave
# statistics only if they read the site's file in that folder.
use_installation() {
    local mpi=${2:-openmpi4}
    note "using $(command -v sluice-run)"
    mkdir -p "$1"
    echo "SLUICE_STATS=$PWD/stats" >"$1/sluice.conf"
    mpi_compile "$mpi" "$PWD/checked" "$source_dir"/tests/hosts/mpi/*.c
    run_job "$mpi" ompi
    run_job "$mpi" libfabric --libfabric
    run_example
}

# From now on, changes to /usr, /etc and /var go to this folder. The caller has unshared its mounts.
overlay_the_system() {
    local folder layer
    mkdir overlay
    mount -t tmpfs overlay overlay
    for folder in usr etc var; do
        layer=$PWD/overlay/$folder
        mkdir "$layer" "$layer.work"
        mount -t overlay -o "lowerdir=/$folder,upperdir=$layer,workdir=$layer.work" overlay "/$folder"
    done
}
