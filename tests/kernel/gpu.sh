# shellcheck shell=bash disable=SC2154,SC2046 # The runner sets the rest; pkg-config gives words.
# sluice_device.h: on CPU threads, through each vendor's compiler, and on a GPU where there is one.
# Also the two benchmarks of GPU memory.

# shellcheck source=tests/gpu/common.sh
source "$source_dir/tests/gpu/common.sh"

need_gpu() {
    has_gpu || skip "there is no NVIDIA GPU"
}

need_compiler() {
    command -v "$1" >/dev/null || skip "$1 is not installed"
    export PKG_CONFIG_PATH=$sluice_prefix/lib/pkgconfig OMPI_CXX=g++
    stencil=$sluice_prefix/share/doc/sluice/examples/stencil.cu
    need_mpi openmpi5
}

# The threads must be able to touch the stand-in's memory.
on_cpu_threads() {
    use_stand_in
    STAND_IN_PEERMEM=1 "$sluice_build/tests/kernel/calls" "$@"
}

host_side() {
    CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1 "$sluice_build/tests/kernel/host" no-gpu
    use_stand_in
    "$sluice_build/tests/kernel/host"
}

host_header() {
    echo '#include <sluice_device.h>' >host.c
    gcc -std=c99 -Wall -Wextra -Wpedantic -Werror -I"$sluice_prefix/include" -fsyntax-only host.c
    g++ -std=c++11 -Wall -Wextra -Werror -I"$sluice_prefix/include" -fsyntax-only -x c++ host.c
}

manual() {
    local page=$sluice_prefix/share/man/man3/sluice_device.3 line
    ! groff -t -man -ww -z "$page" 2>&1 | grep . || fail "groff has warnings"
    tr -d ' \t\n' <"$page" >page.txt
    sed -n 's/^SLUICE_DEVICE_CALL //; /^[a-z].*[ *]sluice_[a-z_]*(/{:a; /;/!{N; ba}; s/[ \t\n]//g; p}' \
        "$sluice_prefix/include/sluice_device.h" >wanted.txt
    (($(wc -l <wanted.txt) > 20)) || fail "the prototypes were not found"
    while read -r line; do
        grep -qF "$line" page.txt || fail "sluice_device.3 lacks $line"
    done <wanted.txt
}

# As the top of the example says.
build_stencil() {
    nvcc "$@" -ccbin "$(mpi_tool openmpi5 mpicxx)" -forward-unknown-to-host-compiler "$stencil" -o stencil \
        $(pkg-config --cflags --libs sluice)
}

with_nvcc() {
    local strict=(-Werror all-warnings -Xcompiler "-Wall,-Werror")
    need_compiler nvcc
    nvcc "${strict[@]}" $(pkg-config --cflags sluice) -c "$source_dir/tests/kernel/every-call.cu"
    build_stencil "${strict[@]}"
}

with_hipcc() {
    need_compiler hipcc
    HIP_PLATFORM=amd hipcc --offload-arch=gfx90a -Wall -Wextra -Werror $(pkg-config --cflags sluice) \
        -isystem "$(mpi_prefix openmpi5)/include" -c "$source_dir/tests/kernel/every-call.cu" "$stencil"
}

# The cases that CPU threads run, with the same kernels compiled for the GPU.
on_gpu() {
    need_gpu
    need_compiler nvcc
    gcc -O2 -D_GNU_SOURCE $(pkg-config --cflags sluice) -c "$source_dir"/tests/{kernel/calls,api/job,api/traffic}.c
    nvcc -arch=native $(pkg-config --cflags sluice) -x cu -c "$source_dir/tests/kernel/kernels.c"
    nvcc -arch=native -forward-unknown-to-host-compiler ./*.o -o calls $(pkg-config --libs sluice)
    ./calls
}

run_stencil() {
    local devices
    mpi_launcher openmpi5 3
    for devices in shm tcp:lo; do
        SLUICE_DEVICES=$devices "${launcher[@]}" --bind-to none --mca pml ob1 --mca btl self,sm ./stencil 21 |
            tee stencil.txt
        grep -q '^3 ranks took 21 steps' stencil.txt
    done
}

stencil_on_gpu() {
    need_gpu
    need_compiler nvcc
    build_stencil -arch=native
    run_stencil
}

stencil_on_cpu_threads() {
    need_compiler g++
    sed 's/THREADS = 256/THREADS = CPU_THREADS/; s/stencil<<<.*>>>\(.*\);/launch(BANDS, [\&] { stencil\1; });/' \
        "$stencil" >stencil.cc
    "$(mpi_tool openmpi5 mpicxx)" -O1 -pthread -include "$source_dir/tests/kernel/cuda_on_cpu.h" stencil.cc -o stencil \
        $(pkg-config --cflags --libs sluice) -ldl
    use_stand_in
    STAND_IN_PEERMEM=1 run_stencil
}

perf() {
    use_gpu
    SLUICE_STATS=$scratch/stats sluice-perf --memory cuda --check --time 10 --sizes 0,8,1000,64k,300k | tee perf.txt
    [[ $(grep -Ec '^ +[0-9]+ ' perf.txt) == 10 ]] || fail "a row is missing"
    read_stats
    expect_stats 'gpu_ipc > 0'
    expect_failure 'takes host or cuda' sluice-perf --memory tape
    use_stand_in
    STAND_IN_FAIL=cuInit expect_failure 'needs a GPU, but the driver finds no GPU' sluice-perf --memory cuda
}

# That it runs and reports. UCX does not take the stand-in for a GPU.
bench() {
    need_mpi openmpi5
    use_gpu
    BUILD_DIR=$scratch "$source_dir/scripts/bench" --gpu --prefix "$sluice_prefix" --peers none --sizes 8,1m \
        --rounds 1 --time 1 --output results
    jq -e '.failures == [] and (.samples | length == 6)' results/results.json
}

test_defaults run=parallel timeout=120
test_case threads on_cpu_threads
test_case threads-two-gpus on_cpu_threads two-gpus
test_case threads-stencil stencil_on_cpu_threads
test_case host-side host_side
test_case host-header host_header
test_case manual needs=groff-base manual
test_case perf perf
test_case bench bench
test_case nvcc run=background with_nvcc
test_case hipcc run=background with_hipcc
test_case real-kernels run=alone timeout=240 on_gpu
test_case real-stencil run=alone stencil_on_gpu
