"""What a user can do about a job that is held or has failed. Each command works as printed."""

from msgspec import Struct

from lull_events.model import job_status
from lull_events.model.memory import with_headroom
from lull_events.model.reason_codes import OVER_DISK, OVER_MEMORY, Code
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import PARENT, hold_reason
from lull_formats.paths import NOWHERE

_SHELL_SIGNALS_FROM = 128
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
            return _for_held(cluster, job)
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
        with_headroom(max(job.usage.peak_memory_kb // 1024, 1)),
    )


def _for_held(cluster: ClusterRecord, job: JobRecord) -> list[Advice]:
    def edit(text: str, change: str) -> list[Advice]:
        return [Advice(text, f"lull edit {job.id} {change}"), Advice("Then let it run", release)]

    release, code = f"lull release {job.id}", job.hold_code or (Code.Unspecified.value, 0)
    if (workflow := cluster.number(PARENT, job.proc)) and job.reason == hold_reason(workflow):
        return [Advice("Let its workflow go on", f"lull release {workflow}")]
    if code == OVER_MEMORY:
        return edit("Give it more memory", f"request_memory={more_memory_mb(cluster, job)}MB")
    if code == OVER_DISK:
        last = job.stats.last_attempt
        needed_mb = 2 * max(job.usage.peak_disk_kb, last.disk_kb if last else 0, 1024) // 1024
        return edit("Give it more disk", f"request_disk={needed_mb}MB")
    attribute, command = _DURATIONS.get(code[0], ("", ""))
    if attribute and (allowed_s := cluster.number(attribute, job.proc)):
        return edit("Give it more time", f"{command}={2 * allowed_s}")
    match code[0]:
        case Code.UserRequest | Code.SubmittedOnHold:
            return [Advice("Let it run", release)]
        case Code.JobPolicy | Code.SystemPolicy:
            return [Advice("Let it run, unless the rule that held it still applies", release)]
    return [Advice("Put right what the reason names, and then let it run", release)]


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
