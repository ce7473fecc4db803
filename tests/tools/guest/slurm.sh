# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # The runner sets and reads the rest; inner shells expand.
# Jobs under a real Slurm, between the two guests.

# shellcheck source=tests/runner/slurm.sh
source "$source_dir/tests/runner/slurm.sh"
# shellcheck source=tests/tools/hanging.bash
source "$source_dir/tests/tools/hanging.bash"

work=(light=1 probes passive-target)

# expect_carried MPI PREFIX OUTPUT: two ranks left statistics under that name, and Sluice said nothing.
expect_carried() {
    read_stats "$2"
    expect_job_on_sluice "$1" 2
    expect_stats 'bytes_verbs > 0' 'bytes_shm == 0' 'sent_rndv > 0' 'rma_ops > 0'
    ! grep ^sluice "$3" || fail "the job did not run in silence"
}

by_srun() {
    need_mpi "$1"
    slurm_launcher "$1" 2
    SLUICE_STATS=$scratch/srun-$1 sluice-run "${launcher[@]}" "$sluice_build/checked/$1" "${work[@]}" 2>&1 |
        tee out.txt
    expect_carried "$1" "srun-$1" out.txt
}

# by_sbatch MPI EXPORT srun|mpiexec...: the manual's script, with a step for each launcher.
by_sbatch() {
    local step
    need_mpi "$1"
    for step in "${@:3}"; do
        if [[ $step == srun ]]; then slurm_launcher "$1" 2; else launcher=("$(mpi_tool "$1" mpiexec)" -n 2); fi
        echo "export SLUICE_STATS=${scratch@Q}/$step"
        echo 'eval "$(sluice-run --env)"'
        printf '%q ' "${launcher[@]}" "$sluice_build/checked/$1" "${work[@]}" && echo
    done >steps.txt
    submit --ntasks-per-node=1 --export="$2" <steps.txt
    await_job COMPLETED
    for step in "${@:3}"; do expect_carried "$1" "$step" job.txt; done
}

# What a job could leave on each node: processes, shared memory, temporary files and queue pairs.
# MPICH leaves its own files without Sluice too.
remains() {
    local list
    list="grep -sHxE '$(IFS='|' && echo "${all_mpis[*]}")|sluice-run' /proc/[0-9]*/comm"
    list+='; find /dev/shm "$TMPDIR" -mindepth 1 ! -name "mpich_shm_*"; cat /proc/sysvipc/shm; rdma resource show qp'
    node-sh node2 "$list" >node2.txt &
    bash -c "$list"
    wait $!
    cat node2.txt
}

nothing_remains() {
    remains >after.txt
    cmp -s before.txt after.txt
}

# cut_short MPI CANCELLED|TIMEOUT: three ranks stream over shared memory and verbs until they are ended.
cut_short() {
    local limit=()
    need_mpi "$1"
    slurm_launcher "$1" 3
    [[ $2 != TIMEOUT ]] || limit=(--time=1)
    remains >before.txt
    : >rounds
    # The ranks never rest, so they get only the cycles that Slurm and this case leave.
    submit --ntasks=3 "${limit[@]}" <<<"sluice-run --all-traffic ${launcher[*]@Q} \
        chrt --idle 0 ${sluice_build@Q}/checked/$1 stream"
    wait_until 120 test -s rounds
    remains >during.txt
    [[ $(grep -c "comm:$1$" during.txt) == 3 ]] || fail "not three ranks: $(<during.txt)"
    grep -q 'type RC' during.txt || fail "the job does not use verbs"
    grep -q libsluice "$(sed -n "/comm:$1$/ { s/comm:.*/maps/p; q }" during.txt)" || fail "the job does not use Sluice"
    [[ $2 == TIMEOUT ]] || scancel "$job"
    await_job "$2"
    (wait_until 20 nothing_remains) || fail "the job left behind: $(diff before.txt after.txt)"
}

# The manual's ways to see a hung job on all its nodes, and its traffic once it is cancelled.
inside_a_job() {
    slurm_launcher mpich 2
    submit --ntasks=2 <<<"SLUICE_STATS=${scratch@Q}/stats sluice-run ${launcher[*]@Q} ${sluice_build@Q}/hang/mpich receives"
    wait_until 120 has_pids 2
    wait_until 120 shows_a_cycle
    grep "^Job $job:" top.txt
    scancel "$job"
    await_job CANCELLED
    sluice-run --report-from "$scratch/stats" --job "$job" --report-json report.json
    jq -e --arg job "$job" '[.processes[].job] == [$job, $job] and
        [.traffic[] | [.from, .to, (.bytes / 10000 | floor)]] == [[0, 1, 1], [1, 0, 2]]' report.json
}

shows_a_cycle() {
    srun --jobid="$job" --overlap --nodes=2 --ntasks-per-node=1 --output=top.%n.json sluice-top --json
    sluice-top --merge top.*.json >top.txt
    grep -q '^Cycle: rank 0 -> rank 1 -> rank 0.*deadlock' top.txt
}

fetch_slurm_and_compile() {
    fetch_slurm
    compile_for_guests
}

# The guests' own speeds vary too much to be judged, so a slow link is let pass.
allocation() {
    srun --nodes=2 --ntasks-per-node=1 sluice-info --allocation --json >out.json || true
    jq -e '(.links | length == 3) and all(.findings[]; .kind == "slow")' out.json
}

# Nothing on this node can tell what becomes of these.
no_false_notice() {
    sluice-run srun --nodelist=node2 true 2>&1 | tee out.txt
    sluice-run sh -c 'sbatch --hold --wrap=true' 2>&1 | tee -a out.txt
    ! grep ^sluice-run out.txt || fail "a notice for a job that runs elsewhere"
}

# sluice-run refuses a line just when srun would drop the settings.
export_lists() {
    local verdict line
    printf '#!/bin/sh\necho "provider=$FI_PROVIDER"\n' >app
    chmod +x app
    eval "$(sluice-run --env)"
    while read -r verdict line; do
        echo "$line"
        eval "${line//APP/\"\$scratch/app\"}" </dev/null >out.txt
        if [[ $verdict == keep ]]; then
            [[ $(sort -u out.txt) == provider=sluice ]] || fail "the settings were lost: $(<out.txt)"
        else
            grep -qx provider= out.txt || fail "the settings were kept: $(<out.txt)"
        fi
    done < <(grep -v '^#' "$source_dir/tests/runner/srun-lines")
}

# expect_ranks_get 'DEVICES NOLOCAL' OPTION
expect_ranks_get() {
    [[ $(sluice-run srun --nodelist=node2 "$2" sh -c 'echo $SLUICE_DEVICES $MPIR_CVAR_NOLOCAL') == "$1" ]] ||
        fail "$2 did not give the ranks $1"
}

# The environment outranks an --export list, and sluice-run chooses the traffic by what the ranks get.
devices_in_export() {
    expect_ranks_get 'shm 1' --export=ALL,SLUICE_DEVICES=shm
    expect_ranks_get 'shm,verbs 0' --export="ALL,'SLUICE_DEVICES=shm,verbs'"
    SLUICE_DEVICES=shm expect_ranks_get 'shm 1' --export=ALL,SLUICE_DEVICES=auto
}

# One cluster serves all that CI has time for.
one_of_each() {
    by_srun intel
    by_sbatch openmpi5 NONE srun
    no_false_notice
    cut_short mvapich CANCELLED
}

test_defaults "${on_slurm[@]}" timeout=400
test_case one-of-each with_slurm one_of_each

test_defaults "${on_slurm[@]}" timeout=400 soak=yes
for mpi in "${all_mpis[@]}"; do
    test_case "$mpi/srun" with_slurm by_srun "$mpi"
    test_case "$mpi/sbatch" with_slurm by_sbatch "$mpi" ALL srun mpiexec
    test_case "$mpi/export-none" with_slurm by_sbatch "$mpi" NONE srun mpiexec
    test_case "$mpi/scancel" with_slurm cut_short "$mpi" CANCELLED
done
test_case inside-a-job prepare=fetch_slurm_and_compile with_slurm inside_a_job
test_case allocation with_slurm allocation
test_case out-of-time with_slurm cut_short openmpi5 TIMEOUT
test_case export-lists with_slurm export_lists
test_case devices-in-export with_slurm devices_in_export
