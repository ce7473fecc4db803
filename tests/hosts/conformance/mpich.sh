# shellcheck shell=bash disable=SC2154,SC2034 # It shares variables with scripts/conformance.
# MPICH's test suite: its build for one MPI, its lists, and the run of one line.

mpich_suites=(pt2pt coll rma datatype comm threads spawn)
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
        printf '#!/bin/sh\nexec gcc -I"%s" "$@" -L"%s/lib" -Wl,-rpath,"%s/lib" -lmpi\n' \
            "$(mpi_headers "$1")" "$prefix" "$prefix"
    fi >"$build/mpicc"
    chmod +x "$build/mpicc"
    logged "$build/configure.log" "${each[@]}" env -C "$build" "$mpich_source/configure" \
        CC="$build/mpicc" MPICC="$build/mpicc" MPIEXEC="$(mpi_tool "$1" mpiexec)" CFLAGS='-O1 -w' \
        --disable-{fortran,cxx,romio,collalgo-tests,dependency-tracking,shared} "${options[@]}"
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

# is_scaled WORD...: whether --draws shortens the test with these words in its line.
is_scaled() {
    [[ -n $draws && $* =~ -testsize=([0-9]+) ]] && ((BASH_REMATCH[1] > draws))
}

# run_mpich sluice|own|tcp MPI FOLDER/PROGRAM RANKS [KEY=VALUE...]
run_mpich() {
    local transport=$1 mpi=$2 program=$cache/$2/$3 seconds=180 word settings=() words=()
    for word in "${@:5}"; do
        case $word in
        arg=-testsize=*) ! is_scaled "$word" || word=arg=-testsize=$draws ;;&
        arg=*) words+=("${word#*=}") ;;
        env=*) settings+=("${word#*=}") ;;
        timeLimit=*) seconds=${word#*=} ;;
        esac
    done
    # Without free slots, a test that would spawn passes and does nothing.
    [[ $3 != *spawn/* ]] || settings+=(MPIEXEC_UNIVERSE_SIZE=32 {OMPI_MCA_orte,PRTE_MCA_prte}_set_default_slots=32
        OMPI_MCA_{mpi_yield_when_idle=1,hwloc_base_binding_policy=none})
    # Some tests spawn programs that lie beside them.
    (cd "${program%/*}" && run_job "$transport" "$mpi" "$4" "$seconds" "$program" "${words[@]}") || return
    grep -iq '^ *No Errors' "$log.$transport" && ! grep -Eiq 'Found [0-9]+ errors' "$log.$transport"
}

# judge_mpich MPI FOLDER/PROGRAM RANKS [KEY=VALUE...]: sets verdict and reason.
judge_mpich() {
    reason=$(why_not_mpich "$@")
    [[ -z $reason ]] || { verdict=skip && return; }
    judge_mpi run_mpich "$@"
    [[ $verdict != pass ]] || ! is_scaled "$@" || verdict=scaled reason="it passed with --draws $draws"
}
