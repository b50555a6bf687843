"""The user's end of a tunnel to a running job, which the web service holds for its open pages.

So they cost the job's desktop one process in all, however often they refresh.
"""

import asyncio
import secrets
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from lull_events.model import requests, tunnel
from lull_events.model.job_files import Seen
from lull_events.model.records import Attempt
from lull_formats.errors import printable
from lull_services.web.calls import Site, demand_with_pass
from lull_services.web.tunnels import GONE, Relay

_ORDERS, _ORDER_S = 3, 3.0  # an order may be lost
_READING_S = 5.0
_UNUSED_S = 20.0


class _Watch:
    def __init__(self, relay: Relay, job: str, attempt: Attempt) -> None:
        self._relay, self._machine = relay, attempt.machine
        self._order = requests.OpenTunnel(job, attempt.number, secrets.token_hex(16))
        self._key = job, attempt.number, self._order.tunnel
        self._ends = relay.open(self._key, self)
        self._has_called = asyncio.Event()
        self._answer: asyncio.Future[Seen | str] | None = None
        self.is_closed = False
        self.used_at = asyncio.get_running_loop().time()
        self.one_at_a_time = asyncio.Lock()

    async def look(self, site: Site, request: Request) -> Seen:
        for _ in range(_ORDERS):
            if not self._has_called.is_set():
                await run_in_threadpool(demand_with_pass, site, request, self._order)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_called.wait(), _ORDER_S)
        if not self._has_called.is_set():
            raise HTTPException(503, f"{self._machine}, where the job runs, does not answer.\n")
        if not self._answer or self._answer.done():  # or else the last one is still to come
            self._answer = asyncio.Future()
            if self.is_closed:
                await self.close()
            else:
                with suppress(*GONE):
                    await self._ends[1].send_bytes(tunnel.encode(tunnel.Look()))
        if not (await asyncio.wait([self._answer], timeout=_READING_S))[0]:
            raise HTTPException(504, f"{self._machine} is slow to read the job's files.\n")
        if isinstance(answer := self._answer.result(), str):
            raise HTTPException(409, f"{answer}.\n")
        return answer

    async def send_bytes(self, data: bytes) -> None:
        """Takes what the desktop sends."""
        self._has_called.set()
        try:
            message = tunnel.decoder.decode(data)
        except (ValueError, RecursionError):
            message = tunnel.Failed("its desktop sends what this server cannot read")
        if isinstance(message, Seen):
            self._settle(message)
        elif isinstance(message, tunnel.Failed):
            self._settle(f"The job's files cannot be shown: {printable(message.reason[:500])}")
            await self.close()
        elif isinstance(message, tunnel.Done):
            self._settle("The job has just stopped")
            await self.close()

    def _settle(self, answer: Seen | str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)

    async def close(self) -> None:
        self._settle(f"{self._machine} has hung up. The job may have just stopped")
        self._has_called.set()
        if not self.is_closed:
            self.is_closed = True
            await self._relay.close(self._key)


class AttemptWatches:
    def __init__(self, site: Site, relay: Relay) -> None:
        self._site, self._relay = site, relay
        self._watches: dict[tuple[str, int], _Watch] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def look(self, request: Request, job: str, attempt: Attempt) -> Seen:
        """Call it only for the job's user, since an open tunnel is not checked again."""
        watch = self._watches.get(key := (job, attempt.number))
        if not watch or watch.is_closed:
            watch = self._watches[key] = _Watch(self._relay, job, attempt)
            self._closing.add(task := asyncio.create_task(self._close_when_unused(key, watch)))
            task.add_done_callback(self._closing.discard)
        watch.used_at = asyncio.get_running_loop().time()
        async with watch.one_at_a_time:
            return await watch.look(self._site, request)

    async def _close_when_unused(self, key: tuple[str, int], watch: _Watch) -> None:
        while (left_s := watch.used_at + _UNUSED_S - asyncio.get_running_loop().time()) > 0:
            await asyncio.sleep(left_s)
        if self._watches.get(key) is watch:
            del self._watches[key]
        await watch.close()
