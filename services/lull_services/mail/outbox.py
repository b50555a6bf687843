"""Mail that has yet to be sent, and how far the log has been read for it.

A notice is stored together with the log's position, and a message together with the deletion of
its notices, so a crash neither loses nor doubles either. Each thread opens an Outbox of its own.
"""

import logging
import secrets
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from lull_services.mail.digest_timing import MEMORY_S, Pending, due_s
from lull_services.mail.messages import build_message
from lull_services.mail.notices import Notice
from lull_services.storage.sqlite import discard, is_intact

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS progress (position INTEGER NOT NULL, since_s REAL NOT NULL);
CREATE TABLE IF NOT EXISTS notices (
    recipient TEXT NOT NULL, cluster INTEGER NOT NULL, at_s REAL NOT NULL,
    has_ended INTEGER NOT NULL DEFAULT 0, notice BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS notices_by_recipient ON notices (recipient, at_s, has_ended);
CREATE INDEX IF NOT EXISTS notices_by_cluster ON notices (cluster, has_ended);
-- At most one letter per recipient. While it waits, further notices collect for one digest.
CREATE TABLE IF NOT EXISTS letters (
    recipient TEXT PRIMARY KEY, content BLOB NOT NULL,
    due_s REAL NOT NULL, deferrals INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS written (recipient TEXT NOT NULL, at_s REAL NOT NULL);
CREATE INDEX IF NOT EXISTS written_by_recipient ON written (recipient);
"""
_decode = msgspec.json.Decoder(Notice).decode

logger = logging.getLogger(__name__)


class Progress(NamedTuple):
    position: int
    since_s: float  # earlier facts bring no mail


class Addressed(NamedTuple):
    recipient: str
    cluster: int
    at_s: float
    notice: Notice


class QueuedMail(NamedTuple):
    recipient: str
    content: bytes
    deferrals: int


def discard_if_damaged(path: Path) -> None:
    """Delete a damaged outbox, which would otherwise block all later mail."""
    if path.exists() and not is_intact(path):
        logger.warning("%s is damaged, so the mail that waited in it is lost", path)
        discard(path)


class Outbox:
    def __init__(
        self, path: Path, syncs: bool = True, secure: Callable[[], None] = lambda: None
    ) -> None:
        """`secure` returns once a standby server has the outbox as it is now."""
        self.secure = secure
        path.touch(mode=0o600)  # it holds parts of users' files
        self._database = sqlite3.connect(path, timeout=30)
        synchronous = "FULL" if syncs else "NORMAL"
        self._database.executescript(f"{_SCHEMA} PRAGMA synchronous = {synchronous};")

    def close(self) -> None:
        self._database.close()

    def progress(self) -> Progress | None:
        row = self._database.execute("SELECT position, since_s FROM progress").fetchone()
        return Progress(*row) if row else None

    def begin(self, since_s: float) -> None:
        with self._database as database:
            database.execute("DELETE FROM progress")
            database.execute("INSERT INTO progress VALUES (0, ?)", (since_s,))

    def add(self, notices: Iterable[Addressed], ended: Iterable[int], position: int) -> None:
        """Store notices with the position. The `ended` clusters have nothing left to run."""
        with self._database as database:
            database.executemany(
                "INSERT INTO notices (recipient, cluster, at_s, notice) VALUES (?, ?, ?, ?)",
                ((*about, msgspec.json.encode(notice)) for *about, notice in notices),
            )
            database.executemany(
                "UPDATE notices SET has_ended = 1 WHERE cluster = ? AND has_ended = 0",
                ((cluster,) for cluster in ended),
            )
            database.execute("UPDATE progress SET position = ?", (position,))

    def is_empty(self) -> bool:
        query = "SELECT 1 FROM notices UNION ALL SELECT 1 FROM letters LIMIT 1"
        return self._database.execute(query).fetchone() is None

    def compose_due(self, sender: str, now_s: float) -> None:
        """Turn the notices of each recipient who is due into one message."""
        rows = self._database.execute("""
            SELECT recipient, min(at_s), max(at_s), max(has_ended) FROM notices
            WHERE recipient NOT IN (SELECT recipient FROM letters) GROUP BY recipient""")
        for pending in map(Pending._make, rows.fetchall()):
            query = "SELECT at_s FROM written WHERE recipient = ? AND at_s > ?"
            written = self._database.execute(query, (pending.recipient, now_s - MEMORY_S))
            if now_s >= due_s(pending, [at_s for (at_s,) in written]):
                self._compose(sender, pending.recipient, now_s)

    def _compose(self, sender: str, recipient: str, now_s: float) -> None:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")  # no notice may slip in before the deletion
            query = "SELECT notice FROM notices WHERE recipient = ? ORDER BY at_s, rowid"
            notices = (_decode(notice) for (notice,) in database.execute(query, (recipient,)))
            content = build_message(notices, sender, recipient, secrets.token_hex(16), now_s)
            database.execute("DELETE FROM notices WHERE recipient = ?", (recipient,))
            database.execute("INSERT INTO letters VALUES (?, ?, ?, 0)", (recipient, content, now_s))
            database.execute("DELETE FROM written WHERE at_s < ?", (now_s - MEMORY_S,))
            database.execute("INSERT INTO written VALUES (?, ?)", (recipient, now_s))

    def messages_due(self, now_s: float, limit: int) -> list[QueuedMail]:
        query = "SELECT recipient, content, deferrals FROM letters WHERE due_s <= ? ORDER BY due_s"
        rows = self._database.execute(f"{query} LIMIT ?", (now_s, limit))
        return [QueuedMail(*row) for row in rows]

    def defer(self, deferred: QueuedMail, until_s: float) -> None:
        with self._database as database:
            query = "UPDATE letters SET due_s = ?, deferrals = deferrals + 1 WHERE recipient = ?"
            database.execute(query, (until_s, deferred.recipient))

    def delete(self, done: QueuedMail) -> None:
        with self._database as database:
            database.execute("DELETE FROM letters WHERE recipient = ?", (done.recipient,))
