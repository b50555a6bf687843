"""Joins a WebSocket of a job's user to one of its desktop, so that neither needs an open port.

The user calls first, and then has the scheduler tell the desktop. Nothing that passes is kept.
"""

from contextlib import suppress
from typing import Protocol, cast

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

GONE = (WebSocketDisconnect, RuntimeError)  # the latter for a socket that is closed already
_FULL = f"the job has {tunnel.MOST_PER_JOB} shells and followers already. Close one of them."

_Key = tuple[str, int, str]  # the job, its attempt, and the tunnel


class End(Protocol):
    async def send_bytes(self, data: bytes) -> None: ...

    async def close(self) -> None: ...


_Ends = list[End]  # the user's, and then the desktop's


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
    if not (role == "desktop" or call.is_user(cluster.owner)):
        raise HTTPException(403, f"only its user, {cluster.owner}, may look into job {job.id}.")
    if not (job.attempt and job.attempt.number == call.request.path_params["attempt"]):
        raise HTTPException(409, f"job {job.id} has just stopped. See 'lull q'.")
    if role == "desktop" and job.attempt.machine != name:
        raise HTTPException(403, f"job {job.id} does not run on {name}.")
    return role == "desktop"


class Relay:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._tunnels: dict[_Key, _Ends] = {}

    async def serve(self, socket: WebSocket) -> None:
        asked = socket.path_params
        key = (asked["job"], asked["attempt"], asked["tunnel"])
        try:
            is_desktop = await run_in_threadpool(
                authenticated, self._site, cast(Request, socket), _is_desktop, False
            )
            ends = self._join(key, socket) if is_desktop else self.open(key, socket)
        except HTTPException as error:
            refusal = PlainTextResponse(error.detail, error.status_code)
            return await socket.send_denial_response(refusal)
        try:
            with suppress(*GONE):
                await socket.accept()
                await _forward(socket, ends)
        finally:
            if self._tunnels.get(key) is ends:
                await self.close(key)

    def open(self, key: _Key, user: End) -> _Ends:
        if key in self._tunnels:
            raise HTTPException(409, "that tunnel is in use.")
        if sum(other[:2] == key[:2] for other in self._tunnels) >= tunnel.MOST_PER_JOB:
            raise HTTPException(429, _FULL)
        return self._tunnels.setdefault(key, [user])

    def _join(self, key: _Key, desktop: End) -> _Ends:
        if len(ends := self._tunnels.get(key, [])) != 1:
            raise HTTPException(404, "nobody waits at that tunnel.")
        ends.append(desktop)
        return ends

    async def close(self, key: _Key) -> None:
        for end in self._tunnels.pop(key, []):
            with suppress(*GONE):
                await end.close()

    def route(self) -> WebSocketRoute:
        return WebSocketRoute(tunnel.path("{job}", "{attempt:int}", "{tunnel}"), self.serve)


async def _forward(source: WebSocket, ends: _Ends) -> None:
    while (data := (await source.receive()).get("bytes")) is not None:
        for other in (end for end in ends if end is not source):
            await other.send_bytes(data)
