"""Input on an X display, by an alarm on the SYNC extension's IDLETIME counter.

These five requests are spoken directly, because libxcb waits for ever on a silent server.
"""

import asyncio
import io
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from lull_workers.system.linux.input import PACE_S, session_paths
from lull_workers.system.linux.input.probe import (
    ANSWER_S,
    PING_S,
    Probe,
    Unusable,
    connected,
    padded,
)

_ERROR, _REPLY = 0, 1
_QUERY_EXTENSION = 98
_INITIALIZE, _LIST_SYSTEM_COUNTERS, _QUERY_COUNTER, _CREATE_ALARM = 0, 1, 5, 8
_ALARM_NOTIFY = 1
_EVERY_ATTRIBUTE, _ABSOLUTE, _NEGATIVE_TRANSITION = 0x3F, 0, 1
_ALARM_MS = 50  # input triggers the alarm if the display had been idle for this long
_COOKIE = b"MIT-MAGIC-COOKIE-1"
_LOCAL, _ANY_HOST = 256, 65535


def _address(display: str) -> str:
    path = session_paths.x11_socket(display)
    if path is None:
        raise Unusable("only a display of this machine, such as :0, can be watched")
    # A service with a private /tmp still reaches the server's abstract socket.
    return str(path) if path.exists() else f"\0{path}"


async def watch(probe: Probe) -> None:
    async with connected(_address(probe.place)) as streams:
        display = _Display(*streams)
        async with asyncio.timeout(ANSWER_S):
            await display.set_alarm(await display.greet(_cookie(probe.place)))
        probe.input(await display.idle_ms())
        probe.works("by an alarm on its idle time")
        while True:
            # Continuous input triggers no alarm, so poll for as long as it lasts.
            await asyncio.sleep(PACE_S)
            if not probe.has_missed(await display.idle_ms()):
                await display.alarm()
            probe.input()


class _Display:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._sync = self._first_event = self._counter = 0
        self._has_fired = False

    async def greet(self, cookie: bytes) -> int:
        """Opens the connection, and returns a resource id that this client may use."""
        method = _COOKIE if cookie else b""
        head = struct.pack("<cxHHHH2x", b"l", 11, 0, len(method), len(cookie))
        self._writer.write(head + padded(method) + padded(cookie))
        accepted, words = struct.unpack("<B5xH", await self._reader.readexactly(8))
        body = await self._reader.readexactly(words * 4)
        if accepted != 1:
            reason = body.rstrip(b"\0").decode(errors="replace").strip()
            raise Unusable(f"it refuses this user: {reason}")
        return int.from_bytes(body[4:8], "little")

    async def set_alarm(self, alarm: int) -> None:
        reply = await self._ask(_QUERY_EXTENSION, 0, struct.pack("<H2x4s", 4, b"SYNC"))
        present, self._sync, self._first_event = reply[8:11]
        if not present:
            raise Unusable("it lacks the SYNC extension")
        await self._ask(self._sync, _INITIALIZE, bytes([3, 1, 0, 0]))
        counters = dict(_counters(await self._ask(self._sync, _LIST_SYSTEM_COUNTERS, b"")))
        if b"IDLETIME" not in counters:
            raise Unusable("it does not count idle time")
        self._counter = counters[b"IDLETIME"]
        trigger = (self._counter, _ABSOLUTE, 0, _ALARM_MS, _NEGATIVE_TRANSITION)
        no_delta, with_events = (0, 0), 1
        body = struct.pack("<10I", alarm, _EVERY_ATTRIBUTE, *trigger, *no_delta, with_events)
        self._send(self._sync, _CREATE_ALARM, body)

    async def idle_ms(self) -> int:
        async with asyncio.timeout(ANSWER_S):
            reply = await self._ask(self._sync, _QUERY_COUNTER, struct.pack("<I", self._counter))
        high, low = struct.unpack_from("<iI", reply, 8)
        return int(high << 32 | low)

    async def alarm(self) -> None:
        self._has_fired = False
        while not self._has_fired:
            try:
                async with asyncio.timeout(PING_S):
                    await self._next(self._first_event + _ALARM_NOTIFY)
                return
            except TimeoutError:
                await self.idle_ms()  # the alarm may ring ahead of the answer

    def _send(self, major: int, minor: int, body: bytes) -> None:
        self._writer.write(struct.pack("<BBH", major, minor, 1 + len(body) // 4) + body)

    async def _ask(self, major: int, minor: int, body: bytes) -> bytes:
        self._send(major, minor, body)
        reply = await self._next(_REPLY)
        return reply + await self._reader.readexactly(4 * int.from_bytes(reply[4:8], "little"))

    async def _next(self, kind: int) -> bytes:
        while (packet := await self._reader.readexactly(32))[0] != kind:
            if packet[0] == _ERROR:
                raise Unusable(f"it answered with error {packet[1]}")
            self._has_fired |= packet[0] == self._first_event + _ALARM_NOTIFY
        return packet


def _counters(reply: bytes) -> Iterator[tuple[bytes, int]]:
    at = 32
    while at < len(reply):
        counter, length = struct.unpack_from("<I8xH", reply, at)
        yield reply[at + 14 : at + 14 + length], counter
        at += (14 + length + 3) // 4 * 4


def _cookie(display: str) -> bytes:
    try:
        path = os.environ.get("XAUTHORITY") or os.path.expanduser("~/.Xauthority")
        file = io.BytesIO(Path(path).read_bytes())
    except OSError:
        return b""
    here = (_LOCAL, socket.gethostname().encode())
    while head := file.read(2):
        family = int.from_bytes(head)
        host, number, method, cookie = (file.read(int.from_bytes(file.read(2))) for _ in range(4))
        is_here = family == _ANY_HOST or (family, host) == here
        if is_here and method == _COOKIE and number in (b"", display[1:].encode()):
            return cookie
    return b""
