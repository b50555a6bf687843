"""One attempt as the worker sees it: the policy's verdict on it, and how it is asked to stop."""

import signal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lull_events.model import ads, requests
from lull_formats import classad, policy, slotless
from lull_formats.classad import Ad
from lull_workers.base.protocol import Assignment, PageOut, Save, Stop
from lull_workers.core.home_work import NO_SLOT
from lull_workers.core.memory_shares import MemoryShare

GRACE_MS = 5000  # between SIGTERM and SIGKILL, for a job that asked for nothing else
LONGEST_GRACE_S = 600  # for one that did, unless the machine says otherwise
LONGEST_REASON = 2000  # the scheduler refuses a report with more
_RETRY_MS = 600_000  # after a checkpoint has failed, and twice as long each further time
_STAYING_MS = 600_000
_PAGING_OUT_MS = 900  # if memory is still short after this long, the job is evicted


class Now(NamedTuple):
    wall_s: int  # only for expressions
    steady_ms: int

    def wall_s_at(self, steady_ms: int) -> int:
        """A steady time as wall time. It counts back from now, so a set clock does no harm."""
        return self.wall_s - (self.steady_ms - steady_ms) // 1000


class Timers(Struct, frozen=True):
    """What a policy knows of an attempt's past, on the steady clock."""

    began_ms: int
    changed_ms: int
    ran_ms: int = 0  # until it last changed
    suspended: bool = False  # by the policy; a supervisor may have its own reasons too
    saved_ms: int = 0  # the part of its run time that a checkpoint holds
    saved_at_ms: int | None = None

    def run_time_ms(self, now_ms: int) -> int:
        return self.ran_ms + (0 if self.suspended else now_ms - self.changed_ms)

    def attributes(self, now: Now) -> dict[str, int]:
        """The timers as attributes of the machine's ad."""
        began_s, ran_ms = now.wall_s_at(self.began_ms), self.run_time_ms(now.steady_ms)
        return {
            "JobStart": began_s,
            "EnteredCurrentState": began_s,
            "JobRunTime": ran_ms // 1000,
            "JobUnsavedTime": (ran_ms - self.saved_ms) // 1000,
            "LastPeriodicCheckpoint": now.wall_s_at(self.saved_at_ms or self.began_ms),
        }

    def switched(self, suspended: bool, now_ms: int) -> "Timers":
        if suspended == self.suspended:
            return self
        return replace(
            self, changed_ms=now_ms, ran_ms=self.run_time_ms(now_ms), suspended=suspended
        )


class Attempt(Struct):
    assignment: Assignment
    ad: Ad
    timers: Timers
    memory: MemoryShare
    lease_until_ms: int = 0
    why_frozen: str | None = None  # by the policy, the owner's pause or the hours
    paged_out_ms: int | None = None
    fat_drive_since_ms: int | None = None
    relocatable: bool = False
    stop: Stop | None = None
    save_request: Save | None = None  # asked for, and not yet answered
    is_asked_to_save: bool = False  # by the scheduler, which wants its slot
    ran_ms_at_request: int = 0  # its run time then
    saves_to_leave: bool = False  # it was frozen then
    has_run: bool = True  # since its last checkpoint
    failures: int = 0  # of checkpoints, in a row
    retry_ms: int = 0
    may_save: bool = False  # the checkpoint that is underway goes on although the job is frozen
    disk_kb: int = 0
    peak_disk_kb: int = 0
    disk_verdict: requests.OverDisk | requests.DiskFull | None = None  # why it is being stopped

    @property
    def is_matched(self) -> bool:
        """Whether the scheduler matched this attempt. If not, it is work done as a user's home."""
        return self.assignment.slot != NO_SLOT

    @property
    def has_slot(self) -> bool:
        """Whether it takes CPUs and memory that the desktop lends. A local job does not."""
        return NO_SLOT < self.assignment.slot < slotless.FIRST_LOCAL_SLOT

    def _judge_local(self, machine: Ad, sign_of_owner: str, now: Now) -> bool:
        """The owner's own local job never gives way. A colleague's is frozen, and never evicted.

        It has no other machine, so it is frozen while the policy would stop a job just begun.
        """
        if self.assignment.ad.get(slotless.BY_OWNER) == "true":
            return False
        slot = ads.slot("", self.assignment.slot, "Claimed", "Busy", now.wall_s)
        fresh = ads.with_values(
            machine, slot | Timers(now.steady_ms, now.steady_ms).attributes(now)
        )
        must_stop = policy.next_step(fresh, self.ad, False, now.wall_s) is not None
        self.timers = self.timers.switched(must_stop, now.steady_ms)
        before, by_policy = (
            self.why_frozen,
            (self.why_frozen or sign_of_owner) if must_stop else None,
        )
        self.why_frozen = policy.closed_by(machine, now.wall_s) or by_policy
        return before != self.why_frozen

    def judge(self, machine: Ad, sign_of_owner: str, now: Now) -> bool:
        """Applies the policy, and returns True if that changed anything."""
        if self.is_matched and not self.has_slot:
            return self._judge_local(machine, sign_of_owner, now)

        def holds(name: str) -> bool:
            return classad.is_true(classad.lookup(name, machine, self.ad, now.wall_s))

        before = (self.why_frozen, self.stop, self.save_request)
        step = policy.next_step(machine, self.ad, self.timers.suspended, now.wall_s)
        retirement_s = policy.amount("maxjobretirementtime", machine, self.ad, now.wall_s) or 0
        if step == "preempt" and self.timers.run_time_ms(now.steady_ms) >= retirement_s * 1000:
            self.begin_eviction("PREEMPT expression evaluated to True", machine, now)
        elif step in ("suspend", "continue"):
            self.timers = self.timers.switched(step == "suspend", now.steady_ms)
        closed = policy.closed_by(machine, now.wall_s)
        self._judge_fat_drive(closed == "fat drive", now)
        if self.stop and (closed in ("owner pause", "fat drive") or holds("kill")):
            self.stop = Stop(self.stop.reason, grace_ms=0)
        by_policy = (self.why_frozen or sign_of_owner) if self.timers.suspended else None
        self.why_frozen = closed or by_policy
        self.has_run = self.has_run or not self.why_frozen
        is_asked, self.is_asked_to_save = self.is_asked_to_save and not self.why_frozen, False
        if self._may_save(closed, now) and (is_asked or holds("periodiccheckpoint")):
            why = "its slot is wanted" if is_asked else "it was due"
            self.save_request = Save(now.steady_ms, "it has stayed frozen" if by_policy else why)
            self.saves_to_leave = self.why_frozen is not None
            self.ran_ms_at_request, self.has_run = self.timers.run_time_ms(now.steady_ms), False
        # A periodic checkpoint pauses for the owner, until the owner seems to be staying.
        is_staying = by_policy and now.steady_ms - self.timers.changed_ms >= _STAYING_MS
        is_wanted = self.save_request and (self.saves_to_leave or is_staying)
        self.may_save = bool(is_wanted) and closed != "owner pause"
        is_settled = self.timers.suspended and step is None and not self.save_request
        self.relocatable = is_settled and holds("relocate")
        return before != (self.why_frozen, self.stop, self.save_request)

    def _judge_fat_drive(self, is_present: bool, now: Now) -> None:
        """A stick is soon pulled out. A disk that stays would keep the job frozen for ever."""
        if not is_present:
            self.fat_drive_since_ms = None
        elif self.fat_drive_since_ms is None:
            self.fat_drive_since_ms = now.steady_ms
        elif now.steady_ms - self.fat_drive_since_ms >= _STAYING_MS and not self.stop:
            self.stop = Stop("a FAT drive has stayed plugged in", grace_ms=0)

    def _may_save(self, closed: str | None, now: Now) -> bool:
        is_free = not (self.save_request or self.stop or closed == "owner pause")
        return (
            self.assignment.is_movable
            and is_free
            and self.has_run
            and now.steady_ms >= self.retry_ms
        )

    def note_checkpoint(self, succeeded: bool, now: Now) -> None:
        if not succeeded:
            self.has_run, self.retry_ms = True, now.steady_ms + (_RETRY_MS << min(self.failures, 5))
        # Without a request, this is an old report that a new worker hears again.
        elif self.save_request or not self.assignment.is_movable:
            ran_ms = (
                self.ran_ms_at_request
                if self.save_request
                else self.timers.run_time_ms(now.steady_ms)
            )
            self.timers = replace(self.timers, saved_ms=ran_ms, saved_at_ms=now.steady_ms)
        self.save_request, self.failures = None, 0 if succeeded else self.failures + 1

    def begin_eviction(self, reason: str, machine: Ad, now: Now, will_go_on: bool = True) -> Stop:
        if self.stop is None:
            self.stop = _graceful_stop(reason, self.ad, machine, now.wall_s)
            if self.assignment.is_movable and will_go_on and self.stop.grace_ms:
                allowed_s = policy.amount("machinemaxvacatetime", machine, self.ad, now.wall_s)
                self.stop = replace(self.stop, save_ms=(allowed_s or LONGEST_GRACE_S) * 1000)
        return self.stop

    def reclaim_memory(self, memory_is_low: bool, now: Now) -> PageOut | None:
        """Has a frozen job's memory paged out, and evicts the job if that does not help."""
        if not (memory_is_low and (self.why_frozen or self.stop)):
            self.paged_out_ms = None
        elif self.stop:
            self.stop = Stop(self.stop.reason, grace_ms=0)
        elif self.paged_out_ms is None:
            self.paged_out_ms = now.steady_ms
            return PageOut()
        elif now.steady_ms - self.paged_out_ms >= _PAGING_OUT_MS:
            self.stop = Stop("it was frozen, and the owner needed the memory", grace_ms=0)
        return None


def _graceful_stop(reason: str, job: Ad, machine: Ad, now_s: int) -> Stop:
    """How to stop the job. It is thawed beside its owner only if it asked for a soft signal."""
    name = str(classad.lookup("killsig", job))
    asked = any(n in job for n in ("killsig", "jobmaxvacatetime", "successcheckpointexitcode"))
    allowed_s = policy.amount("machinemaxvacatetime", machine, job, now_s)
    if allowed_s is None:
        allowed_s = LONGEST_GRACE_S if asked else GRACE_MS // 1000
    wanted_s = policy.amount("jobmaxvacatetime", job, machine, now_s)
    grace_s = allowed_s if wanted_s is None else min(wanted_s, allowed_s)
    if classad.lookup("want_vacate", machine, job, now_s) is False:
        grace_s = 0
    number = signal.Signals.__members__.get(name, signal.SIGTERM).value
    return Stop(reason[:LONGEST_REASON], grace_s * 1000, number, thaw=asked and grace_s > 0)
