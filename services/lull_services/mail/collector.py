"""The projection that puts notices into the outbox. `lull replay` skips it, to resend nothing."""

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from lull_events.model import keys
from lull_events.model.records import PoolState
from lull_events.store.connection import Connection
from lull_services.mail.notices import notices_of, recipients_of
from lull_services.mail.outbox import Addressed, Outbox
from lull_services.state.apply import Step
from lull_services.state.notification import asks_for_mail

_START_S = 60  # a new outbox mails facts up to this old, since the scheduler may start first
_KEYS_PER_CALL = 1000


class Collector:
    name = "mail"
    gather_s = 0.1

    def __init__(
        self, path: Path, domain: str, configured_s: float, on_notices: Callable[[], None]
    ) -> None:
        """`configured_s` is when the settings were written."""
        self._path = path
        self._domain = domain
        self._configured_s = configured_s
        self._on_notices = on_notices

    @cached_property
    def _outbox(self) -> Outbox:
        # A power cut may lose the last notices with their position, so they are collected again.
        return Outbox(self._path, syncs=False)

    def stored_position(self, connection: Connection) -> int | None:
        progress = self._outbox.progress()
        return progress.position if progress else None

    def clear(self, connection: Connection) -> None:
        """Start at position 0, but send no mail about old facts."""
        self._outbox.begin(since_s=max(self._configured_s, time.time() - _START_S))

    def select(self, state: PoolState, steps: list[Step]) -> set[int]:
        """The clusters that want mail and have nothing left to run."""
        clusters = {s.cluster.id for s in steps if s.cluster and asks_for_mail(s.cluster)}
        return {cluster for cluster in clusters if _has_ended(state, cluster)}

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: set[int]
    ) -> None:
        progress = self._outbox.progress()
        since_ms = progress.since_s * 1000 if progress else 0
        steps = [
            step
            for step in steps
            if step.cluster and step.logged.at_ms >= since_ms and asks_for_mail(step.cluster)
        ]
        notices = list(notices_of(steps))
        wanted = [keys.stderr(notice.job, notice.attempt) for _, notice in notices]
        tails = [tail for part in _chunks(wanted) for tail in connection.call("MGET", *part)]
        addressed = (
            Addressed(
                recipient,
                step.cluster.id,
                step.logged.at_ms / 1000,
                replace(notice, stderr=(tail or b"").decode()),
            )
            for (step, notice), tail in zip(notices, tails, strict=True)
            if step.cluster
            for recipient in recipients_of(step.cluster, notice.job, self._domain)
        )
        ended = selected & {step.cluster.id for step in steps if step.cluster}
        self._outbox.add(addressed, ended, position)
        if notices:
            self._on_notices()
        for part in _chunks(_obsolete_stderr_keys(steps)):
            connection.call("DEL", *part)


def _has_ended(state: PoolState, cluster: int) -> bool:
    groups = state.groups_of(cluster)
    return all(job.fate != "queued" and job.attempt is None for job, _ in groups)


def _obsolete_stderr_keys(steps: list[Step]) -> list[str]:
    """List the keys of stderr tails whose job has stopped, or has begun another attempt."""
    return [
        keys.stderr(before.id, before.attempts)
        for step in steps
        for before, after in step.changes
        if before.attempts
        and (after.attempts > before.attempts or (after.fate != "queued" and not after.attempt))
    ]


def _chunks(names: list[str]) -> list[list[str]]:
    return [names[start : start + _KEYS_PER_CALL] for start in range(0, len(names), _KEYS_PER_CALL)]
