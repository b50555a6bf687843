"""Puts the desktop to sleep when its policy, its system and the pool agree, and wakes others."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from lull_events.model import orders
from lull_events.store import servers
from lull_formats import classad
from lull_formats.config.sleep import SleepSettings
from lull_formats.sleep_states import SleepState
from lull_workers.base.control_messages import SleepStatus
from lull_workers.core.sleep import Sleep
from lull_workers.core.worker_state import WorkerState
from lull_workers.daemon.loop_access import Loop
from lull_workers.system import addresses, network, power

_LOOK_UP_S = 300  # how often the desktop's address is checked while sleep is turned off
_SETTLING_S = 5  # after waking, until the displays have stopped reporting it as input
_AFTER_FAILURE_S = 3600

logger = logging.getLogger(__name__)


class Sleeper:
    def __init__(self, loop: Loop, state: WorkerState, read_gpus: Callable[[], None]) -> None:
        self._read_gpus = read_gpus
        self._loop = loop
        self._state = state
        self.core = Sleep(state, loop.now())
        self._adapter: network.Adapter | None = None
        self._advertised: network.Adapter | None = None
        self._settings: SleepSettings | None = None
        self._news = threading.Event()  # the settings have changed, or the pool has agreed
        self._retry_at = 0.0
        self._is_hindered = False
        self._inability: str | None = None  # None until it is known

    def status(self) -> SleepStatus | None:
        inability = self._inability
        return SleepStatus(inability) if self._settings and inability is not None else None

    def attributes(self) -> dict[str, str]:
        """What the ad says of the desktop's network."""
        self._advertised = self._adapter
        return self._advertised.attributes() if self._advertised else {}

    def tick(self) -> None:
        if (settings := self._loop.setup().settings.sleep) != self._settings:
            self._settings, self._inability, self.core.obstacle = settings, None, ""
            self._retry_at = 0.0
            self.core.hibernate = classad.parse(settings.hibernate) if settings else None
            self._news.set()
        if self._adapter != self._advertised:
            self._loop.advertise()
        self.core.tick(self._loop.now())

    def receive(self, order: orders.Order) -> list[orders.Order]:
        if isinstance(order, orders.SendWakePacket) and self._adapter:
            try:
                network.send_wake_packet(self._adapter, order.hardware_address)
            except OSError as error:
                logger.warning("cannot wake %s: %s", order.hardware_address, error)
        to_obey = self.core.receive(order, self._loop.now())
        if self.core.is_asleep:
            self._news.set()
        return to_obey

    def run_forever(self) -> NoReturn:
        """Runs in a thread of its own, since the system's answers may be slow."""
        while True:
            self._news.clear()
            settings, setup = self._settings, self._loop.setup()
            if state := self.core.granted:
                self._sleep(settings, state)
            else:
                if setup.joined:
                    self._adapter = network.adapter_towards(setup.token.host, self._adapter)
                if settings and self._inability is None:
                    self._inability = self._find_inability(settings)
                if settings and time.monotonic() >= self._retry_at:
                    self._ask(settings)
            # A desktop that Lull cannot put to sleep is left to the system's own timer.
            is_able = self._inability == "" and time.monotonic() >= self._retry_at
            power.manage(is_able and not self._state.sample.on_battery)
            self._news.wait(settings.check_s if settings else _LOOK_UP_S)

    def _ask(self, settings: SleepSettings) -> None:
        core, loop = self.core, self._loop
        was_hindered, self._is_hindered = self._is_hindered, False
        if not loop.result_of(lambda: core.wanted(loop.now())):
            return
        self._read_gpus()
        if not (wanted := loop.result_of(lambda: core.wanted(loop.now()))):
            return
        if obstacle := self._obstacle(settings, wanted):
            core.obstacle, self._is_hindered = obstacle, True
        elif not was_hindered:  # it may only be between two commands of a script
            loop.soon(lambda: loop.perform([core.ask(wanted, loop.now())]))

    def _sleep(self, settings: SleepSettings | None, state: SleepState) -> None:
        """Checks everything again, since the pool's answer may have been long in coming."""
        core, loop = self.core, self._loop
        try:
            is_clear = settings and not self._obstacle(settings, state)
            if is_clear and not self._state.owner_is_present:
                logger.info("going to sleep, in state %s", state)
                power.sleep(state)
                time.sleep(_SETTLING_S)
        except OSError as error:
            logger.warning("cannot sleep: %s", error)
            core.obstacle = f"it has failed to sleep, and tries again within an hour: {error}"
            self._retry_at = time.monotonic() + _AFTER_FAILURE_S

        def come_back() -> None:
            for order in core.end(loop.now()):
                loop.perform(self._state.handle_order(order, loop.now()))

        self._loop.result_of(come_back)

    def _obstacle(self, settings: SleepSettings, state: SleepState) -> str:
        self._inability = self._find_inability(settings)
        if self._inability:
            return self._inability
        if blind := self._loop.result_of(lambda: self._loop.sources().blind()):
            return f"its owner cannot be seen: {blind}"
        try:
            if obstacle := power.obstacle(state):
                return obstacle
            if network.has_other_client(self._loop.setup().token.port):
                return "a command or program on it is using the pool"
        except OSError as error:
            return f"the system does not say whether it may sleep: {error}"
        return ""

    def _find_inability(self, settings: SleepSettings) -> str:
        """What keeps the desktop awake until an administrator changes it."""
        if any(map(network.is_this_machine, servers.hosts_for(self._loop.setup().token))):
            return "it runs the pool's server"
        if len(addresses.on_this_machine("owner")) > 1:
            return "it has a worker for another pool too"
        if not self._adapter:
            return "it reaches the server through no network card with an IPv4 address"
        try:
            if inability := power.inability(settings.usual_state):
                return inability
            if settings.overrides_wake_on_lan or power.arm_wake_on_lan(self._adapter.name):
                return ""
        except OSError as error:
            return f"the system does not say whether it can sleep: {error}"
        return f"{self._adapter.name} cannot wake it by Wake-on-LAN"
