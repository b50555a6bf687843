"""Moves a frozen job's video memory into RAM, and back before the job goes on.

The job is frozen first, like any other. Then a helper finds the processes that have video memory,
and only those are thawed, for as long as the driver needs them. Once they run, a move is never
turned back halfway: it is finished, and the opposite move follows.
"""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from lull_events.model import requests
from lull_workers.base.clock import awake_ms
from lull_workers.base.entry_points import command_for
from lull_workers.runtimes.interface import Context
from lull_workers.runtimes.plain import PlainRuntime
from lull_workers.system.linux import conditions, kernel
from lull_workers.system.linux.helper_processes import HelperProcesses
from lull_workers.system.linux.process_tree import send

_Task = Literal["release", "restore"]
_PATIENCE_MS, _MS_PER_MB = 10_000, 10  # a copy that is slower than 100 MB/s is taken to hang
_RESTORE_PATIENCE_MS = 120_000  # nobody waits for that one
_OVERHEAD_MB = 256  # of the driver's own, beside the copy
_SETTLING_MS = 2000  # until the worker's readings show that the memory is free
_NOT_RESTORED = requests.Stopped("its video memory could not be put back")


class VideoMemoryRuntime(PlainRuntime):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.helpers = HelperProcesses(self._all_but_transfers)
        self._helper: subprocess.Popen[bytes] | None = None
        self._task: _Task = "release"
        self._answer = b""  # as much of the helper's next line as has come
        self._due_ms = 0  # for the helper's end. It is 0 until there has been one
        self._moved: set[int] = set()  # the processes that a release has begun to work on
        self._moved_mb = 0
        self._is_thawed = False  # for the helper
        self._held: set[int] = set()  # the job's other processes meanwhile
        self._has_tried = False  # to release, since the job last had its memory
        self._settled_at_ms = 0

    def _all_but_transfers(self) -> set[int]:
        return self.pids() | {one.pid for one in (self.relay, self._helper) if one}

    # What the supervisor asks.

    def while_frozen(self) -> None:
        if not (self._helper or self._has_tried or self.observer.stopped_as):
            self._has_tried = True
            self._begin("release", self.pids(), _PATIENCE_MS)

    def prepare_to_thaw(self) -> bool:
        if self._helper and self._task == "release" and not self._is_thawed:
            self._end_helper()
        if self._helper:
            return False
        self._moved &= self.pids()
        if self._moved:
            self._begin("restore", self._moved, _RESTORE_PATIENCE_MS)
        return not self._moved

    def thaw(self) -> None:
        self._end_helper()
        if self._moved & self.pids():
            return self._evict()
        self._has_tried = False
        self.impose_memory_limit()
        return super().thaw()

    @property
    def is_freeing_gpus(self) -> bool:
        if self._helper:
            return self._task == "release"
        return not self._has_tried or awake_ms() < self._settled_at_ms

    def descriptors(self) -> list[int]:
        return [*super().descriptors(), *self._helper_descriptors()]

    def poll(self, ready: Collection[int]) -> None:
        for descriptor in self._helper_descriptors():
            if descriptor in ready:
                self._hear(os.read(descriptor, 2**16))
            elif awake_ms() >= self._due_ms:
                self._fail()
        super().poll(ready)

    def reap(self, options: int, pid: int = -1) -> bool:
        """The kernel's peak would include the helper and the copy, so only measurements count."""
        has_reaped = super().reap(options, pid)
        if self._due_ms:
            self.reaped = replace(self.reaped, peak_memory_kb=0)
        return has_reaped

    def kill(self) -> None:
        self._end_helper()
        super().kill()

    def finish(
        self, wait: Callable[[int], bool], was_interrupted: bool
    ) -> requests.Unstartable | None:
        self._end_helper()
        return super().finish(wait, was_interrupted)

    # One move.

    def _begin(self, task: _Task, pids: set[int], patience_ms: int) -> None:
        self._task, self._answer, self._due_ms = task, b"", awake_ms() + patience_ms
        command = command_for("lull_workers.system.linux.cuda_checkpoint", task, *map(str, pids))
        try:
            self._helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError:
            self._fail()

    def _helper_descriptors(self) -> list[int]:
        return [self._helper.stdout.fileno()] if self._helper and self._helper.stdout else []

    def _hear(self, more: bytes) -> None:
        self._answer += more
        if not more:
            self._fail()
        elif self._answer == b"done\n":
            self._succeed()
        elif self._answer.endswith(b"\n"):
            line, self._answer = self._answer, b""
            try:
                self._go_ahead({int(pid): mb for pid, mb in json.loads(line).items()})
            except (OSError, ValueError):
                self._fail()

    def _go_ahead(self, sizes_mb: dict[int, int]) -> None:
        assert self._helper and self._helper.stdin
        if self._task == "release":
            self._moved_mb = sum(sizes_mb.values())
            room_kb = (self._moved_mb + _OVERHEAD_MB) * 1024
            if not sizes_mb or room_kb > conditions.spare_memory_kb():
                return self._fail()
            self.memory.impose(extra_kb=room_kb)  # the copy is charged to the job
            self._moved = {*sizes_mb}
        self._due_ms += self._moved_mb * _MS_PER_MB
        # The signal waits for the thaw, so they never run. A job's own stopped ones stay so.
        self._held = {pid for pid in self.pids() - self._moved if not _is_stopped(pid)}
        for pid in self._held:
            send(pid, signal.SIGSTOP)
        self._is_thawed = True
        super().thaw()
        os.write(self._helper.stdin.fileno(), b"\n")
        return None

    def _succeed(self) -> None:
        self._end_helper()
        if self._task == "release":
            self._settled_at_ms = awake_ms() + _SETTLING_MS
        else:
            self._moved, self._has_tried = set(), False

    def _fail(self) -> None:
        """After a release, the job simply stays frozen with whatever memory it still has."""
        self._end_helper()
        if self._task == "restore":
            self._evict()

    def _end_helper(self) -> None:
        if self._is_thawed:
            self._is_thawed = False
            with suppress(OSError):
                super().freeze()
            while self._held:
                send(self._held.pop(), signal.SIGCONT)
        if helper := self._helper:
            self._helper = None
            helper.kill()  # it is reaped like any other child
            for pipe in filter(None, (helper.stdin, helper.stdout)):
                pipe.close()

    def _evict(self) -> None:
        self.observer.stopped_as = self.observer.stopped_as or _NOT_RESTORED
        super().kill()


def _is_stopped(pid: int) -> bool:
    return kernel.stat(pid)[kernel.STATE : kernel.STATE + 1] == [b"T"]
