"""`http:` and `https:` URLs. A file is fetched with GET, sent with PUT, and removed with DELETE."""

import io
import os
from collections.abc import Awaitable, Callable
from http.client import responses
from typing import Any
from urllib.parse import quote

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from lull_workers.transfer.urls.store import CHUNK, Draft, Failure, Progress, Store, network_failure

_MOST_REDIRECTS = 10


class _Moved(Exception):
    """The server wants the upload at another URL."""


class _Writer(io.RawIOBase):
    """A draft as the open file that fsspec asks for."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def write(self, data: Any) -> int:
        return self._draft.write(data)


def _encoded(url: str) -> str:
    """Escapes only what cannot be sent, since a signature covers the URL as it is written."""
    return quote(url, safe="%/:?#[]@!$&'(),*+;=", errors="surrogateescape")


def _refusal(response: aiohttp.ClientResponse) -> Failure:
    failure = Failure.of_status(response.status, responses.get(response.status, ""))
    if (asked := response.headers.get("Retry-After", "")).isdecimal():
        failure.wait_s = float(asked)
    return failure


def _version(response: aiohttp.ClientResponse) -> str:
    """The tag with which a download can be resumed. A weak one does not promise the same bytes."""
    tag = response.headers.get("ETag", "")
    return "" if tag.startswith("W/") else tag


class WebStore(Store):
    _files: Any = None

    def _connected(self) -> Any:
        if self._files is None:
            options = {
                "connector": aiohttp.TCPConnector(ssl=self.authorities("SSL_CERT_FILE")[0]),
                "timeout": aiohttp.ClientTimeout(),  # the client has its own, which a freeze stops
                "headers": {"Accept-Encoding": "identity"},
                "auto_decompress": False,  # a .gz file arrives as it is
                "requote_redirect_url": False,
                "trust_env": True,  # for proxies
            }
            self._files = HTTPFileSystem(
                asynchronous=True, encoded=True, client_kwargs=options, skip_instance_cache=True
            )
        return self._files

    async def get(self, url: str, draft: Draft, progress: Progress) -> None:
        start, has_marked_end = draft.size if draft.can_resume else 0, True

        async def check(response: aiohttp.ClientResponse) -> None:
            nonlocal has_marked_end
            if start and response.status in (206, 416):
                is_the_rest = response.headers.get("Content-Range", "").startswith(
                    f"bytes {start}-"
                )
                if not (is_the_rest and _version(response) == draft.version):
                    draft.restart(None)
                    raise Failure("the file changed while it was fetched", is_passing=True)
            elif response.status in (200, 203):
                draft.restart(response.content_length, _version(response))
                is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
                has_marked_end = is_chunked or response.content_length is not None
            else:
                raise _refusal(response)

        rest = {"Range": f"bytes={start}-", "If-Range": draft.version} if start else {}
        await self._call("_get_file", _encoded(url), _Writer(draft), progress, check, rest)
        if not has_marked_end and draft.unconfirmed_size != draft.size:
            # A cut looks like the end of such an answer, so a second one must agree with it.
            draft.unconfirmed_size = draft.size
            raise Failure("the server gives no length, and its answers differ", is_passing=True)

    async def put(self, path: str, url: str, progress: Progress) -> None:
        async def check(response: aiohttp.ClientResponse) -> None:
            # Any other redirect, as to a login page, would end in a success with nothing stored.
            if response.status in (307, 308) and "Location" in response.headers:
                place = type(response.url)(response.headers["Location"], encoded=True)
                raise _Moved(str(response.url.join(place)))
            if not 200 <= response.status < 300:
                raise _refusal(response)

        length = {"Content-Length": str(os.path.getsize(path))}  # not every server takes chunks
        options = {"method": "put", "allow_redirects": False}
        for _ in range(_MOST_REDIRECTS):
            try:
                await self._call(
                    "_put_file", path, _encoded(url), progress, check, length, **options
                )
                return
            except _Moved as moved:
                url = str(moved)
        raise Failure("the server redirects without end")

    async def remove(self, url: str) -> None:
        session = await (files := self._connected()).set_session()
        place = files.encode_url(_encoded(url))
        async with session.delete(place, allow_redirects=False) as response:
            if not (200 <= response.status < 300 or response.status in (404, 410)):
                raise _refusal(response)

    async def _call(
        self,
        name: str,
        source: object,
        target: object,
        progress: Progress,
        check: Callable[[aiohttp.ClientResponse], Awaitable[None]],
        headers: dict[str, str],
        **options: object,
    ) -> None:
        """Calls one of fsspec's coroutines, whose names all begin with an underscore."""
        options |= {"callback": progress, "raise_for_status": check, "headers": headers}
        await getattr(self._connected(), name)(source, target, chunk_size=CHUNK, **options)

    def failure_of(self, error: Exception) -> Failure:
        if isinstance(error, aiohttp.TooManyRedirects):
            return Failure("the server redirects without end")
        is_invalid = isinstance(error, aiohttp.NonHttpUrlClientError | ValueError)
        if is_invalid and not isinstance(error, OSError):  # a certificate's error is both
            return Failure("it is no valid URL, or the server redirects to none")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Failure(f"the proxy answered {error.status}", error.status, error.status >= 500)
        return network_failure(error)

    async def close(self) -> None:
        if self._files is not None:
            await (await self._files.set_session()).close()
