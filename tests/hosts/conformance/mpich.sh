# shellcheck shell=bash disable=SC2154,SC2034 # It shares variables with scripts/conformance.
# MPICH's test suite: its build for one MPI, its lists, and the run of one line.

mpich_suites=(pt2pt coll rma datatype comm threads)
# Some MPIs link UCX, which spends a third of a second of each start on patching the C library.
export UCX_MEM_EVENTS=no

# configure_mpich MPI
configure_mpich() {
    local build=$cache/$1 prefix options=()
    [[ ! -e $build/configured ]] || return 0
    note "configuring MPICH's tests for $1"
    mkdir -p "$build"
    if [[ $1 == openmpi* ]]; then
        printf '#!/bin/sh\nOMPI_CC=gcc exec "%s" "$@"\n' "$(mpi_tool "$1" mpicc)"
        options=(--enable-strictmpi CPPFLAGS=-DOMPI_OMIT_MPI1_COMPAT_DECLS=0)
    else
        prefix=$(mpi_prefix "$1")
        printf '#!/bin/sh\nexec gcc -I"%s/include" "$@" -L"%s/lib" -Wl,-rpath,"%s/lib" -lmpi\n' \
            "$prefix" "$prefix" "$prefix"
    fi >"$build/mpicc"
    chmod +x "$build/mpicc"
    logged "$build/configure.log" "${each[@]}" env -C "$build" "$mpich_source/configure" \
        CC="$build/mpicc" MPICC="$build/mpicc" MPIEXEC="$(mpi_tool "$1" mpiexec)" CFLAGS='-O1 -w' \
        --disable-{fortran,cxx,romio,spawn,collalgo-tests,dependency-tracking,shared} "${options[@]}"
    # Most of the suite's time goes to filling and checking buffers, where it asks for the size of
    # each element's type. Once for each block gives the same answers.
    sed -i 's/^\( *\)int size;/\1static _Thread_local int size;/
        s/rc = MPI_Type_size(dtpi->base_type_attrs/rc = j ? rc : MPI_Type_size(dtpi->base_type_attrs/' \
        "$mpich_source/dtpools/src/dtpools_init_verify.c"
    logged "$build/make.log" "${each[@]}" make -C "$build/dtpools" \
        CFLAGS='-O3 -finline-limit=5000 -w'
    # The suite's configure never looks for this, and its other barrier for threads spins.
    logged "$build/make.log" "${each[@]}" make -C "$build/util" \
        CFLAGS='-O1 -w -DHAVE_PTHREAD_BARRIER_INIT'
    touch "$build/configured"
}

# list_mpich MPI SUITE: prints "FOLDER/PROGRAM RANKS [KEY=VALUE...]" for each of its tests.
list_mpich() {
    local list program rest edit='s/#.*//'
    # MPICH's settings mean nothing to Open MPI, so lines that differ only in them are one test.
    [[ $1 != openmpi* ]] || edit+='; s/ *env=MPIR_CVAR[^ ]*//g'
    for list in "$cache/$1/$2/testlist" "$mpich_source/$2/testlist" "$cache/$1/$2/testlist.dtp"; do
        [[ -f $list ]] || continue
        sed "$edit" "$list" | while read -r program rest; do
            if [[ -d $mpich_source/$2/$program && -n $program ]]; then
                list_mpich "$1" "$2/$program"
            elif [[ -n $program ]]; then
                echo "$2/$program ${rest:-1}"
            fi
        done
    done | awk '{ $1 = $1 } !seen[$0]++'
}

# build_mpich MPI FOLDER/PROGRAM
build_mpich() {
    local program=$cache/$1/$2
    [[ -x $program || -e $program.error ]] ||
        "${each[@]}" make -s -C "${program%/*}" "${program##*/}" CFLAGS='-O0 -w' \
            >"$program.log" 2>&1 || mv "$program.log" "$program.error"
}

# why_not_mpich MPI FOLDER/PROGRAM RANKS [KEY=VALUE...]: prints the reason to skip it, if any.
why_not_mpich() {
    local word memory
    memory=$(awk '/^MemTotal/ { print int($2 / 2097152) }' /proc/meminfo)
    for word in "${@:4}"; do
        case ${word,,} in
        xfail=*) echo "the suite expects it to fail" && return ;;
        strict=false) [[ $1 != openmpi* ]] || { echo "it needs MPICH's extensions" && return; } ;;
        mem=*) word=${word#*=} && ((${word%.*} >= memory)) && echo "it needs $word GB" && return ;;
        esac
    done
    [[ -x $cache/$1/$2 ]] || echo "it does not compile with this MPI"
}

# settings_for_own MPI: its shared memory, and TCP between the guests.
settings_for_own() {
    local memory=sm
    [[ $1 != openmpi4 ]] || memory=vader
    printf '%s\n' OMPI_MCA_pml=ob1 "OMPI_MCA_btl=self,$memory${nodes:+,tcp}" UCX_TLS=sm,self \
        FI_PROVIDER=tcp {OMPI_MCA_btl_tcp_if_include,FI_TCP_IFACE}="$interface"
}

# settings_for_tcp MPI: puts libfabric's own provider in Sluice's place. Open MPI refuses tcp for
# windows, and takes sockets, the other provider that libfabric has for TCP.
settings_for_tcp() {
    local providers=tcp,ofi_rxm
    [[ $1 != openmpi* ]] || providers+=,sockets
    printf '%s\n' FI_PROVIDER_PATH=/nonexistent FI_PROVIDER=$providers \
        FI_{TCP,SOCKETS}_IFACE="$interface" OMPI_MCA_btl_ofi_provider_include=sockets \
        OMPI_MCA_mtl_ofi_provider_include='tcp;ofi_rxm,sockets'
}

# is_scaled WORD...: whether --draws shortens the test with these words in its line.
is_scaled() {
    [[ -n $draws && $* =~ -testsize=([0-9]+) ]] && ((BASH_REMATCH[1] > draws))
}

# run_mpich sluice|own|tcp MPI FOLDER/PROGRAM RANKS [KEY=VALUE...]
run_mpich() {
    local transport=$1 mpi=$2 program=$cache/$2/$3 seconds=180 word settings=() words=() through=()
    mpi_launcher "$mpi" "$4" "$nodes"
    for word in "${@:5}"; do
        case $word in
        arg=-testsize=*) ! is_scaled "$word" || word=arg=-testsize=$draws ;;&
        arg=*) words+=("${word#*=}") ;;
        env=*) settings+=("${word#*=}") ;;
        timeLimit=*) seconds=${word#*=} ;;
        esac
    done
    [[ $transport == own ]] || through=(sluice-run --all-traffic)
    [[ $transport == sluice ]] || mapfile -t -O ${#through[@]} through < <(echo env &&
        "settings_for_$transport" "$mpi")
    "${each[@]}" env "${settings[@]}" timeout -v -k 5 "${limit:-$seconds}" "${through[@]}" \
        "${launcher[@]}" "$program" "${words[@]}" </dev/null >"$log.$transport" 2>&1 ||
        { echo "exit status $?" >>"$log.$transport" && return 1; }
    grep -iq '^ *No Errors' "$log.$transport" && ! grep -Eiq 'Found [0-9]+ errors' "$log.$transport"
}

# judge_mpich MPI FOLDER/PROGRAM RANKS [KEY=VALUE...]: sets verdict and reason.
judge_mpich() {
    reason=$(why_not_mpich "$@")
    if [[ -n $reason ]]; then
        verdict=skip
    elif run_mpich sluice "$@"; then
        ! is_scaled "$@" || verdict=scaled reason="it passed with --draws $draws"
        ran_on_sluice || verdict=FAIL reason="Sluice wrote no statistics"
    elif [[ -n $limit ]] && grep -q '^timeout: ' "$log.sluice"; then
        verdict="cut"
    elif ! run_mpich own "$@"; then
        verdict=own reason="it also fails on the MPI's own transport"
    elif ! run_mpich tcp "$@"; then
        verdict=tcp reason="it also fails on libfabric's tcp provider"
    else
        verdict=FAIL
    fi
}
