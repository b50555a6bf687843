"""Desktops that run nothing, and finish each job at once. One process plays thousands.

Each has its own login and connection, takes Celery's messages from its queue, and reports to its
inbox. So Redis and the server do all that they do for real desktops.
"""

import asyncio
import asyncio.sslproto
import base64
import contextlib
import multiprocessing
import os
import random
import resource
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import hiredis
import msgspec
from msgspec.structs import replace

from lull.client.agent_folder import AgentFolder
from lull_events.host import this_machine
from lull_events.model import keys, orders, requests
from lull_events.model.access import Principal, Token
from lull_events.model.measures import Sample, Usage
from lull_events.model.members import PROTOCOL, digest_of
from lull_events.model.queue_ahead import TAKES_JOBS_AHEAD
from lull_events.store import feed
from lull_events.store.connection import Command, Connection, tls_context
from lull_formats.config import DesktopSettings, desktop_config
from lull_workers.system import machine

POOL = "lull"
_SAMPLE = Sample(disk_kb=2**30)
_CONNECTING_AT_ONCE = 50  # or this one process would let the handshakes time out
_RETRY_S = 0.2  # as a worker's
_celery_body = msgspec.json.Decoder(tuple[tuple[orders.Order], msgspec.Raw, msgspec.Raw])


def enrol(admin: Token, count: int) -> list[Token]:
    """Enrols desktops in a shared pool with an invitation, as `lull join` does."""

    def new_token(principal: Principal) -> Token:
        return replace(admin, principal=principal, secret=secrets.token_hex(24))

    def ask(connection: Connection, request: requests.Request) -> None:
        if not (answer := feed.ask(connection, request, print)[0]).ok:
            raise SystemExit(answer.message)

    invited = new_token(Principal("invitation", "stand-ins"))
    tokens = [new_token(Principal("desktop", f"stand-in-{n}")) for n in range(count)]
    with Connection(admin) as connection:
        ask(connection, requests.Invite(invited.principal.name, digest_of(invited.secret), 3600))
    *joins, last = (requests.Join(t.principal.name, digest_of(t.secret), PROTOCOL) for t in tokens)
    with Connection(invited) as connection:
        inbox = ("XADD", invited.principal.inbox, "*", requests.VERSION)
        connection.pipeline([(*inbox, requests.encode(join)) for join in joins])
        ask(connection, last)
    return tokens


def plain_ad(cpus: int) -> dict[str, str]:
    """What a worker on this machine would advertise if it always took jobs."""
    settings = DesktopSettings.of(desktop_config("Dedicated", [], {}, this_machine.detected()))
    size = {"Cpus": str(cpus), "Memory": str(cpus * 2048)}
    filesystem = AgentFolder(POOL).domain()  # that of jobs which are submitted here
    ad = machine.fixed_attributes(filesystem) | settings.ad | size
    del ad[TAKES_JOBS_AHEAD]  # a stand-in would leave them waiting until their lease ends
    return ad


@contextlib.contextmanager
def playing(ads: Mapping[Token, dict[str, str]]) -> Iterator[None]:
    """Runs the desktops in a child process. They join soon, and fall silent at the exit."""
    player = multiprocessing.get_context("fork").Process(target=_play, args=(ads,), daemon=True)
    player.start()
    try:
        yield
    finally:
        player.kill()
        player.join()


def _play(ads: Mapping[Token, dict[str, str]]) -> None:
    async def play_all() -> None:
        connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)
        await asyncio.gather(*(StandIn(*one).play_forever(connecting) for one in ads.items()))

    asyncio.sslproto.SSLProtocol.max_size = 2**14  # a buffer for each connection
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(play_all())


class StandIn:
    """One simulated desktop. If its connection drops, the scheduler repeats the lost orders."""

    def __init__(self, token: Token, ad: dict[str, str]) -> None:
        self._token = token
        self._ad = ad
        self._boot = os.urandom(8).hex()
        self._heartbeat_s = orders.HEARTBEAT_MS / 1000

    async def play_forever(self, connecting: asyncio.Semaphore) -> None:
        token = self._token
        trust = tls_context(token.authority) if token.authority else None
        while True:
            with contextlib.suppress(OSError):
                async with connecting:
                    link = _Link(*await asyncio.open_connection(token.host, token.port, ssl=trust))
                with contextlib.closing(link.writer):
                    await link.pipeline([("AUTH", str(token.principal), token.secret)])
                    await self._play(link)
            await asyncio.sleep(_RETRY_S)

    async def _play(self, link: "_Link") -> None:
        who, reports = self._token.principal, self._answer_to(orders.Introduce())
        beat_s = time.monotonic() + random.random() * self._heartbeat_s  # not all in step
        while True:
            if time.monotonic() >= beat_s:
                beat_s = time.monotonic() + self._heartbeat_s
                reports.append(self._heartbeat())
            texts = map(requests.encode, reports)
            sending = [("XADD", who.inbox, "*", requests.VERSION, text) for text in texts]
            wait_s = f"{max(beat_s - time.monotonic(), 0.01):.3f}"
            *_, popped = await link.pipeline([*sending, ("BRPOP", keys.orders(who.name), wait_s)])
            reports = self._answer_to(_order_in(popped[1])) if popped else []

    def _answer_to(self, order: orders.Order) -> list[requests.Request]:
        match order:
            case orders.Introduce():
                return [requests.Advertise(self._ad), self._heartbeat()]
            case orders.StartJob(job, attempt):
                ended = requests.Ended(job, attempt, requests.Exited(0), Usage(wall_ms=1))
                return [requests.Started(job, attempt), ended]
            case orders.Renew():
                self._heartbeat_s = order.next_ms / 1000
            case orders.StopJob(job, attempt, reason):
                return [requests.Ended(job, attempt, requests.Declined(reason))]
        return []

    def _heartbeat(self) -> requests.Heartbeat:
        return requests.Heartbeat(self._boot, time.monotonic_ns() // 10**6, _SAMPLE)


def _order_in(message: bytes) -> orders.Order:
    return _celery_body.decode(base64.b64decode(msgspec.json.decode(message)["body"]))[0][0]


class _Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.writer = writer
        self._parser = hiredis.Reader()

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        self.writer.write(b"".join(hiredis.pack_command(tuple(words)) for words in commands))
        return [await self._reply() for _ in commands]

    async def _reply(self) -> Any:
        while (reply := self._parser.gets()) is False:
            if not (data := await self._reader.read(2**16)):
                raise ConnectionError("the connection was closed")
            self._parser.feed(data)
        if isinstance(reply, hiredis.ReplyError):  # Redis is starting, and knows nobody yet
            raise ConnectionError(str(reply))
        return reply
