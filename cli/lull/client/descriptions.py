"""The description that is kept with each cluster: packing it, and fetching it again.

Administrators can read the log, in which it lies. So the items that reach a job's environment or a
URL's credentials are encrypted, with a key that never leaves the user's Lull folder.
"""

import base64
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from lull.client.user_folder import UserFolder
from lull_events.host.files import write_private
from lull_events.model import requests
from lull_formats.errors import LullError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    from lull.client.session import Session
    from lull_formats.submit.kept import Kept, Statement

_KEY_FILE = "items.key"
_KEY_BYTES, _NONCE_BYTES = 32, 12
_ROOM_FOR_THE_KEY = 1000
_TIMEOUT_S = 60.0

_Columns = list[dict[str, list[object]]]  # for each statement, its private variables' values


def added(request: requests.Submit, kept: "Kept", warn: Callable[[str], None]) -> requests.Submit:
    """The request with its description, unless that would make it too large."""
    whole = replace(request, description=pack(kept))
    with suppress(UnicodeError):  # which is reported when the request is sent
        if len(msgspec.json.encode(whole)) > requests.MAX_REQUEST_BYTES - _ROOM_FOR_THE_KEY:
            warn("the items are too large to be kept, so these jobs cannot be rerun.")
            return request
    return whole


def pack(kept: "Kept") -> str:
    private: _Columns = [
        {name: _column(one, name) for name in one.private} for one in kept.statements
    ]
    public = [_with_columns(one, dict.fromkeys(one.private)) for one in kept.statements]
    sealed = b""
    if any(private):
        with suppress(OSError):  # without a place for the key, those items are not kept
            nonce = os.urandom(_NONCE_BYTES)
            sealed = nonce + _cipher(may_create=True).encrypt(nonce, _compressed(private), None)
    return base64.b64encode(_compressed((replace(kept, statements=public), sealed))).decode()


def unpack(packed: str) -> tuple["Kept", set[str]]:
    """The description, and the items' variables that this machine has no key for."""
    from lull_formats.submit.kept import Kept  # which is slow to import

    whole = zlib.decompress(base64.b64decode(packed))
    kept, sealed = msgspec.msgpack.decode(whole, type=tuple[Kept, bytes])
    if not (private := sealed and _opened(sealed)):
        return kept, {name for one in kept.statements for name in one.private}
    return replace(kept, statements=list(map(_with_columns, kept.statements, private))), set()


def _opened(sealed: bytes) -> _Columns | None:
    from cryptography.exceptions import InvalidTag

    try:
        plain = _cipher().decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (OSError, ValueError, InvalidTag):
        return None
    return msgspec.msgpack.decode(zlib.decompress(plain), type=_Columns)


def _cipher(may_create: bool = False) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # which is slow to import

    path = UserFolder.default().path / _KEY_FILE
    if may_create and not path.exists():
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        write_private(draft, os.urandom(_KEY_BYTES))
        with suppress(FileExistsError):  # another submission was first
            os.link(draft, path)
        draft.unlink()
    return AESGCM(path.read_bytes())


def _compressed(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def _column(statement: "Statement", name: str) -> list[object]:
    column = statement.variables.index(name)
    return [fields[column] for _, fields in statement.items]


def _with_columns(
    statement: "Statement", columns: "dict[str, list[object]] | dict[str, None]"
) -> "Statement":
    if not columns:
        return statement
    items = [(index, list(fields)) for index, fields in statement.items]
    for name, values in columns.items():
        column = statement.variables.index(name)
        for row, (_, fields) in enumerate(items):
            fields[column] = values and values[row]
    return replace(statement, items=items)


def fetch(session: "Session", cluster: int) -> str:
    """The cluster's description as it was packed. Empty if none was kept."""
    body = session.get("/api/description", {"cluster": cluster}, _TIMEOUT_S)
    return msgspec.json.decode(body, type=str)


class Stored:
    """A cluster's kept description, which is fetched when it is first needed."""

    def __init__(self, session: "Session", cluster: int, packed: str | None = None) -> None:
        self.session = session
        self._cluster = cluster
        self._packed = packed

    @cached_property
    def _unpacked(self) -> "tuple[Kept, set[str]] | None":
        packed = fetch(self.session, self._cluster) if self._packed is None else self._packed
        return unpack(packed) if packed else None

    def read(self) -> "Kept | None":
        """None if nothing was kept. Raises if some of the items cannot be read here."""
        if self._unpacked and (locked := self._unpacked[1]):
            raise LullError(
                f"the values of {', '.join(sorted(locked))} in the items of cluster "
                f"{self._cluster} may be secret, so they can be read only with the file {_KEY_FILE}"
                " of the Lull folder from which it was submitted. Do this there."
            )
        return self._unpacked and self._unpacked[0]
