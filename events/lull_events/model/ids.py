"""Job ids, and sets of one cluster's jobs as ranges of their proc numbers."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Annotated

from msgspec import Meta

JobId = Annotated[str, Meta(pattern=r"\A(0|[1-9][0-9]{0,11})\.(0|[1-9][0-9]{0,11})\Z")]
# A whole cluster ("5") or one job ("5.0").
Target = Annotated[str, Meta(pattern=r"\A[0-9]{1,12}(\.[0-9]{1,12})?\Z")]

# Sorted, half-open and not adjacent. Jobs mostly end in order, so there are few.
Ranges = list[tuple[int, int]]


Place = tuple[int | None, int]

_START = itemgetter(0)
_NO_END = 2**62


def job_id(cluster: int, proc: int) -> str:
    return f"{cluster}.{proc}"


def slot_name(machine: str, slot: int) -> str:
    return f"slot{slot}@{machine}"


@lru_cache(maxsize=8192)  # a job's id is taken apart many times for each of its facts
def split_id(job: str) -> tuple[int, int]:
    cluster, _, proc = job.partition(".")
    return int(cluster), int(proc)


def split_target(target: str) -> tuple[int, int | None]:
    cluster, dot, proc = target.partition(".")
    return int(cluster), int(proc) if dot else None


def _last_starting_by(ranges: Ranges, proc: int) -> int:
    return bisect_right(ranges, proc, key=_START) - 1


def contains(ranges: Ranges, proc: int) -> bool:
    index = _last_starting_by(ranges, proc)
    return index >= 0 and proc < ranges[index][1]


def discard(ranges: Ranges, proc: int) -> None:
    index = _last_starting_by(ranges, proc)
    if index >= 0 and proc < ranges[index][1]:
        start, stop = ranges[index]
        ranges[index : index + 1] = [(a, b) for a, b in ((start, proc), (proc + 1, stop)) if a < b]


def take_out(ranges: Ranges, removed: Ranges) -> None:
    """Like `without`, but in place, and it visits only the ranges near the removed ones."""
    first = max(_last_starting_by(ranges, removed[0][0]), 0)
    after = _last_starting_by(ranges, removed[-1][1]) + 1
    ranges[first:after] = without(ranges[first:after], removed)


def add(ranges: Ranges, proc: int) -> None:
    index = _last_starting_by(ranges, proc)
    if index >= 0 and proc < ranges[index][1]:
        return
    first, after, start, stop = index + 1, index + 1, proc, proc + 1
    if index >= 0 and ranges[index][1] == proc:
        first, start = index, ranges[index][0]
    if after < len(ranges) and ranges[after][0] == stop:
        after, stop = after + 1, ranges[after][1]
    ranges[first:after] = [(start, stop)]


def place_in(ranges: Sequence[tuple[int, int] | tuple[int, int, object]], proc: int) -> Place:
    """The index of the range that has the proc, or None, and the next proc where that differs."""
    index = bisect_right(ranges, proc, key=_START)
    if index and proc < ranges[index - 1][1]:
        return index - 1, ranges[index - 1][1]
    return None, ranges[index][0] if index < len(ranges) else _NO_END


def starting_at(ranges: Ranges, proc: int) -> Ranges:
    index = _last_starting_by(ranges, proc)
    return between(ranges[index : index + 1], proc, _NO_END) + ranges[index + 1 :]


def common(ranges: Ranges, others: Ranges) -> Ranges:
    return without(ranges, without(ranges, others))


def members(ranges: Ranges) -> Iterator[int]:
    for start, stop in ranges:
        yield from range(start, stop)


def nth(ranges: Ranges, index: int) -> int | None:
    for start, stop in ranges:
        if index < stop - start:
            return start + index
        index -= stop - start
    return None


def between(ranges: Ranges, first: int, stop: int) -> Ranges:
    return [(max(a, first), min(b, stop)) for a, b in ranges if max(a, first) < min(b, stop)]


def size(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def append(ranges: Ranges, start: int, stop: int) -> None:
    """Adds a range at the end, and merges it with the last one if they are adjacent."""
    if ranges and ranges[-1][1] == start:
        start = ranges.pop()[0]
    ranges.append((start, stop))


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    left, at = [], 0
    for start, stop in ranges:
        while at < len(removed) and removed[at][0] < stop:
            if removed[at][0] > start:
                left.append((start, removed[at][0]))
            start = max(start, removed[at][1])
            if removed[at][1] > stop:
                break
            at += 1
        if start < stop:
            left.append((start, stop))
    return left


def ranges_from(firsts_and_counts: Iterable[tuple[int, int]]) -> Ranges:
    ranges: Ranges = []
    for first, count in firsts_and_counts:
        append(ranges, first, first + count)
    return ranges


def ranges_of(ascending: Iterable[int]) -> Ranges:
    ranges: Ranges = []
    for proc in ascending:
        append(ranges, proc, proc + 1)
    return ranges
