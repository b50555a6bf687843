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
    *flags.QUEUE,
    flags.CONSTRAINT,
    Flag("all", "All of your jobs; for an administrator, everybody's"),
    Flag("reason", "Why, for the job log", ("text",)),
    Flag("totals", "Also print how many jobs were changed"),
)
_OWN_FLAGS = {
    "remove": (
        Flag("forcex", "Also accept jobs that are already removed. They go once they have stopped"),
        Flag("held", "Only those that are held", shortest=3),
        Flag("hold", "The same as -held", shortest=3),
        Flag("transfer", "Accepted; what a job has printed always returns", shortest=2),
    ),
    "hold": (Flag("subcode", "Accepted; HoldReasonSubCode stays 0", ("num",)),),
    "vacate": (Flag("fast", "Accepted; the job has its usual time to stop"),),
}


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
    known = (*FLAGS, *_OWN_FLAGS.get(action.verb, ()))
    flags.run(synopsis, known, partial(_act, action, flags.usage(synopsis, known)))


def _act(action: _Action, usage: str, line: CommandLine) -> int:
    if not (line.words or line.constraint or line.has("all", "held", "hold")):
        print("You did not specify any jobs", usage, sep="\n", file=sys.stderr)
        return 1
    session, status, changed = line.session(), 0, 0
    for flag in _OWN_FLAGS.get(action.verb, ()):
        if flag.name in ("subcode", "fast") and line.has(flag.name):
            session.notify(f"-{flag.name} has no effect: {flag.help.removeprefix('Accepted; ')}.")
    for selection, job, group in _selections(line):
        if line.has("held", "hold"):
            held = f"JobStatus == 5 && ({selection.constraint or 'true'})"
            selection = selection._replace(constraint=held)
        try:
            changed += change(
                session, action.request, selection, line.value("reason") or f"via {action.command}"
            )
            print(f"Job {job} {action.done}" if job else f"All jobs{group} have been {action.done}")
        except Refused as refusal:
            if line.has("forcex") and refusal.problem == "wrong_state":
                print(f"Job {job} {action.done}" if job else f"All jobs{group} are {action.done}")
                session.notify("a removed job goes when it has stopped, or its lease has ended.")
                continue
            status = 1
            if refusal.problem not in ("not_found", "wrong_state"):
                complaint = f"Error: {refusal}"
            elif job:
                why = "not found" if refusal.problem == "not_found" else action.wrong_state
                if action.verb == "hold" and str(refusal).endswith("completed."):
                    why = "already completed"
                complaint = f"Job {job} {why}"
            else:
                complaint = f"Couldn't find/{action.verb} all jobs{group}"
            print(f"\n{complaint}", file=sys.stderr)
    if line.has("totals"):
        print(f"{changed} job(s) {action.done}")
    return status


def _selections(line: CommandLine) -> Iterator[tuple[Selection, str, str]]:
    """Each is reported by itself: as one job, or as a group in these words."""
    constraint = line.constraint
    if constraint:
        yield Selection.of(line.words, constraint), "", f" matching constraint ({constraint})"
    elif line.has("all") or not line.words:
        yield Selection(), "", ""
    for word in () if constraint or line.has("all") else line.words:
        if not is_target(word):
            yield Selection.of([word]), "", f' of user "{word}"'
        else:
            yield Selection.of([word]), word if "." in word else "", f" in cluster {word}"
