"""Answers the pool's other two machines, each of which is known by its certificate."""

import logging
import os
import socket
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from threading import Event
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from lull.admin.pool.layout import Folders
from lull.admin.server import authority_change
from lull_formats.durability import sync_folder
from lull_formats.errors import LullError
from lull_formats.transfer.plans import DIGEST
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import copies, peers, rules, standing
from lull_services.storage.standby.copies import Stamps

_DRAFT = ".incoming-"
_CHUNK = 2**20

logger = logging.getLogger(__name__)


class PeerService(ThreadingHTTPServer):
    request_queue_size = 256  # each upload to the active server makes a call

    def __init__(self, folder: ServerFolder, listen: str) -> None:
        self.folder = folder
        self.takes_files = Event()  # set while this server follows, and runs none of its services
        self._tls: tuple[bytes, ssl.SSLContext] | None = None
        for draft in folder.path.parent.rglob(f"{_DRAFT}*"):
            draft.unlink()
        super().__init__((listen, standing.links(folder).peer_port), _Call)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's look-up of its own name

    def _context(self) -> ssl.SSLContext:
        keys = peers.keys_of(self.folder)
        if self._tls is None or self._tls[0] != keys:
            self._tls = (keys, peers.tls_context(self.folder, is_server=True))
        return self._tls[1]

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Runs in the call's own thread, so that a slow handshake holds up no other."""
        request.settimeout(5)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), self._context().wrap_socket(request, server_side=True) as secured:
            _Call(secured, client_address, self)


class _Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = copies.TIMEOUT_S
    server: PeerService

    def log_message(self, format: str, *args: Any) -> None:
        """There are calls every second."""

    def do_POST(self) -> None:
        self._answer(self._post)

    def do_PUT(self) -> None:
        self._answer(self._put)

    def _answer(self, handle: Callable[[int], object]) -> None:
        try:
            status, body = 200, msgspec.json.encode(handle(int(self.headers["Content-Length"])))
        except (LullError, OSError, ValueError, msgspec.DecodeError) as error:
            logger.warning("refused a call from %s: %s", self.client_address[0], error)
            status, body, self.close_connection = 409, str(error).encode(), True
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _is_from(self, host: str) -> bool:
        names = self.connection.getpeercert()["subjectAltName"]
        return any(name == host for _, name in names)

    def _post(self, size: int) -> object:
        body, folder = self.rfile.read(size), self.server.folder
        if self.path == "/record":
            return self._consider(msgspec.json.decode(body, type=rules.Record))
        if self.path == authority_change.PATH:
            return self._take_keys(msgspec.json.decode(body, type=authority_change.Keys | None))
        self._check_sender()
        match self.path:
            case "/list":
                return copies.stamps_in(folder)
            case "/lacking":
                stamps = msgspec.json.decode(body, type=Stamps).items()
                return [name for name, stamp in stamps if not _has(self._path_of(name), *stamp)]
            case "/delete":
                return self._delete(msgspec.json.decode(body, type=Stamps))
            case "/complete":
                with standing.locked(folder) as own:
                    return standing.write(folder, replace(own, is_complete=True)).is_complete
        raise LullError(f"{self.path} is unknown here. Upgrade Lull on all three machines.")

    def _consider(self, proposed: rules.Record) -> peers.Held:
        folder, sender = (
            self.server.folder,
            proposed.active if self._is_from(proposed.active) else "",
        )
        # First without the lock, which the guard holds while it calls the sender in turn.
        if rules.accepts((own := standing.read(folder)).record, proposed, sender):
            with standing.locked(folder) as own:
                if rules.accepts(own.record, proposed, sender):
                    own = standing.write(folder, own.after(proposed))
                    logger.info("from %s: %s", sender, proposed)
        is_serving = Folders(folder.path.parent).active_marker.exists()
        return peers.Held(own.record, own.is_complete, self.server.takes_files.is_set(), is_serving)

    def _take_keys(self, keys: authority_change.Keys | None) -> bool:
        if not self._is_from(active := standing.read(self.server.folder).record.active):
            raise LullError(f"only {active} may change the authority.")
        if keys:
            authority_change.install(Folders(self.server.folder.path.parent), keys)
        return True

    def _check_sender(self) -> None:
        own = standing.read(self.server.folder)
        is_following = own.is_standby and self.server.takes_files.is_set()
        if not (is_following and self._is_from(own.record.active)):
            raise LullError(f"{own.me} is not the caller's standby.")

    def _path_of(self, name: str) -> Path:
        if not (copies.is_copied(name) or name == copies.OUTBOX):
            raise LullError(f"{name!r} is not a file that a standby keeps.")
        return self.server.folder.path.parent / name

    def _delete(self, stamps: Stamps) -> bool:
        """Keeps a file with another stamp, which was stored again since the list was made."""
        for name, stamp in copies.stamps_in(self.server.folder, map(self._path_of, stamps)).items():
            if stamp == stamps[name]:
                self._path_of(name).unlink(missing_ok=True)
        return True

    def _put(self, size: int) -> bool:
        self._check_sender()
        _, changed_ns, name = unquote(self.path).split("/", 2)
        _make_folder((path := self._path_of(name)).parent)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=_DRAFT)
        try:
            with open(descriptor, "wb") as file:
                while size:
                    if not (chunk := self.rfile.read(min(size, _CHUNK))):
                        raise LullError(f"{name} was cut off.")
                    size -= file.write(chunk)
                file.flush()
                os.utime(draft, ns=(int(changed_ns), int(changed_ns)))
                os.fsync(descriptor)
            self._check_sender()
            if name == copies.OUTBOX:
                for suffix in ("-wal", "-shm"):  # of the time when this server was active
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync_folder(path.parent)
        return True


def _has(path: Path, size: int, changed_ns: int) -> bool:
    """An input is named by its digest. Its time says when it was last wanted, and is taken over."""
    try:
        status = path.stat()
        if status.st_size == size and DIGEST.fullmatch(path.name):
            os.utime(path, ns=(changed_ns, changed_ns))
            return True
    except FileNotFoundError:
        return False
    return (status.st_size, status.st_mtime_ns) == (size, changed_ns)


def _make_folder(folder: Path) -> None:
    if not folder.exists():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)
