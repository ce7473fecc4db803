# shellcheck shell=bash disable=SC2154,SC2034 # It shares variables with scripts/conformance.
# mpi4py's own suite, a module at a time, under either Open MPI.

mpi4py_home=$cache/mpi4py
mpi4py_python=$mpi4py_home/env/bin/python

# build_mpi4py MPI: release 4, which has sessions and partitioned requests, is in Debian 13.
build_mpi4py() {
    [[ $1 == openmpi* && ! -d $mpi4py_home/$1 ]] || return 0
    [[ -d $mpi4py_home ]] || fetch_source mpi4py trixie "$mpi4py_home" '*'
    [[ -x $mpi4py_python ]] || conda_create "$mpi4py_home/env" python=3.12 'cython<3.1' numpy setuptools
    note "building mpi4py for $1"
    rm -f "$mpi4py_home/env/compiler_compat/ld"
    logged "$mpi4py_home/$1.log" "${each[@]}" env -C "$mpi4py_home" OMPI_CC=gcc CFLAGS='-O0 -g0' \
        MPICC="$(mpi_tool "$1" mpicc)" LDFLAGS="-Wl,-rpath,$("$(mpi_tool "$1" mpicc)" --showme:libdirs | tr ' ' :)" \
        "$mpi4py_python" setup.py build --force --build-lib "$1.new"
    mv "$mpi4py_home/$1"{.new,}
}

# Prints "FILE RANKS" for each test.
list_mpi4py() {
    local file
    for file in "$mpi4py_home"/test/test_*.py; do
        [[ ! -e $file ]] || echo "test/${file##*/} 2"
    done
    echo demo/futures/test_futures.py\ {1,3} | xargs -n 2
}

# run_mpi4py TRANSPORT MPI FILE RANKS
run_mpi4py() {
    local words=("$mpi4py_home/test/main.py" --no-builddir -v "$(basename "$3" .py)")
    # With one rank the executors spawn their workers, and with more they take the other ranks.
    [[ $3 == test/* ]] || words=("$mpi4py_home/$3")
    [[ $3 == test/* || $4 == 1 ]] || words=(-m mpi4py.futures "${words[@]}")
    local settings=("PYTHONPATH=$mpi4py_home/$2")
    run_job "$1" "$2" "$4" 300 "$mpi4py_python" -B "${words[@]}"
}

# judge_mpi4py MPI FILE RANKS
judge_mpi4py() {
    [[ $1 == openmpi* ]] || { verdict=skip reason="mpi4py is built only for Open MPI" && return; }
    judge_mpi run_mpi4py "$@"
}
