"""Real supervisors, the worker's energy bills and its reader of GPUs, without a pool."""

import contextlib
import queue
import threading

from lull_events.model.measures import Sample
from lull_formats.config import DesktopSettings
from lull_workers.base.protocol import Assignment
from lull_workers.core.machine_state import MachineState
from lull_workers.daemon.energy_bills import EnergyBills
from lull_workers.daemon.gpu_watch import GpuWatch
from tests.workers.supervised import Supervised


def new_bills(ad, uses_rapl=True, **gpu_uuids):
    state = MachineState("desk", {}, Sample(), 0)
    state.gpus.uuids = gpu_uuids
    return EnergyBills(state, lambda: DesktopSettings(ad, (), False, uses_rapl=uses_rapl))


class BilledDesktop(Supervised):
    def __init__(self, folder, uuid):
        super().__init__(folder, None)
        self._bills, self._readings, self._count = new_bills({}, gpu=uuid), queue.SimpleQueue(), 0
        self.supervisors._on_update = lambda update: self.updates.append(self._bills.billed(update))
        self.supervisors._on_measure = self._bills.measured
        self.watch = GpuWatch(self._readings.put)
        threading.Thread(target=self.watch.read_forever, daemon=True).start()

    def start_on_gpu(self, *argv, **more):
        self.watch.follow(has_jobs=True, awaits_owner=False)
        self.wait_for_readings(1)
        key = self.start(*argv, **more)
        self._bills.begin(Assignment(*key, 1, 1, 128, {}, gpus=("gpu",)))
        return key

    def until(self, check):
        def turn():
            self.watch.follow(has_jobs=True, awaits_owner=False)
            while not self._readings.empty():
                self._bills.gpus_read(readings := self._readings.get())
                self._count += bool(readings)
            return check()

        return super().until(turn)

    def wait_for_readings(self, more):
        wanted = self._count + more
        self.until(lambda: self._count >= wanted)


@contextlib.contextmanager
def billed_desktop(folder, uuid):
    with contextlib.chdir(folder), contextlib.closing(BilledDesktop(folder, uuid)) as desktop:
        try:
            yield desktop
        finally:
            desktop.end_all()
            desktop.watch.follow = lambda **_: None
            desktop.watch._wanted_until = 0
