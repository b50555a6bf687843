"""What jobs are found and grouped by. The queue's jobs and the history's share these rules."""

from collections.abc import Iterator

from lull_events.model import job_command
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import NODE
from lull_formats import paths

_NAMED_BY = ("JobBatchName", "Cmd", NODE)
_LONGEST_NAME = 200  # what the pages show of it
_MOST_SCRIPTS = 10_000  # of one cluster, since each takes a row of the history's index


def name_of(cluster: ClusterRecord, proc: int) -> str:
    return next(filter(None, _names(cluster, proc, job_command.script_of(cluster, proc))), "")


def _names(cluster: ClusterRecord, proc: int, script: str) -> tuple[str, str, str]:
    batch, program, node = (cluster.string(name, proc) for name in _NAMED_BY)
    return batch, script or paths.name_of(program), node


def named_by(cluster: ClusterRecord) -> tuple[str, ...]:
    """The attributes in which jobs differ if `names_of` tells them apart."""
    has_scripts = cluster.ads.count <= _MOST_SCRIPTS and job_command.may_run_a_shell(cluster)
    return (*_NAMED_BY, "Arguments", "Args") if has_scripts else _NAMED_BY


def _shared_script(cluster: ClusterRecord) -> str:
    """The words that the first and the last job's shell lines have in common."""
    first, last = (job_command.script_of(cluster, n).split() for n in (0, cluster.ads.count - 1))
    return " ".join(filter({*last}.__contains__, first))


def storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def names_of(cluster: ClusterRecord, first: int, count: int) -> Iterator[tuple[str, int, int]]:
    """Splits neighbouring jobs by their names. Yields the text to search, a proc and a count."""
    proc, stop, attributes = first, first + count, named_by(cluster)
    shared = _shared_script(cluster) if cluster.ads.count > _MOST_SCRIPTS else None
    while proc < stop:
        end = stop if count == 1 else min(cluster.ads.changes_at(attributes, proc), stop)
        script = job_command.script_of(cluster, proc) if shared is None else shared
        text = "\n".join(name[:_LONGEST_NAME] for name in _names(cluster, proc, script) if name)
        yield storable(text).casefold(), proc, end - proc
        proc = end


def place_of(job: JobRecord) -> tuple[str, int]:
    """The machine and slot that a job is on, or on which it ended or came to be held."""
    if job.attempt:
        return job.attempt.machine, job.attempt.slot
    if job.fate == "queued":
        return "", 0
    last = job.stats.last_attempt
    return (last.machine, last.slot) if last else job.last_place or ("", 0)
