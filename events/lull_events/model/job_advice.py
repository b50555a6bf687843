"""What a user can do about a job that is held or has failed. Each command works as printed."""

import shlex
from typing import NamedTuple

from msgspec import Struct

from lull_events.model import job_status, job_targets
from lull_events.model.job_targets import Jobs
from lull_events.model.memory import with_headroom
from lull_events.model.reason_codes import OVER_DISK, OVER_MEMORY, Code
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import FILE, LIMITS, PARENT, hold_reason
from lull_formats.dag.graph import Limits
from lull_formats.paths import NOWHERE, name_of

_SHELL_SIGNALS_FROM = 128
_MANY = 1000
_MOST_AMOUNTS = 4  # that a group's jobs are given. With more, all get the largest
_MEANINGS = {
    "SIGSEGV": "the program used memory that is not its own",
    "SIGBUS": "the program used memory that is gone, such as the end of a file that has shrunk",
    "SIGABRT": "the program stopped itself, usually after printing why",
    "SIGILL": "the program used an instruction that this machine's CPU lacks",
    "SIGFPE": "the program divided a whole number by zero",
    "SIGPIPE": "the program wrote to a pipe or a connection that was closed",
    "SIGKILL": "something killed the program, as the kernel does when memory runs out",
    "SIGXCPU": "the program reached its limit of CPU time",
    "SIGXFSZ": "the program wrote a file beyond its limit of size",
}
_SHELL_CODES = {126: "a program could not be run", 127: "a program was not found"}
_DURATIONS = {
    Code.JobDurationExceeded.value: ("AllowedJobDuration", "allowed_job_duration"),
    Code.JobExecuteExceeded.value: ("AllowedExecuteDuration", "allowed_execute_duration"),
}


class Advice(Struct, frozen=True):
    text: str
    command: str = ""

    def __str__(self) -> str:
        return f"{self.text}: {self.command}" if self.command else f"{self.text}."


def advice_for(cluster: ClusterRecord, job: JobRecord) -> list[Advice]:
    match job_status.state_of(cluster, job):
        case "held":
            return for_held(cluster, [(job, 1)], [(job, 1)])
        case "failed" | "removed" if job.nodes and job.is_over:
            return [_resumption(cluster, job)]
        case "failed" if job.starts:
            return [*_meaning(job), *_output(cluster, job)]
    return []


def given_memory_mb(cluster: ClusterRecord, job: JobRecord) -> int | None:
    """What its latest attempt was given. Before any, what it requests, if that is a number."""
    attempt = job.attempt or job.stats.last_attempt
    return attempt.memory_mb if attempt else cluster.number("RequestMemory", job.proc)


def more_memory_mb(cluster: ClusterRecord, job: JobRecord) -> int:
    """A request to try next. A job that was stopped at its limit does not show what it needs."""
    return max(
        2 * (given_memory_mb(cluster, job) or 0),
        cluster.number("RequestMemory", job.proc) or 0,  # which may have been raised since
        with_headroom(max(job.usage.peak_memory_kb // 1024, 1)),
    )


class _Raise(NamedTuple):
    what: str
    change: str  # with {} for the amount
    amount: int


def for_held(cluster: ClusterRecord, jobs: Jobs, held: Jobs) -> list[Advice]:
    """For jobs that are held for one cause. The commands leave the rest of `held` alone."""
    job, size = jobs[0][0], sum(count for _, count in jobs)
    it, its = ("it", "its") if size == 1 else ("them", "their")

    def commands(text: str, command: str, some: Jobs, change: str = "") -> list[Advice]:
        # A release passes over jobs that are not held, and a constraint on so many is slow.
        is_all = command == "release" and _MANY < size == sum(count for _, count in held)
        named = [str(cluster.id)] if is_all else job_targets.naming(cluster, some, held)
        return [Advice(text, f"lull {command} {one} {change}".rstrip()) for one in named]

    if (workflow := cluster.number(PARENT, job.proc)) and job.reason == hold_reason(workflow):
        return [Advice(f"Let {its} workflow go on", f"lull release {workflow}")]
    if raises := _raises(cluster, jobs):
        edits = []
        for (what, change, amount), some in raises.items():
            count = sum(count for _, count in some)
            whom = it if len(some) == len(jobs) else f"{count:,} of them"
            edits += commands(f"Give {whom} more {what}", "edit", some, change.format(amount))
        return edits + commands(f"Then let {it} run", "release", jobs)
    match job.hold_code and job.hold_code[0]:
        case Code.UserRequest | Code.SubmittedOnHold:
            text = f"Let {it} run"
        case Code.JobPolicy | Code.SystemPolicy:
            text = f"Let {it} run, unless the rule that held {it} still applies"
        case _:
            text = f"Put right what the reason names, and then let {it} run"
    return commands(text, "release", jobs)


def _raises(cluster: ClusterRecord, jobs: Jobs) -> dict[_Raise, Jobs]:
    needs = [(need, one) for one in jobs if (need := _raise_for(cluster, one[0]))]
    distinct = sorted({need for need, _ in needs})
    largest = {need.change: need for need in distinct if len(distinct) > _MOST_AMOUNTS}
    found: dict[_Raise, Jobs] = {}
    for need, one in needs:
        found.setdefault(largest.get(need.change, need), []).append(one)
    return found


def _raise_for(cluster: ClusterRecord, job: JobRecord) -> _Raise | None:
    if job.hold_code == OVER_MEMORY:
        return _Raise("memory", "request_memory={}MB", more_memory_mb(cluster, job))
    if job.hold_code == OVER_DISK:
        last, asked_kb = job.stats.last_attempt, cluster.number("RequestDisk", job.proc) or 0
        needed_mb = 2 * max(job.usage.peak_disk_kb, last.disk_kb if last else 0, 1024) // 1024
        return _Raise("disk", "request_disk={}MB", max(needed_mb, -(-asked_kb // 1024)))
    attribute, command = _DURATIONS.get(job.hold_code[0] if job.hold_code else 0, ("", ""))
    if attribute and (allowed_s := cluster.number(attribute, job.proc)):
        return _Raise("time", f"{command}={{}}", 2 * allowed_s)
    return None


def _resumption(cluster: ClusterRecord, job: JobRecord) -> Advice:
    if parent := cluster.number(PARENT, 0):
        return Advice("It resumes with the workflow that it is a node of", f"lull why {parent}")
    file, folder = cluster.string(FILE, 0), cluster.string("Iwd", 0)
    quoted = shlex.quote if file.startswith("/") else '"{}"'.format  # or else it is on Windows
    command = f"lull submit {quoted(file)}"
    for limit, attribute in LIMITS.items():
        if (most := cluster.number(attribute, 0)) not in (None, getattr(Limits(), limit)):
            command += f" -max{limit} {most}"
    # The file's relative paths start from the folder in which it was submitted.
    if file.removesuffix(name_of(file))[:-1] == folder:
        command += " -usedagdir"
    else:
        command = f"(cd {quoted(folder)} && {command})"
    if "rescue file" in (job.reason or ""):  # which says that none was written
        return Advice("Submit it again", command)
    return Advice("Submit it again to resume from its rescue file, with what is not done", command)


def _meaning(job: JobRecord) -> list[Advice]:
    if job.signal:
        meaning = _MEANINGS.get(name := job_status.signal_name(job.signal))
        return [Advice(f"{name} usually means that {meaning}")] if meaning else []
    code = job.exit_code or 0
    name = job_status.signal_name(code - _SHELL_SIGNALS_FROM)
    meaning = f"{name} ended a program" if name else _SHELL_CODES.get(code)
    return [Advice(f"From a shell, exit code {code} means that {meaning}")] if meaning else []


def _output(cluster: ClusterRecord, job: JobRecord) -> list[Advice]:
    if any(cluster.string(name, job.proc) not in ("", NOWHERE) for name in ("Out", "Err")):
        return [Advice("See what it printed", f"lull logs --both {job.id}")]
    return [Advice("It kept no output. Add 'output = FILE' and 'error = FILE' to its submit file")]
