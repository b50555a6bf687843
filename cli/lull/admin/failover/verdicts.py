"""What the machines' answers mean for an administrator, and what to do. There is no I/O here."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from lull_services.storage.standby.rules import Record, Standing

_ONE_SERVER = "see 'Go on with one server' in docs/failover.md"


class Survey(NamedTuple):
    record: Record  # the latest that any machine holds
    answering: set[str]
    is_serving: bool  # the record's active server lets clients in

    @property
    def is_ready(self) -> bool:
        hosts = {self.record.active, self.record.standby, self.record.witness}
        return self.is_serving and self.record.in_sync and self.answering >= hosts


def status(survey: Survey) -> str:
    record = survey.record
    if not survey.is_serving:
        return f"The pool is stopped: {_outage(record, survey.answering)}"
    if not (record.standby and record.witness):
        return "No server can take over yet. Add the rest with 'lull server invite'."
    if not record.in_sync:
        return "The standby is behind, and cannot take over until it has caught up."
    if survey.is_ready:
        return "The standby is in sync, and can take over."
    return "The standby is in sync, but the pool would not survive another loss."


def _outage(record: Record, answering: Collection[str]) -> str:
    active, others = record.active, [host for host in (record.standby, record.witness) if host]
    silent = [host for host in others if host not in answering]
    if active in answering:
        if record.in_sync and silent == others:
            cause = f"{active} stays closed until {' or '.join(others)} answers"
            return f"{cause}. Start either. If both are lost, {_ONE_SERVER}."
        return f"{active} runs, but has not opened. Its logs/guard.log says why."
    if not record.in_sync:
        cause = f"{active} does not answer, and no standby has all that it acknowledged"
        return f"{cause}. Start {active}. If it is lost for good, restore a backup."
    if not silent:
        return f"{active} does not answer. {record.standby} should take over within 30 seconds."
    cause = f"{active} does not answer, and a takeover needs {' and '.join(silent)}"
    return f"{cause}. Start what is down. If that is lost, {_ONE_SERVER}."


def claim(own: Standing) -> Record | None:
    """The record that bars the other server from going on, or None if it is barred already."""
    if own.is_active:
        return own.record.alone() if own.waits else None
    return own.record.taken_over()


def unconfirmed(own: Standing) -> str:
    record = own.record
    other = record.standby if own.is_active else record.active
    return (
        f"{other} may have gone on without this server, and only the witness can rule that out. "
        f"Start {record.witness}, and run this again. If it is lost for good, add --force."
    )


def outdated(kind: str, invited: Standing, held: Iterable[Record]) -> str | None:
    """Why an invitation no longer fits the records that the servers hold."""
    latest = max([invited.record, *held], key=lambda record: record.version)
    if latest.active != invited.record.active:
        return f"{latest.active} has taken over since this invitation was made"
    if (host := latest.standby if kind == "standby" else latest.witness) != invited.me:
        return f"{host} has been invited as the {kind} since this invitation was made"
    # No invitation's record is in sync, and none becomes so without the invited machine.
    return "this invitation has been used" if latest.in_sync else None
