"""A managed machine knows its users by their Unix identity, and fetches a token for each."""

import hmac
import os
import pwd
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from lull_events.host import identity
from lull_events.host.identity import Identity
from lull_events.model import requests
from lull_events.model.access import Principal, Token, checked_name
from lull_events.model.members import digest_of
from lull_events.store import feed, servers
from lull_events.store.connection import Connection, NotAllowed, PoolDown
from lull_formats.errors import LullError
from lull_workers.base.guest_names import is_guest_account
from lull_workers.base.setup import Setup
from lull_workers.system.linux import pam

_CALLS_AT_ONCE = 64  # of one user


class TokenIssuer:
    def __init__(self, folder: Path, setup: Setup) -> None:
        self._token = setup.token
        self._identity = Identity(setup.filesystem, str(folder.parent))
        self._known: dict[int, Token] = {}
        self._calls: dict[int, threading.Semaphore] = {}
        self._asking_pam = threading.Lock()  # not every module is safe for threads
        name = identity.address(setup.token.pool, os.urandom(8).hex())
        self._listener = socket.create_server(name, family=socket.AF_UNIX, backlog=1024)

    def serve_forever(self) -> NoReturn:
        while True:
            link = self._listener.accept()[0]
            uid = identity.peer_of(link)[1]
            calls = self._calls.setdefault(uid, threading.Semaphore(_CALLS_AT_ONCE))
            if calls.acquire(blocking=False):
                threading.Thread(target=self._serve, args=(link, uid, calls), daemon=True).start()
            else:
                link.close()

    def _serve(self, link: socket.socket, uid: int, calls: threading.Semaphore) -> None:
        try:
            with link, suppress(OSError):
                link.settimeout(2)
                if wanted := link.recv(1):
                    answer = self._for(uid) if wanted == b"T" else self._identity
                    link.sendall(msgspec.json.encode(answer))
        finally:
            calls.release()

    def _for(self, uid: int) -> Identity:
        try:
            name = checked_name(pwd.getpwuid(uid).pw_name)
            self._check(name, uid)
            token = self._known.get(uid)
            if not (token and token.principal.name == name and _is_accepted(token)):
                token = self._known[uid] = self._fetch(name, uid)
        except KeyError:
            return replace(
                self._identity, refusal=f"this machine has no account with the id {uid}."
            )
        except LullError as error:
            return replace(self._identity, refusal=str(error))
        return replace(self._identity, token=servers.updated(token))

    def _check(self, name: str, uid: int) -> None:
        if is_guest_account(name):
            raise NotAllowed(f"{name} runs another pool's jobs, and gets no token for this one.")
        if uid == 0:  # who can read the machine's own token
            return
        try:
            with self._asking_pam:
                pam.check(name)
        except LookupError as error:
            raise NotAllowed(
                f"{name} gets no token, since {error}. Ask an administrator."
            ) from None

    def _fetch(self, name: str, uid: int) -> Token:
        """Gets the user's token. Its secret derives from the machine's, so it is not stored."""
        secret = hmac.new(self._token.secret.encode(), name.encode(), "sha256").hexdigest()
        with Connection(self._token) as connection:
            request = requests.Vouch(name, digest_of(secret), uid)
            answer = feed.ask(connection, request, lambda _: None)[0]
        if not (answer.ok and answer.role):
            raise NotAllowed(answer.message)
        return replace(self._token, principal=Principal(answer.role, name), secret=secret)


def _is_accepted(token: Token) -> bool:
    """Whether the token still works. Its user may have been revoked or made an administrator."""
    try:
        with Connection(token) as connection:
            return bool(connection.call("PING"))
    except NotAllowed:
        return False
    except PoolDown:
        if not servers.has_standby(token):
            raise
        return True  # the user's command waits for the takeover
