"""The words by which a command names some held jobs of a cluster, and none of its others."""

import re
import shlex

from lull_events.model import ids
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats import classad

Jobs = list[tuple[JobRecord, int]]  # the first of neighbours that are alike, and their count

_MOST_IDS, _FEW, _MOST_RANGES = 10, 4, 100


def naming(cluster: ClusterRecord, jobs: Jobs, held: Jobs) -> list[str]:
    """One for each command that it takes, which is nearly always one. `held` includes `jobs`."""
    procs = ids.ranges_from((job.proc, count) for job, count in jobs)
    if 1 < ids.size(procs) == cluster.ads.count:
        return [str(cluster.id)]
    if ids.size(procs) <= _MOST_IDS:
        return [" ".join(ids.job_id(cluster.id, proc) for proc in ids.members(procs))]
    others = [job for job, _ in held if not ids.contains(procs, job.proc)]
    if len(procs) > _FEW and (test := _by_hold([job for job, _ in jobs], others)):
        tests = [f"JobStatus == 5 && ({test})"]
    else:
        parts = (
            procs[start : start + _MOST_RANGES] for start in range(0, len(procs), _MOST_RANGES)
        )
        tests = [" || ".join(_by_number(*one) for one in part) for part in parts]
    return [f"{cluster.id} --constraint {_in_quotes(test)}" for test in tests]


def _by_number(first: int, stop: int) -> str:
    return f"ProcId == {first}" if stop == first + 1 else f"ProcId >= {first} && ProcId < {stop}"


def _by_hold(jobs: list[JobRecord], others: list[JobRecord]) -> str:
    """Empty if neither their codes nor a few reasons tell them from the others."""
    codes, reasons = {job.hold_code or (0, 0) for job in jobs}, {job.reason or "" for job in jobs}
    if len(codes) <= _FEW and codes.isdisjoint(job.hold_code or (0, 0) for job in others):
        tests = (f"HoldReasonCode == {c} && HoldReasonSubCode == {s}" for c, s in sorted(codes))
        return " || ".join(tests)
    is_plain = all(reason.isprintable() and "\\" not in reason for reason in reasons)
    if is_plain and len(reasons) <= _FEW and reasons.isdisjoint(job.reason for job in others):
        return " || ".join(f"HoldReason =?= {classad.quote(one)}" for one in sorted(reasons))
    return ""


def _in_quotes(test: str) -> str:
    """Double quotes work in Windows' shells too, but leave a user's text open to expansion."""
    return f'"{test}"' if re.fullmatch(r"[\w =<>&|()-]+", test) else shlex.quote(test)
