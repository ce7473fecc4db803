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

# The program must find the components through sluice-run alone.
run_job() {
    mpi_compile openmpi4 "$PWD/checked" "$source_dir"/tests/hosts/mpi/*.c
    mpi_launcher openmpi4 2
    env -u LD_LIBRARY_PATH SLUICE_STATS="$PWD/stats" timeout 120 \
        sluice-run "${launcher[@]}" ./checked light=1 sizes
    jq -es 'length == 2 and all(.bytes_sent.shm > 0 and .host == "ompi")' stats.*.json >/dev/null ||
        die "Sluice did not carry the job"
}

use_installation() {
    note "using $(command -v sluice-run)"
    run_job
    run_example
}

# Installs the packages in this folder over /usr, /etc and /var. The caller has unshared its mounts.
install_packages_privately() {
    local folder layer
    mkdir overlay
    mount -t tmpfs overlay overlay
    for folder in usr etc var; do
        layer=$PWD/overlay/$folder
        mkdir "$layer" "$layer.work"
        mount -t overlay -o "lowerdir=/$folder,upperdir=$layer,workdir=$layer.work" overlay "/$folder"
    done
    logged dpkg.log dpkg -i ./*.deb
}
