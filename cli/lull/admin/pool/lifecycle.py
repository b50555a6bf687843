"""Bringing a local pool up and down."""

import contextlib
import signal
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from lull.admin.pool import processes, redis_server, setup
from lull.admin.pool.layout import KEEPER, REDIS, SERVER, VIEWER, Folders, PoolLayout, Service
from lull.client.selection import Selection
from lull.client.session import Session
from lull.client.user_folder import UserFolder
from lull_events.host import this_machine
from lull_events.model import keys, requests
from lull_events.model.access import Principal, Token, enrol_command
from lull_events.store import log
from lull_events.store.connection import LOCAL_POOL, Connection, PoolDown, how_to_start
from lull_formats.errors import LullError, did_you_mean
from lull_formats.resources import GPU_COUNTS
from lull_services.storage import high_water
from lull_services.storage.folder import ServerFolder
from lull_workers.base.entry_points import command_for
from lull_workers.base.setup import LEAVING_S
from lull_workers.core import owner_limits

START_TIME_LIMIT_S = 120
_ROLE_S = 30  # after which a server that reaches neither of the others is left to wait


class Info(NamedTuple):
    web_url: str
    metrics_url: str
    pids: dict[Service, int]


class LocalPool:
    def __init__(
        self, home: UserFolder, notify: Callable[[str], None], name: str = LOCAL_POOL
    ) -> None:
        self.home = home
        self.name = name
        self.folders = Folders(home.folder(name))
        self._notify = notify
        self._keeper: psutil.Process | None = None
        self._keeper_command = command_for("lull.admin.pool.keeper", str(self.folders.root))

    @property
    def is_closed(self) -> bool:
        """Whether this is a machine of a pool with a standby that lets no client in now."""
        return self.folders.is_replicated and not self.folders.active_marker.exists()

    @property
    def should_serve(self) -> bool:
        """False on a standby or a witness."""
        from lull_services.storage.standby import standing

        server = ServerFolder(self.folders.server)
        return not self.folders.is_replicated or standing.read(server).is_active

    def up(
        self,
        config_file: Path | None,
        desktops: Mapping[str, Path | None],
        forget: Collection[str] = (),
        only: Collection[str] = (),
    ) -> None:
        """Starts the pool, and returns once every desktop is listed.

        The arguments of earlier calls still hold. With `only`, the other desktops keep their
        settings.
        """
        with self._locked():
            layout = PoolLayout.read(self.folders)
            if layout.is_witness:
                return self._up_as_witness(layout)
            setup.apply_arguments(layout, config_file, desktops, forget)
            settings = setup.read_settings(layout, only)
            for warning in (*settings.warnings, *setup.lost_protections(self.folders, settings)):
                self._notify(f"warning: {warning}")

            running = processes.running(self.folders)
            if REDIS not in running and self.folders.is_replicated:
                layout.redis_program = str(redis_server.find_for_standby())
                self.folders.active_marker.unlink(missing_ok=True)
            elif REDIS not in running and layout.has_own_redis:
                layout.redis_program = str(redis_server.find(self._notify))
            setup.complete(layout, running)
            if not running:
                setup.check_ports(layout)
            setup.claim_folder(layout, self.folders, running)
            changed = setup.write_files(self.home, layout, settings)
            # The worker is killed so that its jobs go on, and the next worker adopts them.
            processes.end([running[service] for service in changed & running.keys()], grace_s=0)
            for service in running.keys() - changed:
                if service.role == "worker":
                    with contextlib.suppress(psutil.Error):
                        running[service].send_signal(signal.SIGHUP)
            try:
                self._start(layout, settings)
            except BaseException:
                if not running:
                    self._stop()
                raise
            self._stop_desktops(dropped := [name for name in forget if name not in layout.desktops])
            if self.should_serve and (dropped or not layout.sharing):
                self._forget_desktops(layout, dropped)

    def _up_as_witness(self, layout: PoolLayout) -> None:
        layout.redis_program = str(redis_server.find_for_standby())
        layout.write(self.folders)
        self._start_keeper(layout)
        self._wait_for_guard(layout)

    def _wait_for_guard(self, layout: PoolLayout) -> bool:
        """Waits until this machine has its role in a pool with a standby. True if it is active."""
        from lull_services.storage.standby import peers, standing

        server, deadline = ServerFolder(self.folders.server), time.monotonic() + _ROLE_S
        assert layout.sharing
        address = (layout.sharing.own_address, standing.links(server).peer_port)

        def has_role() -> None:
            if not peers.is_listening(*address):
                raise PoolDown("the guard has not started.")
            is_opening = standing.read(server).is_active and time.monotonic() < deadline
            if is_opening and not self.folders.active_marker.exists():
                raise PoolDown("the server has not opened.")

        self._wait_until(layout, has_role)
        self.home.stopped_marker(self.name).unlink(missing_ok=True)
        return self.folders.active_marker.exists()

    def _stop_desktops(self, desktops: list[str]) -> None:
        """Stops those desktops. Their jobs go back to the queue."""
        running = processes.running(self.folders)
        workers = running.keys() & {Service("worker", name) for name in desktops}
        processes.end([running[service] for service in workers], LEAVING_S)

    def _forget_desktops(self, layout: PoolLayout, dropped: list[str]) -> None:
        """Has those listed no more. A personal pool also forgets any others that it has lost."""
        session = Session(layout.token(setup.administrator()))
        for name, machine in session.view().state.machines.items():
            is_lost = not (layout.sharing or machine.is_in_pool or name in layout.desktops)
            if (name in dropped or is_lost) and not machine.forgotten:
                session.demand(requests.Forget(name))

    def _start_keeper(self, layout: PoolLayout) -> Collection[Service]:
        """Returns the services that were running before."""
        before = processes.running(self.folders)
        for service in layout.commands(self.folders):
            self.folders.failing(service).unlink(missing_ok=True)
        if keeper := before.get(KEEPER):
            keeper.send_signal(signal.SIGHUP)
        else:
            processes.start(self.folders, KEEPER, self._keeper_command)
        return before

    def _start(self, layout: PoolLayout, settings: setup.Settings) -> None:
        began_ms = time.time_ns() // 10**6
        before = self._start_keeper(layout)
        if self.folders.is_replicated and not self._wait_for_guard(layout):
            if KEEPER in before and not self.should_serve:
                self._notify("this server is not the active one, so change settings on the other.")
            return
        self._wait_until(layout, lambda: self._enrol(layout, settings))
        self.home.stopped_marker(self.name).unlink(missing_ok=True)
        just_started = [name for name in layout.desktops if Service("worker", name) not in before]
        self._wait_until(
            layout, lambda: self._check_ready(layout, settings, just_started, began_ms)
        )

    def keep_alive(self) -> bool:
        """Restarts the keeper if it has died. Returns False once the pool has been stopped."""
        with self._locked():
            if self.home.stopped_marker(self.name).exists():
                return False
            if not (self._keeper and processes.is_alive(self._keeper)):
                self._keeper = processes.running(self.folders).get(KEEPER)
                if self._keeper is None:
                    processes.start(self.folders, KEEPER, self._keeper_command)
        return True

    def _enrol(self, layout: PoolLayout, settings: setup.Settings) -> None:
        if layout.sharing:
            from lull.admin.server import new_server

            new_server.admit_members(layout, self.folders, settings.policies)
        with Connection(layout.token(SERVER)) as redis:
            if not self.folders.is_replicated:  # or else the guard has checked it
                self._check_log(redis)
            tokens = map(layout.token, setup.members(layout))
            redis.pipeline(
                [enrol_command(token, filesystem=this_machine.name()) for token in tokens]
            )
            redis.call("SET", keys.WEB_URL, layout.web_url)
            if layout.has_own_redis:
                redis.call("ACL", "SAVE")

    def _check_log(self, redis: Connection) -> None:
        server = ServerFolder(self.folders.server)
        reached = high_water.reached(server)[0]
        head, last = log.head_and_end(redis)
        if head != last >= reached:  # no scheduler appends meanwhile, since the two differ
            redis.call("SET", keys.HEAD, last)
            self._notify(f"the log has {last} facts, but its counter said {head}. That is fixed.")
        high_water.checked_head(server, redis)

    def _check_ready(
        self, layout: PoolLayout, settings: setup.Settings, just_started: list[str], began_ms: int
    ) -> None:
        session = Session(layout.token(VIEWER))
        if not session.connection.call("PUBSUB", "NUMSUB", keys.SCHEDULER_CHANNEL)[1]:
            raise PoolDown("the scheduler has not started.")
        view = session.view()
        for name in settings.desktops:
            machine, sample = view.state.machines.get(name), view.samples.get(name)
            # After a crash, the views still show what the last worker said.
            has_reported = sample and (name not in just_started or sample.heard_ms >= began_ms)
            if not (machine and machine.online and has_reported):
                raise PoolDown(f"desktop {name} has not joined.")
            wanted = {k: v for k, v in settings.desktops[name].ad.items() if k.lower() != "machine"}
            if "AvailableGPUs" in machine.ad:  # the driver has corrected the settings' GPUs
                wanted = {k: v for k, v in wanted.items() if k not in GPU_COUNTS}
            if not wanted.items() <= owner_limits.by_policy_alone(machine.ad).items():
                raise PoolDown(f"desktop {name} has not applied its settings.")
        next(session.history(Selection()), None)  # fails until the web service is up

    def _wait_until(self, layout: PoolLayout, succeeds: Callable[[], None]) -> None:
        deadline = time.monotonic() + START_TIME_LIMIT_S
        while True:
            try:
                return succeeds()
            except PoolDown as error:
                if time.monotonic() > deadline:
                    logs = self.folders.log(KEEPER).parent
                    raise LullError(f"the pool did not start: {error} See {logs}.") from None
            for service in layout.commands(self.folders):
                if self.folders.failing(service).exists():
                    file = self.folders.log(service)
                    last = "".join(file.read_text(errors="replace").splitlines()[-1:])
                    advice = " If its files are damaged, run 'lull restore'." * (service == REDIS)
                    raise LullError(f"{service} cannot start: {last} See {file}.{advice}")
            time.sleep(0.02)

    def down(self) -> bool:
        """Stops the pool, and puts running jobs back in the queue. False if it was not running."""
        if not self.folders.root.exists():
            return False
        with self._locked():
            return self._stop()

    def _stop(self) -> bool:
        running = processes.running(self.folders)
        marker = self.home.stopped_marker(self.name)
        if marker.parent.exists():
            marker.touch()
        processes.end([running[KEEPER]] if KEEPER in running else [], LEAVING_S + 30)
        processes.end_all(self.folders)
        return bool(running)

    def info(self) -> Info:
        running, layout = processes.running(self.folders), PoolLayout.read(self.folders)
        if not running:
            raise PoolDown(
                f"pool '{self.name}' is not running. Start it with {how_to_start(self.name)}."
            )
        if layout.is_witness:
            raise LullError(f"this is the witness of pool '{self.name}'. Run this on a server.")
        url, query = layout.web_url, f"?token={layout.token(VIEWER).for_web}"
        pids = {
            service: running[service].pid
            for service in layout.commands(self.folders)
            if service in running
        }
        return Info(f"{url}/{query}", f"{url}/metrics{query}", pids)

    def desktop_token(self, name: str) -> Token:
        """The token of one of the pool's desktops, which the pool's own account may use."""
        self.home.token(self.name)  # raises if the pool is down
        layout = PoolLayout.read(self.folders)
        if name not in layout.desktops:
            advice = did_you_mean(name, layout.desktops, f"It has {', '.join(layout.desktops)}.")
            raise LullError(f"the local pool has no desktop '{name}'. {advice}")
        return layout.token(Principal("desktop", name))

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        self.folders.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return processes.locked(self.folders.root)
