# shellcheck shell=bash disable=SC2154 # common.sh sets source_dir and build_root.
# Builds Sluice out of the tree, in named variants that do not disturb each other.

# configure_sluice VARIANT [CONFIGURE-ARG...]: configures $build_root/VARIANT, unless it already
# has these arguments, and sets sluice_build and sluice_prefix.
configure_sluice() {
    local wanted
    sluice_build=$build_root/$1
    sluice_prefix=$sluice_build/prefix
    shift
    [[ $source_dir$build_root != *[[:space:]]* ]] ||
        die "autotools cannot build in a path with a space; move the checkout to one without"
    mkdir -p "$sluice_build" || return
    [[ -x $source_dir/configure && -f $source_dir/Makefile.in &&
        -z $(cd "$source_dir" && find configure.ac ./*/Makemodule.am -newer Makefile.in -type f) ]] ||
        logged "$sluice_build/autogen.log" env -C "$source_dir" ./autogen.sh || return
    # A tree that was configured before cmocka was installed has no unit tests.
    wanted="with $*, and cmocka $(pkg-config --modversion cmocka 2>/dev/null || echo missing)"
    [[ -f $sluice_build/Makefile && $(cat "$sluice_build/arguments" 2>/dev/null) == "$wanted" ]] &&
        return
    [[ ! -f $sluice_build/Makefile ]] || make -C "$sluice_build" clean >/dev/null 2>&1
    logged "$sluice_build/configure.log" env -C "$sluice_build" \
        "$(realpath --relative-to "$sluice_build" "$source_dir")/configure" \
        --prefix="$sluice_prefix" "$@" || return
    echo "$wanted" >"$sluice_build/arguments"
}

# build_sluice [VARIANT [CONFIGURE-ARG...]]: builds, installs into $sluice_prefix, and puts the
# installed tools first on the path. The variant "default" is what a user's plain configure gives.
build_sluice() {
    configure_sluice "${1:-default}" "${@:2}" || return
    note "building in $sluice_build"
    logged "$sluice_build/make.log" make -C "$sluice_build" -j"$(nproc)" || return
    logged "$sluice_build/install.log" make -C "$sluice_build" install || return
    PATH=$sluice_prefix/bin:$PATH
}
