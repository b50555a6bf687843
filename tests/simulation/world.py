"""A pool in one process: the real scheduler, workers' cores and supervisors, with seeded faults.

The simulated network promises no more than the real one. It keeps messages in order, and may lose,
repeat or delay orders. Reports are repeated or delayed, and lost only with their worker.
"""

import random
import sqlite3
from collections import Counter, deque
from contextlib import closing
from itertools import count
from unittest.mock import patch

from msgspec.structs import replace

from lull_events.model import facts, ids, orders, requests
from lull_events.model.access import Principal
from lull_events.model.measures import Sample
from lull_events.model.records import PoolState
from lull_formats.config import PoolSettings
from lull_formats.config.shares import ShareSettings
from lull_services.projections import unbilled
from lull_services.scheduler import ahead_choice
from lull_services.scheduler.core import Scheduler
from lull_services.scheduler.part import Now
from lull_services.state.apply import apply
from lull_workers.core import attempt
from lull_workers.core.worker_state import Begin, Instruct, WorkerState
from lull_workers.daemon.report_sender import unpacked
from lull_workers.supervisor.loop import Clocks
from tests.services.in_memory_pool import CAN_RESTORE, EPOCH_MS, jobs, machine, replayed
from tests.simulation.job import Job

STEP_MS, LEASE_MS = 500, 8000
STORM_STEPS, CALM_STEPS = 120, 600
MANY = 12  # a cluster of at least so many has short jobs, nearly all
POLICY = {
    "Cpus": "2",
    "Start": "KeyboardIdle > 2",
    "Suspend": "KeyboardIdle < 1",
    "Continue": "KeyboardIdle > 2",
    "Preempt": 'Activity == "Suspended" && CurrentTime - EnteredCurrentActivity > 4',
    "PeriodicCheckpoint": 'JobUnsavedTime >= 2 || Activity == "Suspended"',
    "Relocate": "JobUnsavedTime < 2",
    "TakesJobsAhead": "true",
    **CAN_RESTORE,
}
TROUBLES = ("owner", "deaf", "mute", "sleep", "crash", "power cut")
ADA, BOB = Principal("user", "ada"), Principal("user", "bob")
SHORT_WORK_MS = 8 * STEP_MS  # as a step is long, so is the work that may be queued for a slot


class Desktop:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.principal = Principal("desktop", name)
        self.ahead_ms = world.random.randrange(10**6, 10**7)
        self.jobs = {}
        self.orders = deque()
        self.outbox, self.sending = [], []
        self.worker = None
        self.boots = self.awake_ms = 0
        self.now = None
        self.clocks = Clocks(lambda: self.now.steady_ms * 1000, lambda: self.awake_ms)
        self.until = dict.fromkeys(TROUBLES, 0)  # the step at which each ends

    def suffers(self, trouble):
        return self.world.steps < self.until[trouble]

    def suffer(self, trouble, steps):
        self.until[trouble] = self.world.steps + steps
        if trouble in ("crash", "power cut"):
            self.worker, self.outbox, self.sending = None, [], []
            for job in self.jobs.values():
                if trouble == "power cut":
                    job.lose_power()
                job.lose_worker()

    def step(self):
        """Returns the jobs that have computed."""
        if self.suffers("sleep") or self.suffers("power cut"):
            return []
        if self.worker is None and not self.suffers("crash"):
            self.start_worker()
        for job in self.jobs.values():
            job.supervise()
        if self.worker:
            self.work()
        self.awake_ms += STEP_MS
        return [name for (name, _), job in self.jobs.items() if job.runtime.compute(STEP_MS)]

    def start_worker(self):
        self.boots += 1
        self.worker = WorkerState(self.name, machine(**POLICY), f"boot{self.boots}", Sample(), 0)
        for job in list(self.jobs.values()):
            self.carry_out(self.worker.adopt(job.assignment, job.journal[:], None, self.now))
        self.carry_out(self.worker.handle_order(orders.Introduce(), self.now))

    def work(self):
        if self.suffers("owner"):
            self.carry_out(self.worker.owner_input(self.now.steady_ms * 1000, self.now))
        while self.orders and not self.suffers("deaf"):
            self.carry_out(self.worker.handle_order(order := self.orders.popleft(), self.now))
            if isinstance(order, orders.QueueAhead):
                self.world.meddle_with(order, self)
        for job in list(self.jobs.values()):
            for update in job.read_messages():
                self.carry_out(self.worker.handle_update(update, self.now))
        self.carry_out(self.worker.tick(self.now))
        if not self.suffers("mute"):
            self.publish()

    def publish(self):
        if not self.sending:
            self.sending, self.outbox = self.outbox, []
        self.world.inbox += [(self.principal, report) for report in self.sending]
        if self.world.happens(0.05):
            return  # the acknowledgement is lost, so they are sent again
        for report in unpacked(self.sending):
            if isinstance(report, requests.Ended):
                self.jobs.pop((report.job, report.attempt), None)
        self.sending = []

    def carry_out(self, actions):
        for action in actions:
            if isinstance(action, Begin):
                if action.assignment.was_queued:
                    self.world.check_taking_up(action.assignment.job, self.name)
                job = Job(action, self)
                assert job.key not in self.world.begun, f"{job.key} has begun twice"
                self.jobs[job.key] = self.world.begun[job.key] = job
                assert len(self.worker.attempts) <= int(POLICY["Cpus"]), "too many jobs run"
            elif isinstance(action, Instruct):
                self.jobs[action.key].instruct(action.instruction)
            elif isinstance(action, requests.Heartbeat):
                others = [one for one in self.outbox if not isinstance(one, requests.Heartbeat)]
                self.outbox = [*others, action]
            else:
                self.outbox.append(action)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.steps = self.down_until = 0
        self.wall_jump_ms = self.logged_jump_ms = 0
        self.log, self.inbox, self.acknowledged = [], [], []
        self.begun, self.work_ms = {}, {}
        self.unanswered = {}  # by key: what clients would send again to a new scheduler
        self.keys = map(str, count())
        self.short_clusters = set()
        self.scheduler = None
        self.desktops = {name: Desktop(self, name) for name in ("a", "b", "c")}

    def set_clocks(self):
        clock_ms = self.steps * STEP_MS
        self.now = Now(EPOCH_MS + clock_ms + self.wall_jump_ms, clock_ms)
        for desktop in self.desktops.values():
            desktop.now = attempt.Now(self.now.wall_ms // 1000, clock_ms + desktop.ahead_ms)

    def happens(self, chance):
        return self.steps < STORM_STEPS and self.random.random() < chance

    def work_of(self, job):
        is_short = ids.split_id(job)[0] in self.short_clusters
        steps = (1,) * 12 + (2, 30) if is_short else (1, 2, 6, 30)
        return self.work_ms.setdefault(job, self.random.choice(steps) * STEP_MS)

    def ask(self, user, request):
        key = next(self.keys)
        self.unanswered[key] = entry = (user, replace(request, key=key))
        self.inbox.append(entry)

    def check_taking_up(self, job, machine):
        if state := self.scheduler and self.scheduler.state:
            is_its_own = job in state.ahead and state.ahead[job].machine == machine
            assert is_its_own, f"{job} starts from a queue that the scheduler has taken it out of"

    @patch.object(ahead_choice, "WORK_MS", SHORT_WORK_MS)
    def run(self):
        while self.steps < STORM_STEPS or self.inbox or self.unfinished():
            assert self.steps < STORM_STEPS + CALM_STEPS, f"{self.unfinished()} never end"
            self.steps += 1
            self.make_trouble()
            ran = [job for desktop in self.desktops.values() for job in desktop.step()]
            assert len(ran) == len(set(ran)), f"one of {ran} runs in two places"
            if self.steps >= self.down_until:
                self.schedule()
        self.check_results()

    def unfinished(self):
        if self.scheduler is None:
            return ["the scheduler's downtime"]
        left = [key for desktop in self.desktops.values() for key in desktop.jobs]
        state = self.scheduler.state
        return [*state.procs, *state.ahead, *left, *self.unanswered]

    def make_trouble(self):
        pick = self.random.choice
        if self.happens(0.05):
            submitted = jobs(self.random.randint(1, 3), WantCheckpoint=pick(("true", "false")))
            self.ask(ADA, requests.Submit(submitted))
        if self.happens(0.015):
            self.ask(pick((ADA, BOB)), requests.Submit(jobs(self.random.randint(MANY, 2 * MANY))))
        if self.acknowledged and self.happens(0.1):
            self.change(*pick(self.acknowledged[-2 * MANY :]))
        if self.happens(0.01):
            self.wall_jump_ms = pick((-1, 0, 1)) * 3_600_000
        self.set_clocks()
        for desktop in self.desktops.values():
            for trouble in TROUBLES:
                if self.happens(0.008):
                    desktop.suffer(trouble, pick((1, 4, 14, 40)))

    def change(self, user, job):
        held = [requests.Hold([job]), requests.Release([job])]
        edit = requests.Edit([job], {"JobPrio": self.random.choice("012")})
        for request in self.random.choice((held, held, [requests.Preempt([job])], [edit])):
            self.ask(user, request)

    def meddle_with(self, order, desktop):
        """Jobs are queued ahead only for moments, which trouble at random would seldom hit."""
        job = order.start_of(self.random.randrange(len(order.jobs)))
        if self.happens(0.3):
            self.change(Principal("user", job.ad["Owner"].strip('"')), job.job)
        if self.happens(0.3):
            desktop.suffer(self.random.choice(("deaf", "mute")), self.random.choice((2, 4, 20)))

    def schedule(self):
        if self.scheduler is None:
            settings = PoolSettings(LEASE_MS, shares=ShareSettings(preemption_delay_s=1))
            self.scheduler = Scheduler(replayed(self.log), {}, settings, self.now, lambda _: ())
            again = [entry for entry in self.unanswered.values() if entry not in self.inbox]
            self.inbox = again + self.inbox
        if by_ms := self.wall_jump_ms - self.logged_jump_ms:  # as the service's ClockWatch finds
            self.scheduler.clock_was_set(by_ms, self.now)
        is_for_people = self.happens(0.1)  # the short turn that the service takes on a busy pool
        unread = [entry for entry in self.inbox if is_for_people and entry[0].role == "desktop"]
        for sender, request in self.inbox:
            if is_for_people and sender.role == "desktop":
                continue
            answer = self.scheduler.handle(sender, request, self.now)
            if request.key:
                self.scheduler.answer(sender, answer)
        if self.steps % 2 == 0 and not is_for_people:
            self.scheduler.tick(self.now)
        (self.scheduler.skip_matching if is_for_people else self.scheduler.match)(self.now)
        batch, sent = self.scheduler.take_output()
        if not self.happens(0.01):
            self.commit(batch, sent, unread)
            if not self.happens(0.01):
                return
        self.scheduler, self.down_until = None, self.steps + self.random.choice((1, 4, 24))

    def commit(self, batch, sent, unread):
        self.log += [appended.logged for appended in batch.facts]
        self.inbox, self.logged_jump_ms = unread, self.wall_jump_ms
        for user, answer in batch.answers:
            del self.unanswered[answer.key]
            if answer.cluster:
                self.acknowledged += [(user, f"{answer.cluster}.{n}") for n in range(answer.jobs)]
                self.short_clusters |= {answer.cluster} if answer.jobs >= MANY else set()
        for name, order in sent:
            copies = 0 if self.happens(0.1) else 2 if self.happens(0.1) else 1
            self.desktops[name].orders += [order] * copies

    def check_results(self):
        results = [one.fact for one in self.log if isinstance(one.fact, facts.JobCompleted)]
        assert sorted(result.job for result in results) == sorted(
            job for _, job in self.acknowledged
        )
        for result in results:
            job = self.begun.get((result.job, result.attempt))
            earned = job and job.is_over and (job.journal[-1].outcome, job.journal[-1].usage)
            assert earned == (requests.Exited(0), result.usage), f"{result} is another attempt's"
            assert job.runtime.restored_ms + result.usage.wall_ms == self.work_ms[result.job]
        assert replayed(self.log) == self.scheduler.state
        matched = (one.fact for one in self.log if isinstance(one.fact, facts.JobMatched))
        unlogged = self.begun.keys() - {(fact.job, fact.attempt) for fact in matched}
        assert not unlogged, f"{unlogged} began, and the log does not have it"
        self.check_bills()

    def check_bills(self):
        """A job pays for its work once, however often it moves or goes back. Holds cost more."""
        facts_told = [one.fact for one in self.log]
        held = {f.job for f in facts_told if isinstance(f, facts.JobPreempted) and f.billed}
        state, paid_ms = PoolState(), Counter()
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(unbilled.SCHEMA)
            for step in (apply(state, logged) for logged in self.log):
                if isinstance(fact := step.logged.fact, facts.JobsHeld | facts.JobsEdited):
                    named = {ids.job_id(fact.cluster, proc) for proc in ids.members(fact.procs)}
                    assert not named & state.ahead.keys(), f"{fact} did not wait for the desktop"
                for change in step.changes:
                    for part in unbilled.follow(database, step.logged.fact, step.cluster, *change):
                        paid_ms[part.run.job] += part.usage.wall_ms * part.run.billed
        for job in {job for _, job in self.acknowledged} - held:
            assert paid_ms[job] == self.work_ms[job], f"{job} is billed for other work than it did"
