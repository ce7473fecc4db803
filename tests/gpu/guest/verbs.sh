# shellcheck shell=bash disable=SC2154 # The runner sets the rest.
# GPU memory on Soft-RoCE, which takes no dmabuf. With STAND_IN_PEERMEM it registers the stand-in's
# addresses, as an adapter does through a peer-memory module.

# shellcheck source=tests/gpu/common.sh
source "$source_dir/tests/gpu/common.sh"

check() {
    use_stand_in
    says '^note +GPU to adapter: .*neither as a dmabuf nor'
    STAND_IN_PEERMEM=1 HWLOC_XMLFILE=$source_dir/tests/gpu/two-gpus.xml \
        says '^ok +GPU to adapter: GPU 0 by the peer-memory module, nearest rxe1; GPU 1 .*, nearest rxe0$'
}

# Rank 1 reads into GPU 1.
nearest_adapter() {
    SLUICE_STATS=$scratch/stats HWLOC_XMLFILE=$source_dir/tests/gpu/two-gpus.xml \
        api gpu_direct messages reuse
    read_stats
    expect_stats 'bytes_rxe0 > 10000000' 'bytes_rxe1 < 1000000'
}

direct=(STAND_IN_PEERMEM=1 SLUICE_CONNECT_AFTER=0)
test_defaults hosts=2 rails=2 timeout=400 SLUICE_DEVICES=verbs
test_case check check
test_case nearest-adapter "${direct[@]}" nearest_adapter
test_case closed-pages SLUICE_CONNECT_AFTER=0 api gpu_staged messages plain-host
for program in messages regions; do
    test_case "staged/$program" soak=yes SLUICE_CONNECT_AFTER=0 api gpu_staged $program
    test_case "direct/$program" soak=yes "${direct[@]}" api gpu_direct $program
done
test_case direct/failures soak=yes timeout=1800 "${direct[@]}" api - failures sender/once receiver/once

test_defaults hosts=2 rails=2 timeout=400 prepare=build_gpu_program
test_case direct/native "${direct[@]}" mpi gpu_direct 2 windows messages
test_case staged/libfabric soak=yes through_libfabric mpi gpu_staged 2 windows messages
test_case staged/native soak=yes mpi gpu_staged 2 windows messages
test_case direct/libfabric soak=yes "${direct[@]}" through_libfabric mpi gpu_direct 2 windows messages
