"""python -m lull_workers.owner.evdev FOLDER

Reads the input devices in a folder, and reports to the worker that is its stdin. It can see every
key, which is why it is a process of its own. It ends with the worker, or with the last device.
"""

import contextlib
import select
import socket
import sys

from inotify_simple import INotify, flags

from lull_workers.clock import steady_us
from lull_workers.owner import places, reports
from lull_workers.owner.devices import Device
from lull_workers.owner.reports import PACE_S, Health, Input

# udev sets a device's permissions after the kernel has made it.
_PLUGGING = flags.CREATE | flags.DELETE | flags.MOVED_TO | flags.MOVED_FROM | flags.ATTRIB


class _Reader:
    def __init__(self, folder: str, worker: socket.socket) -> None:
        self._folder = folder
        self._worker = worker
        self._devices: dict[tuple[str, int], Device] = {}
        self._closed_to_us: list[str] = []
        self._last_used = ""
        self._quiet_until_us = 0

    def run(self) -> None:
        plugging = INotify(nonblocking=True)
        plugging.add_watch(self._folder, _PLUGGING)
        while self._scan():
            self._report_health()
            self._read_until_ready(plugging)
            plugging.read(0)

    def _scan(self) -> bool:
        present = set(places.devices_in(self._folder).items())
        for gone in self._devices.keys() - present:
            self._devices.pop(gone).close()
        self._closed_to_us = []
        for path, inode in sorted(present - self._devices.keys()):
            try:
                self._devices[path, inode] = Device(path)
            except PermissionError:
                self._closed_to_us.append(path)
            except OSError:
                continue  # it has just been unplugged
        return bool(present)

    def _read_until_ready(self, plugging: INotify) -> None:
        while True:
            devices = {key: device for key, device in self._devices.items() if device.counts}
            ready, _, _ = select.select([self._worker, plugging, *devices.values()], [], [])
            if self._worker in ready:
                sys.exit()
            for key, device in devices.items():
                if device in ready:
                    self._read(key, device)
            if plugging in ready:
                return

    def _read(self, key: tuple[str, int], device: Device) -> None:
        try:
            was_worked = device.was_worked()
        except BlockingIOError:
            return
        except OSError:  # unplugged
            self._devices.pop(key).close()
            return
        if was_worked and (now_us := steady_us()) >= self._quiet_until_us:
            self._quiet_until_us = now_us + int(PACE_S * 1e6)
            self._worker.send(reports.encode(Input("evdev", self._folder, now_us)))
            if device.name != self._last_used:
                self._last_used = device.name
                self._report_health()

    def _report_health(self) -> None:
        names = sorted(device.name for device in self._devices.values() if device.counts)
        parts = [", ".join(names) or "no keyboard, pointer or gamepad"]
        if self._last_used:
            parts.append(f"last input from {self._last_used}")
        if self._closed_to_us:  # the keyboard may be among them
            parts.append(f"no permission to read {', '.join(self._closed_to_us)}")
        working = bool(names) and not self._closed_to_us
        self._worker.send(reports.encode(Health("evdev", self._folder, working, "; ".join(parts))))


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError, FileNotFoundError):  # the worker or folder has gone
        _Reader(sys.argv[1], socket.socket(fileno=0)).run()
