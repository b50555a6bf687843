"""The kernel's own input devices, made through uinput, and the real logind."""

import fcntl
import os
import struct
import subprocess
from contextlib import closing

import pytest

from tests.workers.owner.conftest import Loop
from tests.workers.owner.hardware import ABSOLUTE, BUTTON_SOUTH, KEY, KEY_A, RELATIVE, repeating

EVDEV = "evdev:/dev/input"
BUTTON_LEFT, BUTTON_TOUCH, ACCELEROMETER = 0x110, 0x14A, 6
_CREATE, _SET_TYPE, _SET_PROPERTY = 0x5501, 0x40045564, 0x4004556E


class Uinput:
    def __init__(self, name, codes, properties=()):
        self._fd = os.open("/dev/uinput", os.O_WRONLY)
        for kind, numbers in codes.items():
            fcntl.ioctl(self._fd, _SET_TYPE, kind)
            for number in numbers:
                fcntl.ioctl(self._fd, _SET_TYPE + kind, number)
        for number in properties:
            fcntl.ioctl(self._fd, _SET_PROPERTY, number)
        os.write(self._fd, struct.pack("80s12x64i768x", name.encode(), *[255] * 64))  # axes' maxima
        fcntl.ioctl(self._fd, _CREATE)

    def send(self, kind, code, *values):
        for value in values:
            os.write(self._fd, struct.pack("16xHHi24x", kind, code, value))  # and a report

    def close(self):
        os.close(self._fd)


@pytest.fixture
def watch(tmp_path, request):
    def watch(name):
        loop = Loop(tmp_path, [name])
        request.addfinalizer(loop.sources.close)
        loop.until_working(name if name == EVDEV else "logind")
        return loop

    return watch


@pytest.mark.parametrize(
    ("name", "codes", "event"),
    [
        ("plugged keyboard", {KEY: [KEY_A]}, (KEY, KEY_A, 1, 0)),
        ("plugged mouse", {KEY: [BUTTON_LEFT], RELATIVE: [0, 1]}, (RELATIVE, 0, 3)),
        ("plugged touchpad", {KEY: [BUTTON_TOUCH], ABSOLUTE: [0, 1]}, (ABSOLUTE, 0, 40)),
    ],
)
def test_a_device_counts_from_when_it_is_plugged_in(watch, name, codes, event):
    loop = watch(EVDEV)
    with closing(Uinput(name, codes)) as device:
        loop.until(lambda: name in loop.status(EVDEV)[1])
        assert loop.hears(lambda: device.send(*event)) == {"evdev"}
    loop.until(lambda: name not in loop.status(EVDEV)[1].partition(";")[0])
    assert loop.status(EVDEV)[0]


def test_an_accelerometer_and_a_resting_gamepad_are_not_input_but_a_button_is(watch):
    axes = {KEY: [BUTTON_TOUCH], ABSOLUTE: [0, 1, 2]}  # a pointer, but for its property
    with (
        closing(Uinput("tilt", axes, [ACCELEROMETER])) as tilt,
        closing(Uinput("gamepad", {KEY: [BUTTON_SOUTH], ABSOLUTE: [0, 1]})) as pad,
        repeating(lambda: [one.send(ABSOLUTE, 0, 127, 129) for one in (tilt, pad)], 0.01),
    ):
        loop = watch(EVDEV)
        loop.until_quiet()
        assert (loop.heard, "tilt" in loop.status(EVDEV)[1]) == ([], False)
        assert loop.hears(lambda: pad.send(KEY, BUTTON_SOUTH, 1, 0)) == {"evdev"}
        loop.until(lambda: loop.status(EVDEV)[1].endswith("last input from gamepad"))


def test_logind_tells_of_a_graphical_login_and_of_its_end(watch):
    loop = watch("auto")
    loop.until(lambda: loop.sources.unseen() is None)
    login = ["systemd-run", "-qP", "--uid=ada", "-p", "PAMName=runuser-l"]
    with subprocess.Popen([*login, "-E", "XDG_SESSION_TYPE=x11", "cat"], stdin=-1):
        loop.until(lambda: "the x11 login of ada" in (loop.sources.unseen() or ""))
    loop.until(lambda: loop.sources.unseen() is None)
