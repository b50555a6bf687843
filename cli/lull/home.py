"""This user's folder: the pools that they know, and those on this machine."""

import os
import socket
from pathlib import Path
from typing import NamedTuple, Self

from lull_events.access import Token, checked_name
from lull_events.connection import LOCAL_POOL, PoolDown, how_to_start
from lull_formats.errors import LullError, did_you_mean

KEEPER_LOCK = "keeper.lock"  # in a local pool's folder, held while its keeper lives
_NAMED = "named"


class NoPool(PoolDown):
    """No pool is known, so there is none to ask."""


def named_pool() -> str | None:
    """`--pool` sets the variable too."""
    return os.environ.get("LULL_POOL") or None


class Home(NamedTuple):
    path: Path

    @classmethod
    def default(cls) -> Self:
        if chosen := os.environ.get("LULL_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        from platformdirs import user_state_path

        return cls(user_state_path("lull").resolve())

    def folder(self, pool: str = LOCAL_POOL) -> Path:
        """Where `lull up` keeps a pool. It bears the pool's name."""
        return self.path / pool if pool == LOCAL_POOL else self.path / _NAMED / checked_name(pool)

    def local_pools(self) -> list[Path]:
        return [self.folder(), *sorted((self.path / _NAMED).glob("*"))]

    def token_file(self, pool: str) -> Path:
        return self.path / "pools" / f"{checked_name(pool)}.token"

    def stopped_marker(self, pool: str) -> Path:
        """Left by `lull down`, so that commands need not wait to see whether the pool is back."""
        return self.token_file(pool).with_suffix(".stopped")

    def known(self) -> list[str]:
        return sorted(path.stem for path in (self.path / "pools").glob("*.token"))

    def choose(self, pool: str | None = None) -> str:
        """The pool named, or that of LULL_POOL, or the only one known, or the default one."""
        known = self.known()
        if not known:
            raise NoPool(
                f"no pool is running: none is known in {self.path}. "
                f"Start one with {how_to_start(pool or named_pool() or LOCAL_POOL)}."
            )
        name = pool or named_pool()
        if not name and (len(known) == 1 or LOCAL_POOL in known):
            return LOCAL_POOL if LOCAL_POOL in known else known[0]
        if not name:
            advice = "Choose one with --pool, -pool or LULL_POOL."
            raise LullError(f"several pools are known: {', '.join(known)}. {advice}")
        if name not in known:
            advice = did_you_mean(str(name), known, f"Choose one of: {', '.join(known)}.")
            raise LullError(f"no pool is called '{name}'. {advice}")
        return name

    def token(self, pool: str | None = None) -> Token:
        name = self.choose(pool)
        token = Token.decode(self.token_file(name).read_text())
        if self.stopped_marker(name).exists() or self._has_died(name, token):
            raise PoolDown(f"pool '{name}' is not running. Start it with {how_to_start(name)}.")
        return token

    def _has_died(self, pool: str, token: Token) -> bool:
        """Redis is gone, and so is the keeper: there is no restart to wait for."""
        import fcntl  # a system without it has no local pool

        try:
            with (self.folder(pool) / KEEPER_LOCK).open() as lock:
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
