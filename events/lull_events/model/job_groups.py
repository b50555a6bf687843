"""Which jobs of a cluster have one answer, on its page and in `lull why`."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from lull_events.model import ads, ids, job_status
from lull_events.model.answers import Explanation
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats import classad, policy, start_times

MOST_CAUSES = 20

_SLOT = re.compile(r"slot[0-9_]+@[^\s:]+")
# With its unit, since one job's 900 MB is another's 1.2 GB.
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*(?: ?(?:[kKMGT]i?B|bytes?|ms|s|min|h|d)\b)?")
_NUMBERS = re.compile(r"#(?: #)+")  # as in "1 h 5 min"
_MATCH_ATTRIBUTES = frozenset(
    {*policy.JOB_ROOTS, *map(str.lower, start_times.ATTRIBUTES), "niceuser"}
    | {"requestdisk", "concurrencylimits", "acctgroup", "pinflags"}
)
_MOST_SHOWN = 5


def common_cause(job: JobRecord) -> str:
    """Why the job ended or is held, without where and by what amount."""
    if job.fate == "completed":  # each exit code and signal is a cause of its own
        return job_status.cause_of(job)
    cause = _SLOT.sub("@", job.reason or "")
    last = job.attempt or job.stats.last_attempt
    for machine in filter(None, (last.machine if last else "", *job.failed_on)):
        if machine in cause:
            cause = re.sub(rf"(?<![\w/-]){re.escape(machine)}(?![\w/-])", "@", cause)
    return _NUMBERS.sub("#", _NUMBER.sub("#", cause)) + job_status.exit_before_hold(job)


def cause_key(job: JobRecord) -> int:
    if job.fate == "queued":  # why a job is frozen is not for every member
        return 0
    return zlib.crc32(common_cause(job).encode(errors="replace"))


def why_they_wait(
    cluster: ClusterRecord,
    idle: list[tuple[JobRecord, int]],
    ask: Callable[[int], Explanation | None],
    most_asked: int,
) -> list[Explanation]:
    """Asks about a few procs that differ for matching. Jobs with the same answer count as one."""
    asked = list(_unlike(cluster, idle, most_asked).items()) if idle else []
    asked[most_asked - 1 : -1] = []  # the last one stays: a sweep often ends in its largest job
    answers: dict[object, Explanation] = {}
    for proc, count in asked:
        if answer := ask(proc):
            summary = (answer.summary, *(c.text for c in answer.causes if c.code != "own_jobs"))
            first = answers.get(summary) or replace(answer, stands_for=0)
            answers[summary] = replace(first, stands_for=first.stands_for + count)
    shown = list(answers.values())
    shown[_MOST_SHOWN - 1 : -1] = []
    if shown:
        rest = sum(count for _, count in idle) - sum(one.stands_for for one in shown)
        shown[-1] = replace(shown[-1], not_shown=rest)
    return shown


def _unlike(cluster: ClusterRecord, idle: list[tuple[JobRecord, int]], most: int) -> dict[int, int]:
    """The first proc of each kind, with its count. If all differ, only the first few and last."""
    table, procs = cluster.ads, procs_of(idle)
    ad = classad.LazyAd(ads.job_ad(cluster, idle[0][0]))
    read = classad.attributes_read({*_MATCH_ATTRIBUTES}, ad)
    deciding = [name for name in table.varying() if name.lower() in read]
    if "procid" in read or any(name in table.patterns for name in deciding):
        few = (ids.nth(procs, index) for index in (*range(most), ids.size(procs) - 1))
        return {proc: 1 for proc in few if proc is not None}
    firsts: dict[object, int] = {}
    counts = Counter[int]()
    for proc, stop in procs:
        while proc < stop:
            end = min(table.changes_at(deciding, proc), stop)
            kind = tuple([table.cell(name, proc) for name in deciding])
            counts[firsts.setdefault(kind, proc)] += end - proc
            proc = end
    return counts


def procs_of(jobs: Iterable[tuple[JobRecord, int]]) -> ids.Ranges:
    return ids.ranges_from((job.proc, count) for job, count in jobs)
