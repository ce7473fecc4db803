# shellcheck shell=bash disable=SC2154,SC2034 # The runner and the cases set and read the rest.
# A Slurm cluster of the two guests. A case file in a guest/ folder sources this one, and declares:
#
#   test_defaults "${on_slurm[@]}"
#   test_case NAME with_slurm FUNCTION...
#
# Debian's packages are unpacked and never installed, so this machine gets no service, user or
# command from them. The guests lay them over /usr for as long as a case lasts.

on_slurm=(hosts=2 rails=2 prepare=fetch_slurm)
slurm_root=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/slurm

fetch_slurm() (
    local wanted=(munge slurmctld slurmd slurm-client slurm-wlm-basic-plugins libpmi2-0) file
    has_apt || skip "Slurm comes from Debian's packages, and there is no apt here"
    mkdir -p "${slurm_root%/*}" && exec 9>"$slurm_root.lock" && flock 9
    [[ ! -d $slurm_root ]] || return 0
    # With the libraries that they need, and that this machine lacks.
    { printf '%s\n' "${wanted[@]}" && apt-get -s --no-install-recommends install "${wanted[@]}" |
        awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }'; } | sort -u | xargs apt-get -qq download
    rm -rf "$slurm_root.new"
    for file in *.deb; do dpkg -x "$file" "$slurm_root.new"; done
    # Their installation would make these links.
    for file in "$slurm_root".new/usr/sbin/*-wlm; do
        [[ ! -e $file ]] || ln -sf "${file##*/}" "${file%-wlm}"
    done
    mv "$slurm_root.new" "$slurm_root"
)

slurm_configuration() {
    cat <<CONFIGURATION
ClusterName=guests
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket=/run/slurm/munge
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmctldLogFile=$scratch/slurm/controller.log
SlurmdLogFile=$scratch/slurm/%n.log
TmpFS=$TMPDIR
JobCompType=jobcomp/filetxt
JobCompLoc=/run/slurm/ended
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
GetEnvTimeout=60
# Each guest has one core, which two ranks may share.
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONFIGURATION
}

slurm_node_up() {
    mount -t overlay -o "lowerdir=$slurm_root/usr:/usr" slurm /usr
    mkdir -p /run/slurm/spool
    : >/run/slurm/ended
    # For --export=NONE Slurm logs the user in, and this machine's profiles may take long.
    awk -F: -v OFS=: '$1 == "root" { $6 = "/run/slurm" } 1' /etc/passwd >/run/slurm/passwd
    mount --bind /run/slurm/passwd /etc/passwd
    mount --bind /dev/null /etc/profile
    /usr/sbin/munged --force --key-file="${SLURM_CONF%/*}/key" --socket=/run/slurm/munge \
        --{pid-file=/run/slurm/munged.pid,log-file=/run/slurm/munged.log,seed-file=/run/slurm/seed}
    [[ $HOSTNAME != node1 ]] || /usr/sbin/slurmctld -c
    /usr/sbin/slurmd
}

# The steps of a case that has failed are still there, and their daemons have left slurmd's family.
slurm_node_down() {
    local daemon pids=() pid
    for daemon in $(cat /run/slurm/*.pid) $(pgrep -x slurmstepd); do pids+=("$daemon"); done
    for ((pid = 0; pid < ${#pids[@]}; pid++)); do
        mapfile -t -O ${#pids[@]} pids < <(pgrep -P "${pids[pid]}")
    done
    kill -KILL "${pids[@]}"
    umount --lazy /usr /etc/passwd /etc/profile
    rm -rf /run/slurm
}

# on_each_node FUNCTION: runs one of this file's functions on both guests at once.
on_each_node() {
    local remote
    { declare -p slurm_root SLURM_CONF && declare -f "$1" && echo "$1"; } >"$scratch/slurm/$1"
    node-sh node2 bash "${scratch@Q}/slurm/$1" &
    remote=$!
    bash "$scratch/slurm/$1"
    wait $remote
}

slurm_is_idle() {
    [[ $(sinfo --noheader --format='%D %t') == '2 idle' ]]
}

# with_slurm COMMAND...: the cluster is gone afterwards. Its logs are in $scratch/slurm.
with_slurm() {
    export SLURM_CONF=$scratch/slurm/slurm.conf
    # The MPIs' own launchers must find their way through Slurm.
    unset OMPI_MCA_plm_rsh_agent PRTE_MCA_plm_ssh_agent HYDRA_LAUNCHER{,_EXEC} I_MPI_HYDRA_BOOTSTRAP{,_EXEC}
    mkdir slurm
    slurm_configuration >"$SLURM_CONF"
    # slurmd loads such a plugin though it uses no cgroup, and this one asks for nothing.
    echo CgroupPlugin=cgroup/v1 >slurm/cgroup.conf
    head -c 128 /dev/urandom >slurm/key
    trap 'on_each_node slurm_node_down' EXIT
    on_each_node slurm_node_up
    wait_until 60 slurm_is_idle
    "$@"
}

# slurm_launcher MPI RANKS: as mpi_launcher, but it gives an srun over both nodes.
slurm_launcher() {
    launcher=(srun --nodes=2 --ntasks="$2")
    case $1 in
    openmpi*) launcher+=(--mpi=pmix) ;;
    intel) launcher=(env I_MPI_PMI_LIBRARY=/usr/lib/x86_64-linux-gnu/libpmi2.so.0 "${launcher[@]}" --mpi=pmi2) ;;
    *) launcher+=(--mpi=pmi2) ;;
    esac
}

# submit [OPTION...]: hands sbatch the script on standard input, for both nodes, and sets job to its
# number. Its output goes to job.txt. The script finds Sluice's tools whatever --export says.
submit() {
    {
        printf '#!/bin/bash\nset -eu\n'
        printf 'export %s\n' "PATH=${sluice_prefix@Q}/bin:/usr/bin:/bin" "TMPDIR=${TMPDIR@Q}" UCX_MEM_EVENTS=no \
            OMPI_ALLOW_RUN_AS_ROOT{,_CONFIRM}=1
        cat
    } >job.sh
    : >job.txt
    job=$(sbatch --parsable --nodes=2 --output=job.txt "$@" job.sh)
}

job_state() {
    squeue --noheader --states=all --jobs="$job" --format=%T
}

# To ask squeue all the time would take much of the core that the job runs on.
job_has_ended() {
    [[ $(</run/slurm/ended) == *"JobId=$job "* && $(job_state) != COMPLETING ]]
}

# await_job STATE [SECONDS]: the job ends as COMPLETED, CANCELLED or TIMEOUT, on both nodes.
await_job() {
    wait_until "${2:-180}" job_has_ended
    cat job.txt
    [[ $(job_state) == "$1" ]] || fail "the job ended as $(job_state), and not as $1"
}
