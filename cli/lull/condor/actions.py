"""condor_rm, condor_hold, condor_release and condor_vacate_job"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from lull.changing import JobsRequest, change
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag
from lull.selection import Selection, is_target
from lull.session import Refused
from lull_events import requests

FLAGS = (
    flags.POOL,
    flags.CONSTRAINT,
    Flag("all", "All of your jobs; for an administrator, everybody's"),
    Flag("reason", "Why, for the job log", ("text",)),
    Flag("forcex", "Accepted; a removed job goes when it has stopped, or its lease has ended"),
)


class _Action(NamedTuple):
    command: str
    request: JobsRequest
    verb: str
    done: str
    wrong_state: str


def remove() -> None:
    done = "marked for removal"
    _main(_Action("condor_rm", requests.Remove, "remove", done, f"already {done}"))


def hold() -> None:
    _main(_Action("condor_hold", requests.Hold, "hold", "held", "already held"))


def release() -> None:
    wrong_state = "not held to be released"
    _main(_Action("condor_release", requests.Release, "release", "released", wrong_state))


def vacate() -> None:
    wrong_state = "not running to be vacated"
    _main(_Action("condor_vacate_job", requests.Preempt, "vacate", "vacated", wrong_state))


def _main(action: _Action) -> None:
    synopsis = f"{action.command} [options] [cluster | cluster.proc | owner] ..."
    flags.run(synopsis, FLAGS, partial(_act, action, synopsis))


def _act(action: _Action, synopsis: str, line: CommandLine) -> int:
    if not (line.words or line.constraint or line.has("all")):
        print(
            "You did not specify any jobs", flags.usage(synopsis, FLAGS), sep="\n", file=sys.stderr
        )
        return 1
    session, status = line.session(), 0
    for selection, job, group in _selections(line):
        try:
            change(
                session, action.request, selection, line.value("reason") or f"via {action.command}"
            )
            print(f"Job {job} {action.done}" if job else f"All jobs{group} have been {action.done}")
        except Refused as refusal:
            status = 1
            if refusal.problem not in ("not_found", "wrong_state"):
                complaint = f"Error: {refusal}"
            elif job:
                why = "not found" if refusal.problem == "not_found" else action.wrong_state
                complaint = f"Job {job} {why}"
            else:
                complaint = f"Couldn't find/{action.verb} all jobs{group}"
            print(f"\n{complaint}", file=sys.stderr)
    return status


def _selections(line: CommandLine) -> Iterator[tuple[Selection, str, str]]:
    """Each is reported by itself: as one job, or as a group in these words."""
    constraint = line.constraint
    if constraint:
        yield Selection.of(line.words, constraint), "", f" matching constraint ({constraint})"
    elif line.has("all"):
        yield Selection(), "", ""
    for word in () if constraint or line.has("all") else line.words:
        if not is_target(word):
            yield Selection.of([word]), "", f' of user "{word}"'
        else:
            yield Selection.of([word]), word if "." in word else "", f" in cluster {word}"
