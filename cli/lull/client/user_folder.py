"""The user's Lull folder, with their tokens and the pools that they run on this machine."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from lull_events.host import identity
from lull_events.host.files import joined_pools_folder, write_private
from lull_events.model.access import Token, checked_name
from lull_events.store.connection import LOCAL_POOL, NotAllowed, PoolDown, how_to_start
from lull_formats.errors import LullError, did_you_mean

KEEPER_LOCK = "keeper.lock"  # in a local pool's folder, held while its keeper lives
START_SERVER = "'systemctl start lull-server', or 'lull server run'"
_NAMED = "named"


class NoPool(PoolDown):
    """The user knows no pool."""


def named_pool() -> str | None:
    """The pool that LULL_POOL names. `--pool` sets that variable too."""
    return os.environ.get("LULL_POOL") or None


def is_home_chosen() -> bool:
    """Whether LULL_HOME is set. Commands then see only the workers in that folder."""
    return bool(os.environ.get("LULL_HOME"))


def joined_pools() -> list[str]:
    """The pools that this machine has joined, whether or not their workers run."""
    return sorted(policy.parent.name for policy in joined_pools_folder().glob("*/policy.json"))


def worker_is_down(pool: str) -> PoolDown:
    how = {
        "win32": f"An administrator can start it with 'sc.exe start lull-worker-{pool}'",
        "darwin": f"Root can start it with 'launchctl kickstart system/lull.worker.{pool}'",
    }.get(sys.platform, f"Root can start it with 'systemctl start lull-worker@{pool}'")
    advice = f"{how}, or with 'lull worker'."
    return PoolDown(f"this machine's worker for pool '{pool}' is down. {advice}")


def server_advice() -> str | None:
    """Advice for a user on a server who is not the account that owns its pool."""
    if sys.platform != "linux":
        return "Ask its administrator for a token, and pipe it into 'lull login -'."
    with suppress(KeyError):
        import pwd

        if pwd.getpwnam("lull").pw_uid != os.geteuid() and not is_home_chosen():
            return "The server's pool belongs to the account lull: run this with 'sudo -u lull'."
    return None


class UserFolder(NamedTuple):
    path: Path

    @classmethod
    def default(cls) -> Self:
        if chosen := os.environ.get("LULL_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        from platformdirs import user_state_path

        return cls(user_state_path("lull", appauthor=False).resolve())

    def folder(self, pool: str = LOCAL_POOL) -> Path:
        """The folder in which `lull up` keeps a pool. Its last part is the pool's name."""
        return self.path / pool if pool == LOCAL_POOL else self.path / _NAMED / checked_name(pool)

    def local_pools(self) -> list[Path]:
        return [self.folder(), *sorted((self.path / _NAMED).glob("*"))]

    def token_file(self, pool: str) -> Path:
        return self.path / "pools" / f"{checked_name(pool)}.token"

    def stopped_marker(self, pool: str) -> Path:
        """A file that `lull down` leaves, so that commands do not wait for a restart."""
        return self.token_file(pool).with_suffix(".stopped")

    def known(self) -> list[str]:
        """The pools that the user knows, with those that this machine has joined."""
        return sorted({*self.with_tokens(), *self._witnessed(), *identity.pools(), *joined_pools()})

    def _witnessed(self) -> set[str]:
        """The pools of which this machine is the witness, which has no token."""
        found = (self.path / _NAMED).glob("*/server/standing.json")
        return {file.parents[1].name for file in found} - {*self.with_tokens()}

    def is_only_member(self, pool: str) -> bool:
        """Whether the user is just a member of a shared pool that another account runs."""
        if self.folder(pool).exists() or pool not in self.known():
            return False
        file = self.token_file(pool)
        return not file.exists() or bool(Token.decode(file.read_text()).authority)

    def with_tokens(self) -> list[str]:
        return sorted(path.stem for path in (self.path / "pools").glob("*.token"))

    def choose(self, pool: str | None = None) -> str:
        """The pool named, or that of LULL_POOL, or the local one if it runs, or the only other."""
        name, own = pool or named_pool(), self.with_tokens()
        if name in own:
            return name
        if not name and LOCAL_POOL in own and not self.stopped_marker(LOCAL_POOL).exists():
            return LOCAL_POOL
        known = self.known()
        if not known:
            start = f"Start one with {how_to_start(name or LOCAL_POOL)}."
            cause = f"no pool is running: none is known in {self.path}"
            raise NoPool(f"{cause}. {server_advice() or start}")
        shared = [other for other in known if not self.folder(other).exists()]
        if not name and len(shared) == 1:
            return shared[0]
        if not name and (LOCAL_POOL in known or len(known) == 1):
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
        if not self.token_file(name).exists():
            if name in self._witnessed():
                raise NoPool(f"this is the witness of pool '{name}'. Run this on a server.")
            return _vouched_for(name)
        token = Token.decode(self.token_file(name).read_text())
        is_only = not token.servers  # or else the other server may be the active one
        if is_only and (self.stopped_marker(name).exists() or self._has_died(name, token)):
            how = START_SERVER if token.authority else how_to_start(name)
            raise PoolDown(f"pool '{name}' is not running. Start it with {how}.")
        return token

    def update_token(self, before: Token, after: Token) -> None:
        """Replaces the token's file, if it has one that can be written."""
        with suppress(OSError, LullError):
            if Token.decode((file := self.token_file(before.pool)).read_text()) == before:
                write_private(file, after.encode().encode())

    def _has_died(self, pool: str, token: Token) -> bool:
        """Whether both Redis and the keeper are gone, so that there is no restart to wait for."""
        if sys.platform != "linux":  # only Linux has local pools
            return False
        import fcntl

        try:
            with (self.folder(pool) / KEEPER_LOCK).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            socket.create_connection((token.host, token.port), timeout=0.2).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False


def _vouched_for(pool: str) -> Token:
    found = identity.ask(pool, for_token=True)
    if found is None:
        raise _why_unvouched(pool)
    if found.token is None:
        raise NotAllowed(found.refusal)
    return found.token


def _why_unvouched(pool: str) -> PoolDown:
    if sys.platform != "linux":
        return NoPool(f"pool '{pool}' does not know you. {server_advice()}")
    if pool in identity.pools():
        return PoolDown(f"this machine's worker for pool '{pool}' does not answer. Try again.")
    if identity.listening(
        identity.worker_socket_name("owner", joined_pools_folder() / pool / "desktop")
    ):
        advice = "On a guest machine, use 'lull login'. Elsewhere, try again."
        cause = f"no pool knows you: this machine's worker gives no tokens for '{pool}'"
        return NoPool(f"{cause}. {advice}")
    return worker_is_down(pool)
