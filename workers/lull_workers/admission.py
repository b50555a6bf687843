"""Whether a desktop lets a job in, and the environment that the job then finds."""

from collections.abc import Sequence

from lull_events import orders
from lull_formats import classad, policy
from lull_formats.classad import Ad
from lull_formats.submit import Launch
from lull_formats.submit.match_time import Expansion
from lull_workers.jobs.protocol import Assignment

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS")


def objection(machine: Ad, job: Ad, together: Sequence[Assignment], now_s: int) -> str | None:
    """`together` is the job's assignment and those of the jobs that are here already."""
    if not policy.admits(machine, job, now_s):
        return "the desktop's policy does not allow it now"
    needed = {"cpus": sum(a.cpus for a in together), "memory": sum(a.memory_mb for a in together)}
    for name, amount in needed.items():
        if amount > (policy.amount(name, machine, None, now_s) or 0):
            return "the desktop has no room for it"
    return None


def launch(
    order: orders.StartJob, job: Ad, machine: Ad, now_s: int
) -> tuple[Launch, dict[str, str]]:
    """How the job starts on this machine, and its environment. Raises InputError."""
    expansion = Expansion(job, machine, now_s)
    has_gpus = "detectedgpus" in machine
    return Launch.of(expansion.of_ad()), {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        **dict.fromkeys(_THREAD_LIMITS, str(order.cpus)),
        **expansion.of_environment(order.environment),
        # Also when it is empty, which keeps a job that asked for none off the others' devices.
        **({"CUDA_VISIBLE_DEVICES": ",".join(order.gpus)} if has_gpus else {}),
        "_CONDOR_SLOT": f"slot{order.slot}",
        "LULL_JOB": order.job,
        "LULL_MACHINE": str(classad.lookup("machine", machine)),
    }
