"""The rules for holding, releasing, removing, preempting and editing jobs.

A request may name a million jobs, so it is decided in slices, between which other users are
served. Each slice looks at the state as it is by then.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lull_events.model import facts, ids, requests
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.reason_codes import HELD_BY_USER
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_formats import classad, words
from lull_formats.classad import tree
from lull_formats.table import Table
from lull_services.scheduler.rules.checks import Refusal, check_edit
from lull_services.scheduler.rules.user_requests import READ_BY_NAME
from lull_services.scheduler.workflows import admission
from lull_services.state.apply import records_for

# Work is counted in changed records. A turn's work takes a few milliseconds.
WORK_PER_TURN = 200
_WORK_PER_CLUSTER, _WORK_PER_EDIT = 10, 20
_FEWEST_ALIKE = 10
_MOST_RANGES = 4096  # of alike jobs in a cluster, roughly; the view writes them all at once

FateRequest = requests.Remove | requests.Hold | requests.Release | requests.Preempt
JobsRequest = FateRequest | requests.Edit
# Recalls a cluster's jobs that are queued ahead, and returns those still away. A request
# waits for them, since one that has started meanwhile must be stopped like any running job.
Recall = Callable[[int, ids.Ranges], ids.Ranges]
_Groups = list[tuple[JobRecord, int]]


class Slice(NamedTuple):
    facts: list[Fact]
    work: int


WAIT = Slice([], 0)  # nothing can be done until something else has happened


def alike_from(state: PoolState, fact: Fact) -> int:
    """How many neighbours it takes for the fact's jobs to share a record, or 0 if none will."""
    if not isinstance(fact, facts.JobsHeld | facts.JobsReleased | facts.JobsRemoved):
        return 0
    fewest = _fewest_alike(state.clusters[fact.cluster])
    return fewest if any(stop - first >= fewest for first, stop in fact.procs) else 0


def _fewest_alike(cluster: ClusterRecord) -> int:
    return max(_FEWEST_ALIKE, cluster.ads.count // _MOST_RANGES)


def _no_recall(cluster: int, procs: ids.Ranges) -> ids.Ranges:
    return []


def slices(
    state: PoolState, sender: Principal, request: JobsRequest, recall: Recall = _no_recall
) -> Iterator[Slice]:
    """Record each slice before taking the next. A Refusal comes only before the first fact."""
    named = _named_jobs(state, sender, request.jobs)
    if isinstance(request, requests.Edit):
        yield from _edit(state, named, request, recall)
    else:
        reason = f"{request.reason} (by user {sender.name})"
        stops_jobs = isinstance(request, requests.Hold | requests.Remove)
        yield from _change_fate(state, named, request, reason, recall if stops_jobs else _no_recall)


def _in_slices(
    state: PoolState,
    named: dict[int, ids.Ranges],
    recall: Recall,
    first_slice: Callable[[int, ids.Ranges], tuple[Slice, ids.Ranges]],
) -> Iterator[Slice]:
    """Takes the jobs that are queued ahead last, so that a silent desktop delays only its own."""
    while named:
        away: dict[int, ids.Ranges] = {}
        for number, procs in named.items():
            while procs and number in state.clusters:
                if recalled := recall(number, procs):
                    for proc in ids.members(recalled):
                        ids.add(away.setdefault(number, []), proc)
                    procs = ids.without(procs, recalled)
                else:
                    one, procs = first_slice(number, procs)
                    yield one
        if away == named:
            yield WAIT
        named = away


def _edit(
    state: PoolState, named: dict[int, ids.Ranges], request: requests.Edit, recall: Recall
) -> Iterator[Slice]:
    checked = {}
    for number, procs in named.items():
        if number in state.clusters:
            checked[number] = _checked_edit(state, number, procs, request.attributes)
            yield Slice([], _WORK_PER_EDIT)

    def edit_all(number: int, procs: ids.Ranges) -> tuple[Slice, ids.Ranges]:
        procs = ids.common(procs, state.procs[number])
        edits: list[Fact] = [facts.JobsEdited(number, procs, checked[number])] if procs else []
        return Slice(edits, _WORK_PER_EDIT), []

    yield from _in_slices(state, named, recall, edit_all)


def _checked_edit(
    state: PoolState, number: int, procs: ids.Ranges, given: dict[str, str]
) -> dict[str, str]:
    ads = state.clusters[number].ads
    spellings = {name.lower(): name for name in (*ads.common, *ads.varying(), *READ_BY_NAME)}
    attributes = {spellings.get(name.lower(), name): text for name, text in given.items()}
    if number in state.workflows:
        admission.check_no_start_time(Table(common=attributes))
    check_edit(ads.edited(procs, attributes), procs[0][0], attributes)
    if "arguments" in spellings:
        return _in_both_syntaxes(attributes, spellings["arguments"])
    return attributes


def _in_both_syntaxes(attributes: dict[str, str], new_name: str) -> dict[str, str]:
    """Makes an edit of the arguments take effect: a job that has Arguments ignores its Args."""
    old = next((text for name, text in attributes.items() if name.lower() == "args"), None)
    if old is None or new_name in attributes:
        return attributes
    if not isinstance(classad.parse(old).tree, tree.Constant):
        raise Refusal("invalid", "the job has Arguments, and does not read Args. Edit that.")
    new = words.join_new(words.split_old(classad.string_in(old)))
    return attributes | {new_name: classad.quote(new)}


_APPLIES_TO: dict[type[FateRequest], tuple[Callable[[JobRecord], bool], str]] = {
    requests.Remove: (
        lambda job: job.fate != "removed" or job.is_over or job.nodes is not None,
        "already removed",
    ),
    requests.Hold: (lambda job: job.fate == "queued", "already held or removed"),
    requests.Release: (lambda job: job.fate == "held", "not held"),
    requests.Preempt: (
        lambda job: job.attempt is not None and job.attempt.stop_reason is None,
        "not running",
    ),
}


def _change_fate(
    state: PoolState,
    named: dict[int, ids.Ranges],
    request: FateRequest,
    reason: str,
    recall: Recall,
) -> Iterator[Slice]:
    """Acts on the named jobs to which the request applies. Refuses if there are none."""
    applies, otherwise = _APPLIES_TO[type(request)]
    has_acted, all_linger = False, True

    def change_some(number: int, procs: ids.Ranges) -> tuple[Slice, ids.Ranges]:
        nonlocal has_acted, all_linger
        groups, work, rest = _next_groups(state, number, procs)
        chosen = [(job, count) for job, count in groups if applies(job)]
        has_acted |= bool(chosen)
        all_linger &= all(job.lingers for job, _ in groups)
        return Slice(list(_facts_for(request, number, chosen, reason)), work), rest

    yield from _in_slices(state, named, recall, change_some)
    if not has_acted:
        otherwise = "already completed" if all_linger else otherwise
        raise Refusal("wrong_state", f"{_subject(request.jobs)} {otherwise}.")


def _next_groups(
    state: PoolState, number: int, procs: ids.Ranges
) -> tuple[_Groups, int, ids.Ranges]:
    """As many of the jobs as one turn may change, the work of that, and the remaining jobs."""
    cluster, work = state.clusters[number], _WORK_PER_CLUSTER
    # With a log for each job, one fact's events must fit into one Redis transaction.
    is_costly = "UserLog" in cluster.ads.varying()
    groups: _Groups = []
    for job, count in state.groups_of(number, procs):
        count = min(count, WORK_PER_TURN * 5) if is_costly else count
        groups.append((job, count))
        work += count if is_costly else records_for(count, _fewest_alike(cluster))
        if work >= WORK_PER_TURN:
            return groups, work, ids.starting_at(procs, job.proc + count)
    return groups, work, []


def _subject(targets: list[str]) -> str:
    return f"job {targets[0]} is" if len(targets) == 1 else "the jobs are"


def _named_jobs(state: PoolState, sender: Principal, targets: list[str]) -> dict[int, ids.Ranges]:
    """The named jobs that are in the queue. Refuses the request if there is none."""
    wanted: dict[int, set[int | None]] = {}
    for cluster, proc in map(ids.split_target, targets):
        wanted.setdefault(cluster, set()).add(proc)
    named = {}
    for cluster in sorted(wanted.keys() & state.clusters.keys()):
        owner = state.clusters[cluster].owner
        if owner != sender.name and sender.role != "admin":
            raise Refusal("forbidden", f"cluster {cluster} belongs to {owner}, not to you.")
        queued = state.procs[cluster]
        procs = sorted(p for p in wanted[cluster] if p is not None and ids.contains(queued, p))
        if found := list(queued) if None in wanted[cluster] else ids.ranges_of(procs):
            named[cluster] = found
    if not named:
        raise Refusal("not_found", f"{_subject(targets)} not in the queue.")
    return named


def _facts_for(request: FateRequest, cluster: int, groups: _Groups, reason: str) -> Iterator[Fact]:
    procs = ids.ranges_from((job.proc, count) for job, count in groups if not job.is_over)
    if finished := ids.ranges_of(job.proc for job, _ in groups if job.is_over):
        yield facts.JobsCleared(cluster, finished, reason)  # only a removal applies to them
    match request:
        case requests.Preempt():
            for job, _ in groups:
                if job.attempt:
                    yield facts.JobVacating(job.id, job.attempt.number, job.attempt.machine, reason)
        case requests.Remove() if procs:
            yield facts.JobsRemoved(cluster, procs, reason)
        case requests.Hold() if procs:
            yield facts.JobsHeld(cluster, procs, reason, HELD_BY_USER)
        case requests.Release() if procs:
            yield facts.JobsReleased(cluster, procs, reason)
