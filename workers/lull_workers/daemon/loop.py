"""The worker's main loop, which connects the core to the world.

It never waits for Redis or for a user's file, so that it is always free to notice the owner.
"""

import logging
import os
import selectors
import threading
import time
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from lull_events.model import ids, orders, requests
from lull_events.model.measures import Sample, Usage
from lull_events.model.requests import AttemptUpdate, DesktopRequest
from lull_workers import runtimes
from lull_workers.base.clock import steady_ms, steady_us
from lull_workers.base.gpu import GpuReading
from lull_workers.base.protocol import Key
from lull_workers.base.setup import LEAVING_SAVE_MS, PERSONAL_SCRATCH, Setup
from lull_workers.base.threads import start_essential
from lull_workers.base.wakeup import Wakeup
from lull_workers.core import admission, gpus, home_attempts
from lull_workers.core.actions import Action, Begin, HomeWorkEnded, Instruct
from lull_workers.core.attempt import Now
from lull_workers.core.disk_guard import Disk
from lull_workers.core.worker_state import WorkerState
from lull_workers.daemon import cleanup, control, owner_commands, tasks, threads
from lull_workers.daemon.chirps import ChirpServer
from lull_workers.daemon.disk_watch import DiskWatch
from lull_workers.daemon.energy_bills import EnergyBills
from lull_workers.daemon.gpu_watch import GpuWatch
from lull_workers.daemon.launcher import Launcher
from lull_workers.daemon.loop_access import Loop
from lull_workers.daemon.order_health import OrderHealth
from lull_workers.daemon.report_sender import ReportSender
from lull_workers.daemon.sleeper import Sleeper
from lull_workers.daemon.supervisor_handles import SupervisorHandles
from lull_workers.daemon.timers import SavedTimers
from lull_workers.daemon.tunnel.helpers import TunnelHelpers
from lull_workers.owner.sampler import Sampler
from lull_workers.owner.saved_limits import SavedLimits
from lull_workers.runtimes.interface import Machine
from lull_workers.submit_host import desktop_host
from lull_workers.submit_host.hosts import Host
from lull_workers.system import (
    IS_LINUX,
    accounts,
    confinement,
    input_sources,
    job_marker,
    logins,
    machine,
    signals,
)
from lull_workers.system.gpus import GpuFinder

LEAVING_GRACE_MS = 2000
_YIELD_TO_LOOP_S = 0.005
_PROBES_S = 10
_GPU_LOOK_S = 10

logger = logging.getLogger(__name__)


def _now() -> Now:
    return Now(int(time.time()), steady_ms())


class Worker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._selector = selectors.DefaultSelector()
        self._wakeup = Wakeup()
        self._soon = self._wakeup.soon
        self._selector.register(self._wakeup, selectors.EVENT_READ, self._wakeup.run_pending)
        # Before the settings are read, so that no change of them goes unnoticed.
        signals.on_signal("reconfigure", partial(self._soon, self._reconfigure))
        self._setup = setup = Setup.read(folder)
        self._sources = self._open_sources()
        if setup.has_personal_scratch:
            cleanup.link_to_short_path(folder / PERSONAL_SCRATCH)
        self._sampler = Sampler(folder, setup.sandboxes(folder))
        self._sampler.reserved_disk_mb = setup.settings.reserved_disk_mb
        self._disk_watch = DiskWatch(
            folder, setup.sandboxes(folder), self._sampler.disk, self._measure_disk
        )
        self._timers = SavedTimers(folder)
        cgroup_paths = confinement.prepare(folder) if setup.settings.use_cgroups else None
        logger.info("%s", confinement.describe(cgroup_paths))
        weaknesses = confinement.weaknesses(cgroup_paths)
        if IS_LINUX and not setup.settings.use_cgroups:
            weaknesses.append("An empty BASE_CGROUP has turned cgroups off.")
        self._supervisors = SupervisorHandles(
            folder, cgroup_paths, self._selector, self._on_report, self._measure
        )
        self._reports = ReportSender(setup.token, self._forget_if_over)
        self._inherited = self._supervisors.inherited()
        self._launcher = Launcher(folder, setup, self._supervisors)
        self._launcher.has_transfers = bool(self._inherited)
        self._measured = machine.fixed_attributes(setup.filesystem)
        self._probed = admission.UNPROBED
        self._gpu_finder = GpuFinder()
        self._gpu_watch = GpuWatch(self._read_gpus)
        # Neither an adopted job nor a colleague's new one may run while the owner is working.
        cautious = bool(self._inherited or (setup.joined and self._sources.has_devices()))
        self._limits = SavedLimits(folder)
        self._state = WorkerState(
            setup.token.principal.name,
            self._limits.apply(self._measured | self._probed | setup.settings.ad, setup.settings),
            boot=os.urandom(8).hex(),
            sample=Sample(),
            last_input_ms=self._sources.last_input_us(cautious) // 1000,
            is_shared=setup.joined is not None,
        )
        self._state.gpus.reserve_mb = setup.settings.reserved_gpu_memory_mb
        self._energy = EnergyBills(self._state, lambda: self._setup.settings)
        self._host = desktop_host.DesktopHost(
            folder, self._state, self._is_owner, self._soon, self._perform
        )
        self._take_sample()
        self._orders = OrderHealth()
        self._tunnels = TunnelHelpers()
        flush = partial(self._reports.flush, timeout_s=10)
        self._chirps = ChirpServer(
            Path.cwd(), setup.token, self._attempt_of, self._reports.put, flush
        )
        loop = Loop(
            self._soon,
            lambda: self._setup,
            _now,
            self._perform,
            self._tick,
            self._advertise,
            lambda: self._sources,
            lambda: self._orders.trouble,
            lambda: self._sleeper.status(),
        )
        self._owner_commands = owner_commands.OwnerCommands(
            folder, loop, self._state, self._sampler, self._limits, self._measured, weaknesses
        )
        self._sleeper: Sleeper = Sleeper(loop, self._state, self._look_at_gpus)
        self._ticked_ms = 0
        self._told_to_leave = False

    def _open_sources(self) -> input_sources.Sources:
        wanted = self._setup.settings.owner_sources
        return input_sources.Sources(self._folder, wanted, self._selector, self._owner_input)

    def run(self) -> None:
        self._wakeup.wake_on_signals()
        signals.on_signal("leave", partial(self._soon, self._note_leaving))
        self._take_over()
        self._start_threads()
        while not self._told_to_leave:
            self._turn()
        self._leave()

    def _note_leaving(self) -> None:
        self._told_to_leave = True

    def _take_over(self) -> None:
        """Adopts the jobs that the previous worker has left."""
        for assignment, so_far in self._inherited:
            timers = self._timers.of(assignment.key)
            self._energy.begin(assignment)
            billed = list(map(self._energy.billed, so_far))
            self._perform(self._state.adopt(assignment, billed, timers, _now()))
        self._supervisors.reap_dead()
        self._assume_owner_if_unseen()
        start_essential(self._sleeper.run_forever)
        probes = threading.Thread(target=self._probe_runtimes, daemon=True)
        probes.start()
        has_looked = threading.Event()
        threading.Thread(target=self._find_gpus_forever, args=[has_looked], daemon=True).start()
        is_in_use = self._setup.joined and home_attempts.is_in_use(self._state, _now())
        # The worker declines movable jobs until the probes have finished.
        patience_s = 0 if self._inherited or is_in_use else _PROBES_S
        probes.join(patience_s)
        has_looked.wait(patience_s)
        self._wakeup.run_pending()
        self._handle_orders(orders.Introduce())

    def _start_threads(self) -> None:
        start_essential(self._reports.publish_forever)
        callbacks = (self._deliver, self._note_connection)
        start_essential(partial(tasks.consume_forever, self._setup.token, *callbacks))
        listener = control.listen(self._folder)
        start_essential(partial(self._owner_commands.serve_forever, listener))
        threading.Thread(target=self._chirps.serve_forever, daemon=True).start()
        sandboxes = self._setup.sandboxes(self._folder)
        start_essential(partial(cleanup.clean_forever, self._folder, sandboxes))
        start_essential(self._disk_watch.measure_forever)
        start_essential(self._gpu_watch.read_forever)
        threads.start(self._folder, self._setup, self._host if self._setup.joined else Host())

    def _leave(self) -> None:
        self._perform(self._state.leave(LEAVING_GRACE_MS, LEAVING_SAVE_MS))
        # A job's end is reported only once its files or its last image have been sent.
        patience_ms = LEAVING_SAVE_MS if self._launcher.has_transfers else LEAVING_GRACE_MS
        deadline = time.monotonic() + patience_ms / 1000 + 2
        while not self._state.is_empty and time.monotonic() < deadline:
            self._turn()
        self._reports.flush(timeout_s=1)
        self._sources.close()
        self._supervisors.starter.end_idle()
        confinement.clean_up(self._folder)
        cleanup.remove_short_path(self._folder / PERSONAL_SCRATCH)

    def _probe_runtimes(self) -> None:
        """Finds out what the runtimes can do here. Runs in a thread of its own."""
        runs_as = self._setup.jobs_run_as
        # A probe is work too, and no job could start while the owner is here.
        while runs_as == "submitter" and home_attempts.is_in_use(self._state, _now()):
            time.sleep(1)
        scratch = str(self._setup.sandboxes(self._folder))
        found = runtimes.probe(Machine(self._setup.settings, runs_as, scratch), runtimes.NATIVE)

        def advertise() -> None:
            self._launcher.programs = found.programs
            self._probed = found.attributes
            self._advertise()

        self._soon(advertise)

    def _find_gpus_forever(self, has_looked: threading.Event) -> None:
        """The driver may load after the worker. Runs in a thread of its own."""
        while True:
            if self._gpu_finder.look():
                self._soon(self._advertise)
            has_looked.set()
            time.sleep(_GPU_LOOK_S)

    def _advertise(self) -> None:
        settings = self._setup.settings
        own = gpus.advertised(settings.ad, self._gpu_finder.gpus, settings.lends_all_gpus)
        for name in () if settings.lends_all_gpus else gpus.not_lent(settings.ad, own):
            logger.warning("MACHINE_RESOURCE_GPUs names %s, which is no further device here", name)
        found = self._measured | self._sleeper.attributes() | self._probed
        ad = self._limits.apply(found | own, settings)
        self._perform(self._state.configure(ad))
        self._state.gpus.reserve_mb = settings.reserved_gpu_memory_mb
        self._launcher.gpus = self._gpu_finder.gpus or []
        self._launcher.gpu_uuids = self._state.gpus.uuids
        self._launcher.frees_video_memory = settings.frees_video_memory

    def _look_at_gpus(self) -> None:
        """An idle desktop does not know whether its owner uses them. Keep it off the loop."""
        if self._gpu_finder.gpus:
            self._gpu_watch.read_now()

    def _read_gpus(self, readings: list[GpuReading]) -> None:
        """Passes readings to the loop. Runs in the GPU watch's thread."""
        self._soon(lambda: self._perform(self._state.gpus_read(readings, _now())))
        self._soon(partial(self._energy.gpus_read, readings))

    def _turn(self) -> None:
        tick_at_ms = self._ticked_ms + self._state.tick_ms
        for ready, _ in self._selector.select((tick_at_ms - steady_ms()) / 1000):
            ready.data()
        if steady_ms() >= tick_at_ms:
            self._ticked_ms = steady_ms()
            self._sources.tick()
            self._supervisors.reap_dead()
            self._supervisors.starter.stop_idle()
            self._tick()

    def _tick(self) -> None:
        state = self._state
        self._take_sample()
        self._assume_owner_if_unseen()
        self._perform(state.tick(_now()))
        self._watch_disk()
        self._energy.tick()
        if self._gpu_finder.gpus:
            has_jobs = any(attempt.assignment.gpus for attempt in state.attempts.values())
            self._gpu_watch.follow(has_jobs, awaits_owner=bool(state.sample.owners_gpus))
        self._chirps.send_due()
        self._owner_commands.tick()
        self._sleeper.tick()
        self._timers.save({key: attempt.timers for key, attempt in state.attempts.items()})

    def _watch_disk(self) -> None:
        is_short = False
        if self._state.attempts:
            disk = self._sampler.disk()
            is_short = disk.free_kb < disk.reserve_kb
            # The job that takes most is chosen only by a fresh measurement.
            self._perform(self._state.guard_disk(disk._replace(reserve_kb=0)))
        self._disk_watch.follow(bool(self._state.attempts), is_short)

    def _measure_disk(self, used_kb: dict[Key, int], disk: Disk) -> None:
        """Passes measurements to the loop. Runs in the disk watch's thread."""
        self._soon(lambda: self._perform(self._state.disk_measured(used_kb, disk)))

    def _take_sample(self) -> None:
        state, sources = self._state, self._sources
        unseen = sources.unseen() or (sources.blind() if state.reads_presence else None)
        sample = self._sampler.sample(self._setup.settings, unseen)
        state.spare_memory_mb = self._sampler.spare_memory_mb
        disk_kb = {key: one.peak_disk_kb for key, one in state.attempts.items() if one.is_matched}
        attempts = tuple(
            (job, number, used + Usage(peak_disk_kb=disk_kb.get((job, number), 0)))
            for job, number, used in self._supervisors.usage()
            if (job, number) in disk_kb
        )
        state.sample = replace(sample, attempts=attempts, owners_gpus=state.owners_gpus(_now()))

    def _assume_owner_if_unseen(self) -> None:
        if self._state.sample.unseen:
            self._owner_input("unseen", steady_us())

    def _deliver(self, order: orders.Order) -> None:
        """Passes an order to the loop.

        Runs in Celery's thread, which waits until the order is obeyed so that its bookkeeping does
        not hold the GIL meanwhile.
        """
        if isinstance(order, orders.OpenTunnel) and order.key in self._state.attempts:
            self._tunnels.start(order)
        if isinstance(order, orders.StartJob) and order.gpus:
            self._look_at_gpus()
        obeyed, is_personal = threading.Event(), self._setup.joined is None
        order = admission.with_owner_noted(order, lambda user: is_personal or self._is_owner(user))

        def launch() -> None:
            self._soon(lambda: self._handle_orders(*self._orders.receive(order)))
            self._soon(obeyed.set)

        self._launcher.once_ready_for(order, launch)
        obeyed.wait(_YIELD_TO_LOOP_S)

    def _note_connection(self, error: str) -> None:
        """Tells the loop whether Celery is connected. Runs in Celery's thread."""
        self._soon(lambda: self._handle_orders(*self._orders.note_connection(error)))

    def _handle_orders(self, *given: orders.Order) -> None:
        for order in chain.from_iterable(map(self._sleeper.receive, given)):
            self._perform(self._state.handle_order(order, _now()))

    def _reconfigure(self) -> None:
        before = self._setup.settings.owner_sources
        try:
            new = Setup.read(self._folder)
        except (OSError, ValueError) as error:
            return logger.warning("the settings stay as they were: %s", error)
        if self._setup.needs_restart_for(new):
            signals.restart()
        self._setup = new
        self._sampler.reserved_disk_mb = new.settings.reserved_disk_mb
        if self._setup.settings.owner_sources != before:
            self._sources.close()
            self._sources = self._open_sources()
        self._advertise()

    def _is_owner(self, user: str) -> bool:
        return logins.is_owner(user, self._setup.settings)

    def _attempt_of(self, pid: int, uid: int) -> Key | None:
        """The job that the process is part of. Runs in the threads of condor_chirp's socket."""
        for key, attempt in self._state.attempts.copy().items():
            if job_marker.has_mark(pid, self._supervisors.journal(key).mark):
                account = self._setup.account_for(attempt.assignment.ad)
                return key if accounts.is_caller(account, pid, uid) else None  # anybody can mark
        return None

    def _owner_input(self, source: str, input_us: int) -> None:
        if self._sleeper.core.counts_as_owner(source):
            self._perform(self._state.owner_input(input_us, _now(), source))

    def _on_report(self, update: AttemptUpdate) -> None:
        update = self._energy.billed(update)
        if self._owner_commands.takes_update(update):
            self._forget_if_over(update)
            return
        now, attempt = _now(), self._state.attempts.get((update.job, update.attempt))
        if isinstance(update, requests.Started):
            self._host.note_start((update.job, update.attempt))
        if isinstance(update, requests.Ended):
            self._chirps.note_end((update.job, update.attempt))
        self._perform(self._state.handle_update(update, now))
        if attempt and isinstance(update, requests.Ended):
            self._owner_commands.note_end(attempt, update, now)
            self._energy.rest_if_idle()

    def _measure(self, key: Key, usage: Usage) -> None:
        self._energy.measured(key, usage)
        self._perform(self._state.measured(key, usage, _now()))

    def _perform(self, actions: list[Action]) -> None:
        for action in actions:
            if isinstance(action, Instruct):
                self._supervisors.instruct(action.key, self._energy.with_bill(*action))
            elif isinstance(action, Begin):
                self._energy.begin(action.assignment)
                if failure := self._launcher.begin(action):
                    self._on_report(requests.Ended(*action.assignment.key, failure))
            elif isinstance(action, HomeWorkEnded):
                self._end_home_work(action)
            elif (own := self._sleeper.core.stamp(action)) and (report := self._orders.stamp(own)):
                self._reports.put(report)

    def _end_home_work(self, ended: HomeWorkEnded) -> None:
        self._host.note_end(ended.end)
        if bill := desktop_host.bill(*ended):
            self._reports.put(bill)
        else:
            self._forget_if_over(ended.end)

    def _forget_if_over(self, report: DesktopRequest) -> None:
        """Deletes an attempt's journal once the pool has its end. Runs in the sender's thread."""
        if isinstance(report, requests.ChoresRan):
            self._supervisors.journal((ids.job_id(report.workflow, 0), report.attempt)).delete()
        if isinstance(report, requests.Ended):
            self._supervisors.journal((report.job, report.attempt)).delete()
            # A supervisor that lives to report an exit has removed the scratch folder itself.
            if self._launcher.has_transfers or not isinstance(report.outcome, requests.Exited):
                cleanup.cleanup_is_due.set()
