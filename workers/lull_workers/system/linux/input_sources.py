"""Every sign of the owner, behind one object that lives on the worker's loop.

Only terminals are read here. What could hang is on another thread, and keys in another process.
"""

import os
import selectors
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from lull_formats.config.settings import OwnerSource
from lull_workers.base.clock import steady_us
from lull_workers.base.input_reports import Input, Login, SourceHealth, SourceStatus
from lull_workers.system import addresses
from lull_workers.system.linux.input import session_paths
from lull_workers.system.linux.input.terminals import Terminals
from lull_workers.system.linux.input.watcher_processes import (
    DeviceReader,
    OwnWatcher,
    has_readable_device,
    is_worth_reading,
)
from lull_workers.system.linux.input.watcher_socket import Listener
from lull_workers.system.watcher_connections import WatcherConnection

_OF_A_LOGIN = ("x11", "wayland", "gnome")
_LOGIND = ("logind", "")
_POLL_TERMINALS_S = 2.0
_RESCAN_TERMINALS_S = 30.0  # for a link that has come to point elsewhere
_SETTLING_S = 2.0  # for watchers to report, so that a restart is not taken for the owner
_STARTING = "its watcher is starting"


class Sources:
    def __init__(
        self,
        folder: Path,
        wanted: Sequence[OwnerSource],
        selector: selectors.BaseSelector,
        on_input: Callable[[str, int], None],
    ) -> None:
        self._selector = selector
        self._on_input = on_input
        self._auto = any(source.kind == "auto" for source in wanted)
        self._named = [_kind_and_place(source) for source in wanted if source.kind in _OF_A_LOGIN]
        patterns = _arguments(wanted, "terminal", session_paths.TERMINALS)
        self._terminals = Terminals(patterns)
        self._watches_terminals = bool(patterns)
        self._polled_at = 0.0
        selector.register(self._terminals, selectors.EVENT_READ, self._read_terminals)
        self._input_us = self._terminals.last_known_input_us()

        connect = partial(WatcherConnection, selector=selector, on_input=self._on_message)
        self._readers = {
            devices: DeviceReader(devices, connect)
            for devices in _arguments(wanted, "evdev", [session_paths.DEVICES])
        }
        self._own = list(self._named)
        if self._auto:
            self._own += [
                source for source in session_paths.login_sources() if source not in self._own
            ]
            self._own += [_LOGIND] if session_paths.system_bus() else []
        self._watcher = OwnWatcher(self._own, connect)
        self._listener = None
        if self._auto or self._named:
            self._listener = Listener(addresses.address_of("watchers", folder), selector, connect)
        self._settled_at = time.monotonic() + _SETTLING_S
        self._keep_watchers()

    def has_devices(self) -> bool:
        """Whether there are input devices, which cannot tell of input before the worker started."""
        return any(map(has_readable_device, self._readers))

    def last_input_us(self, cautious: bool) -> int:
        """The last input before the worker started. Displays report theirs once connected."""
        if not cautious:
            return self._terminals.last_known_input_us()
        if self._own or self.has_devices():  # these cannot say yet
            return steady_us()
        return self._terminals.latest_possible_input_us()

    def tick(self) -> None:
        wait_s = _POLL_TERMINALS_S if self._terminals.needs_polling else _RESCAN_TERMINALS_S
        if time.monotonic() >= self._polled_at + wait_s:
            self._polled_at = time.monotonic()
            self._terminal_input(self._terminals.poll())
        self._keep_watchers()
        if self._listener:
            self._listener.links.tick()

    def statuses(self) -> list[SourceStatus]:
        found = [SourceStatus(_name(h), h.working, h.detail) for _, h in self._health()]
        if self._watches_terminals:
            terminals = self._terminals
            found.insert(0, SourceStatus("terminal", terminals.can_see, terminals.describe()))
        if self._auto and _LOGIND not in self._own:
            advice = "the worker started with no system bus; restart it once D-Bus runs"
            found.append(SourceStatus("logind", False, advice))
        return found

    def unseen(self) -> str | None:
        """Why the owner could be at work without any source showing it."""
        if not (self._auto or self._named):
            return None
        health = list(self._health())
        for source in self._named:
            alike = [h for _, h in health if (h.kind, h.place) == source]
            if not any(h.working for h in alike):
                return f"{_name(alike[0])} cannot be watched: {alike[0].detail}"
        if not self._auto or time.monotonic() < self._settled_at:
            return None
        link = self._watcher.link
        logind = next((h for _, h in health if h.kind == "logind"), None)
        if logind and (logind.detail == _STARTING or (link and link.hangs)):
            return "logind has not yet said who is logged in"
        logins = link.logins if link else ()
        if not (logind and logind.working):
            logins += tuple(_own_login())
        for login in logins:
            if not any(_sees(uid, h, login) for uid, h in health):
                return (
                    f"no source sees the {login.kind} login of {login.user};"
                    " run 'lull owner watch' in it"
                )
        return None

    def blind(self) -> str | None:
        """Why no input at all could be noticed. An empty folder is ready for its first device."""
        if self._named or self._terminals.can_see:  # `unseen` speaks for a named display
            return None
        if any(map(is_worth_reading, self._readers)):
            return None
        if any(h.working and h.kind in _OF_A_LOGIN for _, h in self._health()):
            return None
        causes = "; ".join(f"{status.name}: {status.detail}" for status in self.statuses())
        return f"no source works ({causes}). See OWNER_SOURCES"

    def close(self) -> None:
        self._selector.unregister(self._terminals)
        self._terminals.close()
        self._watcher.close()
        for reader in self._readers.values():
            reader.close()
        if self._listener:
            self._listener.close()

    def _keep_watchers(self) -> None:
        self._watcher.tick()
        for reader in self._readers.values():
            reader.tick()

    def _health(self) -> Iterator[tuple[int, SourceHealth]]:
        """Each source, with the user whose process watches it."""
        uid = os.getuid()
        for devices, reader in self._readers.items():
            reported = reader.link and reader.link.health.get(("evdev", devices))
            yield uid, reported or SourceHealth("evdev", devices, False, _why_unread(devices))
        for source in self._own:
            reported = self._watcher.link and self._watcher.link.health.get(source)
            yield uid, reported or SourceHealth(*source, False, _STARTING)
        for link in self._listener.links if self._listener else ():
            for source, health in link.health.items():
                if source in self._named or (self._auto and health.kind in _OF_A_LOGIN):
                    yield link.uid, health

    def _on_message(self, event: Input) -> None:
        is_wanted = (
            (event.kind, event.place) in self._own
            or (event.kind == "evdev" and event.place in self._readers)
            or (self._auto and event.kind in _OF_A_LOGIN)
        )
        # A display that has just connected reports its last input, which may be old.
        if is_wanted and event.at_us > self._input_us:
            self._report(event.kind, min(event.at_us, steady_us()))

    def _read_terminals(self) -> None:
        self._terminal_input(self._terminals.read())

    def _terminal_input(self, input_us: int | None) -> None:
        if input_us is not None:
            self._report("terminal", input_us)

    def _report(self, kind: str, input_us: int) -> None:
        self._input_us = max(self._input_us, input_us)
        self._on_input(kind, input_us)


def _arguments(wanted: Sequence[OwnerSource], kind: str, usual: Sequence[str]) -> list[str]:
    found: list[str] = []
    for source in wanted:
        if source.kind == kind and source.argument:
            found.append(source.argument)
        elif source.kind in (kind, "auto"):
            found += usual
    return list(dict.fromkeys(found))


def _kind_and_place(source: OwnerSource) -> tuple[str, str]:
    if source.kind != "x11":
        return source.kind, ""
    return "x11", session_paths.x11_display(source.argument or os.environ.get("DISPLAY") or ":0")


def _name(health: SourceHealth) -> str:
    """The source's name, as OWNER_SOURCES spells it."""
    return f"{health.kind}:{health.place}" if health.place else health.kind


def _why_unread(folder: str) -> str:
    if is_worth_reading(folder):
        return _STARTING
    return (
        "no permission to read its devices" if os.path.isdir(folder) else "there is no such folder"
    )


def _own_login() -> Iterator[Login]:
    """Without logind, the only login that shows is the one that the worker was started in."""
    uid, display = os.getuid(), session_paths.own_x11_display() or ""
    user = os.environ.get("USER") or f"user {uid}"
    if os.environ.get("WAYLAND_DISPLAY") and os.path.exists(session_paths.wayland_socket()):
        yield Login(uid, user, "wayland", "", at_the_machine=True)
    elif (path := session_paths.x11_socket(display)) and os.path.exists(path):
        yield Login(uid, user, "x11", display, at_the_machine=True)


def _sees(uid: int, source: SourceHealth, login: Login) -> bool:
    """Whether the source sees a login's input. Under Wayland, X sees only that of X programs."""
    if not source.working:
        return False
    if source.kind == "evdev":
        return login.at_the_machine
    if source.kind == login.kind == "x11" and login.display:
        return source.place == login.display and uid in (login.uid, os.getuid())
    return uid == login.uid and source.kind in (login.kind, "gnome")
