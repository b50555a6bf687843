"""Puts a page's question to a home of the caller's files. See `lull_events.model.home_calls`."""

import asyncio
import secrets
from dataclasses import dataclass, field

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lull_events.model import agents, home_calls, requests
from lull_events.model.access import NAME, Principal
from lull_events.model.home_calls import Declined, Question, ReadFiles, Refused, Reply
from lull_formats.errors import printable
from lull_formats.transfer.domains import UNMANAGED
from lull_services.web.calls import Call, Site, authenticated, demand_with_pass

_CALLS, _CALL_S = 3, 2.0  # a call may be lost
_MOST_HOMES = 30
_HELPER_START_S = 10


@dataclass
class _OpenCall:
    user: str
    filesystem: str
    question: Question
    taker: asyncio.Future[Principal] = field(default_factory=asyncio.Future)
    reply: asyncio.Future[Reply] = field(default_factory=asyncio.Future)


class Homes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._open: dict[str, _OpenCall] = {}

    async def ask(self, request: Request, user: str, filesystem: str, question: Question) -> Reply:
        """Asks one home after another. Raises HTTPException in place of a refusal."""
        has_no_agent = filesystem.startswith(UNMANAGED) and not agents.serves(filesystem)
        if has_no_agent or not NAME.fullmatch(filesystem):
            raise HTTPException(409, "No machine of the pool has the job's files.\n")
        asked: list[Principal] = []
        while True:
            call = _OpenCall(user, filesystem, question)
            reply = await self._ask_one(request, call)
            if isinstance(reply, Refused):
                raise HTTPException(409, f"{printable(reply.reason)}\n")
            if not isinstance(reply, Declined):
                return reply
            # The homes take calls in turn, so one that comes again has closed the round.
            if (home := call.taker.result()) in asked or len(asked) == _MOST_HOMES:
                last = f"The last was {home.name}: {printable(reply.reason)}."
                raise HTTPException(503, f"No machine with the job's files can do this. {last}\n")
            asked.append(home)

    async def _ask_one(self, request: Request, call: _OpenCall) -> Reply:
        self._open[secret := secrets.token_hex(16)] = call
        try:
            for _ in range(_CALLS):
                order = requests.CallHome(call.filesystem, secret)
                await run_in_threadpool(demand_with_pass, self._site, request, order)
                if (await asyncio.wait([call.taker], timeout=_CALL_S))[0]:
                    break
            else:
                raise HTTPException(503, _nobody_home(call.filesystem))
            is_reading = isinstance(call.question, ReadFiles)
            limit_s = home_calls.READING_S if is_reading else home_calls.RERUNNING_S
            if not (await asyncio.wait([call.reply], timeout=limit_s + _HELPER_START_S))[0]:
                cause = f"{call.taker.result().name} has stopped answering."
                advice = "" if is_reading else " Look for a new cluster before you try again."
                raise HTTPException(504, f"{cause}{advice}\n")
            return call.reply.result()
        finally:
            del self._open[secret]

    async def _serve(self, request: Request) -> Response:
        """A home takes the question with POST, which works once, and replies with PUT."""
        secret = request.path_params["call"]
        call = self._open.get(secret)
        home = await run_in_threadpool(
            authenticated, self._site, request, lambda given: _as_home(given, call), False
        )
        if call and home and secret in self._open:
            if request.method == "POST" and not call.taker.done():
                call.taker.set_result(home)
                return Response(msgspec.msgpack.encode(call.question))
            if request.method == "PUT" and call.taker.done() and call.taker.result() == home:
                reply = await _reply_in(request)
                if not call.reply.done():
                    call.reply.set_result(reply)
                return Response()
        raise HTTPException(404, "Nobody waits for you there.\n")

    def route(self) -> Route:
        return Route(home_calls.path("{call}"), self._serve, methods=["POST", "PUT"])


def _as_home(given: Call, call: _OpenCall | None) -> Principal | None:
    caller = given.connection.token.principal
    if call and agents.serves(call.filesystem):
        return caller if given.is_user(call.user) else None
    return caller if call and caller.role == "desktop" and given.is_home(call.filesystem) else None


async def _reply_in(request: Request) -> Reply:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > home_calls.MAX_REPLY_BYTES:
            raise HTTPException(413, "The reply is too large.\n")
    try:
        return msgspec.msgpack.decode(body, type=Reply)
    except msgspec.DecodeError as error:
        raise HTTPException(400, f"That is no reply: {error}\n") from None


def _nobody_home(filesystem: str) -> str:
    if not agents.serves(filesystem):
        return "No machine with the job's files answers. They may be switched off or asleep.\n"
    machine = filesystem.removeprefix(UNMANAGED).rpartition("@")[0]
    return f"Your agent on {machine} does not answer. Run 'lull web --act' there, to start it.\n"
