# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # The runner sets and reads the rest; inner shells expand.
# What sluice-run does with the variables that a site has set for its MPIs.

# each_line_is kept|named: each line has an option of sluice-run, a variable, its inherited value and
# the value that the launcher must get. A second sluice-run then changes nothing and says nothing.
each_line_is() {
    local option name before after settings
    while read -r option name before after; do
        echo "$option $name=$before"
        settings=$(env "$name=$before" sluice-run "$option" --env 2>said.txt)
        cat said.txt
        if [[ $1 == kept ]]; then
            [[ ! -s said.txt ]] || fail "a word about a value that does not conflict"
        else
            [[ $(<said.txt) == "sluice-run: replaced $name=$before with $after: "*\;* &&
                $(wc -l <said.txt) == 1 ]] || fail "not one line with the cause and the cure"
        fi
        [[ $(env "$name=$before" sh -c "$settings"$'\n'"printenv $name") == "$after" ]] ||
            fail "--env does not give $after"
        [[ $(env "$name=$before" sluice-run "$option" sluice-run "$option" printenv "$name" 2>twice.txt) == "$after"?(\;SLUICE_RUN_ID) ]] ||
            fail "the launcher did not get $after"
        diff said.txt <(sed '/Sluice carried nothing/d' twice.txt)
    done
}

kept() {
    local ours=$sluice_prefix/lib
    each_line_is kept <<LINES
--host-shm FI_PROVIDER_PATH /site/a:/site/b $ours/libfabric:/site/a:/site/b
--host-shm FI_PROVIDER_PATH /site:$ours/../lib/libfabric/ $ours/libfabric:/site
--host-shm FI_PROVIDER_PATH @/site @:$ours/libfabric:/site
--host-shm FI_PROVIDER ^psm3,sockets sluice
--host-shm FI_PROVIDER verbs,sluice sluice
--host-shm FI_SLUICE_MPICH_ATOMICS off off
--host-shm MPIR_CVAR_NOLOCAL false 0
--host-shm MPIR_CVAR_CH4_NETMOD OFI ofi
--all-traffic I_MPI_FABRICS ofi ofi
--host-shm OMPI_MCA_opal_mca_base_component_path /site:$ours/sluice $ours/sluice:/site
--host-shm OMPI_MCA_pml ^ucx sluice
--host-shm OMPI_MCA_mtl ^ofi ^ofi
--host-shm OMPI_MCA_btl self,vader,tcp self,vader,tcp
--host-shm OMPI_MCA_btl ^openib ^openib,ofi
--host-shm OMPI_MCA_osc ^pt2pt ^pt2pt,ucx,rdma
--host-shm OMPI_MCA_osc sm,sluice sm,sluice
--host-shm OMPI_MCA_osc_ucx_priority 5 5
--host-shm OMPI_MCA_coll hcoll,basic hcoll,basic
--host-shm OMPI_MCA_mca_base_env_list_internal A;B=c;SLUICE_GONE A;B=c;FI_PROVIDER;FI_PROVIDER_PATH
--host-shm OMPI_MCA_coll_hcoll_enable 1 1
--host-shm OMPI_MCA_mca_base_env_list A=b;C A=b;C;FI_PROVIDER;FI_PROVIDER_PATH
--host-shm PMIX_MCA_pmdl_ompi_include_envars SITE_* SITE_*,OMPI_*,OPAL_*,FI_PROVIDER*,SLUICE_*
--host-shm SLURM_EXPORT_ENV NONE ALL
--host-shm SLURM_EXPORT_ENV all,A=b all,A=b
--libfabric OMPI_MCA_pml ucx,cm cm
--libfabric OMPI_MCA_btl ^openib self,ofi
--libfabric OMPI_MCA_osc ^rdma ^rdma,ucx
--libfabric OMPI_MCA_osc sm,pt2pt sm,pt2pt
--libfabric OMPI_MCA_coll ^hcoll,adapt ^hcoll,adapt,sm,han,xhc,acoll,ucc
--libfabric OMPI_MCA_coll basic,tuned,libnbc basic,tuned,libnbc
LINES
    need_mpi openmpi4
    mpi_launcher openmpi4 1
    [[ $(sluice-run "${launcher[@]}" --mca osc sluice,sm printenv OMPI_MCA_btl) == ^ofi ]]
}

named() {
    mkdir other && : >other/libsluice-fi.so
    each_line_is named <<LINES
--host-shm FI_PROVIDER_PATH $scratch/other:/site $sluice_prefix/lib/libfabric:/site
--host-shm FI_PROVIDER verbs sluice
--host-shm FI_PROVIDER ^sluice sluice
--host-shm I_MPI_OFI_PROVIDER mlx sluice
--host-shm I_MPI_FABRICS ofi shm:ofi
--all-traffic I_MPI_FABRICS shm ofi
--host-shm MPIR_CVAR_NOLOCAL 1 0
--host-shm MVP_CH4_NETMOD ucx ofi
--host-shm MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK 1 0
--host-shm HYDRA_ENV none all
--host-shm SRUN_EXPORT_ENV A=b,C ALL,A=b,C
--host-shm OMPI_MCA_pml ucx sluice
--host-shm OMPI_MCA_pml cm sluice
--host-shm OMPI_MCA_btl self,tcp,ofi self,tcp
--host-shm OMPI_MCA_osc ucx ^ucx,rdma
--host-shm OMPI_MCA_osc sm,rdma sm,sluice
--host-shm OMPI_MCA_osc ^sluice,pt2pt ^pt2pt,ucx,rdma
--libfabric OMPI_MCA_mtl psm2 ofi
--libfabric OMPI_MCA_btl ^openib,ofi self,ofi
--libfabric OMPI_MCA_btl self,vader self,ofi
--libfabric OMPI_MCA_coll basic,han,libnbc basic,libnbc
--libfabric OMPI_MCA_mpi_leave_pinned 1 0
--libfabric OMPI_MCA_osc_rdma_acc_use_amo true 0
LINES
}

# Other options the second time are no conflict, but a value that was changed in between is.
applied_twice() {
    local first second
    export OMPI_MCA_osc=^pt2pt MVP_NOLOCAL=
    for first in --host-shm --all-traffic --libfabric; do
        for second in --host-shm --all-traffic --libfabric; do
            (eval "$(sluice-run $first --env)" && sluice-run $second --env) >twice.txt 2>said.txt
            [[ ! -s said.txt ]] || fail "$second after $first: $(<said.txt)"
            diff <(grep -E '_(pml|btl|NOLOCAL|FABRICS)=' twice.txt) \
                <(sluice-run $second --env | grep -E '_(pml|btl|NOLOCAL|FABRICS)=')
        done
    done
    [[ $(sluice-run sluice-run --libfabric printenv OMPI_MCA_osc) == ^pt2pt,ucx ]]
    [[ $(OMPI_MCA_btl=^openib sluice-run sluice-run --libfabric printenv OMPI_MCA_btl 2>&1) != *replaced* ]]
    sluice-run env OMPI_MCA_pml=ucx sluice-run --env 2>&1 >/dev/null | grep 'replaced OMPI_MCA_pml=ucx'
}

# site_job MPI: a job with a site's usual values runs on Sluice, and hears of each conflict once.
site_job() {
    export OMPI_MCA_pml=ucx OMPI_MCA_btl=^openib OMPI_MCA_osc=^pt2pt FI_PROVIDER=^psm3 FI_PROVIDER_PATH=@/site
    run_checked "$1" 2 light=1 probes windows 2>said.txt || fail "$(<said.txt)"
    cat said.txt
    [[ $(grep ^sluice-run said.txt) == 'sluice-run: replaced OMPI_MCA_pml=ucx with '*([^$'\n']) ]]
}

# forwarded_by_the_site MPI DELIMITER: Open MPI 4 refuses a job that has both kinds of list.
forwarded_by_the_site() {
    need_mpi "$1"
    mpi_launcher "$1" 1
    eval "$(sluice-run --env)"
    export OMPI_MCA_mca_base_env_list=A=b$2SLUICE_CREDITS=9 OMPI_MCA_mca_base_env_list_delimiter=$2
    [[ $(sluice-run "${launcher[@]}" printenv A SLUICE_CREDITS FI_PROVIDER) == $'b\n9\nsluice' ]]
    unset OMPI_MCA_pml
    OMPI_MCA_mca_base_env_list+=$2OMPI_MCA_pml=ob1
    run_checked "$1" 2 probes 2>said.txt
    grep 'replaced OMPI_MCA_pml=ob1' said.txt
}

# Intel MPI's own scripts set this path, and its libfabric loads from the first folder alone.
after_intels_script() {
    FI_PROVIDER_PATH=$(mpi_prefix intel)/lib:/usr/lib64/libfabric run_checked intel 2 probes 2>said.txt
    [[ ! -s said.txt ]] || fail "$(<said.txt)"
}

said_once() {
    export OMPI_MCA_pml=ucx
    need_mpi openmpi4
    mpi_launcher openmpi4 2
    sluice-run "${launcher[@]}" --mca pml sluice "$sluice_build/checked/openmpi4" probes 2>said.txt
    ! grep ^sluice-run said.txt || fail "a word about a value that an option outranks"
    "${launcher[@]}" sluice-run "$sluice_build/checked/openmpi4" probes 2>said.txt
    [[ $(grep -c 'replaced OMPI_MCA_pml' said.txt) == 1 ]] || fail "not once for the job: $(<said.txt)"
}

test_defaults run=parallel timeout=60
test_case kept kept
test_case named named
test_case applied-twice applied_twice
test_case said-once said_once
for mpi in openmpi4 openmpi5 mpich; do test_case "job/$mpi" site_job $mpi; done
test_case forwarded/openmpi4 forwarded_by_the_site openmpi4 ,
test_case forwarded/openmpi5 forwarded_by_the_site openmpi5 ';'
for mpi in openmpi4 openmpi5; do
    test_case "excluded/$mpi" OMPI_MCA_mtl_ofi_provider_exclude=psm3 through_libfabric run_checked $mpi 2 probes
done
test_case job/intel after_intels_script
test_case job/libfabric through_libfabric site_job openmpi4
