"""A login of a test's own: Xvfb, a session bus, Xfce's panel, and dunst for notifications."""

import contextlib
import os
import re
import struct
import subprocess
from pathlib import Path

from lull_workers.tray import indicator, linux
from tests.programs import missing, require
from tests.waiting import wait_until
from tests.workers.owner.hardware import private_bus, running

WIDTH, HEIGHT, PANEL_HEIGHT = 800, 500, 36
COLOURS = {"teal": "0d8577", "amber": "96590a", "blue": "3563c9", "grey": "616c79"}
_ICON = "/org/ayatana/NotificationItem/lull"
_QUIET = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
_PANEL = f"""<channel name="xfce4-panel" version="1.0">
  <property name="configver" type="int" value="2"/>
  <property name="panels" type="array">
    <value type="int" value="1"/>
    <property name="panel-1" type="empty">
      <property name="position" type="string" value="p=6;x=0;y=0"/>
      <property name="position-locked" type="bool" value="true"/>
      <property name="length" type="uint" value="100"/>
      <property name="size" type="uint" value="{PANEL_HEIGHT}"/>
      <property name="plugin-ids" type="array"><value type="int" value="1"/></property>
    </property>
  </property>
  <property name="plugins" type="empty">
    <property name="plugin-1" type="string" value="systray"/>
  </property>
</channel>"""


class Screen:
    """An Xvfb whose pixels lie in that folder."""

    def __init__(self, folder, display):
        self._file = folder / "Xvfb_screen0"
        self.display = display

    def xdotool(self, *words):
        command, environ = [require("xdotool"), *map(str, words)], {"DISPLAY": self.display}
        return subprocess.run(
            command, env=environ, capture_output=True, text=True, timeout=30
        ).stdout

    def icons(self, height=PANEL_HEIGHT):
        """The colours of Lull's icons along the top, each with a place on it."""
        dump = self._file.read_bytes()
        header, *_, colours = struct.unpack_from(">20I", dump)
        top = dump[header + 12 * colours :][: 4 * WIDTH * height]
        found = {name: top.find(bytes.fromhex(rgb)[::-1]) // 4 for name, rgb in COLOURS.items()}
        return {name: (at % WIDTH, at // WIDTH + 4) for name, at in found.items() if at >= 0}

    def wait_for_icon(self, colour):
        return wait_until(lambda: list(found := self.icons()) == [colour] and found[colour], 60)

    def click(self, x, y, button=1):
        self.xdotool("mousemove", x + 1, y, "mousemove", x, y, "click", button)

    def windows(self, *search):
        """The place and size of each visible window that xdotool's search finds."""
        said = self.xdotool("search", "--onlyvisible", *search, "getwindowgeometry", "%@")
        found = re.findall(r"Position: (-?\d+),(-?\d+).*\n.*Geometry: (\d+)x(\d+)", said)
        return [tuple(map(int, one)) for one in found]


@contextlib.contextmanager
def screen(folder):
    size = ("-screen", 0, f"{WIDTH}x{HEIGHT}x24", "-fbdir", folder)
    command = (require("Xvfb"), "-displayfd", 1, "-noreset", "-nolisten", "tcp", *size)
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        found = Screen(folder, f":{int(server.stdout.readline())}")
        found.server = server
        yield found


class Login:
    def __init__(self, folder, screen, bus, environ):
        self.folder = folder
        self.screen = screen
        (folder / "run").mkdir(mode=0o700)
        script = f'#!/bin/sh\nenv > {folder}/browsers-variables\necho "$1" >> {folder}/opened\n'
        (browser := folder / "browser").write_text(script)
        browser.chmod(0o755)
        inherited = {k: v for k, v in environ.items() if not k.startswith(("WAYLAND_", "XDG_"))}
        self.environ = inherited | {
            "HOME": str(folder),
            "XDG_RUNTIME_DIR": str(folder / "run"),
            "DISPLAY": screen.display,
            "DBUS_SESSION_BUS_ADDRESS": bus,
            "BROWSER": str(browser),
            "NO_AT_BRIDGE": "1",
        }

    def running(self, *command, **options):
        return running(*command, env=self.environ, **options)

    def _ask(self, name, path, method, *words):
        ask = [require("dbus-send"), "--print-reply", f"--dest={name}", path, method, *words]
        return subprocess.run(ask, env=self.environ, capture_output=True, text=True).stdout

    def has_name(self, name):
        bus = "org.freedesktop.DBus"
        return "true" in self._ask(bus, "/", f"{bus}.NameHasOwner", f"string:{name}")

    def menu_labels(self):
        """As a panel shows them, for which _ marks a key. There is a blank one without an icon."""
        whole = ("com.canonical.dbusmenu.GetLayout", "int32:0", "int32:-1", "array:string:")
        said = self._ask(linux.NAME, f"{_ICON}/Menu", *whole)
        labels = re.findall(r'"label"\s+variant\s+string "(.*)"', said)
        return [re.sub("_(.)", r"\1", label) for label in labels] or [""]

    def title(self):
        what = ("string:org.kde.StatusNotifierItem", "string:Title")
        said = self._ask(linux.NAME, _ICON, "org.freedesktop.DBus.Properties.Get", *what)
        return said.partition('"')[2].rpartition('"')[0]

    @contextlib.contextmanager
    def panel(self):
        program = require("xfce4-panel")
        settings = self.folder / ".config/xfce4/xfconf/xfce-perchannel-xml/xfce4-panel.xml"
        settings.parent.mkdir(parents=True, exist_ok=True)
        settings.write_text(_PANEL)
        xfconfd = next(Path("/usr/lib").glob("*/xfce4/xfconf/xfconfd"), None) or missing("xfconfd")
        with self.running(xfconfd, **_QUIET):
            wait_until(lambda: self.has_name("org.xfce.Xfconf"))
            with self.running(program, "--disable-wm-check", **_QUIET):
                yield
        wait_until(lambda: not self.has_name("org.kde.StatusNotifierWatcher"))

    @contextlib.contextmanager
    def notification_daemon(self):
        command = ("stdbuf", "-oL", require("dunst"), "-print")
        with (
            (self.folder / "notified").open("a") as log,
            self.running(*command, stdout=log, stderr=subprocess.DEVNULL),
        ):
            yield

    def notifications(self):
        return re.findall(r"(?m)^\tsummary: '(.*)'$", (self.folder / "notified").read_text())

    def opened_pages(self):
        log = self.folder / "opened"
        return log.read_text().split() if log.exists() else []

    def choose(self, from_the_end):
        """Clicks the icon, and a line of its menu. The last is 1, and separators do not count."""
        place = wait_until(lambda: list(self.screen.icons().values()))[0]
        self.screen.click(*place)
        [(x, y, _, height)] = wait_until(self._menus)
        line_height = height / len(self.menu_labels())
        self.screen.click(x + 60, round(y + height - line_height * (from_the_end - 0.5)))
        wait_until(lambda: not self._menus())

    def _menus(self):
        """The windows that hang from the panel's left end."""
        return [one for one in self.screen.windows("--name", ".") if one[0] < 50 and one[1] > 20]


@contextlib.contextmanager
def graphical_login(folder, environ=os.environ):
    if not indicator.library():
        missing("libayatana-appindicator3")
    folder.mkdir()
    with screen(folder) as display, private_bus(folder) as bus:
        yield Login(folder, display, bus, environ)
