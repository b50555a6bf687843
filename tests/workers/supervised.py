"""Real supervisors, with the test in the worker's place."""

import contextlib
import itertools
import selectors
import sys

from lull_events.model import requests
from lull_workers.base.clock import steady_ms
from lull_workers.base.protocol import Assignment, DesiredState, LaunchSpec, Stop
from lull_workers.daemon.supervisor_handles import SupervisorHandles
from lull_workers.system.linux.starter import Starter
from tests.waiting import wait_until


class Supervised:
    def __init__(self, folder, cgroup_paths, starter=Starter):
        self.folder, self.cgroup_paths = folder, cgroup_paths
        self.updates, self._desired = [], {}
        self._numbers = itertools.count(1)
        self.selector = selectors.DefaultSelector()
        self.supervisors = SupervisorHandles(
            folder, cgroup_paths, self.selector, self.updates.append, starter=starter
        )

    def start(self, *argv, cpus=1, memory_mb=128, masks=(), job_ad="", checkpointing=None, **more):
        key = (f"{next(self._numbers)}.0", 1)
        output = str(self.folder / f"{key[0]}.out")
        spec = LaunchSpec(
            *key,
            argv=list(argv),
            folder=str(self.folder),
            stdin="/dev/null",
            stdout=output,
            stderr=output,
            scratch=str(self.folder / "scratch" / key[0]),
            job_ad=job_ad,
            checkpointing=checkpointing,
            machine_ad="",
            environment={"PATH": "/usr/bin:/bin"},
            slot=1,
            cpus=cpus,
            memory_mb=memory_mb,
            lease_until_ms=steady_ms() + 600_000,
            masks=list(masks),
            **more,
        )
        self.supervisors.start(Assignment(*key, 1, cpus, memory_mb, {}, list(masks)), spec)
        self.instruct(key)
        return key

    def python(self, code, **request):
        return self.start(sys.executable, "-Suc", f"import os, signal, time\n{code}", **request)

    def instruct(self, key, pause=False, cpus=None, gpus=None):
        self._desired[key] = DesiredState(pause, 0, cpus=cpus, gpus=gpus)

    def until(self, check):
        def turn():
            for key, desired in self._desired.items():
                self.supervisors.instruct(key, desired)
            for ready, _ in self.selector.select(0):
                ready.data()
            return check()

        return wait_until(turn)

    def report_of(self, key, kind):
        def check():
            return [n for n in self.updates if (n.job, n.attempt) == key and isinstance(n, kind)]

        return self.until(check)[0]

    def end(self, key):
        return self.report_of(key, requests.Ended)

    def output(self, key):
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / f"{key[0]}.out").read_text().split()
        return []

    def printed(self, key, words=1):
        self.until(lambda: len(self.output(key)) >= words)
        return self.output(key)

    def end_all(self):
        for key in self._desired:
            self.supervisors.instruct(key, Stop("the test is over", grace_ms=0))
            self.end(key)

    def close(self):
        self.end_all()
        spawner = self.supervisors.starter._spawner
        self.supervisors.starter.end_idle()
        for link in (self.supervisors.starter._listener, self.supervisors.starter._to_spawner):
            link.close()
        spawner.wait()
        self.selector.close()
