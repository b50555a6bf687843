"""The rules for a user who looks into a running job, and for a job that calls condor_chirp."""

import re

from lull_events.model import ads, facts, ids, orders, requests
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.records import JobRecord, PoolState
from lull_formats import classad
from lull_formats.chirp import DELAYED_PREFIX, is_delayable
from lull_formats.errors import excerpt
from lull_formats.submit.expression_warnings import JOB_ATTRIBUTES
from lull_services.scheduler.rules import job_changes
from lull_services.scheduler.rules.checks import Refusal

_ADD_PROXY = "Add 'want_io_proxy = true' to its submit file."
# Whoever has root on a guest can speak for its jobs. Through these attributes they could choose
# what the job's next attempt runs as its user, and where, or which of the user's files it replaces.
_DENIED_TO_GUESTS = re.compile(
    "|".join(JOB_ATTRIBUTES)
    + r"|(Apptainer|Checkpoint|Container|Cron|Deferral|Docker|Lull|Periodic|Retry|Singularity)\w*"
    + r"|(Software|Submit|Success|Transfer|Transform|Want|WhenTo)\w*"
    + r"|(Encrypt|GPUsM(ax|in)|JobMachineAttrs|MaxJob|MaxTransfer|NoopJob|Request|Require)\w*"
    + r"|\w*(KillSig\w*|_ContainerPort)|(Core|Executable|Stack)Size|AWSRegion|CUDAVersion|DiskUsage"
    + r"|EraseOutputAndErrorOnRestart|JobAdInformationAttrs|JobLeaseDuration|KeepClaimIdle"
    + r"|MachineCount|NextJobStartDelay|NiceUser|RemoteIwd|RunAsOwner|UserLogUseXML"
    + r"|IsNoopJob|LocalUniverseHost|Output(Destination|Directory)|PreserveRelativePaths",
    re.IGNORECASE,
)


def tunnel_order(
    state: PoolState, sender: Principal, request: requests.OpenTunnel
) -> tuple[str, orders.OpenTunnel]:
    """The desktop and its order. Not even an administrator may act as a job's user."""
    if not (job := state.job(*ids.split_id(request.job))):
        raise Refusal("not_found", f"job {request.job} is not in the queue.")
    if (owner := state.cluster_of(job).owner) != sender.name:
        raise Refusal("forbidden", f"only its user, {owner}, may look into job {job.id}.")
    if not (job.attempt and job.attempt.started and job.attempt.number == request.attempt):
        raise Refusal("wrong_state", f"job {job.id} is not running.")
    return job.attempt.machine, orders.OpenTunnel(job.id, request.attempt, request.tunnel)


def attribute(state: PoolState, desktop: str, request: requests.GetAttribute) -> str:
    """The attribute as `condor_q -long` shows it, or nothing if the job has none of that name."""
    job = _live_job(state, desktop, request)
    text = _lowered_ad(state, job).get(request.name.lower())
    return "" if text is None else classad.unparse(classad.parse(text).tree, "old")


def set_attributes(state: PoolState, desktop: str, request: requests.SetAttributes) -> list[Fact]:
    """Edits the job as its user would, and so under the same rules."""
    job = _live_job(state, desktop, request)
    ad, enrolled = _lowered_ad(state, job), state.members.machines.get(desktop)
    may_set_any = _wants_proxy(ad)
    for name in request.attributes:
        if not (may_set_any or is_delayable(name)):
            cause = f"this job may set only attributes that begin with {DELAYED_PREFIX}."
            raise Refusal("forbidden", f"{cause} {_ADD_PROXY}")
        if enrolled and enrolled.terms.guest and _DENIED_TO_GUESTS.fullmatch(name):
            cause = f"on a guest machine, a job may not set {excerpt(name)}."
            raise Refusal("forbidden", f"{cause} Use a name that means nothing to the pool.")
    changed = {n: text for n, text in request.attributes.items() if ad.get(n.lower()) != text}
    if not changed:
        return []
    user = Principal("user", state.cluster_of(job).owner)
    slices = job_changes.slices(state, user, requests.Edit([job.id], changed))
    return [fact for one in slices for fact in one.facts]


def write_to_log(state: PoolState, desktop: str, request: requests.WriteToLog) -> list[Fact]:
    job = _live_job(state, desktop, request)
    if not _wants_proxy(_lowered_ad(state, job)):
        raise Refusal("forbidden", f"this job may not write to its log. {_ADD_PROXY}")
    return [facts.JobNoted(job.id, request.attempt, desktop, request.text)]


def _wants_proxy(ad: dict[str, str]) -> bool:
    return classad.is_true(classad.lookup("wantioproxy", classad.LazyAd(ad)))


def _live_job(
    state: PoolState,
    desktop: str,
    request: requests.GetAttribute | requests.SetAttributes | requests.WriteToLog,
) -> JobRecord:
    job = state.jobs.get(request.job)
    attempt = job and job.attempt
    if not (job and attempt and (attempt.number, attempt.machine) == (request.attempt, desktop)):
        raise Refusal(
            "not_found", f"attempt {request.attempt} of {request.job} is not live on {desktop}."
        )
    return job


def _lowered_ad(state: PoolState, job: JobRecord) -> dict[str, str]:
    return {name.lower(): text for name, text in ads.job_ad(state.cluster_of(job), job).items()}
