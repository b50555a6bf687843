"""Explains why a job waits, from the offers, limits and order that the matchmaker uses."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, takewhile
from typing import TypeVar

from msgspec.structs import replace

from lull_events.model import ads, ids, job_status
from lull_events.model.answers import Cause, Explanation
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_formats import policy
from lull_formats.config.shares import ShareSettings, lineage
from lull_formats.start_times import has_start_time
from lull_formats.transfer.plans import can_reach
from lull_services.scheduler.explain.checkpoints import about_checkpoints
from lull_services.scheduler.explain.cluster_scan import Precedent, spread
from lull_services.scheduler.explain.exclusions import Exclusion
from lull_services.scheduler.explain.forecast import Forecast
from lull_services.scheduler.explain.machine_groups import MachineKeys, MachineView
from lull_services.scheduler.explain.obstacles import Obstacle, obstacle
from lull_services.scheduler.explain.shortfalls import shortfall
from lull_services.scheduler.matching import clauses, start_times
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offers import MachineSlots, Offer
from lull_services.scheduler.matching.shares import Cap
from lull_services.scheduler.matching.slotless_jobs import NO_HOST, hosts_of
from lull_services.scheduler.part import TimeIsUp

_Item = TypeVar("_Item")

# Of a new cluster's distinct jobs, so many get the quick check, and so many the full one.
_MOST_SCANNED, _MOST_JUDGED = 50_000, 2000
_GROUPED_AT_ONCE = 100  # machines, between two looks at the deadline
_RIVALS_CHECKED = 200
_ITS_TURN = ("fair_share", "own_jobs", "ceiling")  # the causes that an estimate accounts for
_WARNINGS = 3  # about one cluster


class Explainer:
    def __init__(
        self,
        state: PoolState,
        matchmaker: Matchmaker,
        forecast: Forecast,
        shares: ShareSettings,
        now_ms: int,
        time_is_up: TimeIsUp,
    ) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._forecast = forecast
        self._groups = shares.groups
        self._now_ms = now_ms
        self._time_is_up = time_is_up

    @cached_property
    def _desktops(self) -> dict[str, MachineSlots]:
        every = self._matchmaker.desktops
        return {name: one for name, one in every.items() if not one.record.forgotten}

    def warnings_on(self, number: int, procs: ids.Ranges) -> list[str]:
        """Warnings about new or edited jobs that can never start, one for each reason."""
        cluster = self._state.clusters[number]
        distinct = self._matchmaker.waiting.distinct(cluster, procs, self._time_is_up)
        found: dict[tuple[str, str], list[int]] = {}
        seen = 0
        for proc, why in self._verdicts(cluster, list(distinct)):
            seen += distinct[proc]
            if why:
                found.setdefault(why, []).append(proc)
                if len(found) > _WARNINGS:
                    break
        at_least = "at least " * (seen < ids.size(procs))
        warnings = []
        for (headline, reason), firsts in sorted(found.items(), key=lambda item: min(item[1])):
            jobs = f"job {ids.job_id(number, min(firsts))}"
            if others := sum(distinct[proc] for proc in firsts) - 1:
                jobs += f", or {at_least}{others:,} more like it"
            warnings.append(f"{headline} {jobs}. {reason}")
        if len(warnings) > _WARNINGS:
            warnings[-1] = f"more jobs can never start. See 'lull why {number}'."
        return warnings

    def _verdicts(
        self, cluster: ClusterRecord, procs: list[int]
    ) -> Iterator[tuple[int, tuple[str, str] | None]]:
        """Yields each job that there is time for, with the reason if it can never start."""
        precedent, judged = None, 0
        for proc in self._until_deadline(islice(spread(procs), _MOST_SCANNED)):
            job = self._state.job(cluster.id, proc)
            if not job or job.is_over or (precedent and precedent.covers(job, proc)):
                yield proc, None
            elif (judged := judged + 1) <= _MOST_JUDGED:
                why = self._why_never(job, job_class := JobClass.of(cluster, job))
                if not why and len(procs) > 1 and (offer := self._any_suitable_offer(job_class)):
                    precedent = Precedent(cluster, proc, job_class, offer)
                yield proc, why

    def _any_suitable_offer(self, job_class: JobClass) -> Offer | None:
        for desktop in self._until_deadline(self._desktops.values()):
            offer = desktop.best_offer(self._now_ms)
            if offer.match_when_empty(job_class):
                return offer
        return None

    def _why_never(self, job: JobRecord, job_class: JobClass) -> tuple[str, str] | None:
        if job_class.is_skipped:
            return None
        if limits := self._permanent_limits(job_class):
            return "the pool's limits will never let in", "; ".join(c.text for c in limits[:3])
        if job_class.is_local:
            has_host = hosts_of(self._state, self._matchmaker.desktops, job_class)
            return None if has_host else ("no known machine can ever run", NO_HOST)
        if not self._can_never_run(job_class):
            return None
        causes = self._about_machines(job, job_class)[0]
        worst = max((cause.machines or 0 for cause in causes), default=0)
        decisive = worst == len(self._desktops)
        texts = [cause.text for cause in causes if not decisive or cause.machines == worst]
        return "no known machine can ever run", "; ".join(texts[:3])

    def _until_deadline(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Stops at the deadline, since one user's slow expressions would block everybody else."""
        return takewhile(lambda _: not self._time_is_up(), items)

    def _can_never_run(self, job_class: JobClass) -> bool:
        """Whether no known machine can ever run the class. False if the time runs out."""
        ad = job_class.ad
        permanent = [clause for clause in clauses.clauses_of(ad) if clause.is_permanent]
        machine_keys, seen = MachineKeys(job_class, self._now_ms), set()
        for count, desktop in enumerate(self._desktops.values(), 1):
            if count % _GROUPED_AT_ONCE == 0 and self._time_is_up():
                return False
            if (key := machine_keys.of(desktop)) in seen:
                continue
            seen.add(key)
            view = MachineView.at(desktop, self._now_ms)
            suits = all(view.passes(clause, ad) for clause in self._until_deadline(permanent))
            suits = suits and policy.trusts(ad, desktop.ad) and can_reach(ad, desktop.ad)
            suits = suits and desktop.can_pin(job_class) and not shortfall(ad, view.at_best)
            if self._time_is_up() or (suits and not view.start_refuses(ad)):
                return False
        return bool(self._desktops)

    def _start_time(self, cluster: ClusterRecord, job: JobRecord) -> Cause | None:
        if not has_start_time(cluster.ads):
            return None
        zone = self._matchmaker.start_times.zone
        verdict = start_times.judge(cluster, job, zone, self._now_ms // 1000)
        if verdict.state == "early":
            return Cause("start_time", f"it is due at {start_times.as_text(verdict.until_s, zone)}")
        return Cause("start_time", verdict.reason) if verdict.reason else None

    def explain(self, cluster: ClusterRecord, job: JobRecord, in_full: bool) -> Explanation:
        if job.status == "idle":
            found = self._explain_idle(cluster, job)
        else:
            sample = self._matchmaker.desktops[job.attempt.machine].sample if job.attempt else None
            rule = self._freezing_rule(job)
            summary = job_status.summary(cluster, job.measured(sample), in_full, rule)
            found = Explanation(job.id, job.status, summary)
        return replace(found, causes=[*about_checkpoints(job), *found.causes])

    def _explain_idle(self, cluster: ClusterRecord, job: JobRecord) -> Explanation:
        if ahead := self._state.ahead.get(job.id):
            return Explanation(job.id, "idle", f"is queued ahead on {ahead.machine}.")
        job_class = JobClass.of(cluster, job)
        if job_class.is_skipped or job_class.is_local:
            return self._explain_slotless(cluster, job, job_class)
        if permanent := self._permanent_limits(job_class):
            summary = "is waiting, and can never start under the pool's present limits."
            return Explanation(job.id, "idle", summary, permanent)
        if (early := self._start_time(cluster, job)) and not self._can_never_run(job_class):
            return Explanation(job.id, "idle", "is waiting for its start time.", [early])
        if not self._desktops:
            return Explanation(job.id, "idle", "is waiting: no machine has joined the pool yet.")
        causes, eligible, desktops = self._about_machines(job, job_class)
        if not eligible and self._can_never_run(job_class):
            summary = "is waiting, and no known machine can ever run it."
            return Explanation(job.id, "idle", summary, causes)
        in_queue = list(self._about_the_queue(cluster, job, job_class, eligible))
        is_next = not in_queue and any(cause.code == "free" for cause in causes)
        summary = "is about to start." if is_next else "is waiting."
        if in_queue:  # a free machine is no reason to wait
            causes = [cause for cause in causes if cause.code != "free"]
        found = Explanation(job.id, "idle", summary, in_queue + causes)
        if is_next or not desktops or any(cause.code not in _ITS_TURN for cause in in_queue):
            return found
        estimate = self._forecast.of(job, job_class, desktops, self._now_ms, self._time_is_up)
        return replace(found, estimate=estimate)

    def _explain_slotless(
        self, cluster: ClusterRecord, job: JobRecord, job_class: JobClass
    ) -> Explanation:
        if early := self._start_time(cluster, job):
            return Explanation(job.id, "idle", "is waiting for its start time.", [early])
        if self._matchmaker.waiting.is_held_back(cluster.id, job.proc):
            return Explanation(job.id, "idle", "is held back by max_idle or max_materialize.")
        limit = self._matchmaker.scheduler_universe.reason_for(cluster.id, job.proc)
        place = limit or self._matchmaker.slotless.local_place(job_class, self._now_ms)
        if isinstance(place, str) and not job_class.is_skipped:
            return Explanation(job.id, "idle", f"is waiting: {place}.")
        return Explanation(job.id, "idle", "is about to start.")

    def _freezing_rule(self, job: JobRecord) -> str:
        if not (job.attempt and job.attempt.paused_since_ms):
            return ""
        attempt, desktop = job.attempt, self._matchmaker.desktops[job.attempt.machine]
        since_s = job.attempt.paused_since_ms // 1000
        offer = desktop.offer_at(self._now_ms)
        slot = ads.slot(attempt.machine, attempt.slot, "Claimed", "Suspended", since_s)
        machine = ads.with_values(offer.ad_for_jobs, slot)
        ad = JobClass.of(self._state.cluster_of(job), job).ad
        return policy.why_frozen(machine, ad, self._now_ms // 1000)

    def _machine_groups(self, job: JobRecord, job_class: JobClass) -> Iterable[list[MachineSlots]]:
        """Groups the machines that would give the same answer for the job."""
        matchmaker, machine_keys = self._matchmaker, MachineKeys(job_class, self._now_ms)
        apart = {*matchmaker.avoided.by_job.get(job.id, ()), *matchmaker.chooser.reserved}
        apart.update(matchmaker.avoided.by_cluster.get(ids.split_id(job.id)[0], ()))
        groups: dict[object, list[MachineSlots]] = {}
        for count, (name, desktop) in enumerate(self._desktops.items(), 1):
            if count % _GROUPED_AT_ONCE == 0 and self._time_is_up():
                break
            key = name if name in apart else machine_keys.of(desktop)
            groups.setdefault(key, []).append(desktop)
        return groups.values()

    def _about_machines(
        self, job: JobRecord, job_class: JobClass
    ) -> tuple[list[Cause], list[Offer], list[MachineSlots]]:
        """Why the machines do not run the job. Those that at most lack room follow, by an offer
        for each kind and one by one.
        """
        exclusions = [
            Exclusion(clause, job_class.ad, self._now_ms // 1000)
            for clause in self._until_deadline(clauses.clauses_of(job_class.ad))
        ]
        others: dict[Obstacle, list[MachineSlots]] = {}
        eligible, each, seen = [], [], 0
        for desktops in self._until_deadline(self._machine_groups(job, job_class)):
            view = MachineView.at(desktops[0], self._now_ms)
            in_time = self._until_deadline(exclusions)
            failing = [one for one in in_time if not view.passes(one.clause, job_class.ad)]
            if self._time_is_up():
                break
            seen += len(desktops)
            for exclusion in failing:
                exclusion.add(view.at_best.ad_for_jobs, len(desktops))
            if not failing:
                found = obstacle(self._matchmaker, view, job, job_class, self._now_ms)
                others.setdefault(found, []).extend(desktops)
                if found[0] in ("busy", "kept_free", "free"):
                    eligible.append(view.now)
                    each += desktops
        causes = [
            Cause("requirements", one.in_words(seen), one.machines)
            for one in exclusions
            if one.machines
        ]
        for (code, text), desktops in others.items():
            which = f"{len(desktops)} of {seen} machine{'s' * (seen != 1)}"
            if code in ("start", "draining", "no_orders"):
                which += f" ({_a_few([desktop.record.name for desktop in desktops], 3)})"
            causes.append(Cause(code, f"{which}: {text}", len(desktops)))
        causes.sort(key=lambda cause: -(cause.machines or 0))
        if seen < (total := len(self._desktops)):
            text = f"there was time for only {seen} of {total} machines"
            causes.append(Cause("incomplete", text))
        return causes, eligible, each

    def _about_the_queue(
        self, cluster: ClusterRecord, job: JobRecord, job_class: JobClass, offers: list[Offer]
    ) -> Iterator[Cause]:
        matchmaker, proc = self._matchmaker, job.proc
        if not job.attempts and matchmaker.waiting.is_held_back(cluster.id, proc):
            yield Cause("not_yet_in_line", "max_idle or max_materialize holds it back for now")
        elif offers and not job.attempts and matchmaker.waiting.is_behind(cluster.id, proc):
            text = "its cluster has many unlike jobs, and the scheduler has yet to come to this one"
            yield Cause("not_yet_in_line", text)
        if delay := matchmaker.start_delays.reason_for(job_class.owner):
            yield Cause("start_time", delay)
        if matchmaker.limits.is_pool_full:
            yield Cause(
                "concurrency_limit", "the pool runs as many jobs as its MAX_JOBS_RUNNING allows"
            )
        limits = [cause for cause, _ in self._limits(job_class, offers)]
        yield from limits or self._cap_reservations(job, job_class)
        if offers:
            yield from self._ahead(job, job_class, cluster.number("JobPrio", proc) or 0, offers)

    def _caps(self, job_class: JobClass) -> dict[object, Cap]:
        return self._matchmaker.shares(self._now_ms).caps(job_class)

    def _permanent_limits(self, job_class: JobClass) -> list[Cause]:
        return [cause for cause, is_permanent in self._limits(job_class) if is_permanent]

    def _cap_reservations(self, job: JobRecord, job_class: JobClass) -> Iterator[Cause]:
        for key, cap in self._caps(job_class).items():
            if (other := self._matchmaker.chooser.reserved_caps.get(key, job.id)) != job.id:
                whose = _name_of_cap(cap.group, job_class.owner)
                text = f"room under {whose} is being kept for the larger job {other}"
                yield Cause("quota" if cap.group else "ceiling", text)

    def _limits(
        self, job_class: JobClass, offers: Iterable[Offer] = ()
    ) -> Iterator[tuple[Cause, bool]]:
        """Yields each limit that holds the job back, and whether it would in an empty pool too."""
        for name, limit, in_use, needed in self._matchmaker.limits.exceeded(job_class.needs):
            text = _over(f"the concurrency limit {name} is {limit:g}", in_use, needed)
            yield Cause("concurrency_limit", text), needed > limit
        # A request may depend on the machine.
        asked = [match.request.cpus for offer in offers if (match := offer.match(job_class))]
        alone = policy.amount("requestcpus", job_class.ad, None, self._now_ms // 1000) or 1
        cpus = min(asked, default=alone)
        for group, most, held in self._caps(job_class).values():
            if held + cpus > most:
                text = _over(f"{_name_of_cap(group, job_class.owner)} is {most:g} CPUs", held, cpus)
                # A fraction of the pool grows as desktops come up.
                path = (self._groups.get(name) for name in lineage(group or ""))
                may_grow = any(one and one.fraction for one in path)
                yield Cause("quota" if group else "ceiling", text), cpus > most and not may_grow

    def _ahead(
        self, job: JobRecord, job_class: JobClass, priority: int, offers: list[Offer]
    ) -> Iterator[Cause]:
        """Names the users and the own jobs that come first, and could take the same machines."""
        place = (-priority, *ids.split_id(job.id))
        users: dict[str, None] = {}
        own = None
        shares = self._matchmaker.shares(self._now_ms)
        for rival in self._matchmaker.waiting_classes(self._now_ms)[:_RIVALS_CHECKED]:
            jobs = rival.first(self._state)
            is_ours = rival.submitter == job_class.submitter
            if self._time_is_up() or not jobs or (is_ours and jobs[:3] >= place):
                break
            fitting = filter(None, (offer.match_when_empty(rival) for offer in offers[:5]))
            if any(shares.allow(rival, match.request.cpus) for match in fitting):
                if rival.owner == job_class.owner:
                    own = own or jobs.first_id
                elif own is None:
                    users[rival.owner] = None
        if users:
            names = _a_few(list(users), 5)
            yield Cause("fair_share", f"others are ahead of you by fair share: {names}")
        if own:
            yield Cause("own_jobs", f"your own jobs are ahead of it, beginning with {own}")


def _name_of_cap(group: str | None, owner: str) -> str:
    return f"the quota of group {group}" if group else f"the ceiling for {owner}"


def _over(limit: str, in_use: float, needed: float) -> str:
    used = f", {in_use:g} {'is' if in_use == 1 else 'are'} in use" if in_use else ""
    return f"{limit}{used}, and the job needs {needed:g}"


def _a_few(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
