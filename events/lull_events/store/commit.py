"""The scheduler's side of Redis: the inboxes, their notifications, and the fenced append."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from lull_events.model import facts, keys
from lull_events.model.access import Principal, Token
from lull_events.model.facts import JobsSubmitted, Logged, WorkflowBegan
from lull_events.model.home_calls import HomeCall
from lull_events.model.measures import Sample
from lull_events.model.records import JobRecord
from lull_events.model.workflows import HomeMessage
from lull_events.store import feed
from lull_events.store.connection import Connection, Script, count_fitting, xread
from lull_events.store.feed import Answer
from lull_formats.dag.graph import Graph
from lull_formats.errors import LullError
from lull_formats.table import Table

ANSWERS_KEPT_S = 24 * 3600
STDERR_KEPT_S = 24 * 3600
HOME_MESSAGE_KEPT_S = 10
HOME_BYTES_PER_BATCH = 16 * 2**20  # the rest counts as lost, and is sent again
ENTRIES_PER_INBOX = 200  # in one batch, so that one busy sender delays the others only so much
MAX_BATCH_BYTES = 60 * 2**20  # Redis hangs up on an argument of over 64 MB

APPEND_KEYS = (
    keys.LOG,
    keys.HEAD,
    keys.ENVIRONMENTS,
    keys.SAMPLES,
    keys.EXACT_SAMPLES,
    keys.ERASURE,
    keys.STAGED,
)
_NOTIFICATIONS = "__keyspace@0__:"


class Fenced(LullError):
    """Somebody else has written to the log, so this scheduler's state is out of date."""


class BatchTooLarge(LullError):
    """The batch exceeds Redis's limit, and nothing of it was committed."""


class InboxEntry(NamedTuple):
    sender: Principal
    id: bytes
    fields: list[bytes]


class Appended(NamedTuple):
    logged: Logged
    owner: str | None = None  # the user whose feed gets it
    final_record: JobRecord | None = None


class Batch(Struct):
    """Everything that is committed together."""

    expected: int  # the log's position before it
    facts: list[Appended] = field(default_factory=list)
    answers: list[tuple[Principal, Answer]] = field(default_factory=list)
    environments: dict[int, Table | None] = field(default_factory=dict)  # None deletes
    samples: dict[str, Sample] = field(default_factory=dict)
    exact_samples: dict[str, Sample] = field(default_factory=dict)  # that members may not read
    stderr: dict[tuple[str, int], str] = field(default_factory=dict)  # by job and attempt
    home_messages: list[tuple[str, HomeMessage | HomeCall]] = field(default_factory=list)  # by key


class _ScriptArgument(Struct):
    """A batch in the form that append.lua takes."""

    expected: int
    version: str
    facts: list[str]
    environments: dict[str, str]
    answers: dict[str, str]
    consumed: dict[str, list[str]]
    feeds: list[tuple[str, ...]]
    orders: list[tuple[str, str]]
    samples: dict[str, str]
    exact_samples: dict[str, str]
    stderr: dict[str, str]
    home_messages: list[tuple[str, str]]
    home_message_kept_s: int = HOME_MESSAGE_KEPT_S
    feed_length: int = feed.LENGTH
    answers_kept_s: int = ANSWERS_KEPT_S
    stderr_kept_s: int = STDERR_KEPT_S


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Store:
    """The scheduler's connections to Redis. After any failure, make a new one and recover."""

    def __init__(self, token: Token) -> None:
        self.connection = Connection(token, timeout_s=30)
        self._notifications = Connection(token)
        self._append = Script("append")

    def close(self) -> None:
        self.connection.close()
        self._notifications.close()

    def listen(self) -> None:
        """Subscribes to Redis's keyspace notifications for the inboxes. No sender can forge one."""
        self._notifications.pipeline(
            [
                ("SUBSCRIBE", keys.SCHEDULER_CHANNEL),
                ("PSUBSCRIBE", f"{_NOTIFICATIONS}{keys.INBOXES}*"),
            ]
        )

    def wait_for_senders(self, timeout_s: float) -> set[Principal]:
        """Returns the senders who have written to their inbox, waiting up to `timeout_s`."""
        names = {
            message[2].decode(errors="replace").removeprefix(_NOTIFICATIONS + keys.INBOXES)
            for message in self._notifications.pushed(timeout_s)
            if message[-1] == b"xadd"
        }
        return {principal for name in names if (principal := Principal.parse(name))}

    def principals(self) -> set[Principal]:
        names = [name.decode(errors="replace") for name in self.connection.call("ACL", "USERS")]
        return {principal for name in names if (principal := Principal.parse(name))}

    def read_inboxes(self, senders: Collection[Principal]) -> list[InboxEntry]:
        by_key = {sender.inbox: sender for sender in senders}
        if not by_key:
            return []
        reply = self.connection.call(*xread(dict.fromkeys(by_key, 0), ENTRIES_PER_INBOX))
        return [
            InboxEntry(by_key[key.decode()], entry_id, fields)
            for key, entries in reply or ()
            for entry_id, fields in entries
        ]

    def answers_given(
        self, asked: Sequence[tuple[Principal, str]]
    ) -> dict[tuple[Principal, str], Answer]:
        if not asked:
            return {}
        stored = self.connection.call("MGET", *(keys.answer(str(who), key) for who, key in asked))
        return {
            sender_and_key: msgspec.json.decode(answer, type=Answer)
            for sender_and_key, answer in zip(asked, stored, strict=True)
            if answer
        }

    def environments(self) -> dict[int, Table]:
        flat = self.connection.call("HGETALL", keys.ENVIRONMENTS)
        return {
            int(cluster): msgspec.json.decode(table, type=Table)
            for cluster, table in zip(flat[::2], flat[1::2], strict=True)
        }

    def commit(
        self, batch: Batch, consumed: Sequence[InboxEntry], messages: Sequence[tuple[str, str]]
    ) -> None:
        """Commits the batch atomically. `messages` are pairs of a desktop and a Celery message."""
        home_messages = [(key, _json(item)) for key, item in batch.home_messages]
        plan = _ScriptArgument(
            expected=batch.expected,
            version=facts.VERSION.decode(),
            facts=[_json(appended.logged) for appended in batch.facts],
            environments={
                str(cluster): _json(table) if table else ""
                for cluster, table in batch.environments.items()
            },
            # Refusals and questions change nothing, so a repeated one is simply judged again.
            answers={
                keys.answer(str(sender), answer.key): _json(answer)
                for sender, answer in batch.answers
                if answer.ok and answer.key and not answer.report
            },
            consumed={},
            # Answers go first, so that a client reads a request's facts after its answer.
            feeds=[(sender.feed, feed.ANSWER, _json(answer)) for sender, answer in batch.answers],
            orders=[(keys.orders(desktop), message) for desktop, message in messages],
            samples={desktop: _json(sample) for desktop, sample in batch.samples.items()},
            exact_samples={name: _json(sample) for name, sample in batch.exact_samples.items()},
            stderr={keys.stderr(*attempt): text for attempt, text in batch.stderr.items()},
            home_messages=home_messages[
                : count_fitting((len(text) for _, text in home_messages), HOME_BYTES_PER_BATCH)
            ],
        )
        for entry in consumed:
            plan.consumed.setdefault(entry.sender.inbox, []).append(entry.id.decode())
        plan.feeds += (
            _feed_entry(appended, appended.owner, text)
            for appended, text in zip(batch.facts, plan.facts, strict=True)
            if appended.owner
        )
        packed = msgspec.msgpack.encode(plan)
        if len(packed) > MAX_BATCH_BYTES:
            raise BatchTooLarge(f"a batch of {len(packed):,} bytes is more than Redis takes.")
        if not self._store(packed):
            raise Fenced(f"the log is no longer at position {batch.expected}.")

    def finish_last_batch(self) -> None:
        """Completes what an earlier scheduler has begun. One script leaves nothing half done."""

    def _store(self, packed: bytes) -> bool:
        return bool(self._append.run(self.connection, APPEND_KEYS, packed))


def _feed_entry(appended: Appended, owner: str, text: str) -> tuple[str, ...]:
    logged, _, final_record = appended
    if isinstance(logged.fact, JobsSubmitted):  # drop what may be megabytes
        ads = Table(logged.fact.ads.count)
        brief = msgspec.structs.replace(logged.fact, ads=ads, description="")
        text = _json(msgspec.structs.replace(logged, fact=brief))
    elif isinstance(logged.fact, WorkflowBegan):
        began = WorkflowBegan(logged.fact.cluster, Graph([], [], []))
        text = _json(msgspec.structs.replace(logged, fact=began))
    final = (feed.FINAL_RECORD, _json(final_record)) if final_record else ()
    return (Principal("user", owner).feed, feed.FACT, text, *final)
