"""A supervisor starts a job, freezes it when told to or left alone, reaps it, and writes down
what happened. It needs no worker for any of that but the telling.
"""

import _thread  # importing threading would add its hooks to every fork
import contextlib
import os
import select
import signal
import socket
from typing import TYPE_CHECKING

import msgspec

from lull_events import requests
from lull_events.measures import Usage
from lull_events.requests import AttemptNews, Outcome, PauseCause
from lull_workers.clock import steady_ms, steady_us
from lull_workers.jobs import carrying, cpu_time, paging, protocol, tail
from lull_workers.jobs.enclosure import Descendants, send
from lull_workers.jobs.memory import Memory
from lull_workers.jobs.pins import Pins
from lull_workers.jobs.processors import Processors
from lull_workers.jobs.program import become_program, prctl
from lull_workers.jobs.protocol import PageOut, Plan, Steer, Stop
from lull_workers.jobs.quarters import Quarters

if TYPE_CHECKING:
    from lull_workers.jobs.checkpoints.saver import Saver

_SET_CHILD_SUBREAPER = 36
_LOOK_AROUND_S = 0.25
_FIRST_MEASURE_MS, _MEASURE_MS = 200, 1000
_STRAYS_AFTER_MS = 100  # the search is slow, and other jobs may still be waiting to be frozen
_REST_PER_MEASURE = 50  # times what it took, so that a huge job is measured less often
_failures: msgspec.json.Decoder[Outcome] = msgspec.json.Decoder(Outcome)


def supervise(first_link: socket.socket) -> None:
    """One attempt after another while the worker has any: a fresh fork costs a third more."""
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    first_link.set_inheritable(False)
    first_link.settimeout(1)
    link: socket.socket | None = first_link
    quarters = Quarters(None)
    while link and (assigned := _next_attempt(link, signals)):
        plan, journal = assigned
        if plan.place != quarters.place:
            quarters.dispose()
            quarters = Quarters(plan.place)
        supervisor = _Supervisor(plan, quarters, link, journal)
        supervisor.run(signals)
        os.close(journal)
        if supervisor.pins:
            supervisor.pins.close()
        if supervisor.saver:
            supervisor.saver.close()
        link = supervisor.link
    quarters.dispose()


def _next_attempt(link: socket.socket, signals: int) -> tuple[Plan, int] | None:
    """An attempt comes as two descriptors: its plan and its journal."""
    while True:
        ready = select.select([link.fileno(), signals], [], [])[0]
        if signals in ready and signal.SIGTERM in os.read(signals, 4096):
            return None
        if link.fileno() in ready:
            try:
                message, descriptors, *_ = socket.recv_fds(link, protocol.MAX_MESSAGE_BYTES, 2)
            except OSError:
                return None
            if descriptors:
                plan_file, journal = descriptors
                with open(plan_file, "rb", buffering=0) as file:
                    return protocol.decode_plan(file.readall()), journal
            if not message:
                return None  # anything else is a late instruction for the last attempt


class _Supervisor:
    def __init__(self, plan: Plan, quarters: Quarters, link: socket.socket, journal: int) -> None:
        self.plan = plan
        self.about = (plan.job, plan.attempt)
        self.link: socket.socket | None = link
        self.journal = journal
        self.told: list[bytes] = []
        self.quarters = quarters
        self.enclosure = quarters.enclosure()
        group = quarters.groups.get
        self.memory = Memory(group("memory"), plan.memory_mb)
        self.processors = Processors(
            group("cpu"), group("cpuset"), plan.cpus, plan.slot, bool(plan.masks)
        )
        self.pins = Pins(plan.masks, self.enclosure) if plan.masks else None
        self.paging = _thread.allocate_lock()
        self.steer = Steer(pause=False, lease_until_ms=plan.lease_until_ms)
        self.heard_ms = self.began_ms = steady_ms()
        self.measure_at_ms = self.began_ms + _FIRST_MEASURE_MS
        self.frozen_since_ms: int | None = None
        self.strays_at_ms: int | None = None
        self.frozen_ms = 0
        self.pauses = 0
        self.started = False
        self.stopped_as: Outcome | None = None
        self.may_thaw = False
        self.kill_at_ms: int | None = None
        self.outcome: Outcome | None = None
        self.usage = Usage()
        self.saver: Saver | None = None
        if plan.saving:
            from lull_workers.jobs.checkpoints import saver  # which other jobs need not pay for

            self.saver = saver.Saver(plan, quarters, self.so_far)

    def run(self, signals: int) -> None:
        failures, failures_in = os.pipe()
        try:
            self.quarters.create()
            self.memory.impose()
            self.processors.impose()
            self.leader = self.saver.fork() if self.saver else os.fork()
        except OSError as error:
            os.close(failures)
            os.close(failures_in)
            self.quarters.dispose()
            outcome = requests.Declined(f"Failed to make room for the job: {error}")
            self.tell(requests.Ended(*self.about, outcome))
            return
        if self.leader == 0:
            # Should it hang before exec, it must not keep this supervisor looking alive.
            os.close(self.journal)
            self.hang_up()
            if self.saver:
                self.saver.run_job(failures_in)
            become_program(
                self.plan, self.quarters, failures_in, self.pins.roster if self.pins else None
            )
        os.close(failures_in)

        waiting_for = [signals, failures]
        if self.saver:
            self.enclosure = self.saver.enclosure()
            waiting_for.append(self.saver.link.fileno())
        while self.outcome is None:
            link = [self.link.fileno()] if self.link else []
            ready = select.select(waiting_for + link, [], [], self.rest_s())[0]
            if failures in ready:
                waiting_for.remove(failures)
                self.learn_of_start(os.read(failures, protocol.MAX_MESSAGE_BYTES))
            told_to_stop = signals in ready and signal.SIGTERM in os.read(signals, 4096)
            if failures not in waiting_for:
                self.hear_the_saver()
                self.reap()  # first, so that a job that has just ended keeps its result
            if self.outcome is not None:
                break
            if told_to_stop:
                self.stop(Stop("its supervisor was told to stop", grace_ms=0))
            if link and link[0] in ready:
                self.listen()
            self.keep_watch()
        os.close(failures)
        self.finish(self.outcome)

    def rest_s(self) -> float:
        if self.pins and self.started and self.frozen_since_ms is None and not self.stopped_as:
            return min(max(self.pins.look_at_ms - steady_ms(), 0) / 1000, _LOOK_AROUND_S)
        return _LOOK_AROUND_S

    def learn_of_start(self, failure: bytes) -> None:
        if failure:
            self.outcome = self.stopped_as or _failures.decode(failure)
        elif self.stopped_as is None:
            self.started = True
            if self.pins:
                self.pins.learn_of_tasks()
            self.tell(requests.Started(*self.about))

    def hear_the_saver(self) -> None:
        for news in self.saver.news() if self.saver else ():
            self.tell(news)

    def listen(self) -> None:
        try:
            data = self.link.recv(protocol.MAX_MESSAGE_BYTES) if self.link else b""
        except OSError:
            data = b""
        if not data:
            return self.hang_up()
        self.heard_ms = steady_ms()
        instruction = protocol.instructions.decode(data)
        if isinstance(instruction, Stop):
            return self.stop(instruction)
        if isinstance(instruction, PageOut):
            return self.page_out()
        # A new worker knows no lease until the scheduler has renewed it.
        lease_until_ms = max(instruction.lease_until_ms, self.steer.lease_until_ms)
        self.steer = msgspec.structs.replace(instruction, lease_until_ms=lease_until_ms)
        return None

    def stop(self, stop: Stop) -> None:
        if self.stopped_as is None:
            self.stopped_as, self.may_thaw = requests.Stopped(stop.reason), stop.thaw
            if self.saver:
                self.saver.part(stop.reason, with_image=self.started and stop.save_ms > 0)
            if not self.is_parting:
                self.confine()  # before the job can see the signal
                for pid in self.enclosure.pids() | {self.leader}:
                    send(pid, stop.signal)
        due_ms = steady_ms() + (stop.save_ms if self.is_parting else stop.grace_ms)
        self.kill_at_ms = min(due_ms, self.kill_at_ms or due_ms)

    @property
    def is_parting(self) -> bool:
        """It is held still for a last image, and will not run here again."""
        return bool(self.saver and self.saver.is_parting)

    def page_out(self) -> None:
        """In a thread, since it takes as long as the disk does."""

        def work(pids: set[int]) -> None:
            try:
                self.memory.page_out(pids)
            finally:
                self.paging.release()

        if self.frozen_since_ms is not None and self.paging.acquire(blocking=False):
            _thread.start_new_thread(work, (self.enclosure.pids(),))

    def reason_to_freeze(self) -> PauseCause | None:
        now_ms = steady_ms()
        if self.steer.pause and not self.may_thaw:
            return "policy"
        if self.link is None or now_ms - self.heard_ms > protocol.SILENCE_MS:
            return "worker_silent"
        return "lease_ended" if now_ms >= self.steer.lease_until_ms else None

    def keep_watch(self) -> None:
        cause, is_frozen = self.reason_to_freeze(), self.frozen_since_ms is not None
        if self.saver and self.is_parting:
            if not self.saver.is_busy or steady_ms() >= (self.kill_at_ms or 0):
                self.kill()
        # A job gets its time to clean up only while it would be allowed to run anyway.
        elif self.kill_at_ms is not None and (
            cause or (is_frozen and not self.may_thaw) or steady_ms() >= self.kill_at_ms
        ):
            self.kill()
        elif cause:
            if self.started and not is_frozen:
                self.freeze(cause)
            elif self.strays_at_ms is not None and steady_ms() >= self.strays_at_ms:
                self.strays_at_ms = None
                self.quarters.fetch_strays()
        elif self.started:
            self.confine()
            self.thaw()
            if steady_ms() >= self.measure_at_ms:
                self.measure()
            if self.pins and steady_ms() >= self.pins.look_at_ms:
                self.pins.look()
                self.report_pinning()
        if self.saver and self.started and not self.stopped_as:
            self.saver.consider(self.steer.save)
        if self.link is None:
            self.call_worker()

    def confine(self) -> None:
        under_the_owners_hands = self.may_thaw and self.steer.pause
        if self.processors.confine(1 if under_the_owners_hands else self.steer.cpus):
            if self.pins:
                self.pins.look()  # or the move would cover up what a task has done
            before = self.processors.limit
            self.processors.apply(self.enclosure.pids())
            if self.pins and self.processors.limit != before:
                self.pins.move(self.processors.limit)

    def report_pinning(self, is_last: bool = False) -> None:
        if self.pins and (report := self.pins.report(is_last)):
            self.tell(requests.Pinned(*self.about, *report))

    def measure(self) -> None:
        began_ms, pids = steady_ms(), self.enclosure.pids()
        self.memory.look(pids)
        self.processors.look(pids)
        if verdict := self.memory.verdict():
            self.stopped_as, self.kill_at_ms = self.stopped_as or verdict, began_ms
            self.kill()
        self.send(protocol.encode(protocol.Measured(self.used_by(pids))))
        rest_ms = max(_MEASURE_MS, (steady_ms() - began_ms) * _REST_PER_MEASURE)
        self.measure_at_ms = began_ms + (_FIRST_MEASURE_MS if self.memory.is_suspect else rest_ms)

    def used_by(self, pids: set[int]) -> Usage:
        alive = cpu_time.of(pids | {self.leader})
        return self.usage + alive + Usage(peak_memory_kb=self.memory.peak_kb)

    def wall_ms(self) -> int:
        return (self.frozen_since_ms or steady_ms()) - self.began_ms - self.frozen_ms

    def so_far(self) -> Usage:
        return self.used_by(self.enclosure.pids()) + Usage(self.wall_ms())

    def kill(self) -> None:
        pids = self.enclosure.pids()
        if not (
            self.saver and self.saver.takes_images and self.started
        ):  # a keeper follows its job
            send(self.leader, signal.SIGKILL)
        self.enclosure.kill()
        paging.release(pids)

    def thaw(self) -> None:
        if self.frozen_since_ms is not None:
            self.enclosure.thaw()
            paused_ms = steady_ms() - self.frozen_since_ms
            self.frozen_ms += paused_ms
            self.frozen_since_ms = None
            self.tell(requests.Resumed(*self.about, self.pauses, paused_ms))

    def freeze(self, cause: PauseCause) -> None:
        self.enclosure.freeze(self.leader)
        input_us = self.steer.input_us if cause == "policy" else None
        yield_us = None if input_us is None else max(steady_us() - input_us, 0)
        self.frozen_since_ms = steady_ms()
        self.strays_at_ms = self.frozen_since_ms + _STRAYS_AFTER_MS
        self.pauses += 1
        processes = len(self.enclosure.pids())
        self.tell(requests.Paused(*self.about, self.pauses, cause, processes, yield_us))

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while self.reap_one(os.WNOHANG):
                pass

    def reap_one(self, options: int) -> bool:
        pid = -1
        if self.pins:
            if not (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | options)):
                return False
            self.pins.look_at_the_dead(pid := dead.si_pid)
        pid, status, used = os.wait4(pid, options)
        if pid == self.leader and self.outcome is None:
            self.outcome = self.outcome_of(os.waitstatus_to_exitcode(status))
        if pid:
            user_ms, system_ms = round(used.ru_utime * 1000), round(used.ru_stime * 1000)
            self.usage += Usage(0, user_ms, system_ms, used.ru_maxrss)
        return pid != 0

    def outcome_of(self, code: int) -> Outcome:
        self.hear_the_saver()
        if self.saver and self.saver.exit_code is None:
            self.stopped_as = self.stopped_as or requests.Stopped("its keeper died")
        elif self.saver:
            code = self.saver.exit_code or 0
        if imposed := self.stopped_as or self.memory.verdict():
            self.stopped_as = imposed
            return imposed
        return requests.Exited(signal=-code) if code < 0 else requests.Exited(exit_code=code)

    def finish(self, outcome: Outcome) -> None:
        """The job ends with its first process. Whatever it left behind goes too."""
        wall_ms = self.wall_ms()
        with contextlib.suppress(ChildProcessError):
            while True:
                if not self.reap_one(os.WNOHANG):
                    self.enclosure.kill()
                    Descendants().kill()  # a job with root's rights can leave its groups
                    self.reap_one(0)
        self.report_pinning(is_last=True)
        self.paging.acquire()
        eventful = self.stopped_as or self.pauses or self.processors.is_narrowed
        if eventful or self.memory.left_a_residue():
            self.quarters.dispose()  # the next job gets fresh ones
        usage = self.usage + Usage(wall_ms, peak_memory_kb=self.memory.peak_kb)
        stderr = (
            tail.end_of(self.plan.stderr, self.plan.account)
            if self.plan.mailed and self.started
            else ""
        )
        output = None
        if self.plan.errand and self.started:
            outcome, output = carrying.send_out(self.plan.errand, outcome)
        at_checkpoint = bool(self.saver and self.saver.is_at_checkpoint)
        self.tell(requests.Ended(*self.about, outcome, usage, stderr, output, at_checkpoint))

    def tell(self, news: AttemptNews) -> None:
        """On disk for a later worker, and to this one. Either is enough."""
        message = protocol.encode(msgspec.structs.replace(news, clock_ms=steady_ms()))
        self.told.append(message)
        with contextlib.suppress(OSError):
            os.write(self.journal, message + b"\n")
        self.send(message)

    def send(self, message: bytes) -> None:
        try:
            if self.link:
                self.link.send(message)
        except OSError:
            self.hang_up()

    def hang_up(self) -> None:
        if self.link:
            self.link.close()
            self.link = None

    def call_worker(self) -> None:
        self.link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.link.settimeout(1)
        try:
            self.link.connect(protocol.SOCKET_NAME)
        except OSError:
            return self.hang_up()
        self.heard_ms = 0  # the job stays frozen until the new worker has had its say
        for message in (protocol.encode(protocol.Hello(*self.about)), *self.told):
            self.send(message)
        return None
