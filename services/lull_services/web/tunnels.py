"""Joins a WebSocket of a job's user to one of its desktop, so that neither needs an open port.

The user calls first, and then has the scheduler tell the desktop. Nothing that passes is kept.
"""

from contextlib import suppress
from typing import cast

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from lull_events.model import ids, keys, tunnel
from lull_events.store import views
from lull_services.web.calls import Call, Site, authenticated

_GONE = (WebSocketDisconnect, RuntimeError)  # the latter for a socket that is closed already
_FULL = f"the job has {tunnel.MOST_PER_JOB} shells and followers already. Close one of them."

_Ends = list[WebSocket]  # the user's, and then the desktop's


class _Owned(msgspec.Struct):
    owner: str


def _is_desktop(call: Call) -> bool:
    """Whether the caller is the job's desktop, or else its user. Refuses all others."""
    views.catch_up(call.connection, keys.QUEUE_VIEW)
    job = views.stored_job(call.connection, call.request.path_params["job"])
    stored = job and call.connection.call("HGET", keys.CLUSTERS, ids.split_id(job.id)[0])
    if not (job and stored):
        raise HTTPException(404, "the job is not running. See 'lull q'.")
    cluster = msgspec.json.decode(stored, type=_Owned)
    role, name = call.connection.token.principal
    if not (role == "desktop" or (role in ("user", "admin") and name == cluster.owner)):
        raise HTTPException(403, f"only its user, {cluster.owner}, may look into job {job.id}.")
    if not (job.attempt and job.attempt.number == call.request.path_params["attempt"]):
        raise HTTPException(409, f"job {job.id} has just stopped. See 'lull q'.")
    if role == "desktop" and job.attempt.machine != name:
        raise HTTPException(403, f"job {job.id} does not run on {name}.")
    return role == "desktop"


class _Relay:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._tunnels: dict[tuple[str, int, str], _Ends] = {}

    async def serve(self, socket: WebSocket) -> None:
        asked = socket.path_params
        key = (asked["job"], asked["attempt"], asked["tunnel"])
        try:
            is_desktop = await run_in_threadpool(
                authenticated, self._site, cast(Request, socket), _is_desktop, False
            )
            ends = self._waiting(key) if is_desktop else self._new(key)
        except HTTPException as error:
            refusal = PlainTextResponse(error.detail, error.status_code)
            return await socket.send_denial_response(refusal)
        ends.append(socket)
        try:
            with suppress(*_GONE):
                await socket.accept()
                await _forward(socket, ends)
        finally:
            if not is_desktop:
                del self._tunnels[key]
            for end in ends:
                with suppress(*_GONE):
                    await end.close()

    def _new(self, key: tuple[str, int, str]) -> _Ends:
        if key in self._tunnels:
            raise HTTPException(409, "that tunnel is in use.")
        if sum(other[:2] == key[:2] for other in self._tunnels) >= tunnel.MOST_PER_JOB:
            raise HTTPException(429, _FULL)
        return self._tunnels.setdefault(key, [])

    def _waiting(self, key: tuple[str, int, str]) -> _Ends:
        if len(ends := self._tunnels.get(key, [])) != 1:
            raise HTTPException(404, "nobody waits at that tunnel.")
        return ends


async def _forward(source: WebSocket, ends: _Ends) -> None:
    while (data := (await source.receive()).get("bytes")) is not None:
        for other in (end for end in ends if end is not source):
            await other.send_bytes(data)


def route(site: Site) -> WebSocketRoute:
    return WebSocketRoute(tunnel.path("{job}", "{attempt:int}", "{tunnel}"), _Relay(site).serve)
