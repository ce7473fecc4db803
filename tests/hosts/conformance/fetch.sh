# shellcheck shell=bash disable=SC2034 # The files beside it read these.
# Fetches the distribution's source package of MPICH, which holds both suites, into the cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/conformance
mpich_source=$cache/source/test/mpi
fabtests_source=$cache/source/modules/libfabric/fabtests

# It uses package lists of its own, so that it needs neither root nor deb-src lines.
fetch_suites() {
    local work=$cache/fetch options
    [[ ! -d $cache/source ]] || return 0
    has_apt || die "without apt, unpack the source of MPICH 4.0.2 as $cache/source"
    note "fetching the source package mpich into $cache"
    rm -rf "$work"
    mkdir -p "$work"/{lists/partial,parts,source}
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT) $(ORIGIN)' |
        sed -En '/-(security|updates|backports) /d; s/ (Debian|Ubuntu)$//p' |
        sort -u >"$work/sources.list"
    options=(-qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
        -o "Dir::State::Lists=$work/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
    logged "$work/update.log" apt-get "${options[@]}" update
    logged "$work/source.log" env -C "$work" apt-get "${options[@]}" source --download-only mpich
    tar xf "$work"/mpich_*.orig.tar.* -C "$work/source" --strip-components=1 --wildcards \
        '*/test/mpi' '*/modules/libfabric/fabtests' ||
        die "this release's mpich lacks a suite; unpack the source of MPICH 4.0.2 as $cache/source"
    mv "$work/source" "$cache/source"
    rm -rf "$work"
}
