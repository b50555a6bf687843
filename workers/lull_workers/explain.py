"""The desk's state in words for its owner."""

from lull_formats import classad, policy
from lull_workers.control import JobStatus
from lull_workers.desk import Desk, Now
from lull_workers.guest import Guest
from lull_workers.visits import Visit, visit_of

_FROZEN_BY = {
    "owner pause": "you paused this desktop",
    "allowed hours": "it is outside ALLOWED_HOURS",
    "battery": "the machine is on battery",
    "program": "one of OWNER_PROGRAMS is running",
    "load": "other programs are using the CPU",
    "policy": "SUSPEND held, and CONTINUE does not yet",
}


def visit_so_far(guest: Guest, now: Now) -> Visit:
    return visit_of(guest.assignment, now.wall_s - (now.steady_ms - guest.began_ms) // 1000)


def job_status(guest: Guest, now: Now) -> JobStatus:
    if guest.stop:
        why = f"it is being ended: {guest.stop.reason}"
    elif guest.why_frozen:
        why = _FROZEN_BY.get(guest.why_frozen, f"there was input on {guest.why_frozen}")
    else:
        why = "SUSPEND does not hold"
    return JobStatus(visit_so_far(guest, now), guest.why_frozen is not None, why)


def why_no_jobs(desk: Desk, now: Now) -> str | None:
    machine = desk.machine(1, None, now)
    if closed := policy.closed_by(machine, now.wall_s):
        return _FROZEN_BY[closed]
    if not policy.kept_for_owner(machine, now.wall_s):
        return None
    if desk.sample.unseen:
        return f"the owner counts as present: {desk.sample.unseen}"
    start = classad.lookup("start", machine, None, now.wall_s)
    name = "start" if start == 0 else "suspend"
    return f"{name.upper()} = {classad.unparse(machine[name].tree)} is {str(start != 0).lower()}"
