"""The options that srun and sbatch have beyond the model, as the manuals of 24.11 list them."""

import re
from collections.abc import Iterable


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These cannot move a task of a step that is alone in a job with whole nodes.
# The value of a switch, if it can have one, is joined to it.
_IDLE_SWITCHES = _names("""
    -E -H -I -k -K -Q -s -u -v -X --bcast --compress --contiguous --disable-status --hold
    --immediate --kill-on-bad-exit --multi-prog --nice --no-kill --oom-kill-step --overlap
    --oversubscribe --preserve-env --propagate --pty --quiet --quit-on-interrupt --reboot
    --resv-ports --send-libs --stepmgr --unbuffered --use-min-nodes --verbose --x11
""")
_IDLE_VALUED = _names("""
    -A -b -C -d -D -e -i -J -L -M -o -p -q -t -T -W --account --acctg-freq --bb --bbf
    --bcast-exclude --begin --chdir --cluster-constraint --clusters --comment --constraint
    --container --container-id --cpu-freq --deadline --delay-boot --dependency --epilog --error
    --export --extra --gpu-bind --gpu-freq --gres --gres-flags --mem-per-gpu --tres-bind
    --input --job-name --jobid --licenses --mail-type --mail-user --mcs-label --mem
    --mem-bind --mincpus --mpi --msg-timeout --network --open-mode --output --partition --prefer
    --priority --profile --prolog --qos --reservation --segment --signal --slurmd-debug --switches
    --task-epilog --task-prolog --threads --time --time-min --tmp --treewidth --wait --wckey
""")
SBATCH_SWITCHES = _names("-W --get-user-env --ignore-pbs --no-requeue --parsable --requeue --wait")
SBATCH_VALUED = _names("""
    -a --array --batch --export-file --gid --kill-on-invalid-dep --uid --wait-all-nodes
""")
CAVEATS = {"--mem-per-cpu": "Above a site's MaxMemPerCPU, --mem-per-cpu would raise -c."}
_ASK_FOR_GPUS = _names("-G --gpus --gpus-per-node --gpus-per-task")
# These decide how many nodes or tasks there are, unless other flags do.
CHOOSE_NODES = _names("-F -r -w -x --exclude --nodefile --nodelist --relative --spread-job")
CHOOSE_TASKS = _names("-G --gpus --gpus-per-task")
# These move tasks in ways that are not modelled, or start none.
_OTHER_SWITCHES = _names("""
    -h -O -V -Z --external-launcher --help --no-allocate --overcommit --test-only --usage --version
""")
_OTHER_VALUED = _names("""
    -B -S --core-spec --cores-per-socket --cpus-per-gpu --extra-node-info --gpus-per-socket
    --het-group --ntasks-per-gpu --sockets-per-node --thread-spec --tres-per-task
""")
NOT_MODELLED = _OTHER_SWITCHES | _OTHER_VALUED
OTHER_SWITCHES = _IDLE_SWITCHES | _OTHER_SWITCHES | {"--spread-job"}
OTHER_VALUED = (
    _IDLE_VALUED | _OTHER_VALUED | CHOOSE_NODES | _ASK_FOR_GPUS | {*CAVEATS}
) - OTHER_SWITCHES

_LEVEL = r"(\*|block|cyclic|fcyclic)"
_OTHER_VALUES = {
    "--nodes": r"[0-9]+([-,:][0-9]+)+",
    "--cpu-bind": r"((v|verbose|q|quiet),)?boards?(,(v|verbose|q|quiet))?",
    "--distribution": rf"arbitrary|((arbitrary|plane=[0-9]+|{_LEVEL}(:{_LEVEL})*),)?(no)?pack",
}

_VARIABLES = re.compile(
    r"SRUN_CPUS_PER_TASK|SLURM_(CPU_BIND|(CPUS|TRES)_PER_TASK|HINT|DISTRIBUTION|EXACT|EXCLUSIVE"
    r"|OVERCOMMIT|NPROCS|NTASKS(_PER_[A-Z]+)?|NNODES|JOB_NUM_NODES|THREADS_PER_CORE)"
)


def asks_for_gpus(option: str, value: str | None) -> bool:
    """Whether it asks for devices that are nearer to some cores than to others."""
    if option == "--gres":
        return bool(re.search("gpu|mps|shard|nic", value or ""))
    return option in _ASK_FOR_GPUS


def is_other_value(option: str, value: str) -> bool:
    """Whether a modelled option has a value that is valid, but not modelled."""
    return option in _OTHER_VALUES and bool(re.fullmatch(_OTHER_VALUES[option], value.lower()))


def acting_as_flags(variables: Iterable[str]) -> list[str]:
    """The environment's variables that can change where srun puts its tasks."""
    return sorted(filter(_VARIABLES.fullmatch, variables))
