"""The owner's input on a system that has one source, which watchers poll."""

import functools
import selectors
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from lull_formats.config.settings import OwnerSource
from lull_workers.base.clock import steady_us
from lull_workers.base.input_reports import Input, SourceHealth, SourceStatus
from lull_workers.system import addresses, idle, local_socket
from lull_workers.system.generic import watcher
from lull_workers.system.generic.callers import Callers
from lull_workers.system.generic.channel import Channel
from lull_workers.system.generic.job_marker import is_job
from lull_workers.system.watcher_connections import WatcherConnection, Watchers


@functools.cache
def _watchers(folder: Path, selector: selectors.BaseSelector) -> Callers:
    """Listens for watchers. Anybody who is logged on may connect, but no job."""
    listener = local_socket.Listener(addresses.address_of("watchers", folder))
    return Callers(listener, selector, is_allowed=lambda pid: not is_job(pid))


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
        kinds = {source.kind for source in wanted}
        self._foreign = sorted(kinds - {"auto", idle.KIND})
        self._is_wanted = not kinds.isdisjoint({"auto", idle.KIND})
        self._links = Watchers()
        self._own: WatcherConnection | None = None
        self._input_us = 0
        self._callers = _watchers(folder, selector)
        self._callers.expects = self._admit if self._is_wanted else None
        self.tick()

    def has_devices(self) -> bool:
        return False

    def last_input_us(self, cautious: bool) -> int:
        """The last input before the worker started. Watchers report theirs once they connect."""
        return steady_us() if cautious else 0

    def tick(self) -> None:
        self._links.tick()
        own_logon = idle.own_logon() if self._is_wanted else None
        if own_logon is not None and self._own not in self._links:
            ours, theirs = socket.socketpair()
            self._own = WatcherConnection(
                Channel(ours), own_logon, self._selector, self._on_message
            )
            self._links.append(self._own)
            threading.Thread(target=watcher.serve, args=(Channel(theirs),), daemon=True).start()

    def statuses(self) -> list[SourceStatus]:
        found = [SourceStatus(kind, False, "this system has none") for kind in self._foreign]
        for logon, user in idle.logons().items() if self._is_wanted else ():
            health = self._health(logon)
            found.append(SourceStatus(idle.KIND, health.working, f"{user}: {health.detail}"))
        if self._is_wanted and not any(status.name == idle.KIND for status in found):
            found.append(SourceStatus(idle.KIND, True, "nobody is logged on"))
        return found

    def unseen(self) -> str | None:
        """Why the owner could be at work without any source showing it."""
        for logon, user in idle.logons().items() if self._is_wanted else ():
            if not (health := self._health(logon)).working:
                return f"the input of {user} cannot be seen: {health.detail}"
        return None

    def blind(self) -> str | None:
        """Why no input at all could be noticed."""
        return None if self._is_wanted else f"OWNER_SOURCES has neither auto nor {idle.KIND}"

    def close(self) -> None:
        self._callers.expects = None
        self._links.close()

    def _health(self, logon: int) -> SourceHealth:
        reported = [h for link in self._links if link.uid == logon for h in link.health.values()]
        missing = SourceHealth(
            idle.KIND, "", False, "no watcher reports; run 'lull owner watch' there"
        )
        return max(reported, key=lambda health: health.working, default=missing)

    def _admit(self, channel: Channel, logon: int) -> None:
        if self._links.has_room_for(logon):
            self._links.append(WatcherConnection(channel, logon, self._selector, self._on_message))
        else:
            channel.close()

    def _on_message(self, event: Input) -> None:
        # A watcher that has just connected reports its last input, which may be old.
        if event.at_us > self._input_us:
            self._input_us = min(event.at_us, steady_us())
            self._on_input(idle.KIND, self._input_us)
