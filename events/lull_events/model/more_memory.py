"""Giving jobs more memory and none of them less, for the pages and the commands alike."""

from collections.abc import Iterator
from typing import NamedTuple

from lull_events.model import ids
from lull_events.model.reason_codes import OVER_MEMORY
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_formats.errors import InputError, excerpt
from lull_formats.submit import MEMORY_IS_DEFAULT, values

REQUEST = "RequestMemory"
_LEAST_MB, _MOST_MB = 1, 2**40
_MOST_EXPRESSIONS = 100  # each takes a request of its own


class Raise(NamedTuple):
    edits: list[tuple[list[str], dict[str, str]]]  # targets, and their new attributes
    released: list[str]


def amount_mb(text: str) -> int:
    """Only an amount is taken. An expression could make a job do more than ask for memory."""
    text = text.strip()
    amount = values.QUANTITY.fullmatch(text) and int(values.amount("2GB", "M")(text))
    if not (amount and _LEAST_MB <= amount <= _MOST_MB):
        raise InputError(f"{excerpt(text)} is not an amount of memory", "Write 4GB or 512MB.")
    return amount


def is_held_for_memory(job: JobRecord) -> bool:
    return job.fate == "held" and job.hold_code == OVER_MEMORY


def at_least(request: str, memory_mb: int) -> str:
    """The larger of the two. An expression stays, as its value may depend on the machine."""
    if request.isdecimal():
        return str(max(int(request), memory_mb))
    return f"MAX({{ {memory_mb}, ({request}) ?: 0 }})"


def raises_none(memory_mb: int) -> InputError:
    return InputError(f"{memory_mb:,} MB is no more than before for any job", "Give more.")


def of_queued(state: PoolState, number: int, proc: int | None, memory_mb: int) -> Raise:
    """What raises a cluster's or a job's memory, and lets those go on that had run out."""
    target = str(number) if proc is None else ids.job_id(number, proc)
    queued = state.procs.get(number, [])
    if not (named := queued if proc is None else ids.between(queued, proc, proc + 1)):
        what = "cluster" if proc is None else "job"
        raise InputError(f"{what} {target} is not in the queue", "See 'lull rerun --help'.")
    jobs = [job for job, _ in state.groups_of(number, named)]
    outgrown = list(filter(is_held_for_memory, jobs))
    for job in outgrown:
        if (last := job.stats.last_attempt) and memory_mb <= last.memory_mb:
            cause = f"job {job.id} has already outgrown {last.memory_mb:,} MB"
            raise InputError(cause, "Give it more than that.")
    # A running job may have been given more than it requests.
    larger = sorted(job.proc for job in jobs if job.attempt and job.attempt.memory_mb > memory_mb)
    others = ids.without(named, ids.ranges_of(larger))
    raised: dict[str, ids.Ranges] = {}
    for start, stop, request in _requests(state.clusters[number], others):
        if (new := at_least(request, memory_mb)) != request:
            ids.append(raised.setdefault(new, []), start, stop)
    if not raised:
        raise raises_none(memory_mb)
    if len(raised) > _MOST_EXPRESSIONS:
        cause = f"the jobs request their memory by over {_MOST_EXPRESSIONS} different expressions"
        raise InputError(cause, "Change them with 'lull edit'.")
    edits = []
    for request, procs in raised.items():
        singly = (ids.job_id(number, one) for one in ids.members(procs))
        attributes = {MEMORY_IS_DEFAULT: "false", REQUEST: request}
        edits.append(([target] if procs == named else [*singly], attributes))
    return Raise(edits, [job.id for job in outgrown])


def _requests(cluster: ClusterRecord, procs: ids.Ranges) -> Iterator[tuple[int, int, str]]:
    for proc, stop in procs:
        while proc < stop:
            end = min(cluster.ads.changes_at([REQUEST], proc), stop)
            yield proc, end, (cluster.ads.cell(REQUEST, proc) or "0").strip()
            proc = end
