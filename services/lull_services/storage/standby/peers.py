"""Calls between a pool's two servers and its witness: HTTPS, with a certificate on both sides."""

import socket
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from typing import TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from lull_events.store import servers
from lull_formats.errors import LullError
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import standing
from lull_services.storage.standby.rules import Record

_Reply = TypeVar("_Reply")

QUICK_S = 1.5


class PeerFailed(LullError):
    """The other machine cannot be reached, or has refused."""


class Held(Struct, frozen=True):
    """A machine's answer to a record."""

    record: Record
    is_complete: bool
    takes_files: bool
    is_serving: bool


def keys_of(folder: ServerFolder) -> bytes:
    """Differs after a change of the pool's authority."""
    return folder.authority.read_bytes() + folder.peer_certificate.read_bytes()


def tls_context(folder: ServerFolder, is_server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(folder.authority)
    context.load_cert_chain(folder.peer_certificate)
    return context


class Peer:
    def __init__(self, folder: ServerFolder, host: str, timeout_s: float) -> None:
        port, context = standing.links(folder).peer_port, tls_context(folder, is_server=False)
        self._http = HTTPSConnection(host, port, timeout=QUICK_S, context=context)
        self._timeout_s = timeout_s

    def close(self) -> None:
        self._http.close()

    def _connect(self) -> None:
        self._http.connect()
        servers.notice_silence(self._http.sock)
        self._http.sock.settimeout(self._timeout_s)

    def ask(self, path: str, question: object, reply: type[_Reply]) -> _Reply:
        body = msgspec.json.encode(question)
        return msgspec.json.decode(self.send("POST", path, body, len(body)), type=reply)

    def send(self, method: str, path: str, body: bytes | Iterable[bytes], size: int) -> bytes:
        http = self._http
        try:
            if http.sock is None:
                self._connect()
            http.request(method, quote(path), body, {"Content-Length": str(size)})
            response = http.getresponse()
            content = response.read()
        except (OSError, HTTPException) as error:
            http.close()
            raise PeerFailed(f"{http.host}:{http.port} does not answer ({error}).") from None
        if response.status != 200:
            raise PeerFailed(f"{http.host} refuses: {content.decode(errors='replace')}")
        return content


def is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), QUICK_S):
        return True
    return False


def offer(folder: ServerFolder, host: str, record: Record) -> Held:
    """Offers that machine a record, and returns what it holds afterwards."""
    with closing(Peer(folder, host, QUICK_S)) as peer:
        return peer.ask("/record", record, Held)
