"""Serves the page on loopback, opens it in the browser, and ends once it has been closed."""

import os
import secrets
import socket
import sys
import threading
import time
import webbrowser

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount

from lull.admin.owner_page import guard, routes
from lull_formats.errors import LullError
from lull_workers.system import job_marker

UNUSED_S = 180  # an open page calls at least once a minute, also from a tab in the background
UNOPENED_S = 60  # `webbrowser` does not hear that xdg-open has found no browser
_REFUSAL = "This page is only for the person who opened it, on this computer."


class _Server(uvicorn.Server):
    def __init__(self, address: guard.Address, path: str) -> None:
        self._address = address
        self._path = path
        self.was_opened = False
        # At a terminal, the link will do.
        self._ends_at = time.monotonic() + (UNUSED_S if sys.stdout.isatty() else UNOPENED_S)
        app = Starlette(
            routes=[Mount(path, routes=routes.ROUTES)],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=self._guard)],
        )
        # A forwarded address must never stand in for the connection's own.
        config = uvicorn.Config(app, log_level="error", ws="none", proxy_headers=False)
        super().__init__(config)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or time.monotonic() > self._ends_at

    async def _guard(self, request: Request, answer: RequestResponseEndpoint) -> Response:
        host, port = self._address
        is_allowed = (
            request.client
            and request.scope["path"].startswith(self._path)
            and guard.is_from_the_page(request.method, request.headers, f"{host}:{port}")
            and await run_in_threadpool(guard.is_this_user, request.client, self._address)
        )
        if is_allowed:
            self.was_opened, self._ends_at = True, time.monotonic() + UNUSED_S
        response = await answer(request) if is_allowed else PlainTextResponse(_REFUSAL, 403)
        response.headers.update(guard.HEADERS)
        return response


def open_page() -> None:
    if job_marker.is_job(os.getpid()):
        raise LullError("a job may not open the owner's page.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        path = f"/{secrets.token_urlsafe(16)}"  # one more hurdle for a site that tries every port
        server, url = _Server((host, port), path), f"http://{host}:{port}{path}/"
        print(f"Your page is at {url}", flush=True)

        def browse() -> None:
            """Some browsers return only when they are closed."""
            if not webbrowser.open(url) and not sys.stdout.isatty():
                server.should_exit = True

        threading.Thread(target=browse, daemon=True).start()
        server.run([listener])
    if not server.was_opened:
        raise LullError("no web browser has opened the page. Install one, or name it in BROWSER.")
