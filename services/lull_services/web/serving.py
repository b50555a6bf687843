"""The ways to start the web service.

A personal pool's reads the server's files itself. A shared pool's asks the broker, and runs under
another account: that of `lull server web`, or one that root takes. Where there is neither,
Landlock alone keeps it from the files.
"""

import ipaddress
import mimetypes
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import uvicorn

from lull_events.host import identity
from lull_events.model import tunnel
from lull_services.storage import sqlite
from lull_services.storage.folder import ServerFolder, WebSetup
from lull_services.web import broker, confinement
from lull_services.web.app import create_app
from lull_services.web.calls import Site
from lull_services.web.disk import Disk

_CONNECT_TIMEOUT_S = 60  # for a `lull server web` that is starting
_TRACE_ANY_PROCESS = 1 << 19  # CAP_SYS_PTRACE


def start(folder: ServerFolder) -> None:
    """Starts the web service as one of the pool's processes, under the server's account."""
    setup = Disk(folder).setup()
    if not setup.authority:
        return uvicorn.Server(_config(setup, folder, Disk(folder), None)).run()
    if path := os.environ.get(confinement.SOCKET_VARIABLE):
        broker.serve(_connect(path), folder)
        sys.exit(f"The web service behind {path} has ended. Its own log says why.")
    link, brokers_end = socket.socketpair()
    is_root = os.geteuid() == 0
    # The keeper finds the first process by its environment, so it must be able to read that.
    first_serves = not is_root or bool(_capabilities() & _TRACE_ANY_PROCESS)
    if bool(os.fork()) != first_serves:
        link.close()
        return broker.serve(brokers_end, folder)
    brokers_end.close()
    home = folder.path.absolute().parents[2]  # which has the administrator's token too
    return _serve(link, confinement.leave_root if is_root else None, home)


def listen(path: Path, server_uid: int) -> NoReturn:
    """Runs a web service, with this account, for each broker of the server's that calls."""
    if path.is_socket():
        path.unlink()
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    path.chmod(0o666)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as link:
            if identity.peer_of(link)[1] == server_uid and os.fork() == 0:
                listener.close()
                _serve(link, None, None)
                sys.exit()


def _connect(path: str) -> socket.socket:
    deadline, link = time.monotonic() + _CONNECT_TIMEOUT_S, socket.socket(socket.AF_UNIX)
    while link.connect_ex(path):
        if time.monotonic() > deadline:
            sys.exit(f"Nothing listens on {path}. Start lull-web.service, or 'lull server web'.")
        time.sleep(0.1)
    return link


def _serve(link: socket.socket, step_down: Callable[[], None] | None, hidden: Path | None) -> None:
    client = broker.Client(link)
    sqlite.read_through(client.open_view)
    setup = client.disk.setup()
    with tempfile.TemporaryFile() as certificate:  # OpenSSL wants a path
        certificate.write(client.disk.certificate())
        certificate.flush()
        config = _config(setup, client.folder(), client.disk, certificate.fileno())
        config.load()
    listener = config.bind_socket()
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    mimetypes.init()  # which reads /etc
    os.chdir("/")
    if step_down:
        step_down()
    confinement.allow_only_code(hidden, looks_up_names=not _is_address(setup.redis_host))
    threading.Thread(target=client.end_with_the_broker, daemon=True).start()
    uvicorn.Server(config).run([listener])


def _config(
    setup: WebSetup, folder: ServerFolder, disk: Disk, certificate: int | None
) -> uvicorn.Config:
    site = Site(setup.pool, setup.redis_host, setup.redis_port, folder, disk, setup.authority)
    return uvicorn.Config(
        create_app(site),
        host=setup.listen,
        port=setup.port,
        ssl_certfile=None if certificate is None else f"/proc/self/fd/{certificate}",
        access_log=False,  # addresses hold tokens
        log_level="warning",
        ws_max_size=tunnel.MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # a user whose output goes to a pager answers no ping meanwhile
    )


def _capabilities() -> int:
    return int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
