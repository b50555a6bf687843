"""All that the web service may do with the server's files. None of it leads to a token.

On a shared pool these calls come through the broker, from a process that is not trusted. So each
checks its arguments.
"""

import os
import re
import secrets
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NewType

import msgspec

from lull_events.host.files import write_private
from lull_events.model.access import checked_name
from lull_events.store.connection import StreamEntry
from lull_formats.config import PoolSettings
from lull_formats.durability import sync_folder
from lull_formats.errors import InputError, excerpt
from lull_services.storage import condition
from lull_services.storage.archive import Archive
from lull_services.storage.condition import Condition
from lull_services.storage.folder import ServerFolder, WebSetup
from lull_services.storage.sqlite import open_read_only

Descriptor = NewType("Descriptor", int)  # of an open file, which the caller closes
Store = Literal["files", "checkpoints"]

SMALLEST_BYTES = 4096  # every file counts for at least this much of a quota
_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_DRAFT = "unfinished-"
_KEY_BYTES = 32
_BEYOND_A_VIEW = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA)


class Disk:
    def __init__(self, folder: ServerFolder) -> None:
        self._folder = folder
        self._views: dict[str, sqlite3.Connection] = {}

    def setup(self) -> WebSetup:
        return msgspec.json.decode(self._folder.web_file.read_bytes(), type=WebSetup)

    def settings(self) -> PoolSettings:
        """The pool's settings without those of mail, which hold a password."""
        whole = self._folder.settings()
        return PoolSettings(
            time_zone=whole.time_zone,
            public_utilisation=whole.public_utilisation,
            transfer_quota_mb=whole.transfer_quota_mb,
            checkpoint_quota_mb=whole.checkpoint_quota_mb,
        )

    def condition(self) -> Condition:
        return condition.of(self._folder)

    def activity_seen_s(self) -> float:
        """When the utilisation was last known to be current, or 0."""
        with suppress(FileNotFoundError):
            return self._folder.activity_seen.stat().st_mtime
        return 0.0

    def certificate(self) -> bytes:
        return self._folder.certificate.read_bytes()

    def ticket_key(self) -> bytes:
        """The key for tickets, made on first use. A new key signs everybody out."""
        with suppress(FileNotFoundError):
            if len(key := self._folder.ticket_key.read_bytes()) >= _KEY_BYTES:
                return key
        write_private(self._folder.ticket_key, key := secrets.token_bytes(_KEY_BYTES))
        return key

    def void(self, ticket_id: str) -> None:
        write_private(path := self._voided(ticket_id), b"")
        self._secure([path])

    def is_void(self, ticket_id: str) -> bool:
        return self._voided(ticket_id).exists()

    def _voided(self, ticket_id: str) -> Path:
        return self._folder.path / "signed-out" / _checked(ticket_id)

    def query(self, view: str, sql: str, values: Any) -> list[tuple[Any, ...]]:
        """Runs a query on the view whose file has that name. It stays open until `close`."""
        if view not in self._views:
            folder = self._folder
            known = (folder.history, folder.accounting, folder.statistics, folder.activity)
            if (path := folder.path / view) not in (*known, folder.pinning, folder.workflows):
                raise InputError(f"{excerpt(view)} is not a view")
            self._views[view] = open_read_only(path)
            self._views[view].set_authorizer(_only_this_view)
        return self._views[view].execute(sql, values).fetchall()

    def close(self) -> None:
        while self._views:
            self._views.popitem()[1].close()

    def archived(self, after: int) -> list[StreamEntry]:
        """The next page that retention has left."""
        archive = Archive(self._folder.archive)
        return archive.entries(max(after, archive.start()))

    def archive_damage(self) -> list[str]:
        return list(Archive(self._folder.archive).damage())

    def lacking(self, store: Store, user: str, names: list[str]) -> list[str]:
        """Returns the missing files, and touches the others so that the cleanup keeps them."""
        missing = []
        for name in names:
            try:
                os.utime(self._path(store, user, name))
            except FileNotFoundError:
                missing.append(name)
        self._secure(self._path(store, user, name) for name in names)
        return missing

    def used_bytes(self, store: Store, user: str) -> int:
        total = 0
        for path in self._folder_of(store, user).glob("*"):
            with suppress(FileNotFoundError):
                total += max(path.stat().st_size, SMALLEST_BYTES)
        return total

    def open_file(self, store: Store, user: str, name: str) -> Descriptor:
        return Descriptor(os.open(self._path(store, user, name), os.O_RDONLY))

    def new_draft(self, store: Store, user: str) -> str:
        if not (folder := self._folder_of(store, user)).exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for parent in folder.parents[:2]:
                sync_folder(parent)
        descriptor, path = tempfile.mkstemp(dir=folder, prefix=_DRAFT)
        os.close(descriptor)
        return os.path.basename(path)

    def open_draft(self, store: Store, user: str, draft: str) -> Descriptor:
        return Descriptor(os.open(self._draft(store, user, draft), os.O_WRONLY))

    def keep_draft(self, store: Store, user: str, draft: str, name: str) -> None:
        os.replace(self._draft(store, user, draft), path := self._path(store, user, name))
        sync_folder(path.parent)
        self._secure([path])

    def _secure(self, paths: Iterable[Path]) -> None:
        if self._folder.standing.exists():
            from lull_services.storage.standby import copies

            copies.secure(self._folder, paths)

    def drop_draft(self, store: Store, user: str, draft: str) -> None:
        self._draft(store, user, draft).unlink(missing_ok=True)

    def _draft(self, store: Store, user: str, draft: str) -> Path:
        return self._path(store, user, _DRAFT + draft.removeprefix(_DRAFT))

    def _path(self, store: Store, user: str, name: str) -> Path:
        return self._folder_of(store, user) / _checked(name)

    def _folder_of(self, store: Store, user: str) -> Path:
        """Each file lies in its user's folder, so a digest alone finds nothing."""
        top = self._folder.files if store == "files" else self._folder.checkpoints
        return top / checked_name(user)


def _checked(name: str) -> str:
    if not _FILE_NAME.fullmatch(name):
        raise InputError(f"{excerpt(name)} is not a valid name for a stored file")
    return name


def _only_this_view(action: int, *_: object) -> int:
    return sqlite3.SQLITE_DENY if action in _BEYOND_A_VIEW else sqlite3.SQLITE_OK
