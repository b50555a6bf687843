"""What the owner notices: how soon jobs stop, how fast their own program runs, what a worker costs.

The peer is the real HTCondor, which peers/htcondor-pool unpacks on a Debian host.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import psutil
from harness import running_htcondor, running_pool, spread

import lull

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.graphical_login import graphical_login
from tests.workers.owner import hardware, services

LULL = (sys.executable, "-m", "lull")
CORES = os.cpu_count() or 1
PYTHON = "/usr/bin/python3"  # one that HTCondor's account can run too
# A job that writes the time into a file's page for as long as it gets any CPU.
SPINNER = """\
import mmap, struct, sys, time
with open(sys.argv[1], "w+b") as file:
    file.truncate(8)
    page = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
    while True:
        page[0] = time.monotonic_ns()
"""
FOREGROUND = """\
import time
wall, cpu = time.perf_counter(), time.process_time()
sum(n * n for n in range(5_000_000))
print(time.perf_counter() - wall, time.process_time() - cpu)
"""


@contextlib.contextmanager
def terminal() -> Iterator[tuple[str, Callable[[], object]]]:
    """Its path, and a function that types one key on it."""
    keyboard, screen = os.openpty()
    tty.setraw(screen)

    def read_keys() -> None:
        with contextlib.suppress(OSError):
            while os.read(screen, 1):
                pass

    threading.Thread(target=read_keys, daemon=True).start()
    yield os.ttyname(screen), lambda: os.write(keyboard, b"x")
    os.close(keyboard)


def last_ran_ns(folder: Path) -> list[int]:
    pages = [path.read_bytes() for path in folder.glob("stamp.*")]
    return [struct.unpack("q", page)[0] for page in pages if len(page) == 8]


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The jobs neither stopped nor went on, so there is no figure.")
        time.sleep(0.05)


def all_spin(folder: Path) -> bool:
    stamps = last_ran_ns(folder)
    return len(stamps) == CORES and time.monotonic_ns() - min(stamps) < 30e6


def delays_ms(folder: Path, type_key: Callable[[], object], rounds: int) -> list[float]:
    """From the key to the last moment at which any job ran, by the jobs' own account."""
    delays = []
    for _ in range(rounds):
        wait_for(lambda: all_spin(folder))
        time.sleep(random.random())  # not in step with anybody's polling
        typed_ns = time.monotonic_ns()
        type_key()
        time.sleep(0.1)
        wait_for(lambda: time.monotonic_ns() - max(last_ran_ns(folder)) > 300e6)
        delays.append(max(max(last_ran_ns(folder)) - typed_ns, 0) / 1e6)
    return delays


def spin(pool: lull.Pool) -> lull.Cluster:
    Path("spin.py").write_text(SPINNER)
    cluster = pool.submit({"executable": PYTHON, "arguments": "spin.py stamp.$(Process)"}, CORES)
    wait_for(lambda: all_spin(Path()))
    return cluster


def lull_delays_ms(rounds: int) -> list[float]:
    with terminal() as (path, type_key):
        policy = "SUSPEND = KeyboardIdle < 1\nCONTINUE = KeyboardIdle >= 1"
        with running_pool(f"OWNER_SOURCES = terminal:{path}\n{policy}") as pool:
            spin(pool)
            return delays_ms(Path(), type_key, rounds)


def htcondor_delays_ms(rounds: int) -> list[float]:
    with terminal() as (path, type_key):
        config = f"""
            CONSOLE_DEVICES = {path.removeprefix("/dev/")}
            SLOTS_CONNECTED_TO_CONSOLE = {CORES}
            WANT_SUSPEND = True
            SUSPEND = ConsoleIdle < 3
            CONTINUE = ConsoleIdle >= 3
        """

        def type_and_touch() -> None:
            type_key()
            os.utime(path)  # the kernel would take up to 8 s more, which is not held against it

        with running_htcondor(CORES, config) as shell:
            Path("spin.py").write_text(SPINNER)
            shell.run(
                "condor_submit",
                text=f"executable = {PYTHON}\narguments = ../spin.py stamp.$(Process)\n"
                f"should_transfer_files = NO\nrequest_disk = 1\nqueue {CORES}\n",
            )
            return delays_ms(Path("pool"), type_and_touch, rounds)


def report_yielding(rounds: int) -> None:
    ours = lull_delays_ms(rounds)
    slowest = statistics.quantiles(ours, n=100, method="inclusive")[-1]
    print(f"Input to every job stopped, ms, {CORES} spinning jobs")
    print(f"  Lull, {rounds} rounds: {spread(ours, 2)}, 99th percentile {slowest:.2f}")
    theirs = htcondor_delays_ms(max(rounds // 10, 3))
    print(f"  Tuned HTCondor, {len(theirs)} rounds: {spread(theirs, 0)}")
    print(f"  HTCondor / Lull: {statistics.median(theirs) / statistics.median(ours):.0f}")


def run_foreground() -> tuple[float, float]:
    """One copy for each core, each in a session of its own, as from a terminal.

    Gives the wall time, and the wall time for each second of CPU. A virtual machine whose speed
    drifts moves the first, but not the second.
    """
    command = [sys.executable, "-c", FOREGROUND]
    copies = [
        subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        for _ in range(CORES)
    ]
    times = [[float(word) for word in copy.communicate()[0].split()] for copy in copies]
    wall_s, cpu_s = map(sum, zip(*times, strict=True))
    return wall_s, wall_s / cpu_s


def report_foreground(rounds: int) -> None:
    runs = []
    with running_pool("use POLICY : Personal") as pool:
        for _ in range(rounds):
            first = run_foreground()
            cluster = spin(pool)
            shared = run_foreground()
            pool.remove(cluster)
            cluster.wait(60)
            runs.append((first, shared, run_foreground()))
    for index, measure in enumerate(("wall time", "wall time for each second of CPU")):
        beside, control = ([run[n][index] / run[0][index] for run in runs] for n in (1, 2))
        print(f"A foreground program's {measure}, over that on the empty machine, {rounds} rounds")
        print(f"  Beside {CORES} spinning jobs that are never frozen: {spread(beside, 3)}")
        print(f"  Control, on the empty machine again: {spread(control, 3)}")


def desktop_processes() -> list[psutil.Process]:
    """The worker and what it has started, without the jobs' programs."""
    info = json.loads(subprocess.check_output([*LULL, "info", "--json"]))
    worker = psutil.Process(next(p["pid"] for p in info["processes"] if p["role"] == "worker"))
    return [p for p in (worker, *worker.children(recursive=True)) if p.name() != "sleep"]


def works(*sources: str) -> bool:
    [status] = json.loads(subprocess.check_output([*LULL, "owner", "status", "--json"]))
    return {name for name, working, _ in status["sources"] if working} >= set(sources)


@contextlib.contextmanager
def desktop_hardware() -> Iterator[str]:
    """The test suite's stand-ins: logind on a private bus, and a folder of devices, yielded."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bus = stack.enter_context(hardware.private_bus(folder))
        stack.enter_context(mock.patch.dict(os.environ, DBUS_SYSTEM_BUS_ADDRESS=bus))
        for name in ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"):
            os.environ.pop(name, None)  # as for a service
        logind = stack.enter_context(contextlib.closing(services.Logind(bus)))
        logind.log_in("owner", os.getuid(), "x11")
        (devices := folder / "input").mkdir()
        for name in ("keyboard", "mouse", "touchpad"):
            stack.enter_context(contextlib.closing(hardware.Device(devices / name)))
        yield str(devices)


def pss_mb(processes: list[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def idle_cost(processes: list[psutil.Process], span_s: float) -> str:
    def cpu_s() -> float:
        threads = (t for process in processes for t in Path(f"/proc/{process.pid}/task").iterdir())
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9

    time.sleep(3)
    before = cpu_s()
    time.sleep(span_s)
    return f"{(cpu_s() - before) / span_s:.2%} of a core, {pss_mb(processes):.1f} MB PSS"


def report_footprint(span_s: float, jobs: int = 16) -> None:
    if not (shutil.which("dbus-daemon") and shutil.which("Xvfb")):
        print("The footprint was not measured: it needs dbus-daemon and Xvfb.")
        return
    print(f"Footprint over {span_s:g} s")
    policy = f"use POLICY : OwnerFirst\nNUM_CPUS = {jobs}\nSTART = True\nHighLoad = 1000"
    with (
        desktop_hardware() as devices,
        running_pool(f"{policy}\nOWNER_SOURCES = auto, evdev:{devices}") as pool,
    ):
        wait_for(lambda: works("terminal", "logind", f"evdev:{devices}"))
        cost = idle_cost(desktop_processes(), span_s)
        print(f"  Idle worker, with terminals, logind and input devices: {cost}")
        idle_mb = pss_mb(desktop_processes())
        cluster = pool.submit({"executable": "/bin/sleep", "arguments": "600"}, jobs)
        wait_for(lambda: len(pool.queue(constraint="NumJobStarts == 1")) == jobs)
        each_mb = (pss_mb(desktop_processes()) - idle_mb) / jobs
        print(f"  Each of {jobs} running jobs adds {each_mb:.2f} MB PSS")
        pool.remove(cluster)

        display = hardware.free_display()
        login = os.environ | {"DISPLAY": display}
        with hardware.xvfb(display), hardware.running(*LULL, "owner", "watch", env=login) as watch:
            wait_for(lambda: works(f"x11:{display}"))
            print(f"  A login's watcher on X11: {idle_cost([psutil.Process(watch.pid)], span_s)}")


def wakeups(process: psutil.Process) -> int:
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[2]) for thread in threads)


def report_tray(span_s: float) -> None:
    if not all(map(shutil.which, ("dbus-daemon", "Xvfb", "xfce4-panel", "dunst"))):
        print("The tray icon was not measured: it needs dbus-daemon, Xvfb, xfce4-panel and dunst.")
        return
    with (
        running_pool("use POLICY : Personal") as pool,
        tempfile.TemporaryDirectory() as folder,
        graphical_login(Path(folder, "login")) as login,
        login.panel(),
        login.notification_daemon(),
        login.running(*LULL, "owner", "watch"),
        login.running(*LULL, "owner", "app") as app,
    ):
        icon = psutil.Process(app.pid)
        login.screen.wait_for_icon("teal")
        pool.submit({"executable": "/bin/sleep", "arguments": "600"})
        wait_for(lambda: "running for" in login.menu_labels()[0])
        for line, colour in ((5, "blue"), (2, "teal")):  # pause and resume, by the menu
            login.choose(line)
            login.screen.wait_for_icon(colour)
        time.sleep(20)  # GLib's idle threads end after 15 s
        before, cost = wakeups(icon), idle_cost([icon], span_s)
        memory = icon.memory_full_info()
        print(f"The tray icon over {span_s:g} s, after a notification and two clicks")
        print(f"  While a job runs: {cost}, woken {wakeups(icon) - before} times")
        alone_mb = (memory.uss + (memory.rss - memory.uss) / 2) / 1e6
        print(f"  If it shared its libraries with the watcher alone: {alone_mb:.1f} MB PSS")


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "yielding": lambda: report_yielding(rounds=100),
        "foreground": lambda: report_foreground(rounds=41),
        "footprint": lambda: report_footprint(span_s=20),
        "tray": lambda: report_tray(span_s=60),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    for name in parser.parse_args().only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
