"""The scheduler's commits in a pool with a standby.

WAITAOF does not wait inside a script. So a batch is first staged, which shows nobody anything, and
appended only once the standby has it. Whoever comes next appends a batch that is still staged.
Every fact, answer, order and view therefore follows the wait, and no reader needs to know of it.
"""

from typing import Any

import msgspec

from lull_events.model import keys
from lull_events.model.access import Token
from lull_events.store import replication
from lull_events.store.commit import APPEND_KEYS, Store
from lull_events.store.connection import Connection, Script


class StagingStore(Store):
    def __init__(self, token: Token) -> None:
        super().__init__(token)
        self._stage = Script("stage")

    def finish_last_batch(self) -> None:
        if packed := self.connection.call("GET", keys.STAGED):
            self._store(packed)

    def _store(self, packed: bytes) -> bool:
        if not self._stage.run(self.connection, (keys.STAGED, keys.HEAD), packed):
            return False
        replication.wait_for_standby(self.connection)
        return super()._store(packed)


def append_staged(connection: Connection) -> None:
    """Appends the staged batch without a wait, on a server that has no standby any more."""
    if packed := connection.call("GET", keys.STAGED):
        Script("append").run(connection, APPEND_KEYS, packed)


def head_with_staged(connection: Connection) -> int:
    """The position that the log has once the staged batch is appended."""
    head, packed = connection.transaction([("GET", keys.HEAD), ("GET", keys.STAGED)])
    plan: dict[str, Any] = msgspec.msgpack.decode(packed) if packed else {"facts": ()}
    return int(head or 0) + len(plan["facts"])
