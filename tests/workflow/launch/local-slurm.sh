#!/usr/bin/env bash
# A temporary single-node SLURM with two fake GPUs, for tests. Needs root.
#
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#
#   local-slurm.sh start DIR [LINES]   DIR: short absolute path, no spaces; LINES: for slurm.conf
#   local-slurm.sh run   DIR CMD...    e.g. snakemake --cores all --profile slurm
#   local-slurm.sh stop  DIR
#
# The daemons run in a private network namespace whose only interface is
# loopback, so clients have to go through "run".
# In that namespace, DIR is also mounted over /etc/slurm, because
# Snakemake's job step drops SLURM_CONF before it calls srun.
set -euo pipefail

[[ $# -ge 2 ]] || { echo "usage: $0 start|run|stop DIR [CMD...]" >&2; exit 2; }
action=$1
dir=$(realpath -m "$2")
shift 2
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin

# A pid file holds the pid and its start time, so a recycled pid is never signalled.
get_start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }
get_pid() {
    local pid start_time
    [[ -f $dir/$1.id ]] && read -r pid start_time <"$dir/$1.id" &&
        [[ -n $start_time && $(get_start_time "$pid") == "$start_time" ]] && echo "$pid"
}
has_exited() { ! get_pid "$1" >/dev/null; }
set_namespace_prefix() { prefix=(nsenter --target "$(get_pid netns)" --net --mount env -C "$PWD"); }
run_in_namespace() { set_namespace_prefix && "${prefix[@]}" "$@"; }
spawn_process() {
    local name=$1
    shift
    setsid "$@" </dev/null >>"$dir/$name.log" 2>&1 &
    echo "$! $(get_start_time $!)" >"$dir/$name.id"
}
start_daemon() { set_namespace_prefix && spawn_process "$1" "${prefix[@]}" "${@:2}"; }
wait_until() {
    local deadline=$((SECONDS + 45))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "timed out: $* (logs are in $dir)" >&2; return 1; }
        sleep 0.2
    done
}
has_namespace() {
    local pid
    # unshare becomes sleep only once both namespaces are fully set up.
    pid=$(get_pid netns) && [[ $(<"/proc/$pid/comm") == sleep ]]
}
is_listening() { [[ -n $(run_in_namespace ss -Hltn "sport = :$1") ]]; }
is_node_idle() { [[ $(run_in_namespace sinfo -h -p main -o %t) == idle ]]; }
is_queue_empty() { [[ -z $(run_in_namespace squeue -h) ]]; }

start_cluster() {
    has_exited netns || { echo "already running in $dir" >&2; exit 1; }
    mkdir -p "$dir/state" "$dir/spool"
    # Must be devices: with plain files CUDA_VISIBLE_DEVICES is never set.
    ln -sf /dev/null "$dir/gpu0"
    ln -sf /dev/zero "$dir/gpu1"
    cat >"$dir/gres.conf" <<CONF
Name=gpu File=$dir/gpu[0-1]
CONF
    cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
# A requeued job waits until its credential has expired, by default for two minutes.
AuthInfo=socket=$dir/munge.sock,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
ReturnToService=2
KillWait=30
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=128000 Gres=gpu:2
PartitionName=main Nodes=node1 Default=YES MaxTime=4:00:00 PriorityTier=1
PartitionName=closed Nodes=node1 State=DOWN
PartitionName=urgent Nodes=node1 PriorityTier=2 PreemptMode=OFF
${1:-}
CONF
    trap stop_cluster EXIT
    spawn_process netns unshare --net --mount --propagation private sleep infinity
    wait_until has_namespace
    run_in_namespace mount --no-mtab --bind "$dir" /etc/slurm
    run_in_namespace ip link set lo up
    # With 127.0.0.1 as the only address, getaddrinfo(AI_ADDRCONFIG) resolves nothing.
    run_in_namespace ip addr add 127.0.0.2/8 dev lo

    head -c 128 /dev/urandom | install -m 600 /dev/stdin "$dir/munge.key"
    start_daemon munged munged --foreground --force --key-file="$dir/munge.key" \
        --socket="$dir/munge.sock" --pid-file="$dir/munged.pid" --seed-file="$dir/munge.seed"
    wait_until munge --no-input --socket="$dir/munge.sock"
    start_daemon slurmctld slurmctld -D
    wait_until is_listening 6817
    start_daemon slurmd slurmd -D -N node1
    wait_until is_node_idle
    trap - EXIT
}

stop_cluster() {
    local name pid
    if has_namespace && ! has_exited slurmctld; then
        run_in_namespace scancel --me || true
        wait_until is_queue_empty || true
    fi
    for name in slurmd slurmctld munged netns; do
        if pid=$(get_pid "$name"); then
            kill "$pid"
            wait_until has_exited "$name" || kill -KILL "$pid"
        fi
        rm -f "$dir/$name.id"
    done
}

case $action in
start) start_cluster "$@" ;;
stop) stop_cluster ;;
run)
    has_namespace || { echo "not running in $dir" >&2; exit 1; }
    set_namespace_prefix && exec "${prefix[@]}" "$@"
    ;;
*) echo "unknown action: $action" >&2; exit 2 ;;
esac
