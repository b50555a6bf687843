"""The scheduler without its I/O: requests and time go in, facts and orders come out.

Each fact is applied as soon as it is decided, so that the next decision can build on it, but
nothing leaves until the whole batch is committed. If that fails, the scheduler is thrown away
and a new one is made from the log.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from lull_events.model import facts, home_calls, ids, requests
from lull_events.model.access import Principal
from lull_events.model.answers import Report
from lull_events.model.facts import Fact, Logged
from lull_events.model.job_advice import advice_for
from lull_events.model.job_status import sees_in_full
from lull_events.model.orders import Order
from lull_events.model.records import PoolState
from lull_events.store.commit import Appended, Batch
from lull_events.store.feed import Answer
from lull_formats.config import PoolSettings
from lull_formats.table import Table
from lull_services.scheduler.dispatch import Dispatcher
from lull_services.scheduler.explain.explainer import Explainer
from lull_services.scheduler.explain.forecast import Forecast
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offer_index import OutOfTime
from lull_services.scheduler.part import Now, Part, TimeIsUp
from lull_services.scheduler.queue_ahead import QueueAhead
from lull_services.scheduler.rules import (
    checkpoint_fallback,
    desktop_reports,
    draining,
    job_changes,
    membership,
    request_warnings,
    running_jobs,
    senders,
    user_requests,
)
from lull_services.scheduler.rules.checks import Refusal
from lull_services.scheduler.rules.evictions import Evictions
from lull_services.scheduler.rules.machine_health import MachineHealth
from lull_services.scheduler.rules.memory_requests import MemoryRequests
from lull_services.scheduler.rules.periodic_policy import PeriodicPolicy
from lull_services.scheduler.rules.preemption import Preemption
from lull_services.scheduler.rules.queue_limits import QueueLimits
from lull_services.scheduler.sample_views import SampleViews
from lull_services.scheduler.sleep.choice import WakeChoice
from lull_services.scheduler.sleep.demand import Demand
from lull_services.scheduler.sleep.duties import Duties
from lull_services.scheduler.sleep.permission import SleepPermission
from lull_services.scheduler.sleep.wakeups import Wakeups
from lull_services.scheduler.unfinished import LATER, Progress, Unfinished
from lull_services.scheduler.workflows import admission, wait_reason
from lull_services.scheduler.workflows.dependencies import Dependents
from lull_services.scheduler.workflows.engine import WorkflowEngine
from lull_services.state.apply import Step, apply
from lull_services.state.notification import asks_for_mail

MATCHES_PER_BATCH = 100  # Redis serves nobody while it hands out their orders
NODE_STARTS_PER_BATCH = 500
_EDITS_CHECKED = 5  # this many clusters of an edit are checked for jobs that can no longer start

_NO_MAIL = "no mail will be sent: this pool has no SMTP_SERVER. Its administrator can set one."


def _never() -> bool:
    return False


class Scheduler:
    def __init__(
        self,
        state: PoolState,
        environments: dict[int, Table],
        settings: PoolSettings,
        now: Now,
        unix_groups: Callable[[str], Sequence[str]],
    ) -> None:
        self.state = state
        self._environments = environments
        self._settings = settings
        self._matchmaker = Matchmaker(state, settings, now)
        self._groups = user_requests.Groups(settings.shares, unix_groups)
        self._health = MachineHealth(state, self._matchmaker)
        self._memory = MemoryRequests(state, self._matchmaker)
        self._evictions = Evictions(state, self._matchmaker)
        self._fallbacks = checkpoint_fallback.Fallbacks(state, self._matchmaker)
        universe = self._matchmaker.scheduler_universe
        self._engine = WorkflowEngine(state, environments, self._submit_node, universe)
        self._dependents = Dependents(state)
        self._dispatcher = Dispatcher(state, self._matchmaker, environments, settings.lease_ms, now)
        self._ahead = QueueAhead(state, self._matchmaker, self._dispatcher, now)
        shares = settings.shares
        self._preemption = Preemption(state, self._matchmaker, self._dispatcher, shares, now)
        self._queue_limits = QueueLimits(state, settings.sizes)
        self._forecast = Forecast(state, self._matchmaker)
        self._periodic_policy = PeriodicPolicy(state, self._dispatcher.sample_of)
        self._samples = SampleViews(state, self._matchmaker)
        self._wakeups = wakeups = Wakeups(state, self._matchmaker, self._dispatcher, now)
        self._sleep = SleepPermission(state, self._matchmaker, self._dispatcher, wakeups)
        demand = Demand(state, self._matchmaker, self._forecast)
        duties = Duties(state, self._matchmaker, self._engine.homes, wakeups)
        self._wake_choice = WakeChoice(
            state, self._matchmaker, self._evictions, demand, duties, wakeups
        )
        # Facts go through this list forwards, so the matchmaker is up to date when the others ask
        # it. Ticks go backwards, so lost desktops and attempts are recorded before anything else.
        self._parts: list[Part] = [
            self._matchmaker,
            self._samples,
            self._periodic_policy,
            self._fallbacks,
            self._evictions,
            self._preemption,
            self._queue_limits,
            self._forecast,
            self._engine,
            self._dependents,
            draining.DrainDeadlines(state, self._matchmaker),
            membership.InvitationExpiry(state),
            self._health,
            self._wakeups,
            self._ahead,
            self._dispatcher,
        ]
        # Every fact takes this path, so it leaves out the parts that ignore facts.
        self._followers = [p.follow for p in self._parts if type(p).follow is not Part.follow]
        self._unfinished = Unfinished()
        self._new_clusters: set[int] = set()  # submitted in this batch
        self._batch = Batch(state.position)
        if state.half_life_s != settings.shares.half_life_s:
            self._record([facts.HalfLifeSet(settings.shares.half_life_s)], now)
        if state.time_zone != settings.time_zone:
            self._record([facts.TimeZoneSet(settings.time_zone)], now)

    def take_output(self) -> tuple[Batch, list[tuple[str, Order]]]:
        """Returns the batch to commit with its orders, and begins the next batch."""
        homes = self._engine.homes
        self._batch.home_messages += homes.outgoing
        homes.outgoing = []
        self._batch.samples, self._batch.exact_samples = self._samples.take()
        batch, self._batch = self._batch, Batch(self.state.position)
        return batch, self._dispatcher.take_orders()

    def answer(self, sender: Principal, answer: Answer) -> None:
        if answer is not LATER:
            self._batch.answers.append((sender, answer))

    def handle(
        self, sender: Principal, request: requests.Request, now: Now, time_is_up: TimeIsUp = _never
    ) -> Answer:
        """Decides a request, records its facts, and returns the answer for its sender, or LATER."""
        explainer = self._explainer(now, time_is_up)
        try:
            senders.check(sender, request, self.state.members, self._settings.founders)
            if isinstance(request, requests.Together):
                for one in request.reports:
                    self.handle(sender, one, now, time_is_up)
                return Answer(request.key, True, self.state.position)
            if isinstance(request, requests.TookUp | requests.Returned):
                self._record(self._ahead.decide(sender.name, request), now, str(sender))
                return Answer(request.key, True, self.state.position)
            if isinstance(request, requests.Question):
                report = self._report(sender, request, explainer, now)
                return Answer(request.key, True, self.state.position, report=report)
            if isinstance(request, requests.ChoreDone):
                self._record(self._engine.chore_done(sender, request), now, str(sender))
                return Answer(request.key, True, self.state.position)
            if isinstance(request, requests.OpenTunnel):
                self._dispatcher.send_once(*running_jobs.tunnel_order(self.state, sender, request))
                return Answer(request.key, True, self.state.position)
            if isinstance(request, requests.CallHome):
                key = home_calls.key_for(sender.name, request.filesystem)
                self._batch.home_messages.append(
                    (key, home_calls.HomeCall(request.call, sender.name))
                )
                return Answer(request.key, True, self.state.position)
            if isinstance(request, requests.GetAttribute):
                text = running_jobs.attribute(self.state, sender.name, request)
                return Answer(request.key, True, self.state.position, message=text)
            if isinstance(request, job_changes.JobsRequest):
                return self._begin_change(sender, request, now, time_is_up)
            decided = self._decide(sender, request, now)
            warnings = request_warnings.warnings(self.state, self._groups, decided)
        except Refusal as refusal:
            return Answer(request.key, False, self.state.position, refusal.problem, refusal.message)
        steps = self._record(decided, now, str(sender), request.key)
        if _was_declined(request, steps):
            self._dispatcher.note_declined(sender.name)
        answer = Answer(request.key, True, self.state.position)
        match request, decided:
            case requests.Submit(), [facts.JobsSubmitted(cluster, _, table), *_]:
                self._store_environments(cluster, request)
                if not request.plan:
                    self._new_clusters.add(cluster)
                warnings += self._mail_warnings(cluster)
                return replace(answer, cluster=cluster, jobs=table.count, warnings=warnings)
            case requests.Join(machine), _:
                return replace(answer, terms=self.state.members.machines[machine].terms)
            case requests.Vouch(user), _:
                return replace(answer, role=self.state.members.users[user].principal(user).role)
            case requests.Reserve(), [facts.ClusterReserved(cluster)]:
                return replace(answer, cluster=cluster)
            case requests.Ended(job, attempt, stderr=stderr), _ if stderr and self._settings.mail:
                self._batch.stderr[job, attempt] = stderr
        changed = sum(step.job_count for step in steps)
        return replace(answer, jobs=changed or None, warnings=warnings)

    def _begin_change(
        self, sender: Principal, request: job_changes.JobsRequest, now: Now, time_is_up: TimeIsUp
    ) -> Answer:
        progress = Progress(
            sender, request, job_changes.slices(self.state, sender, request, self._ahead.recall)
        )
        is_first = not self._unfinished.has_any_from(sender)
        answer = self._change_jobs(progress, now, time_is_up) if is_first else LATER
        if answer is LATER:
            self._unfinished.add(progress)
        return answer

    def _continue_changes(self, now: Now, time_is_up: TimeIsUp) -> None:
        for progress in self._unfinished.next_in_turn():
            if (answer := self._change_jobs(progress, now, time_is_up)) is not LATER:
                self._unfinished.remove_first_from(progress.sender)
                self.answer(progress.sender, answer)

    def _change_jobs(self, progress: Progress, now: Now, time_is_up: TimeIsUp) -> Answer:
        """Does one turn's work on a request about jobs."""
        key, done = progress.request.key, 0
        try:
            for one in progress.slices:
                progress.waits = one is job_changes.WAIT
                if not progress.edits:
                    warnings = request_warnings.warnings(self.state, self._groups, one.facts)
                    progress.warnings += warnings
                for step in self._record(one.facts, now, str(progress.sender), key):
                    progress.jobs += step.job_count
                    if isinstance(edit := step.logged.fact, facts.JobsEdited):
                        self._note_edit(progress, edit, self._explainer(now, time_is_up))
                if progress.waits or (done := done + one.work) >= job_changes.WORK_PER_TURN:
                    return LATER
        except Refusal as refusal:
            return Answer(key, False, self.state.position, refusal.problem, refusal.message)
        warnings = list(dict.fromkeys(progress.warnings))
        return Answer(key, True, self.state.position, jobs=progress.jobs or None, warnings=warnings)

    def _note_edit(self, progress: Progress, edit: facts.JobsEdited, explainer: Explainer) -> None:
        progress.jobs += ids.size(edit.procs)
        progress.edits += 1
        if progress.edits <= _EDITS_CHECKED:
            progress.warnings += explainer.warnings_on(edit.cluster, edit.procs)
            if "JobNotification" in edit.attributes:
                progress.warnings += self._mail_warnings(edit.cluster)

    def warn_submitters(self, now: Now, time_is_up: TimeIsUp = _never) -> None:
        """Warns of new jobs that can never start. Call it after `match`, to skip started ones."""
        new, self._new_clusters = self._new_clusters, set()
        for at, (sender, answer) in enumerate(self._batch.answers):
            cluster, count = answer.cluster or 0, answer.jobs or 0
            started = self._matchmaker.running.get(cluster, ())
            if cluster in new and cluster in self.state.clusters and len(started) < count:
                found = self._explainer(now, time_is_up).warnings_on(cluster, [(0, count)])
                self._batch.answers[at] = sender, replace(answer, warnings=answer.warnings + found)

    def _explainer(self, now: Now, time_is_up: TimeIsUp) -> Explainer:
        shares = self._settings.shares
        return Explainer(
            self.state, self._matchmaker, self._forecast, shares, now.wall_ms, time_is_up
        )

    def _submit_node(self, user: Principal, request: requests.Submit, cluster: int) -> list[Fact]:
        """Queues the jobs of a workflow's node."""
        self._queue_limits.check(user.name, request.ads.count)
        decided = user_requests.submit(self.state, self._groups, user, request, cluster)
        self._store_environments(cluster, request)
        return decided

    def _store_environments(self, cluster: int, request: requests.Submit) -> None:
        plan, kept = request.plan, request.environments
        if kept := admission.stored_environment(kept, plan) if plan else kept:
            self._environments[cluster] = self._batch.environments[cluster] = kept

    def _mail_warnings(self, cluster: int) -> list[str]:
        is_missed = not self._settings.mail and asks_for_mail(self.state.clusters[cluster])
        return [_NO_MAIL] if is_missed else []

    def _report(
        self, sender: Principal, question: requests.Question, explainer: Explainer, now: Now
    ) -> Report:
        if isinstance(question, requests.ShowMembers):
            return membership.report(self.state.members)
        if not isinstance(question, requests.Why):
            return self._matchmaker.shares(now.wall_ms).report()
        cluster, proc = ids.split_id(question.job)
        if not (job := self.state.job(cluster, proc)):
            raise Refusal("not_found", f"job {question.job} is not in the queue.")
        found = wait_reason.explain(self.state, self._engine, cluster, job, question.node)
        record = self.state.clusters[cluster]
        found = found or explainer.explain(record, job, sees_in_full(sender, record))
        return replace(found, advice=advice_for(record, job))

    def _decide(
        self,
        sender: Principal,
        request: user_requests.OtherRequest
        | requests.DrainRequest
        | requests.Wake
        | requests.MemberRequest
        | requests.DesktopReport
        | requests.Delivered
        | requests.AtHome
        | requests.SetAttributes
        | requests.WriteToLog,
        now: Now,
    ) -> list[Fact]:
        if isinstance(request, requests.AboutMembers):
            return membership.decide(self.state, sender, request, now.wall_ms)
        if isinstance(request, requests.DrainRequest):
            return draining.decide(self.state, self._matchmaker, sender, request, now.wall_ms)
        if isinstance(request, requests.Wake):
            return self._wakeups.wake_on_request(sender, request.machine)
        if isinstance(request, requests.AskToSleep):
            self._sleep.note(sender.name, request)
            return []
        if isinstance(request, requests.Delivered):
            return desktop_reports.decide_delivery(self.state, sender, request)
        if isinstance(request, requests.AtHome):
            return self._engine.at_home(sender, request, now.steady_ms)
        if isinstance(request, requests.SetAttributes):
            return running_jobs.set_attributes(self.state, sender.name, request)
        if isinstance(request, requests.WriteToLog):
            return running_jobs.write_to_log(self.state, sender.name, request)
        if isinstance(request, requests.Submit):
            self._queue_limits.check(sender.name, request.ads.count)
        if not isinstance(request, requests.Report):
            return user_requests.decide(self.state, self._groups, sender, request)
        if isinstance(request, requests.Heartbeat):
            return self._heartbeat(sender.name, request, now)
        if isinstance(request, requests.ChoresRan):
            unix_groups = self._groups.unix_groups(request.user)
            return desktop_reports.bill_chores(
                self.state, sender.name, request, unix_groups, now.wall_ms
            )
        if isinstance(request, requests.AttemptReport):
            return desktop_reports.decide_attempt(
                self.state, self._health, self._memory, sender.name, request, now.wall_ms
            )
        return desktop_reports.decide_machine(self.state, sender.name, request, now.wall_ms)

    def _heartbeat(self, name: str, beat: requests.Heartbeat, now: Now) -> list[Fact]:
        self._samples.note(name, beat.sample, now.wall_ms)
        self._evictions.note_relocatable(name, beat.relocatable)
        return self._dispatcher.heartbeat(name, beat, now)

    def clock_was_set(self, by_ms: int, now: Now) -> None:
        """Records a jump of the clock. Call it before anything else is given the new time."""
        self._record([facts.ClockSet(by_ms)], now)

    def machine_has_rebooted(self, gap_ms: int, now: Now) -> None:
        self._record([facts.ServerRebooted(gap_ms)], now)

    def tick(self, now: Now) -> None:
        """Applies the rules that depend on time. Call it about once a second."""
        for part in reversed(self._parts):
            self._record(part.tick(now), now)

    def match(self, now: Now, time_is_up: TimeIsUp = _never) -> bool:
        """Starts the jobs that can start. True if there may be more after this batch's commit."""
        self._continue_changes(now, time_is_up)
        self._move_workflows(now)
        self._matchmaker.waiting.queue_more()
        more = self._match(now, time_is_up)
        more |= self._unfinished.has_work or self._matchmaker.waiting.has_more_to_queue
        position = self.state.position
        self._move_workflows(now)
        self._engine.homes.send(now.steady_ms)
        return more or self._engine.has_more or self.state.position > position

    def skip_matching(self, now: Now) -> None:
        """Takes the place of `match` in a batch that must be quick. The next one has to match."""
        self._move_workflows(now)
        self._engine.homes.send(now.steady_ms)

    def _move_workflows(self, now: Now) -> None:
        """Advances workflows until no consequence of this batch's facts is left unrecorded."""
        self._record(self._engine.propose(NODE_STARTS_PER_BATCH), now)
        while self._record(self._dependents.propose(), now):
            self._record(self._engine.propose(starts=0), now)

    def _match(self, now: Now, time_is_up: TimeIsUp) -> bool:
        self._record(self._periodic_policy.propose(now.wall_ms, time_is_up), now)
        with suppress(OutOfTime):
            for _ in range(MATCHES_PER_BATCH):
                if not (matched := self._matchmaker.propose(now.wall_ms, time_is_up)):
                    self._record(self._evictions.propose(now.wall_ms, time_is_up), now)
                    self._record(self._preemption.propose(now, time_is_up), now)
                    self._record(self._fallbacks.propose(now.wall_ms, time_is_up), now)
                    self._record(self._ahead.propose(now.wall_ms, time_is_up), now)
                    self._record(self._sleep.propose(now.wall_ms, time_is_up), now)
                    self._record(self._wake_choice.propose(now, time_is_up), now)
                    return False
                if not self._ahead.takes_the_slot(matched, now.wall_ms):
                    self._record([matched], now)
                if time_is_up():
                    break
        return True

    def _record(
        self, decided: Iterable[Fact], now: Now, by: str | None = None, key: str | None = None
    ) -> list[Step]:
        steps = []
        for fact in decided:
            position, alike_from = self.state.position + 1, job_changes.alike_from(self.state, fact)
            step = apply(self.state, Logged(position, now.wall_ms, fact, by, key, alike_from))
            for follow in self._followers:
                follow(step, now)
            self._add_to_batch(step)
            steps.append(step)
        return steps

    def _add_to_batch(self, step: Step) -> None:
        logged, cluster, changes, counts = step
        only = changes[0].after if len(changes) == 1 and not counts else None
        final_record = only if only and only.is_final else None
        self._batch.facts.append(Appended(logged, cluster.owner if cluster else None, final_record))
        if cluster and cluster.id not in self.state.clusters and cluster.id in self._environments:
            del self._environments[cluster.id]
            self._batch.environments[cluster.id] = None


def _was_declined(request: requests.Request, steps: list[Step]) -> bool:
    """Whether the desktop declined a job that was neither broken nor being stopped."""
    match request, steps:
        case requests.Ended(outcome=requests.Unstartable()), _:
            return False
        case _, [Step(Logged(fact=facts.JobNotStarted()), _, [change])]:
            return bool(change.before.attempt and change.before.attempt.stop_reason is None)
    return False
