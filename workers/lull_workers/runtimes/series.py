"""Runs a job that is expected to be short as a child of the supervisor's `SeriesParent`."""

import os
import signal
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from lull_events.model import requests
from lull_workers.base import protocol
from lull_workers.runtimes import relay
from lull_workers.runtimes.interface import Context
from lull_workers.runtimes.plain import PlainRuntime
from lull_workers.runtimes.relay import Relay
from lull_workers.runtimes.series_parent import MOST_SPEC_BYTES, Reaped, Running, SeriesParent
from lull_workers.runtimes.series_relay import SeriesRelay
from lull_workers.system.linux.process_tree import send

_LOST = requests.Stopped("the process that started it was killed")


class Series(NamedTuple):
    """The processes that stay from one short job to the next."""

    parent: SeriesParent
    output: SeriesRelay

    def stop(self) -> None:
        self.parent.stop()
        self.output.stop()


class SeriesRuntime(PlainRuntime):
    def __init__(self, context: Context, series: Series) -> None:
        super().__init__(context)
        self._parent, self._output = series
        self._is_asked = False  # the parent has the job, and has not told of its end

    def start_relay(self) -> Relay | None:
        if relay.is_needed(self.spec):
            return Relay(self.spec, self._output.take)
        self._output.stop()  # or it would be taken for one of this job's processes
        return None

    def release_relay(self, output: Relay, has_failed: bool) -> None:
        if has_failed:
            self._output.stop()

    def create_process(self) -> None:
        if len(spec := protocol.encode(self.spec)) > MOST_SPEC_BYTES:
            self._parent.stop()
            return super().create_process()
        self._parent.start(self.context, spec, self.relay.job_end if self.relay else None)
        self._is_asked = True
        return None

    @property
    def may_have_begun(self) -> bool:
        return self._is_asked

    def descriptors(self) -> list[int]:
        return self._parent.descriptors() if self._parent.pid else super().descriptors()

    def read_messages(self) -> None:
        while self._is_asked and (message := self._parent.receive()):
            self._is_asked = isinstance(message, Running)
            self.leader = message.pid if isinstance(message, Running) else 0
            if isinstance(message, Reaped):
                self.reaped += message.usage
                self.is_alone = message.is_alone
                self.observer.note_end(self.outcome_of(message.code))
            if not isinstance(message, Running | Reaped):
                self.observer.note_end(self.observer.stopped_as or message)
            elif not self.observer.has_started:
                self.note_start()

    def poll(self, ready: Collection[int]) -> None:
        if self._parent.pid and os.waitpid(self._parent.pid, os.WNOHANG)[0]:
            self._follow_without_parent()
        if not self._parent.pid:
            return super().poll(ready)
        return self.read_messages()  # until it has been reaped, the job may not be our child

    def _follow_without_parent(self) -> None:
        self.read_messages()
        self._parent.note_end()
        if self._is_asked and not (self.leader and _is_child(self.leader)):
            self.leader = 0
            self.observer.note_end(self.observer.stopped_as or self.memory.verdict() or _LOST)
        self._is_asked = False

    def pids(self) -> set[int]:
        return super().pids() - {self._parent.pid}

    def ask_to_end(self, signal_number: int) -> None:
        if self._is_asked and not self.leader:
            return self.kill()  # or the parent might start it after the signal
        return super().ask_to_end(signal_number)

    def kill(self) -> None:
        if self._parent.pid:  # a new one may not be in the groups yet
            send(self._parent.pid, signal.SIGKILL)
        super().kill()

    def kill_leftovers(self) -> None:
        if not self.is_alone:
            self.processes.thaw()  # under version 1 of cgroups, the frozen do not die
            self._parent.stop()
            self._output.stop()
            super().kill_leftovers()

    def dispose_cgroups(self) -> None:
        self.processes.thaw()
        self._parent.stop()
        super().dispose_cgroups()


def _is_child(pid: int) -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False
