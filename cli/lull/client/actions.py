"""Resolves the jobs and machines that a command names, and acts on the jobs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from lull.client.records import Machine
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull_events.model import ids, requests
from lull_formats import classad
from lull_formats.errors import did_you_mean

TARGETS_PER_REQUEST = 5000


class JobsRequest(Protocol):
    def __call__(self, jobs: list[str], reason: str = ..., /) -> requests.Request: ...


def change(session: Session, request: JobsRequest, selection: Selection, reason: str) -> int:
    """Acts on the jobs, and returns how many were changed. Raises Refused if none was."""
    targets = targets_of(session, selection)
    return demand_in_parts(session, lambda part: request(part, reason[:2000]), targets)


def demand_in_parts(
    session: Session, request_for: Callable[[list[str]], requests.Request], targets: Sequence[str]
) -> int:
    """Like `change`. A long list goes in parts, since nobody is served while a request is read."""
    changed, refusal, has_warned = 0, None, False
    for start in range(0, len(targets), TARGETS_PER_REQUEST):
        try:
            answer, _ = session.demand(request_for([*targets[start : start + TARGETS_PER_REQUEST]]))
        except Refused as refused:
            if refused.problem not in ("not_found", "wrong_state"):
                if changed:
                    session.notify(f"{changed:,} jobs were changed before this.")
                raise
            refusal = refused if refusal is None or refusal.problem == "not_found" else refusal
            continue
        if not has_warned:  # the later parts would say the same of their own jobs
            session.warn(answer.warnings)
        has_warned |= bool(answer.warnings)
        changed += answer.jobs or 0
    if refusal and not changed:
        raise refusal
    return changed


def targets_of(session: Session, selection: Selection) -> list[str]:
    if selection.targets and not (selection.owners or selection.constraint):
        targets = [str(c) if p is None else ids.job_id(c, p) for c, p in selection.targets]
    else:
        targets = _resolve(session, selection)
    if not targets:
        raise Refused("no job in the queue matches.", "not_found")
    return sorted(targets, key=_in_order)


def _in_order(target: str) -> tuple[int, int]:
    cluster, proc = ids.split_target(target)
    return cluster, -1 if proc is None else proc


def _resolve(session: Session, selection: Selection) -> list[str]:
    """The jobs selected. Naming nobody means one's own jobs, except for an administrator."""
    principal = session.token.principal
    if not (selection.targets or selection.owners or principal.role == "admin"):
        selection = selection._replace(owners=frozenset({principal.name}))
    state = session.view().state
    whole = selection.whole_clusters(state)
    singly: dict[int, list[str]] = {}
    for job in selection.in_queue(state, leave_out=whole):
        singly.setdefault(job.cluster, []).append(job.id)
    # Naming the cluster makes the request short, and the work on the server too.
    whole |= {n for n, jobs in singly.items() if 1 < len(jobs) == ids.size(state.procs[n])}
    others = (job for number, jobs in singly.items() if number not in whole for job in jobs)
    return [*map(str, whole), *others]


def machine_names(session: Session, words: Iterable[str]) -> list[str]:
    """Resolves machines' names, also short ones. Offline machines are included."""
    known = sorted(session.view().state.machines)
    return list(dict.fromkeys(_machine_name(word, known) for word in words))


def _machine_name(word: str, known: list[str]) -> str:
    if word in known:
        return word
    fitting = [name for name in known if Machine({"Machine": classad.quote(name)}).is_called(word)]
    if len(fitting) > 1:
        raise Refused(f"'{word}' could be {' or '.join(fitting)}. Give the whole name.", "invalid")
    if not fitting:
        advice = did_you_mean(word, known, "See 'lull status'.")
        raise Refused(f"there is no machine '{word}'. {advice}", "not_found")
    return fitting[0]
