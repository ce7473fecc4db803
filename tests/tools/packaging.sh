# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# What an administrator gets: the installed files, the tarball, the manual and a steady interface.

release() {
    sed -n 's/^AC_INIT(\[Sluice\], \[\([^]]*\)\].*/\1/p' "$source_dir/configure.ac"
}

# broken_by EDIT FACT: the check must name this fact once the header has had this edit.
broken_by() {
    sed "$1" "$sluice_prefix/include/sluice.h" >broken/include/sluice.h
    expect_failure "^gone: $2" "$source_dir/scripts/check-abi" broken
}

interface() {
    "$source_dir/scripts/check-abi" "$sluice_prefix"
    cp -r "$sluice_prefix" broken
    broken_by 's/^\tuint64_t tag;/int added; &/' 'field sluice_completion .* tag$'
    broken_by 's/\(SLUICE_IOV_MAX\) 32/\1 16/' 'constant SLUICE_IOV_MAX'
    broken_by '/SLUICE_OP_MIN,/d' 'constant SLUICE_OP_MAX'
    broken_by '/^int sluice_wait(/s/int timeout/long timeout/' 'call int sluice_wait '
    echo 'int sluice_poll;' | gcc -shared -Wl,-soname,libsluice.so.0 -x c - -o broken/lib/libsluice.so
    broken_by '' 'symbol libsluice.so sluice_send@'
}

# The examples are built as against release 0.1: with its header, and a library of empty functions
# that has its soname and symbol versions. Then they run on today's library.
built_for_the_release() {
    local release=$source_dir/tests/tools/packaging/0.1 example
    echo 'SLUICE_0.1 { global: *; };' >release.map
    sed -n 's/^[a-z].*[ *]\(sluice_[a-z_]*\)(.*/void \1(void) {}/p' "$release/sluice.h" |
        gcc -shared -fPIC -Wl,-soname,libsluice.so.0,--version-script=release.map -x c - -o release.so
    for example in ping-pong symmetric-heap; do
        gcc -I "$release" "$source_dir/examples/$example.c" release.so -o $example
        LD_BIND_NOW=1 LD_LIBRARY_PATH=$sluice_prefix/lib SLUICE_DEVICES=shm ./$example
    done | tee output.txt
    grep -q 'the ball was hit 2000 times' output.txt
    grep -q '4 ranks passed' output.txt
}

staged_install() {
    local file stage=$scratch/stage
    logged install.txt make -C "$sluice_build" install DESTDIR="$stage"
    for file in lib/libsluice.so{,.0} include/sluice.h lib/pkgconfig/sluice.pc \
        lib/libfabric/libsluice-fi.so lib/sluice/mca_{pml,osc}_sluice.so bin/sluice-{run,info,perf,top} \
        share/man/{man1/sluice-run.1,man3/sluice_send.3,man7/fi_sluice.7}; do
        [[ -e $stage$sluice_prefix/$file ]] || fail "$file was not installed"
    done
    grep -Fx "setenv SLUICE_ROOT {$sluice_prefix}" "$stage$sluice_prefix/share/modulefiles/sluice/$(release)"
    ! grep -rlF "$stage" "$stage" || fail "these files name the staging folder"
    logged uninstall.txt make -C "$sluice_build" uninstall DESTDIR="$stage"
    ! find "$stage" ! -type d | grep . || fail "uninstall left these"
}

# The provider takes the library beside it, with no search path and wherever the prefix now is.
moved_prefix() {
    unset LD_LIBRARY_PATH
    cp -a "$sluice_prefix" moved
    ldd -r moved/lib/libfabric/libsluice-fi.so | tee ldd.txt
    [[ $(awk '$1 == "libsluice.so.0" { print $3 }' ldd.txt) -ef moved/lib/libsluice.so.0 ]] ||
        fail "the provider takes another library"
    SLUICE_DEVICES=shm SLUICE_CMA=off moved/bin/sluice-info --check | grep "loads it from .*/moved/"
}

tarball_is_complete() {
    [[ -e $source_dir/.git ]] || skip "this is no git checkout"
    logged dist.txt make -C "$sluice_build" distdir distdir="$scratch/dist"
    ! comm -23 <(git -C "$source_dir" ls-files | grep -v '\.gitignore$' | sort) \
        <(find -L dist ! -type d -printf '%P\n' | sort) | grep . ||
        fail "add these to EXTRA_DIST or to a list of sources"
}

manual() {
    local page=$sluice_prefix/share/man/man3/sluice.3 line
    ! find "$sluice_prefix/share/man" -type f ! -name 'sluice_*.3' \
        -exec groff -t -man -ww -z {} \; 2>&1 | grep . || fail "groff has warnings"
    # Each prototype and each constant of the header, without regard to white space.
    tr -d ' \t\n' <"$page" >page.txt
    sed -n '/^[a-z].*[ *]sluice_[a-z_]*(/{:a; /;/!{N; ba}; s/[ \t\n]//g; p}' \
        "$sluice_prefix/include/sluice.h" >wanted.txt
    grep -q sluice_send wanted.txt || fail "no prototype was found"
    grep -o 'SLUICE_[A-Z0-9_]\{2,\}' "$sluice_prefix/include/sluice.h" >>wanted.txt
    while read -r line; do
        grep -qF "$line" page.txt || fail "sluice.3 lacks $line"
    done <wanted.txt
}

# states FILE LINE: the recipe must have this line.
states() {
    grep -qF -- "$2" "$source_dir/$1" || fail "$1 must have the line: $2"
}

recipes_have_the_release() {
    local release spack=packaging/spack/spack_repo/sluice/packages/sluice/package.py
    release=$(release)
    [[ $(head -n 1 "$source_dir/debian/changelog") == "sluice ($release) "* ]] || fail "debian/changelog lacks $release"
    states packaging/rpm/sluice.spec "Version:        $release"
    states packaging/rpm/sluice.spec " - $release-1"
    states packaging/conda/recipe.yaml "  version: \"$release\""
    states "packaging/easybuild/Sluice-$release-gompi-2025a.eb" "version = '$release'"
    states $spack "version(\"$release\")"
    states $spack "/sluice-$release.tar.gz\""
    # No other test reads this one.
    python3 -m ast "$source_dir/$spack" >/dev/null
}

run_configure() {
    "$(realpath --relative-to . "$build_root/sources")/configure" -q "$@"
}

configure_names_what_is_missing() {
    expect_failure libibverbs-dev run_configure ac_cv_header_infiniband_verbs_h=no
    expect_failure libfabric-dev run_configure ac_cv_header_rdma_fabric_h=no
    expect_failure libhwloc-dev run_configure PKG_CONFIG_LIBDIR="$scratch" PKG_CONFIG_PATH=
    expect_failure libjansson-dev run_configure PKG_CONFIG_LIBDIR="$scratch" PKG_CONFIG_PATH= HWLOC_{CFLAGS,LIBS}=-I.
}

# old_system FOLDER PACKAGE...: sets the array old to configure's arguments for gcc 8 on that sysroot.
old_system() {
    conda_create "$PWD/$1" gcc_impl_linux-64=8 "${@:2}" || skip "the old system could not be installed"
    old=(--without-ompi CC="$(echo "$PWD/$1"/bin/*-conda-linux-gnu-gcc)")
}

configure_refuses_what_is_too_old() {
    local old
    [[ $(uname -m) == x86_64 ]] || skip "the old systems are for x86-64"
    old_system rhel7 sysroot_linux-64=2.17 kernel-headers_linux-64=3.10 libfabric=1.15
    conda_create "$PWD/verbs" rdma-core=28 || skip "the old rdma-core could not be installed"
    expect_failure 'needs glibc 2.27 or later: build on' run_configure "${old[@]}"
    mkdir kernel
    ln -s "$PWD"/rhel7/*/sysroot/usr/include/linux kernel
    expect_failure 'needs the kernel headers of Linux 5.7 .*: update' run_configure CPPFLAGS="-I$PWD/kernel"
    expect_failure 'needs the headers of rdma-core 35 .*: update' run_configure CPPFLAGS="-I$PWD/verbs/include"
    expect_failure 'needs the headers of libfabric 1.16 .*: update' run_configure "${old[@]}" \
        CPPFLAGS="-I$PWD/rhel7/include" ac_cv_have_decl_{memfd_create,UFFDIO_WRITEPROTECT}=yes
}

# With RHEL 8's compiler, C library and kernel headers. The other headers are this system's.
on_rhel8() {
    local old
    [[ $(uname -m) == x86_64 ]] || skip "the old systems are for x86-64"
    old_system rhel8 sysroot_linux-64=2.28 kernel-headers_linux-64=4.18 libhwloc=2.4 jansson=2.14
    mkdir include
    ln -s /usr/include/{infiniband,rdma} include
    logged configure.txt run_configure "${old[@]}" --prefix="$PWD/prefix" CPPFLAGS="-isystem $PWD/include" \
        PKG_CONFIG_LIBDIR="$PWD/rhel8/lib/pkgconfig" LDFLAGS="-Wl,-rpath-link,$PWD/rhel8/lib"
    logged make.txt make -j"$(nproc)" install
    mpi_compile openmpi4 "$PWD/checked" "$source_dir"/tests/hosts/mpi/*.c
    PATH=$PWD/prefix/bin:$PATH route=--libfabric run_mpi openmpi4 2 ./checked light=1 sizes
}

with_clang() {
    need_packages clang
    build_sluice clang CC=clang --enable-werror
    make -s -C "$sluice_build" -j"$(nproc)" check
}

test_case interface run=parallel interface
test_case released run=parallel timeout=60 built_for_the_release
test_case destdir staged_install
test_case moved moved_prefix
test_case tarball run=background tarball_is_complete
test_case manual run=parallel needs=groff-base manual
test_case release run=parallel needs=python recipes_have_the_release
test_case dependencies soak=yes configure_names_what_is_missing
test_case too-old soak=yes timeout=600 configure_refuses_what_is_too_old
test_case rhel8 soak=yes timeout=900 on_rhel8
test_case clang soak=yes timeout=900 with_clang
test_case aarch64 soak=yes timeout=1800 "$source_dir/scripts/cross-test"
for way in tarball clone module debian rpm conda easybuild; do
    test_case "from-$way" soak=yes timeout=1800 "$source_dir/scripts/check-install" "$way"
done
