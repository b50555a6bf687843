"""Finds what keeps a job off a machine that meets its Requirements."""

from lull_events.model import ids
from lull_events.model.answers import Code
from lull_events.model.job_status import PAUSES
from lull_events.model.records import JobRecord
from lull_formats import classad, policy
from lull_formats.clauses import first_failing, shortened
from lull_formats.resources import GPUS
from lull_formats.transfer.plans import can_reach
from lull_services.scheduler.explain import owner_limits
from lull_services.scheduler.explain.exclusions import size
from lull_services.scheduler.explain.machine_groups import MachineView
from lull_services.scheduler.explain.shortfalls import in_words, shortfall
from lull_services.scheduler.matching.clauses import clauses_of
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.limits import needs_in
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offers import MachineSlots, MatchResult, Offer, Resources
from lull_services.scheduler.matching.search import Candidate, fits

Obstacle = tuple[Code, str]

_REQUESTS = ("Cpus", "Memory", "GPUs", "Disk")
_SETTINGS = ("NUM_CPUS", "MEMORY", "free disk in KB", "count of real CPUs")


def obstacle(
    matchmaker: Matchmaker, view: MachineView, job: JobRecord, job_class: JobClass, now_ms: int
) -> Obstacle:
    """The first obstacle on that machine, or else that the machine is free."""
    if found := _unfit(view, job, job_class) or _out_of_service(view.desktop):
        return found
    offer, name = view.now, view.desktop.record.name
    match = offer.match(job_class)
    if not (match and offer.free.covers(match.request)):
        return _no_room(view, job_class, match, now_ms)
    for limit, *_ in matchmaker.limits.exceeded(needs_in(match.limits)):
        return (
            "concurrency_limit",
            f"the job needs the concurrency limit {limit}, which has no room",
        )
    if name in matchmaker.avoided.by_job.get(job.id, ()):
        return "failed_there", "the job has failed there, and waits for another machine"
    if name in matchmaker.avoided.by_cluster.get(ids.split_id(job.id)[0], ()):
        return "failed_there", "this cluster's jobs keep failing there, and start slowly"
    if not fits(Candidate(offer, match), matchmaker.chooser.reserved):
        return "kept_free", "room is being kept for a larger job, whose turn it is"
    return "free", "the machine is free for it"


def _unfit(view: MachineView, job: JobRecord, job_class: JobClass) -> Obstacle | None:
    desktop, name = view.desktop, view.desktop.record.name
    if not policy.trusts(job_class.ad, desktop.ad):
        return "guest", "the machine is a guest, and the job does not say allow_guest = true"
    if not can_reach(job_class.ad, desktop.ad):
        cause = "the machine does not share the job's files, and its cluster works in place"
        return "files", f"{cause} (submit it again with should_transfer_files = YES to send them)"
    if not policy.can_restore(job_class.ad, desktop.ad):
        has_failed = any(name in one.failed_on for one in job.checkpoints[:1])
        cannot = "has failed to restore" if has_failed else "cannot restore"
        return "checkpoint", f"the machine {cannot} the job's checkpoint"
    if "refused" in desktop.ad:
        return "offline", "the machine's worker is of a version that the server does not know"
    if view.start_refuses(job_class.ad):
        return "start", f"the machine's START refuses this job{view.refusal(job_class.ad)}"
    if lacking := shortfall(job_class.ad, view.at_best):
        return "requirements", lacking
    if not desktop.can_pin(job_class):
        return "pinning", "the machine's real CPUs cannot hold the job's pinned tasks"
    return None


def _out_of_service(desktop: MachineSlots) -> Obstacle | None:
    if desktop.record.drain:
        return "draining", "an administrator has drained the machine"
    if asleep := desktop.record.asleep:
        failed = asleep.trouble and f", and is passed over since {asleep.trouble}"
        return (
            "offline",
            "the machine is being woken" if asleep.is_waking else f"the machine is asleep{failed}",
        )
    if not desktop.record.online:
        return "offline", "the machine is off, or out of reach"
    if not desktop.sample:
        return (
            "offline",
            "the machine has yet to report since it declined a job, or since a restart",
        )
    if cause := desktop.sample.no_orders:
        return "no_orders", f"the machine's worker cannot receive orders: {cause}"
    if desktop.job_limit is not None and not desktop.takes_jobs:
        return "set_aside", "the machine is set aside, because jobs failed there"
    return None


def _no_room(
    view: MachineView, job_class: JobClass, match: MatchResult | None, now_ms: int
) -> Obstacle:
    desktop, offer, at_best = view.desktop, view.now, view.at_best.match(job_class)
    is_reduced = not (match and offer.total.covers(match.request))
    if is_reduced and (sign := _owner_obstacle(desktop, offer, now_ms)):
        for clause in (one for one in clauses_of(job_class.ad) if not one.is_permanent):
            if not clause.holds(job_class.ad, offer.ad_for_jobs, offer.now_s):
                return sign[0], f"{sign[1]}, and {_unmet(classad.unparse(clause.expr.tree))}"
        return sign
    on_gpus = (one for one in match.request.claims if one.resource == GPUS) if match else ()
    if any(
        {*c.units} & {*offer.owners_gpus} and not c.is_met_by(offer.free.stock) for c in on_gpus
    ):
        return "owner", PAUSES["gpu"]
    if job_class.pin_flags and at_best and not offer.cpus_for(job_class):
        return "busy", "other pinned jobs have the real CPUs that it needs"
    if not (desktop.attempts and at_best):
        return _refusal(view, job_class, match)
    if is_reduced:
        return "busy", f"the machine has other jobs, and {_refusal(view, job_class, match)[1]}"
    lends_less = offer.total.cpus < view.at_best.total.cpus
    if lends_less and (sign := _owner_obstacle(desktop, offer, now_ms)):
        share = f"{offer.total.cpus} of its {view.at_best.total.cpus} CPUs"
        return "busy", f"the machine is busy, and lends only {share}: {sign[1]}"
    together = offer.total.minus(offer.free).plus(at_best.request)
    limits = owner_limits.as_cause(offer.ad, offer.now_s, together.cpus, together.memory_mb)
    return "busy", f"the machine is busy with other jobs{_shortage(at_best.request, offer)}{limits}"


def _refusal(view: MachineView, job_class: JobClass, match: MatchResult | None) -> Obstacle:
    """Names the machine's or the job's setting that refuses, and its false clause."""
    job, offer = job_class.ad, view.now
    seen = offer.ad_for_jobs
    if why := policy.refusal(offer.ad, job, offer.now_s):
        why = policy.refusal(seen, job, offer.now_s) or why
        return "start", f"the machine refuses it now: {why}"
    if clause := first_failing("requirements", job, seen, offer.now_s):
        return "requirements", _unmet(clause)
    if match is None:
        known = (*_REQUESTS, *offer.inventory.names.values(), *view.desktop.pool_resources)
        names = (name for name in known if f"request{name.lower()}" in job)
        asked = {n: policy.amount(f"request{n.lower()}", job, seen, offer.now_s) for n in names}
        name = next((name for name, amount in asked.items() if amount is None), "Cpus")
        written = shortened(classad.unparse(job[f"request{name.lower()}"].tree))
        return "requirements", f"the job's Request{name} = {written} gives no amount there"
    amounts = zip(_SETTINGS, match.request[:4], offer.total[:4], strict=True)
    short = (
        f"{setting} is {most} now, and the job needs {needed}"
        for setting, needed, most in amounts
        if needed > max(most, 0)
    )
    limits = owner_limits.as_cause(offer.ad, offer.now_s, *match.request[:2])
    return "start", f"the machine's {next(short, 'room is taken')}{limits}"


def _unmet(clause: str) -> str:
    return f"the job's own Requirements demand {shortened(clause)}, which does not hold there now"


def _owner_obstacle(desktop: MachineSlots, offer: Offer, now_ms: int) -> Obstacle | None:
    """What about the owner makes the machine offer less now, if anything does."""
    sample = desktop.sample
    assert sample, "a machine without a sample is out of service"
    if closed := policy.closed_by(offer.ad, offer.now_s):
        return ("hours" if closed.endswith("hours") else "owner"), PAUSES[closed]
    if sample.memory_is_low:
        return "load", "the machine is low on memory"
    reads, away_since_ms = desktop.reads, desktop.record.away_since_ms
    reads_presence = not reads.isdisjoint(policy.PRESENCE)
    owner_away = Offer(desktop.without_owner_or_jobs(), sample, now_ms)
    is_waiting = policy.kept_for_owner(offer.ad, offer.now_s) or owner_away.total != offer.total
    if reads_presence and sample.unseen and away_since_ms is None:
        return "owner", PAUSES["unseen"]
    if reads_presence and desktop.record.is_shared:
        if is_waiting and not policy.amount("keyboardidle", offer.ad_for_jobs, None, offer.now_s):
            return "owner", "the owner is at the machine, or was a short while ago"
    elif reads_presence and away_since_ms is None:
        return "owner", "the owner is at the machine"
    if sample.on_battery and "onbattery" in reads:
        return "owner", PAUSES["battery"]
    if sample.owner_program and "ownerprogramrunning" in reads:
        return "owner", PAUSES["program"]
    if "loadavg" in reads and policy.kept_for_owner(owner_away.ad, offer.now_s):
        return "load", PAUSES["load"]
    if reads_presence and is_waiting:
        return "owner", "the owner was at the machine a short while ago"
    return None


def _shortage(needed: Resources, offer: Offer) -> str:
    """Which resource is short, unless it is just the job's one CPU."""
    free = offer.free
    amounts = {
        f"{needed.cpus} CPUs": needed.cpus > max(free.cpus, 1),
        f"{needed.memory_mb} MB of memory": needed.memory_mb > max(free.memory_mb, 0),
        f"{size(needed.disk_kb)} of disk": needed.disk_kb > max(free.disk_kb, 0),
        **{in_words(one, offer.inventory): not one.is_met_by(free.stock) for one in needed.claims},
    }
    short = " and ".join(amount for amount, is_short in amounts.items() if is_short)
    return short and f", and the job waits for {short}"
