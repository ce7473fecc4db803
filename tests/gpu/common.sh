# shellcheck shell=bash disable=SC2154,SC2034 # The runner sets and reads the rest.
# What the cases on GPU memory share. They take a real NVIDIA GPU where there is one, unless
# GPU_STAND_IN is set, and otherwise the stand-in.

use_stand_in() {
    export LD_LIBRARY_PATH=$sluice_build/tests/gpu/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    echo "on the stand-in"
}

has_gpu() {
    nvidia-smi -L 2>/dev/null | grep ^GPU
}

use_gpu() {
    if [[ -z ${GPU_STAND_IN:-} && -z $nodes ]] && has_gpu; then return; fi
    use_stand_in
}

# says PATTERN: sluice-info --check, which may find other things wrong with this machine.
says() {
    sluice-info --check >check.txt || true
    grep -E "$1" check.txt || { cat check.txt && false; }
}

# api WAY PROGRAM [CASE...]: WAY is the statistic that long transfers of plain memory must raise.
api() {
    use_gpu
    GPU_WAY=$1 "$sluice_build/tests/gpu/$2" "${@:3}"
}

build_gpu_program() {
    mpi_install openmpi5 || return 0
    mpi_compile openmpi5 "$build_root/gpu-mpi" -O1 "$source_dir"/tests/gpu/{mpi,memory}.c -ldl
}

# mpi WAY RANKS PART...: under Open MPI 5, whose GPU support sluice-run has to turn on.
mpi() {
    local other
    use_gpu
    run_mpi openmpi5 "$2" env "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" ${STAND_IN_PEERMEM:+STAND_IN_PEERMEM=1} \
        "$build_root/gpu-mpi" "${@:3}"
    expect_stats "$1 > 0" 'gpu_staged > 0'
    for other in gpu_ipc gpu_direct; do
        # A rank's access to its own window is a copy within its GPU.
        [[ $other == "$1" || "$other $3" == "gpu_ipc windows" ]] || expect_stats "$other == 0"
    done
    [[ $3 != windows ]] || expect_stats 'rma_ops > 0' 'atomic_ops > 0'
    expect_device
}
