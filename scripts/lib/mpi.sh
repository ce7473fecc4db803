# shellcheck shell=bash disable=SC2034 # The scripts that source this file read its variables.
# Finds, compiles for and launches the five MPIs. "openmpi4" is the system's Open MPI; the others
# come from conda-forge, each in a prefix of its own under the user's cache.

all_mpis=(openmpi4 openmpi5 mpich mvapich intel)
mpi_cache=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/mpi
osu_dir=$mpi_cache/mvapich/libexec/osu-micro-benchmarks/mpi
# Debian has the internal headers for these releases of Open MPI.
declare -A conda_spec=([openmpi5]='openmpi>=5.0.7,<5.0.12' [mpich]=mpich=5 [mvapich]=mvapich=4.1
    [intel]=impi_rt=2021)

if ((EUID == 0)); then
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
fi

# mpi_prefix MPI: where a conda MPI lives.
mpi_prefix() {
    echo "$mpi_cache/${conda_spec[$1]%%[>=]*}"
}

# mpi_headers MPI: where a conda MPI has mpi.h. Intel MPI comes without one, and has MPICH's interface.
mpi_headers() {
    echo "$(mpi_prefix "${1/intel/mpich}")/include"
}

# mpi_tool MPI mpiexec|mpicc: prints the tool's path, or fails.
mpi_tool() {
    if [[ $1 != openmpi4 ]]; then
        command -v "$(mpi_prefix "$1")/bin/$2"
    elif ! command -v "$2.openmpi"; then
        command -v ompi_info >/dev/null && command -v "$2"
    fi
}

mpi_installed() {
    mpi_tool "$1" mpiexec >/dev/null
}

# conda_create PREFIX PACKAGE...: it says why and fails when it cannot.
conda_create() {
    local conda
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        note "skipping ${*:2}: it comes from conda-forge, and there is no micromamba, mamba or conda"
        return 1
    fi
    note "installing ${*:2} from conda-forge into $1"
    logged "$1.log" "$conda" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
}

# mpi_install MPI: creates a missing conda MPI. It says why and fails when it cannot.
mpi_install() (
    mkdir -p "$mpi_cache" && exec 9>"$mpi_cache/$1.lock" && flock 9 || exit
    [[ $1 != intel ]] || mpi_install mpich || return
    mpi_installed "$1" && return
    if [[ $1 == openmpi4 ]]; then
        note "skipping $1: the system has no Open MPI on the path"
        return 1
    fi
    conda_create "$(mpi_prefix "$1")" "${conda_spec[$1]}"
)

# find_mpis: installs what it can, and lists the MPIs at hand in the array mpis.
find_mpis() {
    local mpi
    mpis=()
    for mpi in "${all_mpis[@]}"; do
        if mpi_install "$mpi"; then mpis+=("$mpi"); fi
    done
}

# mpi_compile MPI OUTPUT SOURCE|FLAG...
mpi_compile() {
    local mpi=$1 output=$2 prefix
    shift 2
    mkdir -p "$(dirname "$output")"
    set -- -std=c11 -D_GNU_SOURCE -O2 -g -pthread -o "$output" "$@"
    case $mpi in
    openmpi*) OMPI_CC=gcc "$(mpi_tool "$mpi" mpicc)" "$@" ;;
    *)
        # These wrappers insist on conda's own compiler.
        prefix=$(mpi_prefix "$mpi")
        gcc -isystem "$(mpi_headers "$mpi")" "$@" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lmpi
        ;;
    esac
}

# mpi_launcher MPI RANKS [NODE,NODE...]: sets the array launcher to a command that starts RANKS
# ranks, in equal blocks over the nodes if any are named. Options and the program go after it, and
# sluice-run before it.
mpi_launcher() {
    local mpi=$1 ranks=$2 names share
    IFS=, read -ra names <<<"${3:-}"
    launcher=("$(mpi_tool "$mpi" mpiexec)" -n "$ranks")
    if ((${#names[@]})); then
        share=$(((ranks + ${#names[@]} - 1) / ${#names[@]}))
        launcher+=(-host "$(IFS=, && echo "${names[*]/%/:$share}")")
        # Told to oversubscribe, Open MPI 5 would otherwise put every rank on the first node.
        [[ $mpi != openmpi5 ]] || launcher+=(--map-by "ppr:$share:node" --bind-to none)
    fi
    [[ $mpi != openmpi* ]] || launcher+=(--oversubscribe)
}

# osu_program MPI NAME: sets the array osu to a command that runs one of the OSU benchmarks that
# come with MVAPICH. They run under any MPI with MPICH's interface, and so not under Open MPI.
osu_program() {
    osu=("$osu_dir"/*/"$2")
    [[ -x ${osu[0]} && $1 != openmpi* ]] || return
    [[ $1 == mvapich ]] || osu=(env "LD_PRELOAD=$(mpi_prefix "$1")/lib/libmpi.so.12" "${osu[0]}")
}

# mpi_preload MPI: sets preload to the variable that puts a program built for either Open MPI on this one.
mpi_preload() {
    preload=LD_PRELOAD=libmpi.so.40
    [[ $1 == openmpi4 ]] || preload=LD_PRELOAD=$(mpi_prefix "$1")/lib/libmpi.so.40
}

# system_ompi: the prefix of the system's Open MPI.
system_ompi() {
    realpath "$(dirname "$(mpi_tool openmpi4 mpiexec)")/.."
}
