"""This user's folder: the pools that they know, and the one on this machine."""

import os
import socket
from pathlib import Path
from typing import NamedTuple, Self

from lull_events.access import Token, checked_name
from lull_events.connection import PoolDown
from lull_formats.errors import LullError, did_you_mean

LOCAL_POOL = "local"
KEEPER_LOCK = "keeper.lock"  # in the local pool's folder, held while its keeper lives


class NoPool(PoolDown):
    """No pool is known, so there is none to ask."""


class Home(NamedTuple):
    path: Path

    @classmethod
    def default(cls) -> Self:
        if chosen := os.environ.get("LULL_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        from platformdirs import user_state_path

        return cls(user_state_path("lull").resolve())

    @property
    def local_pool(self) -> Path:
        return self.path / LOCAL_POOL

    def token_file(self, pool: str) -> Path:
        return self.path / "pools" / f"{checked_name(pool)}.token"

    def stopped_marker(self, pool: str) -> Path:
        """Left by `lull down`, so that commands need not wait to see whether the pool is back."""
        return self.token_file(pool).with_suffix(".stopped")

    def token(self, pool: str | None = None) -> Token:
        known = sorted(path.stem for path in (self.path / "pools").glob("*.token"))
        if not known:
            raise NoPool(
                f"no pool is running: none is known in {self.path}. "
                "Start one with 'lull up --detach'."
            )
        name = pool or os.environ.get("LULL_POOL") or (known[0] if len(known) == 1 else LOCAL_POOL)
        if name not in known:
            advice = did_you_mean(str(name), known, f"Choose one of: {', '.join(known)}.")
            raise LullError(f"no pool is called '{name}'. {advice}")
        token = Token.decode(self.token_file(name).read_text())
        if self.stopped_marker(name).exists() or (name == LOCAL_POOL and self._has_died(token)):
            raise PoolDown(f"pool '{name}' is not running. Start it with 'lull up --detach'.")
        return token

    def _has_died(self, token: Token) -> bool:
        """Redis is gone, and so is the keeper: there is no restart to wait for."""
        import fcntl  # a system without it has no local pool

        try:
            with (self.local_pool / KEEPER_LOCK).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            socket.create_connection((token.host, token.port), timeout=0.2).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False


def write_private(path: Path, content: bytes) -> bool:
    """Replace a file in one step, for its owner's eyes only. False if it already held this."""
    if path.exists() and path.read_bytes() == content:
        return False
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.new")
    with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
    return True
