"""The desk's state in words for its owner."""

from collections.abc import Iterator

from lull_formats import classad, policy
from lull_formats.classad import tree
from lull_workers.control import JobStatus
from lull_workers.desk import Desk
from lull_workers.guest import Guest, Now
from lull_workers.visits import Visit, visit_of

_FROZEN_BY = {
    "owner pause": "you paused this desktop",
    "allowed hours": "it is outside ALLOWED_HOURS",
    "battery": "the machine is on battery",
    "program": "one of OWNER_PROGRAMS is running",
    "load": "other programs are using the CPU",
    "unseen": "no source can see whether you are here",
    "policy": "SUSPEND held, and CONTINUE does not yet",
}


def visit_so_far(guest: Guest, now: Now) -> Visit:
    """The start that the pool noted is for an adopted job whose timers are lost."""
    known_since_s = now.wall_s - (now.steady_ms - guest.timers.began_ms) // 1000
    matched_s = policy.amount("jobcurrentstartdate", guest.ad, None, now.wall_s)
    return visit_of(guest.assignment, min(matched_s or known_since_s, known_since_s))


def job_status(guest: Guest, now: Now) -> JobStatus:
    if guest.stop:
        why = f"it is being ended: {guest.stop.reason}"
    elif guest.why_frozen:
        why = _FROZEN_BY.get(guest.why_frozen, f"there was input on {guest.why_frozen}")
    else:
        why = "the policy sees no reason to pause it"
    is_frozen = guest.why_frozen is not None and not (guest.stop and guest.stop.thaw)
    return JobStatus(visit_so_far(guest, now), is_frozen, why)


def why_no_jobs(desk: Desk, now: Now) -> str | None:
    machine = desk.machine(1, None, now)
    if closed := policy.closed_by(machine, now.wall_s):
        return _FROZEN_BY[closed]
    if not policy.kept_for_owner(machine, now.wall_s):
        return None
    if desk.sample.unseen:
        return f"the owner counts as present: {desk.sample.unseen}"
    if classad.lookup("start", machine, None, now.wall_s) != 0:
        return "it would freeze or evict a job at once"
    unmet = (
        classad.unparse(clause)
        for clause in _clauses(machine["start"].tree)
        if classad.evaluate(classad.compile_tree(clause), machine, None, now.wall_s) == 0
    )
    return f"it waits until {' and '.join(unmet)}"


def _clauses(node: tree.Node) -> Iterator[tree.Node]:
    match node:
        case tree.Parentheses(inner):
            yield from _clauses(inner)
        case tree.Chain(_, [("&&", _), *_]):
            yield from (clause for part in tree.children(node) for clause in _clauses(part))
        case _:
            yield node
