"""Displays, buses and devices of a test's own."""

import contextlib
import os
import struct
import subprocess
import threading
from pathlib import Path

from tests.programs import require

KEY, RELATIVE, ABSOLUTE = 1, 2, 3
KEY_A, BUTTON_SOUTH = 30, 0x130
NOBODY = 65534


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def repeating(action, every_s):
    done = threading.Event()

    def go_on():
        while not done.wait(every_s):
            action()

    thread = threading.Thread(target=go_on)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def free_display():
    """Far from any real display, and from those of tests in other processes."""
    return f":{10_000 + os.getpid() % 40_000}"


@contextlib.contextmanager
def xvfb(display, *words):
    command = (require("Xvfb"), display, "-displayfd", 1, "-noreset", "-screen", 0, "64x64x8")
    with running(*command, *words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout.readline().strip() == display[1:].encode()
        yield server


def xdotool(display, *words):
    environment = os.environ | {"DISPLAY": display}
    subprocess.run([require("xdotool"), *words], env=environment, check=True, timeout=30)


@contextlib.contextmanager
def sway(runtime_folder):
    """At wayland-1 in that folder. It is not meant to be run by root."""
    config = Path(runtime_folder, "config")
    config.write_text("xwayland disable\nswaybg_command -\noutput * resolution 64x64\n")
    user = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}
    if user:
        os.chown(runtime_folder, NOBODY, NOBODY)
    environment = {
        "XDG_RUNTIME_DIR": str(runtime_folder),
        "WLR_BACKENDS": "headless",
        "WLR_RENDERER": "pixman",
    }
    with running(require("sway"), "-c", config, env=environment, **user) as compositor:
        yield compositor


@contextlib.contextmanager
def private_bus(folder):
    config = Path(folder, "bus.conf")
    config.write_text(
        f"<busconfig><listen>unix:path={folder}/private-bus</listen><policy context='default'>"
        "<allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/>"
        "</policy></busconfig>"
    )
    command = (require("dbus-daemon"), f"--config-file={config}", "--nofork", "--print-address")
    with running(*command, stdout=subprocess.PIPE, text=True) as daemon:
        yield daemon.stdout.readline().strip()


class Device:
    """A FIFO that carries the kernel's input_event records."""

    def __init__(self, path):
        self._path = path
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDWR)

    def send(self, kind, code, value):
        report = struct.pack("llHHi", 0, 0, 0, 0, 0)
        os.write(self._fd, struct.pack("llHHi", 0, 0, kind, code, value) + report)

    def press(self, code=KEY_A):
        self.send(KEY, code, 1)
        self.send(KEY, code, 0)

    def close(self):
        self._path.unlink()
        os.close(self._fd)
