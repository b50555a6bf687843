"""The tray icon on a real panel, beside live pools."""

import sys
import time
import urllib.request
from datetime import datetime, timedelta
from subprocess import PIPE

import psutil
import pytest

from lull.admin import doctor
from lull_workers.tray import indicator, view
from tests.graphical_login import graphical_login
from tests.system.gated import Jobs
from tests.system.test_owner_controls import running
from tests.waiting import wait_until
from tests.workers.owner.hardware import free_display

APP = ("lull", "owner", "app")
PAGE, RESUME, UNTIL_RESUMED, TOMORROW, AN_HOUR = range(1, 6)  # from the menu's end
WELCOME = "This computer helps your colleagues"
SHOWS_EACH_LINE = """
import sys
from lull_workers.tray import app, linux, view
commands = view.view_of([]).commands
def follow(self):
    for lines in sys.stdin.buffer:
        self._panel.notify(view.Notice("100%s", lines.decode()[:-1]))
        self._panel.show(view.View("idle", lines.decode()[:-1].split("|"), commands))
app.App._run_forever = follow
linux.main()
"""


@pytest.fixture
def login(site, tmp_path):
    with graphical_login(tmp_path / "login", site.environ) as login:
        yield login


def paused_until(site):
    return [status["paused_until_s"] for status in site.json("owner", "status")]


def test_the_menu_pauses_all_pools_and_opens_the_page(site, login, monkeypatch):
    with login.running(*APP) as app, login.panel():
        login.screen.wait_for_icon("grey")
        site.up(desk1="")
        jobs = Jobs(site, monkeypatch)
        running(jobs)
        login.screen.wait_for_icon("teal")
        wait_until(
            lambda: login.menu_labels()[0] == "1 job running for " + psutil.Process().username()
        )
        site.run(
            "lull", "up", "--detach", "--pool", "second", "--config", site.folder / "pool.conf"
        )
        wait_until(lambda: "in second: No job is running" in login.menu_labels()[1])

        login.choose(AN_HOUR)
        login.screen.wait_for_icon("blue")
        assert paused_until(site) == [pytest.approx(time.time() + 3600, abs=100)] * 2
        login.choose(RESUME)
        login.screen.wait_for_icon("teal")
        login.choose(TOMORROW)
        login.screen.wait_for_icon("blue")
        end = f"{datetime.now() + timedelta(days=1):%a %-d %b}, 08:00"
        assert login.menu_labels()[0].endswith(f"Paused until {end}")
        login.choose(UNTIL_RESUMED)
        wait_until(lambda: paused_until(site) == [0, 0])

        login.choose(PAGE)
        [url] = wait_until(login.opened_pages, 60)
        [server] = psutil.Process(app.pid).children()
        try:
            assert b"Paused until you resume" in urllib.request.urlopen(url, timeout=60).read()
        finally:
            server.kill()
        assert "GDK_GL=" not in (login.folder / "browsers-variables").read_text()


def test_it_outlasts_panels_and_workers_and_notifies_only_when_it_must(site, login, monkeypatch):
    site.up(desk1="NUM_CPUS = 4")
    jobs = Jobs(site, monkeypatch)
    with login.running(*APP) as first:
        with login.panel():
            login.screen.wait_for_icon("teal")
        with login.panel(), login.notification_daemon():
            login.screen.wait_for_icon("teal")
            wait_until(lambda: login.notifications() == [WELCOME])

            with login.running(*APP) as second:
                assert first.wait(60) == 0
                jobs.part("worker", "desk1").kill()
                wait_until(
                    lambda: login.menu_labels()[0] == "No job is running" and is_up(site), 60
                )
                site.run("lull", "owner", "pause")
                login.screen.wait_for_icon("blue")

                site.run("lull", "owner", "limit", "--cpus", "1")
                for least in (2, 2, 1, 2):
                    site.write("desk1.conf", f"NUM_CPUS = 4\nOWNER_MIN_CPUS = {least}")
                    site.run("condor_reconfig")
                    wait_until(lambda n=least: site.json("owner", "status")[0]["cpus"] == n)
                    for step, colour in (("resume", "teal"), ("pause", "blue")):
                        site.run("lull", "owner", step)  # so the icon has heard of the limits too
                        login.screen.wait_for_icon(colour)
                wait_until(lambda: len(login.notifications()) > 2)
                assert login.notifications()[1:] == ["Lull now lends more than you chose"] * 2

                (worker := jobs.part("worker", "desk1")).suspend()
                login.choose(RESUME)
                wait_until(lambda: login.notifications()[3:] == ["Lull could not resume desk1"], 60)
                worker.resume()

                site.stop()
                login.screen.wait_for_icon("grey")
                login.screen.server.terminate()  # the logout
                assert second.wait(60) == 0


def test_gtk_draws_nothing_and_loads_no_driver_whether_or_not_there_is_a_panel(site, login):
    site.up(desk1="")
    with login.notification_daemon(), login.running(*APP) as app:
        wait_until(lambda: login.notifications() == [WELCOME])
        for _ in range(2):
            with login.panel():
                login.screen.wait_for_icon("teal")
            wait_until(lambda: login.menu_labels() == [""])
        files = [one.path for one in psutil.Process(app.pid).memory_maps()]
        assert not [path for path in files if "libGL" in path or "/fonts/" in path]


def test_names_stay_text_and_lines_come_and_go(login):
    command = (sys.executable, "-c", SHOWS_EACH_LINE)
    with login.panel(), login.notification_daemon(), login.running(*command, stdin=PIPE) as icon:
        wait_until(lambda: login.has_name("org.freedesktop.Notifications"))

        def show(*lines):
            icon.stdin.write("|".join(lines).encode() + b"\n")
            icon.stdin.flush()
            wait_until(lambda: login.menu_labels()[:-5] == list(lines))
            assert login.menu_labels()[-5:] == list(view.LABELS.values())

        show("for j_doe", "for Zoë %s")
        assert login.title() == "Lull: for j_doe\nfor Zoë %s"
        show("for <b>R&D</b>")
        assert login.title() == "Lull"
        escaped = "body: 'for &lt;b&gt;R&amp;D&lt;/b&gt;'"
        wait_until(lambda: escaped in (login.folder / "notified").read_text())
        show("r_d", "two", "three")


def test_without_the_library_the_owner_is_still_told(site, login):
    site.up(desk1="")
    without = (
        "from lull_workers.tray import indicator as i, linux; i._FILE_NAMES = (); linux.main()"
    )
    command = (sys.executable, "-c", without)
    with login.notification_daemon(), login.running(*command, stderr=PIPE) as app:
        assert b"Install libayatana-appindicator3-1" in app.stderr.readline()
        wait_until(lambda: login.notifications() == [WELCOME])


def test_only_a_machine_with_graphical_logins_lacks_the_library(login, tmp_path, monkeypatch):
    monkeypatch.setattr(indicator, "_GRAPHICAL_SESSIONS", f"{tmp_path}/*.desktop")
    (session := tmp_path / "xfce.desktop").touch()
    assert indicator.lack() == ""
    monkeypatch.setattr(indicator, "_FILE_NAMES", ("libabsent.so.1",))
    monkeypatch.setattr(doctor, "joined_pools", lambda: ["physics"])
    [finding] = doctor._of_icon()
    assert finding.state == "weaker" and "Owners get no tray icon" in finding.detail
    session.unlink()
    assert indicator.lack() == ""


def test_without_a_display_it_names_the_page(site, login):
    site.environ = login.environ | {"DISPLAY": free_display()}
    assert "display cannot be reached" in site.run(*APP, status=1).stderr


def is_up(site):
    with site.start("lull", "owner", "status") as status:
        status.communicate()
    return status.returncode == 0


def test_without_a_bus_it_names_the_page(site, tmp_path):
    site.environ |= {"DBUS_SESSION_BUS_ADDRESS": "", "XDG_RUNTIME_DIR": str(tmp_path)}
    assert "add --page" in site.run(*APP, status=1).stderr
    site.environ["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={tmp_path}/none"
    assert "Add --page" in site.run(*APP, status=1).stderr


def test_the_doctor_does_not_miss_gnome_on_another_desktop(site, login):
    site.environ = login.environ
    site.up(desk1="OWNER_SOURCES = auto")
    display, absent = (
        f"x11:{login.screen.display}",
        "org.gnome.Mutter.IdleMonitor is not on the bus",
    )

    def has_tried_both():
        found = {
            name: (works, why) for name, works, why in site.json("owner", "status")[0]["sources"]
        }
        return found[display][0] and found["gnome"] == (False, absent)

    wait_until(has_tried_both)
    states = {finding["check"]: finding["state"] for finding in site.json("doctor")}
    assert states[display] == "good" and not states.keys() & {"gnome", "owner"}
