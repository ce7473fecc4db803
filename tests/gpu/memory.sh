# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# Messages and windows on GPU memory within a node: the C API, the provider, Open MPI and the tools.

# shellcheck source=tests/gpu/common.sh
source "$source_dir/tests/gpu/common.sh"

# Every call that an operation can make has failed, and those that have a fallback never gave an error.
each_call_fails() {
    local call
    GPU_STAND_IN=1 api - failures "$@" >outcomes.txt || { cat outcomes.txt && false; }
    grep ^cu outcomes.txt | sort | uniq -c
    for call in cuPointerGetAttributes cuDevicePrimaryCtxRetain cuCtxGetId cuCtxPushCurrent_v2 \
        cuStreamCreate cuMemcpyAsync cuStreamSynchronize; do
        grep -q "^$call: error" outcomes.txt || fail "$call never failed an operation"
    done
    for call in cuPointerSetAttribute cuMemHostRegister_v2 cuMemHostUnregister cuStreamDestroy_v2 \
        cuEvent{Create,Record,Query,Destroy_v2} cuIpc{GetMemHandle,OpenMemHandle_v2,CloseMemHandle}; do
        grep -q "^$call: fallback" outcomes.txt || fail "$call never failed"
        ! grep "^$call: error" outcomes.txt || fail "$call has no fallback"
    done
}

as_hip() {
    GPU_STAND_IN=1 GPU_LIBRARY=libamdhip64.so.6 api gpu_ipc "$@"
}

provider() {
    use_gpu
    run_program tests/gpu/provider
}

host_only() {
    use_gpu
    run_mpi openmpi5 2 "$build_root/gpu-mpi" host
    expect_stats 'gpu_ipc + gpu_direct + gpu_staged == 0'
}

report() {
    use_gpu
    need_mpi openmpi5
    mpi_launcher openmpi5 2
    sluice-run --report "${launcher[@]}" "$build_root/gpu-mpi" messages 2>report.txt
    cat report.txt
    grep -Eq 'GPU buffers +[1-9][0-9]* from GPU to GPU, 0 by the adapter, [1-9][0-9]* staged' report.txt
}

settings() {
    local on="export OMPI_MCA_opal_cuda_support='1'"
    need_mpi openmpi5
    PATH=$(mpi_prefix openmpi5)/bin:$PATH
    ldconfig -p | grep -q libcuda.so.1 || [[ $LD_LIBRARY_PATH ]] ||
        ! sluice-run --env | grep opal_cuda_support || fail "GPU support is turned on with no driver"
    [[ $(SLURM_JOB_NODELIST=far sluice-run printenv OMPI_MCA_opal_cuda_support) == 1 ]] ||
        fail "GPU support stays off for other nodes"
    use_gpu
    sluice-run --env | grep -x "$on"
    sluice-run --env | grep -x "export MPIR_CVAR_CH4_OFI_ENABLE_HMEM='1'"
    ! OMPI_MCA_opal_cuda_support=0 sluice-run --env | grep opal_cuda_support || fail "the user's choice is lost"
}

# without_gpu_support MPI: it runs on a node with a GPU, though one that is built for GPUs is on the path.
without_gpu_support() {
    use_gpu
    need_mpi "$1"
    PATH=$PATH:$(mpi_prefix openmpi5)/bin run_checked "$1" 2 light=1 rounds=3 mix
}

check() {
    (use_gpu && says '^ok +GPUs: [1-9].*CUDA' && says '^ok +GPU to GPU' && says '^skipped +GPU to adapter: no adapter')
    use_stand_in
    SLUICE_GPU_IPC=off says '^note +GPU to GPU.*SLUICE_GPU_IPC'
    STAND_IN_FAIL=cuIpcGetMemHandle says '^note +GPU to GPU: GPU 0 gives no handle \(CUDA_ERROR_UNKNOWN'
    STAND_IN_FAIL=cuMemAlloc_v2 says '^note +GPU to GPU: GPU 0 gives no handle'
    STAND_IN_FAIL=cuInit says '^note +GPUs: the CUDA driver finds none'
    STAND_IN_FAIL=cuDeviceGetCount says '^note +GPUs: the CUDA driver finds none'
}

# declarations cuda|hip HEADER: Sluice's numbers and names against the vendor's own header.
declarations() {
    local folder name
    for folder in {"${CUDA_HOME:-/usr/local/cuda}",/usr/local/cuda-*,"${ROCM_PATH:-/opt/rocm}",/usr}/include ''; do
        [[ ! -e $folder/$2 ]] || break
    done
    [[ $folder ]] || skip "$2 is not installed"
    {
        echo "#define CHECK_${1^^}"
        echo "#include \"$source_dir/tests/gpu/declarations.c\""
        # An optional call may be later than the header.
        sed -n 's/^\t{ "\([A-Za-z0-9_]*\)",.*false },$/\1/p' "$source_dir/src/gpu/$1.c" | while read -r name; do
            echo "__typeof__($name) *has_$name;"
        done
    } >check.c
    (($(grep -c has_ check.c) > 20)) || fail "cannot find the table of calls"
    gcc -std=gnu11 -D_GNU_SOURCE -I"$source_dir"/{include,src} -isystem "$folder" -fsyntax-only check.c
}

test_defaults run=parallel SLUICE_DEVICES=shm
for program in messages regions; do
    test_case "shm/$program" api gpu_ipc $program
    test_case "tcp/$program" SLUICE_DEVICES=tcp:lo api gpu_staged $program
done
test_case shm/huge api gpu_ipc messages huge
test_case hip/messages as_hip messages plain-plain plain-host plain-managed reuse
test_case hip/regions as_hip regions plain-plain atomics/plain-plain
test_case failures timeout=400 each_call_fails
test_case provider provider
test_case settings LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-}" settings
test_case check check
for mpi in openmpi4 mpich mvapich; do
    test_case "host-only/$mpi" without_gpu_support $mpi
done
test_case declarations/cuda declarations cuda cuda.h
test_case declarations/hip declarations hip hip/hip_runtime_api.h

for device in shm tcp:lo; do
    way=$([[ $device == shm ]] && echo gpu_ipc || echo gpu_staged)
    test_defaults run=parallel prepare=build_gpu_program SLUICE_DEVICES=$device
    test_case "${device%:*}/native/messages" mpi "$way" 2 messages datatypes collectives
    test_case "${device%:*}/native/windows" mpi "$way" 3 windows more-windows
    test_case "${device%:*}/libfabric/messages" through_libfabric mpi "$way" 2 messages datatypes collectives
    test_case "${device%:*}/libfabric/windows" through_libfabric mpi "$way" 2 windows
done
test_defaults run=parallel prepare=build_gpu_program SLUICE_DEVICES=shm
test_case host-only/native host_only
test_case host-only/libfabric through_libfabric host_only
test_case report report
