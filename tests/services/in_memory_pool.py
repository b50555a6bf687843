"""The scheduler's core without Redis, with a clock that tests move and a log that they read."""

import msgspec

from lull_events.model import facts, requests
from lull_events.model.access import Principal
from lull_events.model.measures import Sample, Usage
from lull_events.model.records import PoolState
from lull_formats.config import PoolSettings
from lull_formats.config.queue_sizes import QueueSizes
from lull_formats.config.shares import ShareSettings
from lull_formats.table import Table
from lull_services.scheduler.core import Scheduler
from lull_services.scheduler.part import Now
from lull_services.state.apply import apply

EPOCH_MS = 1_800_000_000_000
LEASE_MS = 60_000
CAN_RESTORE = {
    "HasCheckpointing": "true",
    "CheckpointPlatform": '"linux"',
    "CpuFeatures": '"sse2,avx"',
}


def jobs(count=1, columns=None, patterns=None, **attributes):
    return Table(count, {"Cmd": '"/bin/true"', **attributes}, columns or {}, patterns or {})


def machine(**attributes):
    return {"Requirements": "START", "Start": "true", "Cpus": "1", "Memory": "1024", **attributes}


def replayed(log):
    state = PoolState()
    for logged in log:
        apply(state, facts.decode(msgspec.json.encode(logged)))
    return state


class InMemoryPool:
    """After each step, `facts`, `orders`, `answer` and `batch` are what that step alone gave."""

    def __init__(self):
        self.clock_ms = 0
        self.log = []
        self.environments = {}
        self.limits = {}
        self.shares = ShareSettings()
        self.sizes = QueueSizes()
        self.unix_groups = {}
        self.founders = None
        self.time_zone = "UTC"
        self.sample = Sample()
        self.restart()

    @property
    def now(self):
        return Now(EPOCH_MS + self.clock_ms, self.clock_ms)

    @property
    def state(self):
        return self.scheduler.state

    @property
    def matches(self):
        return [(f.job, f.machine) for f in self.facts if isinstance(f, facts.JobMatched)]

    def restart(self):
        settings = PoolSettings(
            LEASE_MS,
            self.limits,
            self.shares,
            time_zone=self.time_zone,
            founders=self.founders,
            sizes=self.sizes,
        )
        self.scheduler = Scheduler(
            replayed(self.log),
            dict(self.environments),
            settings,
            self.now,
            lambda user: self.unix_groups.get(user, ()),
        )
        return self.settle()

    def settle(self):
        while self.scheduler.match(self.now):
            pass
        self.scheduler.warn_submitters(self.now)
        self.batch, self.orders = self.scheduler.take_output()
        self.log += [appended.logged for appended in self.batch.facts]
        self.facts = [appended.logged.fact for appended in self.batch.facts]
        self.environments = {
            cluster: table
            for cluster, table in (self.environments | self.batch.environments).items()
            if table
        }
        return self.facts

    def send(self, sender, *sent):
        who = Principal.parse(sender)
        for request in sent:
            as_received = requests.decode(requests.encode(request))
            self.scheduler.answer(who, self.scheduler.handle(who, as_received, self.now))
        self.settle()
        self.answer = self.batch.answers[-1][1] if sent else None
        return self.facts

    def wait(self, ms):
        self.clock_ms += ms
        self.scheduler.tick(self.now)
        return self.settle()

    def submit(self, count=1, user="ada", **attributes):
        self.send(f"user:{user}", requests.Submit(jobs(count, **attributes)))
        return self.matches

    def heartbeat(self, *attempts):
        return requests.Heartbeat("boot", self.clock_ms, self.sample, list(attempts))

    def beat(self, name, *attempts):
        return self.send(f"desktop:{name}", self.heartbeat(*attempts))

    def join(self, name, **attributes):
        self.send(f"desktop:{name}", requests.Advertise(machine(**attributes)), self.heartbeat())
        return self.matches

    def report(self, job, cls, *details):
        attempt = self.state.jobs[job].attempt
        return self.send(f"desktop:{attempt.machine}", cls(job, attempt.number, *details))

    def checkpoint(self, job, seconds, is_image=True):
        """Reports a checkpoint that was taken after that many seconds of the attempt."""
        number, usage = self.state.jobs[job].attempt.checkpoints + 1, Usage(seconds * 1000)
        stored = (number, f"{seconds:064}", 1000, usage, "it was due", is_image)
        return self.report(job, requests.Checkpointed, *stored)

    def finish(self, job, exit_code=0):
        self.report(job, requests.Ended, requests.Exited(exit_code))
        return self.matches

    def running(self, machine=None):
        live = (job for job in self.state.jobs.values() if job.attempt)
        found = [job for job in live if machine in (None, job.attempt.machine)]
        return [job.id for job in sorted(found, key=lambda job: job.position)]

    def pass_time(self, seconds):
        """Ticks and sends every desktop's heartbeat once a second. Returns the facts."""
        before = len(self.log)
        for _ in range(seconds):
            for name, running in self.state.jobs_by_machine().items():
                self.beat(name, *((job.id, job.attempt.number) for job in running))
            self.wait(1000)
        return [logged.fact for logged in self.log[before:]]

    def why(self, job, asker="viewer:web"):
        self.send(asker, requests.Why(job))
        return self.answer.report
