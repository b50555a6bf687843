"""Runs a job on Linux as a fork of its supervisor. Linux's other runtimes extend this one."""

import _thread  # importing threading would add its hooks to every fork
import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable, Collection
from functools import partial
from typing import NoReturn

import msgspec

from lull_events.model import requests
from lull_events.model.measures import Usage
from lull_events.model.requests import Outcome, Unstartable
from lull_workers.base import protocol
from lull_workers.runtimes import launch, relay
from lull_workers.runtimes.interface import Context, Runtime
from lull_workers.runtimes.launch import Exec
from lull_workers.runtimes.relay import Relay
from lull_workers.runtimes.shell_listener import ShellListener
from lull_workers.system.linux import cpu_time, job_marker, kernel, paging, priority
from lull_workers.system.linux.helper_processes import HelperProcesses
from lull_workers.system.linux.memory import Memory
from lull_workers.system.linux.process_tree import Descendants, send
from lull_workers.system.linux.processors import Processors

_failures: msgspec.json.Decoder[Outcome] = msgspec.json.Decoder(Outcome)


class PlainRuntime(Runtime):
    memory: Memory

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        spec, self.cgroups = context.spec, context.cgroups
        group = self.cgroups.groups.get
        self.memory = Memory(group("memory"), spec.memory_mb, spec.memory_grows)
        self.processors = Processors(
            group("cpu"), group("cpuset"), spec.cpus, spec.slot, bool(spec.masks)
        )
        self.processes = self.cgroups.process_tree()
        self.helpers = HelperProcesses(lambda: self.pids() | {self.relay.pid if self.relay else 0})
        self.leader = 0  # the job's first process, until it has been reaped
        self.is_alone = False  # the leader is known to have left no process behind
        self.relay: Relay | None = None
        self._failures: int | None = None  # a pipe that closes when the program has started
        self._paging = _thread.allocate_lock()
        self.reaped = Usage()
        self._shells = ShellListener((spec.job, spec.attempt))

    def start(self) -> None:
        self.prepare()
        self.cgroups.create()
        self.memory.impose()
        self.processors.impose()
        self.create_process()

    # The steps of a start, which other runtimes change.

    def create_process(self) -> None:
        self._failures, failures = os.pipe()
        try:
            self.leader = self.fork()
            if self.leader == 0:
                try:
                    self.observer.forked()
                    self.run_child(failures)
                finally:
                    os._exit(127)
        finally:
            os.close(failures)

    def prepare(self) -> None:
        if output := self.start_relay():
            self.relay, self.cgroups.spared = output, output.pid
            self.processes = self.cgroups.process_tree()

    def start_relay(self) -> Relay | None:
        return Relay.if_needed(self.spec)

    def fork(self) -> int:
        return os.fork()

    def run_child(self, failures: int) -> NoReturn:
        launch.prepare(self.context, failures)
        launch.execute(self.context, failures, partial(relay.connect, self.relay), self.before_exec)

    def before_exec(self, call: Exec) -> None:
        """The last step in the job's own process, at each start. It may change the call."""

    def note_start(self) -> None:
        self.observer.note_start()

    # Following the job.

    def descriptors(self) -> list[int]:
        return self._shell_descriptors() if self._failures is None else [self._failures]

    def poll(self, ready: Collection[int]) -> None:
        if self._failures is not None and self._failures in ready:
            failure = os.read(self._failures, protocol.MAX_MESSAGE_BYTES)
            self._close_failures()
            if failure:
                self.observer.note_end(self.observer.stopped_as or _failures.decode(failure))
            elif self.observer.stopped_as is None:
                self.note_start()
        if self._failures is None:
            self.read_messages()
            with contextlib.suppress(ChildProcessError):
                while self.reap(os.WNOHANG):
                    pass
            if ready and self.leader and any(one in ready for one in self._shell_descriptors()):
                with contextlib.suppress(OSError), self._shells.accept() as link:
                    self.exec(link)

    def _close_failures(self) -> None:
        if self._failures is not None:
            os.close(self._failures)
            self._failures = None

    def read_messages(self) -> None:
        """Reads what the job's first process has sent, if that process is one of Lull's."""

    def reap(self, options: int, pid: int = -1) -> bool:
        """Reaps a process and counts its usage. False if none has ended."""
        pid, status, used = os.wait4(pid, options)
        if pid:
            if not (self.relay and pid == self.relay.pid):  # which tells what it has used
                self.reaped += cpu_time.usage_in(used)
            if pid == self.leader:
                self.leader = 0
                self.observer.note_end(self.outcome_of(os.waitstatus_to_exitcode(status)))
        return pid != 0

    def outcome_of(self, code: int) -> Outcome:
        """The job's outcome. `code` is the leader's exit code, or the negative of its signal."""
        if imposed := self.observer.stopped_as or self.memory.verdict():
            self.observer.stopped_as = imposed
            return imposed
        return requests.Exited(signal=-code) if code < 0 else requests.Exited(exit_code=code)

    def measure(self) -> Usage:
        pids = self.pids()
        self.memory.sample(pids)
        self.processors.sample(pids)
        return self._used_by(pids)

    def used(self) -> Usage:
        return self._used_by(self.pids() if self.leader else set())

    def _used_by(self, pids: set[int]) -> Usage:
        alive = cpu_time.of(pids | {self.leader}) if self.leader else Usage()
        return self.reaped + alive + Usage(peak_memory_kb=self.memory.peak_kb)

    # Letting the job's user in.

    def _shell_descriptors(self) -> list[int]:
        """A caller waits while the job is frozen, since signals would not stop a new process."""
        is_open = self.observer.may_run() and not self.observer.stopped_as
        return self._shells.descriptors() if is_open else []

    def exec(self, link: socket.socket) -> None:
        """Starts the shell or the command that a tunnel's helper asks for. It does not wait."""
        if os.fork() == 0:
            try:
                signal.set_wakeup_fd(-1)
                os.closerange(3, link.fileno())  # the journal's lock among them
                os.closerange(link.fileno() + 1, 2**16)
                job_marker.set_mark(self.spec.mark)
                self.cgroups.enter()  # all that follows is frozen and limited with the job
                priority.lower()
                from lull_workers.runtimes import shell  # other jobs do without its imports

                shell.serve(link, self.context, self._programs)
            finally:
                os._exit(1)

    def _programs(self) -> list[int]:
        return list(filter(self.is_program, [self.leader, *Descendants().below(self.leader)]))

    def is_program(self, pid: int) -> bool:
        """Whether a shell may be given this process's namespaces, root and environment.

        The leader is asked about first, and then its descendants, parents before their children.
        """
        return b"\0-m\0lull_workers." not in kernel.read(f"/proc/{pid}/cmdline")

    # Controlling the job.

    def pids(self) -> set[int]:
        return self.processes.pids()

    def freeze(self) -> None:
        self.processes.freeze(self.leader)

    def thaw(self) -> None:
        self.processes.thaw()

    def freeze_strays(self) -> None:
        self.cgroups.freeze_strays()

    def ask_to_end(self, signal_number: int) -> None:
        for pid in (self.pids() | {self.leader}) - {0}:
            send(pid, signal_number)

    def kill(self) -> None:
        if self.leader:
            send(self.leader, signal.SIGKILL)
        self.kill_processes()

    def kill_processes(self) -> None:
        pids = self.pids()
        self.processes.kill()
        paging.release(pids)

    def confine(self, cpus: int | None) -> None:
        if self.processors.confine(cpus):
            self.apply_cpu_limit()

    def apply_cpu_limit(self) -> None:
        self.processors.apply(self.pids())

    def impose_memory_limit(self) -> None:
        with contextlib.suppress(OSError):  # version 1 refuses a limit below what is in use
            self.memory.impose()

    def page_out(self) -> None:
        """Pages the job out in a thread, since that takes as long as the disk does."""

        def work(pids: set[int]) -> None:
            try:
                self.memory.page_out(pids)
            finally:
                self._paging.release()

        if self._paging.acquire(blocking=False):
            _thread.start_new_thread(work, (self.pids(),))

    # Ending.

    def finish(self, wait: Callable[[int], bool], was_interrupted: bool) -> Unstartable | None:
        self._close_failures()
        self._shells.close()
        lost_output = self._end_relay(self.relay, wait) if self.relay else None
        self.cgroups.spared = 0
        self.kill_leftovers()
        self._paging.acquire()
        has_traces = was_interrupted or self.processors.is_narrowed or self.memory.has_leftovers()
        if has_traces or not self.observer.has_started:
            self.dispose_cgroups()  # the next job gets fresh ones
        self.helpers = HelperProcesses(set)
        return lost_output

    def kill_leftovers(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                if not self.reap(os.WNOHANG):
                    self.processes.kill()
                    Descendants().kill()  # a job with root's rights can leave its groups
                    self.reap(0)

    def dispose_cgroups(self) -> None:
        self.cgroups.dispose()

    def _end_relay(self, output: Relay, wait: Callable[[int], bool]) -> Unstartable | None:
        """Waits until the job's output is in its files."""
        output.ask_to_end()
        while True:
            may_wait = wait(output.fileno())
            if select.select([output], [], [], 0)[0]:
                break
            if not self.is_alone:
                self.processes.kill()  # what the job has left behind is not watched meanwhile
            if not may_wait:
                send(output.pid, signal.SIGKILL)
        failure = output.failure()
        self.reaped += output.usage
        self.release_relay(output, has_failed=failure is not None)
        return failure

    def release_relay(self, output: Relay, has_failed: bool) -> None:
        with contextlib.suppress(ChildProcessError):
            self.reap(0, output.pid)
