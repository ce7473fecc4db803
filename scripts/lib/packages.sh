# shellcheck shell=bash
# Installs what a script needs on Debian and Ubuntu, and names it on other systems.

# Each row: a group, a Debian package, its Fedora name, and a command or a header that shows it to
# be there on a system without dpkg (a dash when nothing does).
package_table='
build    gcc                gcc                 gcc
build    libc6-dev          glibc-devel         stdio.h
build    make               make                make
build    autoconf           autoconf            autoconf
build    automake           automake            automake
build    libtool            libtool             libtoolize
build    pkg-config         pkgconf-pkg-config  pkg-config
build    libibverbs-dev     rdma-core-devel     infiniband/verbs.h
build    libfabric-dev      libfabric-devel     rdma/fabric.h
build    libhwloc-dev       hwloc-devel         hwloc.h
build    libjansson-dev     jansson-devel       jansson.h
mpi      openmpi-bin        openmpi             mpirun
mpi      libopenmpi-dev     openmpi-devel       mpicc
python   python3            python3             python3
test     libcmocka-dev      libcmocka-devel     cmocka.h
test     libfabric-bin      libfabric           fi_info
test     jq                 jq                  jq
test     g++                gcc-c++             g++
test     procps             procps-ng           ps
test     netpipe-openmpi    -                   -
test     hpcc               -                   -
lint     clang-format       clang-tools-extra   clang-format
lint     clang-tidy         clang-tools-extra   clang-tidy
lint     shellcheck         ShellCheck          shellcheck
lint     valgrind           valgrind-devel      valgrind/callgrind.h
guest    qemu-system-x86    qemu-system-x86     qemu-system-x86_64
guest    busybox-static     busybox             busybox
guest    cpio               cpio                cpio
guest    kmod               kmod                depmod
guest    xz-utils           xz                  xz
guest    zstd               zstd                zstd
guest    iproute2           iproute             rdma
guest    ibverbs-providers  libibverbs          -
guest    ibverbs-utils      libibverbs-utils    ibv_devinfo
'

has_apt() {
    command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

# is_present COMMAND|HEADER
is_present() {
    case $1 in
    -) ;;
    *.h) echo "#include <stdarg.h>
#include <$1>" | cc -E - >/dev/null 2>&1 ;;
    *) PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null ;;
    esac
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            die "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    note "installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get -qq update >&2 || note "going on with the package lists at hand"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 \
        --no-install-recommends install "${missing[@]}" >/dev/null ||
        die "apt-get could not install: ${missing[*]}"
}

# need_packages GROUP|PACKAGE...: makes sure of groups from the table, or of further Debian
# packages. Without apt, it ends the script with the names of what the table shows to be missing.
need_packages() {
    local wanted rows debian fedora proof all=() missing=() missing_fedora=()
    for wanted; do
        rows=$(grep "^$wanted " <<<"$package_table") || rows="- $wanted - -"
        while read -r _ debian fedora proof; do
            all+=("$debian")
            has_apt || is_present "$proof" || missing+=("$debian") missing_fedora+=("$fedora")
        done <<<"$rows"
    done
    if has_apt; then
        apt_install "${all[@]}"
    elif ((${#missing[@]})); then
        note "install these packages first; Debian calls them: ${missing[*]}"
        die "Fedora and RHEL call them: ${missing_fedora[*]} (then 'module load mpi' for Open MPI)"
    fi
}

# debian_mirror: prints where this system gets its packages, or fails unless it is a Debian.
debian_mirror() {
    has_apt && grep -qx ID=debian /etc/os-release && system_mirror
}

system_suite() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

system_mirror() {
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
        awk -v suite="$(system_suite)" '$1 == suite && !found++ { print $2 } END { exit !found }'
}

# private_apt FOLDER MIRROR SUITE: sets the array apt to a command that downloads that suite's
# packages and sources into FOLDER. Its lists are its own, so it needs no root and no deb-src lines.
private_apt() {
    local keys parts=main
    grep -qx ID=debian /etc/os-release || parts+=" universe"
    keys=$(printf '%s\n' /usr/share/keyrings/{debian,ubuntu}-archive-keyring.gpg | xargs ls 2>/dev/null | paste -sd,) || true
    mkdir -p "$1"/{lists/partial,parts}
    : >"$1/status"
    printf '%s\n' {deb,deb-src}" [signed-by=$keys] $2 $3 $parts" >"$1/sources.list"
    apt=(logged "$1/apt.log" env -C "$1" apt-get -qq -o "Dir::Etc::SourceList=$1/sources.list"
        -o "Dir::Etc::SourceParts=$1/parts" -o "Dir::State::Lists=$1/lists" -o "Dir::State::status=$1/status"
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Acquire::Languages=none)
    "${apt[@]}" update --error-on=any
}
