"""One connection to a pool's Redis.

This is a socket and hiredis rather than redis-py, which takes three times as long to import as
a whole `condor_q` otherwise needs, and which repeats commands by itself after a timeout.
"""

import select
import socket
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import hiredis

from lull_events.model.access import Token
from lull_events.store import servers
from lull_formats.errors import LullError

if TYPE_CHECKING:
    import ssl

Argument = str | bytes | int
Command = Sequence[Argument]
StreamEntry = tuple[bytes, list[bytes]]  # the id, then names and values in turn

TIMEOUT_S = 2.0
_MOST_READS = 1000  # in one call, since messages may come faster than they are read
LOCAL_POOL = "local"  # the one that `lull up` starts when it is given no name


def pool_flag(pool: str) -> str:
    return "" if pool == LOCAL_POOL else f" --pool {pool}"


def how_to_start(pool: str) -> str:
    return f"'lull up --detach{pool_flag(pool)}'"


class PoolDown(LullError):
    """The pool cannot be reached, or a service that the caller needs is not running."""


class NotAllowed(LullError):
    """The token is not valid, or does not allow this."""


class RedisRefused(LullError):
    """Redis answered with any other error."""


class Connection:
    """Connects when it is first used, and again after a failure. For one thread at a time."""

    def __init__(self, token: Token, timeout_s: float = TIMEOUT_S) -> None:
        self.token = token
        self.host = token.host  # in a pool with a standby, the server that was tried last
        self._timeout_s = timeout_s
        self._socket: socket.socket | None = None
        self._reader = hiredis.Reader()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket, self._reader = None, hiredis.Reader()

    def call(self, *command: Argument, block_s: float = 0.0) -> Any:
        return self.pipeline([command], block_s)[0]

    def pipeline(self, commands: Sequence[Command], block_s: float = 0.0) -> list[Any]:
        """Sends several commands in one round trip. `block_s` is how long they may block."""
        try:
            sock = self._socket or self._connect()
            sock.settimeout(self._timeout_s + block_s)
            sock.sendall(b"".join(_pack(command) for command in commands))
            replies = [self._receive(sock) for _ in commands]
        except BaseException as error:
            self.close()  # also on Ctrl-C, or the next caller would read this command's reply
            if isinstance(error, OSError | hiredis.ProtocolError):
                raise self._down(error) from None
            raise
        return [self._checked(reply) for reply in replies]

    def transaction(self, commands: Sequence[Command]) -> list[Any]:
        replies = self.pipeline([("MULTI",), *commands, ("EXEC",)])[-1]
        return [self._checked(reply) for reply in replies]

    def read_stream(
        self, key: str, after: Argument, count: int, block_s: float = 0.0
    ) -> list[StreamEntry]:
        reply = self.call(*xread({key: after}, count, block_s), block_s=block_s)
        return reply[0][1] if reply else []

    def info(self, section: str) -> dict[str, str]:
        lines = self.call("INFO", section).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def has_subscriber(self, channel: str) -> bool:
        """Whether anybody listens there. A service subscribes to show that it is running."""
        return bool(self.call("PUBSUB", "NUMSUB", channel)[1])

    def pushed(self, timeout_s: float) -> list[list[bytes]]:
        """Returns this subscriber's messages, and waits up to `timeout_s` for the first."""
        if self._socket is None:
            raise self._down(ConnectionError("the subscription has ended"))
        messages = list(iter(self._reader.gets, False))
        timeout_s = 0 if messages else timeout_s
        try:
            for _ in range(_MOST_READS):  # under TLS, each gives only one of Redis's writes
                if not select.select([self._socket], [], [], timeout_s)[0]:
                    break
                self._fill_if_data(self._socket)
                timeout_s = 0
        except OSError as error:
            self.close()
            raise self._down(error) from None
        return messages + list(iter(self._reader.gets, False))

    def _open(self) -> socket.socket:
        timeout_s = TIMEOUT_S if servers.has_standby(self.token) else self._timeout_s
        sock = socket.create_connection((self.host, self.token.port), timeout_s)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _connect(self) -> socket.socket:
        untried, tried = servers.hosts_for(self.token), []
        while True:
            self.host = untried[0]
            try:
                return self._log_in()
            except OSError:
                self.close()
                tried.append(self.host)
                # The handshake may have named further servers.
                untried = [host for host in servers.hosts_for(self.token) if host not in tried]
                if not untried:
                    raise

    def _log_in(self) -> socket.socket:
        token, certificate = self.token, None
        self._socket = sock = self._open()
        if token.authority:
            trust = tls_context(servers.authority_of(token))
            self._socket = sock = trust.wrap_socket(sock, server_hostname=self.host)
            servers.learn(token, certificate := sock.getpeercert())
        sock.sendall(_pack(("AUTH", str(token.principal), token.secret)))
        self._checked(self._receive(sock))
        if certificate:
            servers.note_active(token, self.host, certificate)
            servers.note_authority(token, certificate)
        if servers.has_standby(token):
            servers.notice_silence(sock)
        return sock

    def _receive(self, sock: socket.socket) -> Any:
        while (reply := self._reader.gets()) is False:
            self._fill(sock)
        return reply

    def _fill(self, sock: socket.socket) -> None:
        if not (data := sock.recv(2**16)):
            raise ConnectionError("the connection was closed")
        self._reader.feed(data)

    def _fill_if_data(self, sock: socket.socket) -> None:
        """Reads without blocking for long: under TLS, a readable socket may hold no data yet."""
        sock.settimeout(0.05)
        with suppress(TimeoutError):
            self._fill(sock)

    def _down(self, error: Exception) -> PoolDown:
        reason = (getattr(error, "strerror", None) or str(error)).lower()
        advice = f"Start it with {how_to_start(self.token.pool)}."
        if self.token.authority:
            reason = getattr(error, "verify_message", reason)
            advice = "'lull doctor' may tell why."
        if servers.has_standby(self.token):
            hosts = " nor ".join(sorted(servers.known_to(self.token)))
            return PoolDown(
                f"pool '{self.token.pool}' has no active server that can be reached: neither "
                f"{hosts} answers on port {self.token.port}. Tell its admin if this lasts."
            )
        return PoolDown(
            f"pool '{self.token.pool}' is not running, or cannot be reached at "
            f"{self.host}:{self.token.port} ({reason}). {advice}"
        )

    def _checked(self, reply: Any) -> Any:
        if not isinstance(reply, hiredis.ReplyError):
            return reply
        pool, principal = self.token.pool, self.token.principal
        match str(reply).split()[0]:
            case "WRONGPASS" if self.token.authority:
                raise NotAllowed(
                    f"pool '{pool}' does not accept the token of {principal}: it has expired, or "
                    "was revoked or replaced. Ask the pool's administrator for a new one."
                )
            case "WRONGPASS":
                raise NotAllowed(
                    f"pool '{pool}' does not accept the token of {principal}. If the pool is not "
                    f"running, start it with {how_to_start(pool)}; otherwise ask for a new token."
                )
            case "NOPERM":
                raise NotAllowed(f"{principal} may not do this in pool '{pool}'. Ask its admin.")
            case "LOADING" | "BUSY":
                raise PoolDown(f"pool '{pool}' is still starting. Try again in a moment.")
            case "READONLY" | "UNBLOCKED":
                self.close()
                raise PoolDown(f"pool '{pool}' is changing servers. Try again in a moment.")
            case "OOM" | "MISCONF":
                raise RedisRefused(f"pool '{pool}' is out of memory or disk. Tell its admin.")
        raise RedisRefused(f"the Redis of pool '{pool}' answered: {reply}")


@cache
def tls_context(authority: str) -> "ssl.SSLContext":
    """A TLS context that trusts that certificate, and none of the system's."""
    import ssl  # a local pool's commands start faster without it

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    return context


def _pack(command: Command) -> bytes:
    words: Any = tuple(command)  # the library's stub allows only one
    packed: bytes = hiredis.pack_command(words)
    return packed


def xread(cursors: dict[str, Argument], count: int, block_s: float = 0.0) -> Command:
    block: Command = ("BLOCK", max(int(block_s * 1000), 1)) if block_s > 0 else ()
    return ("XREAD", "COUNT", count, *block, "STREAMS", *cursors, *cursors.values())


def count_fitting(sizes: Iterable[int], limit: int) -> int:
    """How many items fit within the limit, but at least one if there are any."""
    totals = list(accumulate(sizes))
    return max(bisect_right(totals, limit), min(len(totals), 1))


def position_of(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])


class Script:
    """A Lua script from the folder beside this file."""

    def __init__(self, name: str) -> None:
        self._source = (Path(__file__).parent / "lua" / f"{name}.lua").read_bytes()
        self._digest = b""

    def run(self, connection: Connection, keys: Sequence[str], *arguments: Argument) -> Any:
        """Runs the script. Redis forgets scripts at a restart, so make a Script per connection."""
        self._digest = self._digest or connection.call("SCRIPT", "LOAD", self._source)
        return connection.call("EVALSHA", self._digest, len(keys), *keys, *arguments)
