"""One end of a tunnel: a WebSocket to the web service.

It uses the library's protocol without its client, whose thread would share a TLS socket with the
caller's, and which cannot be waited for together with a terminal.
"""

import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.uri import WebSocketURI

from lull_events.model import tunnel
from lull_events.model.tunnel import Message
from lull_events.store import servers
from lull_events.store.connection import Connection, PoolDown, tls_context
from lull_events.store.web import WebRefused, address_of

_CONNECT_S = 15.0


class Closed(PoolDown):
    """The other end has gone, or the web service between them."""

    def __init__(self) -> None:
        super().__init__("the connection through the pool's web service was lost. Try again.")


class Tunnel:
    def __init__(self, connection: Connection, path: str) -> None:
        token, (host, port) = connection.token, address_of(connection)
        address = WebSocketURI(bool(token.authority), host, port or 0, path, "")
        self._protocol = ClientProtocol(address, max_size=tunnel.MAX_MESSAGE_BYTES)
        self._received: deque[Message] = deque()
        self._response: Response | None = None
        self._is_closed = False
        try:
            self._socket = socket.create_connection((host, port), _CONNECT_S)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if token.authority:
                trust = tls_context(servers.authority_of(token))
                self._socket = trust.wrap_socket(self._socket, server_hostname=host)
        except OSError as error:
            cause = f"the web service of pool '{token.pool}' cannot be reached ({error})."
            raise PoolDown(f"{cause} 'lull doctor' may tell why.") from None
        try:
            self._shake_hands(token.for_web)
        except BaseException:
            self.close()
            raise

    def _shake_hands(self, credentials: str) -> None:
        request = self._protocol.connect()
        request.headers["Authorization"] = f"Bearer {credentials}"
        self._protocol.send_request(request)
        self._flush()
        deadline = time.monotonic() + _CONNECT_S
        while (response := self._response) is None:
            if self._is_closed or not self.wait(deadline - time.monotonic()):
                raise Closed
            self._read()
        if response.status_code != 101:
            reason = bytes(response.body[:2000]).decode(errors="replace").strip()
            problem = PoolDown if response.status_code >= 500 else WebRefused
            raise problem(reason or "the pool's server is too old for this. Ask for an upgrade.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        """Blocks while the other end is slow. If that has gone, `receive` says so."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_binary(tunnel.encode(message))
            self._flush()

    def wait(
        self, timeout_s: float, readers: Sequence[int] = (), writers: Sequence[int] = ()
    ) -> list[int]:
        """The descriptors that are ready. Its own is among them if `receive` has work."""
        has_work = bool(self._received or self._is_closed)
        timeout_s = 0 if has_work else max(timeout_s, 0)
        readable, writable, _ = select.select([self.fileno(), *readers], writers, [], timeout_s)
        return [*readable, *writable, *[self.fileno()] * has_work]

    def receive(self, timeout_s: float = 0) -> Message | None:
        """The next message, or None if none comes in time. Raises Closed after the last."""
        deadline = time.monotonic() + timeout_s
        while not (self._received or self._is_closed) and self.wait(deadline - time.monotonic()):
            self._read()
        if self._is_closed and not self._received:
            raise Closed
        return self._received.popleft() if self._received else None

    def _read(self) -> None:
        self._socket.setblocking(False)  # under TLS, a readable socket may hold no data yet
        try:
            data = self._socket.recv(2**16)  # more than a record, so TLS keeps nothing back
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError:
            data = b""
        self._protocol.receive_data(data) if data else self._protocol.receive_eof()
        self._is_closed = not data or self._protocol.state in (State.CLOSING, State.CLOSED)
        for event in self._protocol.events_received():
            if not isinstance(event, Frame):
                self._response = event if isinstance(event, Response) else None
            elif event.opcode is Opcode.BINARY:
                try:
                    self._received.append(tunnel.decoder.decode(event.data))
                except (ValueError, RecursionError):
                    self._is_closed = True
                    break
        self._flush()  # the answers to pings

    def _flush(self) -> None:
        self._socket.setblocking(True)
        with suppress(OSError):
            for data in filter(None, self._protocol.data_to_send()):
                self._socket.sendall(data)
