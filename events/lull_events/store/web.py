"""A client of the pool's web service, which holds what is too large for Redis."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import urlencode, urlsplit

from lull_events.model import keys
from lull_events.store import servers
from lull_events.store.connection import Connection, PoolDown, how_to_start, tls_context
from lull_formats.errors import LullError

_COPYING_S = 3600.0  # an upload is answered once the standby has it too


class WebRefused(LullError):
    """The web service has refused, and asking again would get the same answer."""


def address_of(connection: Connection) -> tuple[str, int | None]:
    """The host and the port of the pool's web service."""
    url, host = urlsplit((connection.call("GET", keys.WEB_URL) or b"").decode()), connection.host
    # On the server itself, its public name may lead elsewhere or nowhere.
    return host if host.startswith("127.") else url.hostname or host, url.port


class Web:
    def __init__(self, connection: Connection, timeout_s: float) -> None:
        self._token = token = connection.token
        host, port = address_of(connection)
        self._http = HTTPConnection(host, port, timeout=timeout_s)
        if token.authority:
            trust = tls_context(servers.authority_of(token))
            self._http = HTTPSConnection(host, port, timeout=timeout_s, context=trust)

    @contextmanager
    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] = {},
        body: bytes | Iterable[bytes] | None = None,
    ) -> Iterator[HTTPResponse]:
        """Makes a request. File errors from `body` or the caller's block pass through unchanged."""
        target = f"{path}?{urlencode(query, doseq=True, errors='replace')}"
        try:
            if servers.has_standby(self._token):
                self._http.connect()
                servers.notice_silence(self._http.sock)
            try:
                self._http.request(
                    method, target, body, {"Authorization": f"Bearer {self._token.for_web}"}
                )
            except (BrokenPipeError, ConnectionResetError):
                if self._http.sock is None:
                    raise  # otherwise the server refused early, and its response says why
            if servers.has_standby(self._token) and method != "GET":
                self._http.sock.settimeout(_COPYING_S)
            response = self._http.getresponse()
            if response.status != 200:
                problem = PoolDown if response.status >= 500 else WebRefused
                raise problem(response.read(2000).decode(errors="replace").strip())
            yield response
        except (OSError, HTTPException) as error:
            if getattr(error, "filename", None):
                raise
            pool = self._token.pool
            advice = "" if self._token.authority else f" Start it with {how_to_start(pool)}."
            raise PoolDown(
                f"the web service of pool '{pool}', which has its history, accounts and files, "
                f"is not running ({error}).{advice}"
            ) from None
        finally:
            self._http.close()

    def put(self, path: str, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Uploads the data, and returns the SHA-256 and the size that the server has stored."""
        digest, size = hashlib.sha256(), 0

        def hashed() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        with self.call("PUT", path, body=hashed()) as response:
            if response.read().decode() != digest.hexdigest():
                raise PoolDown("a file was altered on its way to the server.")
        return digest.hexdigest(), size
