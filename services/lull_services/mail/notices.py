"""Which facts are worth a mail, and to whom."""

import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import zip_longest

from msgspec import Struct

from lull_events.model import ads, facts, ids, outcomes
from lull_events.model.access import Principal
from lull_events.model.job_status import ending
from lull_events.model.reason_codes import HELD_BY_USER
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats import classad, errors, mail, words
from lull_formats.errors import InputError
from lull_formats.submit import HOLD_CODE
from lull_services.state.apply import Change, Step
from lull_services.state.notification import MAILED_OUTCOMES, Outcome, asks_for_mail

_MAX_EMAIL_ATTRIBUTES = 20
_LONGEST_VALUE = 1000
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Notice(Struct, frozen=True, omit_defaults=True):
    """What a mail says about one job. It is stored, and all of its text is printable."""

    job: str
    attempt: int
    outcome: Outcome
    what: str  # such as "failed with exit code 3"; a digest groups by it
    name: str
    details: list[tuple[str, str]]
    stderr: str = ""


def notices_of(steps: Sequence[Step]) -> Iterator[tuple[Step, Notice]]:
    for step, following in zip_longest(steps, steps[1:]):
        if not (step.changes and (cluster := step.cluster) and asks_for_mail(cluster)):
            continue
        for change in step.each_change():
            job = change.after
            wanted = MAILED_OUTCOMES.get(cluster.number("JobNotification", job.proc), ())
            found = _outcome_of(cluster, step, change)
            if not found or found[0] not in wanted:
                continue
            outcome, what, reason = found
            if outcome in ("retried", "evicted") and _is_hold_of(following, job):
                continue  # the hold that follows gets the mail
            name, details = _described(cluster, job, reason)
            yield step, Notice(job.id, job.attempts, outcome, what, name, details)


def recipients_of(cluster: ClusterRecord, job: str, domain: str) -> list[str]:
    try:
        named = mail.addresses_in(cluster.string("NotifyUser", ids.split_id(job)[1]))
    except InputError:  # in a log from before addresses were checked
        named = []
    addresses = filter(mail.is_address, named or [cluster.owner])
    return list(dict.fromkeys(mail.with_domain(address, domain) for address in addresses))


def printable(text: str) -> str:
    """Reduce text to one line without escape codes or control characters."""
    return errors.printable(_ESCAPE_CODE.sub("", text))


def _outcome_of(
    cluster: ClusterRecord, step: Step, change: Change
) -> tuple[Outcome, str, str] | None:
    """Return the outcome, its wording and its reason, or None if there is nothing to report."""
    fact, job = step.logged.fact, change.after
    sender = Principal.parse(step.logged.by or "")
    by_its_user = sender is not None and sender.role != "desktop" and sender.name == cluster.owner
    match fact:
        case facts.JobCompleted() | facts.JobsSkipped():
            code, number = fact.exit_code, fact.signal
            if outcomes.outcome_of(cluster, job) == "succeeded":
                return "succeeded", f"completed with exit code {code or 0}", ""
            return "failed", f"failed with {ending(code, number)}", ""
        case facts.WorkflowEnded(exit_code=code) if job.fate == "completed":
            if outcomes.outcome_of(cluster, job) == "failed":
                return "failed", f"failed with exit code {code}", fact.reason
            return "succeeded", "completed with exit code 0", fact.reason
        case facts.JobsRemoved():
            return "withdrawn" if by_its_user else "removed", "removed", fact.reason
        case facts.JobsHeld(code=hold) if hold in (HELD_BY_USER, HOLD_CODE):
            return None if by_its_user else ("held", "held", fact.reason)
        case facts.JobExited(exit_code=code, signal=number):
            return "retried", f"to run again after {ending(code, number)}", fact.reason
        case facts.JobPreempted() if job.fate == "queued":
            return "evicted", "evicted", fact.reason
    # Report a policy's hold only after the job has stopped, when its stderr is known.
    if job.hold_code and job.hold_code[0] not in (HELD_BY_USER, HOLD_CODE) and not job.attempt:
        return "held", "held", job.reason or ""
    return None


def _is_hold_of(step: Step | None, job: JobRecord) -> bool:
    match step:
        case Step(facts.Logged(fact=facts.JobsHeld(code=code)), _, [only]):
            return only.after.id == job.id and code != HELD_BY_USER
    return False


def _described(
    cluster: ClusterRecord, job: JobRecord, reason: str
) -> tuple[str, list[tuple[str, str]]]:
    ad = {name.lower(): text for name, text in ads.job_ad(cluster, job).items()}

    def text(name: str) -> str:
        return classad.string_in(ad.get(name))

    old_arguments = "" if "arguments" in ad else text("args")
    details = [
        ("Reason", reason),
        ("Batch", text("jobbatchname")),
        ("User", cluster.owner),
        ("Command", _as_typed(text("cmd"), text("arguments"), old_arguments)),
        ("Folder", text("iwd")),
        ("Machine", text("remotehost") or text("lastremotehost")),
        ("Run time", str(timedelta(seconds=job.occupied_ms // 1000)) if job.last_place else ""),
        ("Error file", "" if text("err") == "/dev/null" else text("err")),
    ]
    extra = text("emailattributes").replace(",", " ").split()[:_MAX_EMAIL_ATTRIBUTES]
    details += [(name, ad.get(name.lower(), "undefined")) for name in extra]
    name = text("jobbatchname") or text("cmd").rpartition("/")[2]
    return _short(name, 60), [(_short(k, 60), _short(v, _LONGEST_VALUE)) for k, v in details if v]


def _as_typed(program: str, new_arguments: str, old_arguments: str) -> str:
    try:
        arguments = words.split_new(new_arguments) or words.split_old(old_arguments)
    except InputError:  # the job is held for these arguments
        return f"{program} {new_arguments}"
    return shlex.join([program, *arguments])


def _short(text: str, limit: int) -> str:
    return printable(text[:limit]) + ("..." if len(text) > limit else "")
