"""One attempt as the desk sees it, and the way in which it is asked to leave."""

import signal

from msgspec import Struct

from lull_formats import classad, policy
from lull_formats.classad import Ad
from lull_workers.jobs.protocol import Assignment, Stop

GRACE_MS = 5000  # between SIGTERM and SIGKILL, for a job that asked for nothing else
LONGEST_GRACE_S = 600  # for one that did, unless the machine says otherwise
LONGEST_REASON = 2000  # the scheduler refuses a report with more


class Guest(Struct):
    assignment: Assignment
    ad: Ad
    began_ms: int
    changed_ms: int
    lease_until_ms: int = 0
    suspended: bool = False  # by the policy; a supervisor may have its own reasons too
    ran_ms: int = 0  # until it last changed
    why_frozen: str | None = None  # by the policy, the owner's pause or the hours
    paged_out_ms: int | None = None
    relocatable: bool = False
    stop: Stop | None = None

    def run_time_ms(self, now_ms: int) -> int:
        return self.ran_ms + (0 if self.suspended else now_ms - self.changed_ms)

    def set_suspended(self, suspended: bool, now_ms: int) -> None:
        self.ran_ms = self.run_time_ms(now_ms)
        self.suspended, self.changed_ms = suspended, now_ms


def polite_stop(reason: str, job: Ad, machine: Ad, now_s: int) -> Stop:
    """Only a job that asked for a soft signal is worth thawing under its owner's hands."""
    name = str(classad.lookup("killsig", job))
    asked = "killsig" in job or "jobmaxvacatetime" in job
    allowed_s = policy.amount("machinemaxvacatetime", machine, job, now_s)
    if allowed_s is None:
        allowed_s = LONGEST_GRACE_S if asked else GRACE_MS // 1000
    wanted_s = policy.amount("jobmaxvacatetime", job, machine, now_s)
    grace_s = allowed_s if wanted_s is None else min(wanted_s, allowed_s)
    if classad.lookup("want_vacate", machine, job, now_s) is False:
        grace_s = 0
    number = signal.Signals.__members__.get(name, signal.SIGTERM).value
    return Stop(reason[:LONGEST_REASON], grace_s * 1000, number, thaw=asked and grace_s > 0)
