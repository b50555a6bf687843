"""The rules for what users ask: from the state and a request to facts, or to a refusal."""

from collections.abc import Callable, Iterator

from lull_events import facts, ids, requests
from lull_events.access import Principal
from lull_events.facts import Fact
from lull_events.records import JobRecord, PoolState
from lull_formats.submit import HOLD_CODE, HOLD_REASON
from lull_formats.table import Table
from lull_services.scheduler import limits
from lull_services.scheduler.checks import Refusal, check_jobs
from lull_services.scheduler.job_policy import AT_EXIT, DURATIONS, HELD_BY_USER, PERIODIC

_READ_BY_NAME = (
    *("Cmd", "FileSystemDomain", "JobBatchName", "JobStatus", "UserLog"),
    limits.ATTRIBUTE,
    *AT_EXIT,
    *PERIODIC,
    *DURATIONS,
)

JobsRequest = requests.Remove | requests.Hold | requests.Release | requests.Preempt


def decide(state: PoolState, sender: Principal, request: requests.UserRequest) -> list[Fact]:
    match request:
        case requests.Reserve():
            return [facts.ClusterReserved(state.last_cluster + 1, sender.name)]
        case requests.Submit():
            return _submit(state, sender, request)
        case _:
            return _change(state, sender, request)


def _submit(state: PoolState, sender: Principal, request: requests.Submit) -> list[Fact]:
    ads = request.ads.respelt(_READ_BY_NAME)
    if request.cluster is not None and state.reserved.get(request.cluster) != sender.name:
        raise Refusal("forbidden", f"cluster {request.cluster} is not reserved for you.")
    check_jobs(ads, request.environments)
    cluster = request.cluster or state.last_cluster + 1
    held: ids.Ranges = []
    if ads.common.get("JobStatus") == "5" or "JobStatus" in ads.varying():
        held = ids.ranges_of(p for p in range(ads.count) if ads.cell("JobStatus", p) == "5")
    if not held:
        return [facts.JobsSubmitted(cluster, sender.name, ads)]
    return [
        facts.JobsSubmitted(cluster, sender.name, _without_hold_reason(ads)),
        facts.JobsHeld(cluster, held, HOLD_REASON, HOLD_CODE),
    ]


def _without_hold_reason(ads: Table) -> Table:
    """The hold's own fact has it. In the ads it would outlast the release."""
    names = ("HoldReason", "HoldReasonCode")
    common = {name: text for name, text in ads.common.items() if name not in names}
    columns = {name: column for name, column in ads.columns.items() if name not in names}
    return Table(ads.count, common, columns, ads.patterns)


_APPLIES_TO: dict[type[JobsRequest], tuple[Callable[[JobRecord], bool], str]] = {
    requests.Remove: (lambda job: job.fate != "removed", "already removed"),
    requests.Hold: (lambda job: job.fate == "queued", "already held or removed"),
    requests.Release: (lambda job: job.fate == "held", "not held"),
    requests.Preempt: (
        lambda job: job.attempt is not None and job.attempt.stop_reason is None,
        "not running",
    ),
}


def _change(state: PoolState, sender: Principal, request: JobsRequest) -> list[Fact]:
    """Acts on those of the named jobs that it can, and is refused if that is none."""
    applies, otherwise = _APPLIES_TO[type(request)]
    named = _named_jobs(state, sender, request.jobs)
    subject = f"job {request.jobs[0]} is" if len(request.jobs) == 1 else "the jobs are"
    if not named:
        raise Refusal("not_found", f"{subject} not in the queue.")
    reason = f"{request.reason} (by user {sender.name})"
    decided = [
        fact
        for cluster, jobs in named.items()
        for fact in _facts_for(request, cluster, [job for job in jobs if applies(job)], reason)
    ]
    if not decided:
        raise Refusal("wrong_state", f"{subject} {otherwise}.")
    return decided


def _named_jobs(
    state: PoolState, sender: Principal, targets: list[str]
) -> dict[int, list[JobRecord]]:
    wanted: dict[int, set[int | None]] = {}
    for cluster, proc in map(ids.split_target, targets):
        wanted.setdefault(cluster, set()).add(proc)
    named = {}
    for cluster in sorted(wanted.keys() & state.clusters.keys()):
        owner = state.clusters[cluster].owner
        if owner != sender.name and sender.role != "admin":
            raise Refusal("forbidden", f"cluster {cluster} belongs to {owner}, not to you.")
        procs = sorted(proc for proc in wanted[cluster] if proc is not None)
        whole = None in wanted[cluster]
        jobs = state.jobs_of(cluster) if whole else (state.job(cluster, proc) for proc in procs)
        if found := [job for job in jobs if job]:
            named[cluster] = found
    return named


def _facts_for(
    request: JobsRequest, cluster: int, jobs: list[JobRecord], reason: str
) -> Iterator[Fact]:
    procs = ids.ranges_of(ids.split_id(job.id)[1] for job in jobs)
    match request:
        case requests.Preempt():
            for job in jobs:
                if job.attempt:
                    yield facts.JobVacating(job.id, job.attempt.number, job.attempt.machine, reason)
        case requests.Remove() if procs:
            yield facts.JobsRemoved(cluster, procs, reason)
        case requests.Hold() if procs:
            yield facts.JobsHeld(cluster, procs, reason, HELD_BY_USER)
        case requests.Release() if procs:
            yield facts.JobsReleased(cluster, procs, reason)
