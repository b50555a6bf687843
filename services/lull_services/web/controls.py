"""The buttons that a page offers its reader, each with the command that does the same."""

import shlex
from typing import NamedTuple

from lull_events.model import job_advice, job_status, reruns, workflows
from lull_events.model.access import Principal
from lull_events.model.more_memory import REQUEST, is_held_for_memory
from lull_events.model.records import ClusterRecord, JobRecord, MachineRecord
from lull_services.web import wording
from lull_services.web.reruns import TAKEN, Reruns

# By the flags of `lull drain`: how long jobs may stay, in seconds and in words.
DRAIN_TIMES = {
    "--within 1h": (3600, "within an hour"),
    "--within 8h": (8 * 3600, "within 8 hours"),
    "--within 1d": (86_400, "within a day"),
    "--now": (0, "at once"),
}

_RERUN = (
    "The new cluster is made from the description that was kept. Input files are read afresh, and "
    "the old output files may be overwritten."
)
_NEVER_LESS = "A job that has more memory already keeps that."


class Control(NamedTuple):
    id: str
    label: str
    path: str
    command: str  # with {} for the field's value
    title: str
    effect: str
    asks: bool = False
    style: str = ""
    memory: str = ""  # the amount to offer, if it takes one
    is_timed: bool = False  # it takes one of DRAIN_TIMES


def is_theirs(caller: Principal, cluster: ClusterRecord) -> bool:
    return caller.role in ("user", "admin") and caller.name == cluster.owner


def of_job(
    caller: Principal, cluster: ClusterRecord, job: JobRecord, past: Reruns
) -> list[Control]:
    queued = [] if job.has_left else [job]
    return _of_queued(caller, cluster, job.id, queued) + _of_failures(caller, cluster, [job], past)


def of_cluster(
    caller: Principal,
    cluster: ClusterRecord,
    queued: list[JobRecord],
    examples: list[JobRecord],
    past: Reruns,
) -> list[Control]:
    """One job may stand for its like. `examples` has one for each cause of a failure."""
    found = _of_queued(caller, cluster, str(cluster.id), queued)
    return found + _of_failures(caller, cluster, examples, past)


def _of_queued(
    caller: Principal, cluster: ClusterRecord, target: str, jobs: list[JobRecord]
) -> list[Control]:
    if not (jobs and (caller.role == "admin" or is_theirs(caller, cluster))):
        return []
    what = f"job {target}" if "." in target else f"the queued jobs of cluster {target}"

    def control(name: str, label: str, command: str, effect: str) -> Control:
        path = f"/api/{name}/{target}"
        return Control(name, label, path, f"lull {command} {target}", f"{label} {what}", effect)

    found, fates = [], {job.fate for job in jobs}
    is_active, is_held = "queued" in fates, "held" in fates
    lacks_memory = bool(outgrown := list(filter(is_held_for_memory, jobs)))
    if is_active:
        found.append(control("hold", "Hold", "hold", "A held job stops, and waits for a release."))
    if is_held:
        release = control("release", "Release", "release", "A released job may start again.")
        found.append(release._replace(style="" if lacks_memory else "primary"))
    if (is_active or is_held) and not cluster.ads.has(workflows.FILE):
        effect = (
            f"{_NEVER_LESS} One that is held for its memory is released. One that is running gets "
            "the new amount at its next start."
        )
        raising = control("memory", "Raise memory", "raise-memory", effect)
        found.append(
            raising._replace(
                command=f"{raising.command} {{}}",
                title=f"Raise the memory of {what}",
                asks=True,
                style="primary" * lacks_memory,
                memory=_suggested(cluster, outgrown or jobs[:1]),
            )
        )
    removal = control(
        "remove", "Remove", "rm", "A removed job stops, and leaves the queue for good."
    )
    return [*found, removal._replace(asks=True, style="danger")]


def _of_failures(
    caller: Principal, cluster: ClusterRecord, jobs: list[JobRecord], past: Reruns
) -> list[Control]:
    failed = [job for job in jobs if job_status.state_of(cluster, job) in TAKEN]
    is_of_a_workflow = cluster.ads.has(workflows.FILE) or cluster.ads.has(workflows.PARENT)
    if is_of_a_workflow or not (failed and is_theirs(caller, cluster)):
        return []
    number, is_single = cluster.id, cluster.ads.count == 1
    rerun = Control(
        "rerun",
        "Rerun" if is_single else "Rerun the failures",
        f"/api/rerun/{number}",
        reruns.command(number),
        f"Rerun job {number}.0" if is_single else f"Rerun the failures of cluster {number}",
        f"{_taken(past)} {_RERUN}",
        asks=True,
    )
    with_memory = rerun._replace(
        id="rerun-memory",
        label="Rerun with more memory",
        command=f"{rerun.command} --raise-memory {{}}",
        effect=f"{rerun.effect} {_NEVER_LESS}",
        memory=_suggested(cluster, failed),
    )
    return [rerun._replace(style="" if past.later else "primary"), with_memory]


def _taken(past: Reruns) -> str:
    removed = f"{past.removed:,} that {'was' if past.removed == 1 else 'were'} removed"
    kinds = [f"{past.failed:,} that failed"] * bool(past.failed)
    kinds += [f"{removed}, perhaps on purpose"] * bool(past.removed)
    jobs = wording.counted(past.failed + past.removed, "job")
    taken = f"This submits {jobs} again: {', and '.join(kinds)}."
    if not past.later:
        return taken
    earlier = f"There has been a rerun already, as cluster {past.later[-1]}"
    return f"{earlier}, and another may write the same files. {taken}"


def _suggested(cluster: ClusterRecord, jobs: list[JobRecord]) -> str:
    """An amount that raises each of these, even if its request has grown since it ran."""
    memory_mb = max(
        max(job_advice.more_memory_mb(cluster, job), 2 * (cluster.number(REQUEST, job.proc) or 0))
        for job in jobs
    )
    return f"{memory_mb}MB" if memory_mb % 1024 else f"{memory_mb // 1024}GB"


def of_machine(caller: Principal, machine: MachineRecord) -> list[Control]:
    if caller.role != "admin":
        return []
    name, command = machine.name, f"lull drain {shlex.quote(machine.name)}"
    if machine.drain:
        title, effect = f"Put {name} back in service", "It takes jobs again."
        path = f"/api/cancel-drain/{name}"
        return [Control("drain", "Cancel the drain", path, f"{command} --cancel", title, effect)]
    effect = "It starts no more jobs. Those that have not finished in time go back to the queue."
    drain = Control(
        "drain", "Drain", f"/api/drain/{name}", f"{command} {{}}", f"Drain {name}", effect
    )
    return [drain._replace(asks=True, is_timed=True)]
