"""What preemption reads from a running job, and the ads that PREEMPTION_REQUIREMENTS sees."""

from lull_events.model import ads
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats import classad
from lull_formats.classad.tree import Scalar
from lull_formats.config.shares import ShareSettings
from lull_services.scheduler.matching.job_classes import JobClass, Submitter
from lull_services.scheduler.matching.offers import Offer
from lull_services.scheduler.matching.shares import Shares


def submitter_of(cluster: ClusterRecord, job: JobRecord) -> Submitter:
    user, group = cluster.charged_user(job.proc), cluster.accounting_group(job.proc)
    return Submitter(user, group, _is_true(cluster, "NiceUser", job))


def _is_true(cluster: ClusterRecord, name: str, job: JobRecord) -> bool:
    return (cluster.ads.cell(name, job.proc) or "").lower() == "true"


def _saves_itself(cluster: ClusterRecord, job: JobRecord) -> bool:
    return cluster.ads.cell("SuccessCheckpointExitCode", job.proc) is not None


def is_movable(cluster: ClusterRecord, job: JobRecord) -> bool:
    """Whether a checkpoint can be taken at any moment. A program's own comes when it likes."""
    return _is_true(cluster, "WantCheckpoint", job) and not _saves_itself(cluster, job)


def saves_its_work(cluster: ClusterRecord, job: JobRecord) -> bool:
    return _is_true(cluster, "WantCheckpoint", job) or _saves_itself(cluster, job)


def run_time_ms(job: JobRecord, now_ms: int) -> int:
    """How long the live attempt has run, less its pauses."""
    assert job.attempt
    until_ms = job.attempt.paused_since_ms or now_ms
    frozen_ms = job.frozen_ms - job.stats.earlier_frozen_ms
    return max(until_ms - (job.attempt.started_ms or until_ms) - frozen_ms, 0)


def judge(
    settings: ShareSettings,
    shares: Shares,
    offer: Offer,
    job: JobRecord,
    holder: Submitter,
    claimant: JobClass,
) -> float | None:
    """The job's PREEMPTION_RANK, or None if PREEMPTION_REQUIREMENTS protects it."""
    assert job.attempt
    began_s, ran_s = job.attempt.matched_ms // 1000, run_time_ms(job, offer.now_s * 1000) // 1000
    activity = "Suspended" if job.attempt.paused else "Busy"
    theirs = _about("Submitter", claimant.submitter, shares)
    theirs["SubmittorPrio"] = theirs["SubmitterUserPrio"]
    slot = {
        **ads.slot(offer.machine.name, job.attempt.slot, "Claimed", activity, began_s),
        "JobStart": began_s,
        "TotalJobRunTime": ran_s,
        "NiceUser": holder.is_nice,
        "Cpus": job.attempt.cpus,
        "Memory": job.attempt.memory_mb,
        "RemoteUser": holder.owner,
        "RemoteOwner": holder.owner,
        **_about("Remote", holder, shares),
    }
    machine, waiting = ads.with_values(offer.ad, slot), ads.with_values(claimant.ad, theirs)

    def value(text: str) -> object:
        return classad.evaluate(classad.parse(text, True), machine, waiting, offer.now_s)

    if value(settings.preemption_requirements) not in (True, 1):
        return None
    rank = value(settings.preemption_rank or "0")
    return float(rank) if isinstance(rank, int | float) else 0.0


def _about(side: str, submitter: Submitter, shares: Shares) -> dict[str, Scalar]:
    user = shares.about_user(submitter.owner)
    found: dict[str, Scalar] = {"UserPrio": user.priority, "UserResourcesInUse": user.cpus}
    found["NegotiatingGroup"] = "<none>"
    for name in shares.path(submitter.group)[-1:]:
        group = shares.about_group(name)
        found |= {"Group": name, "NegotiatingGroup": name, "GroupQuota": group.quota}
        found["GroupResourcesInUse"] = group.cpus
    return {side + name: value for name, value in found.items()}
