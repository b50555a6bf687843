import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import lull_events
import lull_formats
import lull_workers
from lull_workers.base import input_reports
from lull_workers.base.clock import steady_us
from lull_workers.base.input_reports import Input, SourceHealth
from lull_workers.system import addresses
from lull_workers.system.linux import input_sources as sources
from tests.workers.owner.hardware import NOBODY, Device, free_display, running, xdotool, xvfb
from tests.workers.owner.services import Logind

DISPLAY = free_display()
WATCHER = (sys.executable, "-m", "lull_workers.system.linux.input.watcher")


def blind_to(kind, user):
    return f"no source sees the {kind} login of {user}; run 'lull owner watch' in it"


@pytest.fixture(autouse=True)
def _settled(monkeypatch):
    monkeypatch.setattr(sources, "_SETTLING_S", 0)


@pytest.fixture
def logind(bus, monkeypatch):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", bus)
    with closing(Logind(bus)) as logind:
        yield logind


@pytest.fixture
def call(tmp_path, stack):
    def call(*messages):
        caller = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        caller.connect(addresses.address_of("watchers", tmp_path))
        for message in messages:
            caller.send(message if isinstance(message, bytes) else input_reports.encode(message))
        return caller

    return call


def test_a_graphical_login_is_unseen_until_its_watcher_reports(watch, logind, stack, tmp_path):
    stack.enter_context(xvfb(DISPLAY))
    logind.log_in("gdm", 120, "wayland", Class="greeter")
    logind.log_in("remote", 1001, "tty", seat="")
    logind.log_in("switched", 1002, "x11", Active=False)
    loop = watch("auto")
    assert loop.sources.unseen() == "logind has not yet said who is logged in"
    loop.until(lambda: loop.sources.unseen() is None)
    assert loop.status("logind")[0]

    logind.log_in("ada", os.getuid(), "x11", Display=DISPLAY)
    loop.until(lambda: loop.sources.unseen() == blind_to("x11", "ada"))
    with running(*WATCHER, tmp_path, env=os.environ | {"DISPLAY": DISPLAY}):
        loop.until(lambda: loop.sources.unseen() is None)
        loop.until_quiet()
        assert loop.hears(lambda: xdotool(DISPLAY, "key", "a")) == {"x11"}
    loop.until(lambda: loop.sources.unseen() == blind_to("x11", "ada"))
    logind.log_out("ada")
    loop.until(lambda: loop.sources.unseen() is None)


def test_a_start_is_not_taken_for_the_owner_unless_jobs_are_frozen(watch, logind, monkeypatch):
    monkeypatch.setattr(sources, "_SETTLING_S", 1000)
    before_us, started = steady_us(), watch("auto").sources
    assert (started.unseen(), started.last_input_us(cautious=False)) == (None, 0)
    assert started.last_input_us(cautious=True) >= before_us


def test_devices_see_a_login_at_the_machine_but_no_remote_one(watch, logind, stack, tmp_path):
    logind.log_in("ada", 1001, "wayland")
    loop = watch("auto")
    loop.until(lambda: loop.sources.unseen() == blind_to("wayland", "ada"))
    stack.enter_context(closing(Device(tmp_path / "input" / "keyboard")))
    loop.until(lambda: loop.sources.unseen() is None)
    logind.log_in("bob", 1002, "x11", seat="")
    loop.until(lambda: loop.sources.unseen() == blind_to("x11", "bob"))


@pytest.mark.parametrize(
    ("source", "others"), [("x11", 0), ("wayland", 1)], ids=["Xwayland", "another user"]
)
def test_a_wayland_login_is_not_seen_by(watch, logind, call, source, others):
    logind.log_in("ada", os.getuid() + others, "wayland")
    loop = watch("auto")
    call(SourceHealth(source, "", True, ""))
    loop.until(lambda: loop.status(source)[0] and loop.status("logind")[0])
    assert loop.sources.unseen() == blind_to("wayland", "ada")


def test_waking_is_input_and_sleep_is_never_held_off(watch, logind):
    loop = watch("auto")
    loop.until_working("logind")
    logind.prepare_for_sleep(True)
    logind.log_in("ada", 1001, "x11")
    loop.until(loop.sources.unseen)
    assert loop.heard == []
    assert loop.hears(lambda: logind.prepare_for_sleep(False)) == {"logind"}
    assert logind.calls == {"ListSessions", "GetAll"}


def test_auto_watches_the_display_that_the_worker_was_started_in(watch, stack, monkeypatch):
    stack.enter_context(xvfb(DISPLAY))
    monkeypatch.setenv("DISPLAY", f"{DISPLAY}.0")
    loop = watch("auto")
    loop.until(lambda: loop.sources.unseen() is None)
    loop.until_quiet()
    assert loop.hears(lambda: xdotool(DISPLAY, "key", "a")) == {"x11"}


def test_a_watcher_finds_a_worker_that_starts_later(watch, stack, tmp_path):
    stack.enter_context(xvfb(DISPLAY))
    environment = os.environ | {"DISPLAY": DISPLAY}
    stack.enter_context(running(*WATCHER, tmp_path, env=environment))
    loop = watch("auto")
    loop.until_working(f"x11:{DISPLAY}")
    assert {kind for kind, _ in loop.heard} == {"x11"}


def test_a_watcher_that_hangs_sees_nothing_until_it_goes_on(
    watch, logind, stack, tmp_path, impatient
):
    stack.enter_context(xvfb(DISPLAY))
    logind.log_in("ada", os.getuid(), "x11", Display=DISPLAY)
    loop = watch("auto")
    watcher = stack.enter_context(
        running(*WATCHER, tmp_path, env=os.environ | {"DISPLAY": DISPLAY})
    )
    stack.callback(watcher.kill)
    loop.until_working(f"x11:{DISPLAY}")
    watcher.send_signal(signal.SIGSTOP)
    loop.until(lambda: loop.sources.unseen() == blind_to("x11", "ada"))
    assert loop.status(f"x11:{DISPLAY}") == (False, "its watcher does not answer")
    watcher.send_signal(signal.SIGCONT)
    loop.until(lambda: loop.sources.unseen() is None)


def test_another_users_watcher_sees_that_users_login(
    watch, logind, stack, tmp_path, runtime_folder
):
    """The tests' own Python and packages may lie where no other user can read them."""
    python = Path(f"/usr/bin/python3.{sys.version_info.minor}")
    if os.getuid() != 0 or not python.exists():
        pytest.skip(f"it takes root, and {python}, to act as another user")
    runtime_folder.chmod(0o755)
    for package in (lull_workers, lull_events, lull_formats, msgspec):
        shutil.copytree(package.__path__[0], runtime_folder / package.__name__)
    stack.enter_context(xvfb(DISPLAY))
    logind.log_in("nobody", NOBODY, "x11", Display=DISPLAY)
    loop = watch("auto")
    loop.until(lambda: loop.sources.unseen() == blind_to("x11", "nobody"))
    login = {"user": NOBODY, "group": NOBODY, "cwd": runtime_folder, "env": {"DISPLAY": DISPLAY}}
    with running(python, *WATCHER[1:], tmp_path, **login):
        loop.until(lambda: loop.sources.unseen() is None)
        loop.until_quiet()
        assert loop.hears(lambda: xdotool(DISPLAY, "key", "a")) == {"x11"}


def test_a_watcher_ends_after_its_display_has_gone(watch, stack, tmp_path):
    hasty = (
        "from lull_workers.system.linux.input import watcher as w;"
        " w._LOGGED_OUT_S = 0.5; w.main([w.Path.cwd()])"
    )
    loop = watch("auto")
    with xvfb(DISPLAY):
        login = {"cwd": tmp_path, "env": os.environ | {"DISPLAY": DISPLAY}}
        watcher = stack.enter_context(running(sys.executable, "-c", hasty, **login))
        loop.until_working(f"x11:{DISPLAY}")
    assert watcher.wait(30) == 0


JOB = """
import pathlib, socket
from lull_workers.system import addresses
from lull_workers.system.linux import job_marker
from lull_workers.base.input_reports import Input, encode
job_marker.set_mark(job_marker.mark_of("a journal"))
caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
caller.connect(addresses.address_of("watchers", pathlib.Path.cwd()))
try:
    caller.send(encode(Input("x11", ":0", 2**62)))
    caller.recv(1)
except ConnectionError:
    pass
"""


def test_a_job_is_turned_away(watch, tmp_path):
    loop = watch("auto")
    with running(sys.executable, "-c", JOB, cwd=tmp_path, stdin=subprocess.DEVNULL) as job:
        loop.until(lambda: job.poll() is not None)
    assert (job.returncode, loop.heard) == (0, [])


def test_nonsense_ends_a_call_and_a_time_to_come_is_taken_as_now(watch, call):
    loop = watch("auto")
    confused = call(b"\xff nonsense")
    call(Input("terminal", "", steady_us()))
    assert loop.hears(lambda: call(Input("gnome", "", 2**62))) == {"gnome"}
    assert (confused.recv(1), len(loop.heard)) == (b"", 1)
