"""What joining installs on Linux: a systemd unit, links to the commands, and what logins start."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from lull.admin.join.joining import run_command
from lull_workers.tray import indicator

_TEMPLATES = Path(__file__).parent / "units"
_USUAL_PLACE = "/usr/local/bin/lull"
_PACKAGES_PREFIX = "/usr/lib/lull"
_PACKAGES_UNIT = "/lib/systemd/system/lull-worker@.service"
_SHARE = "usr/local/share"
_LOGO = Path(str(files("lull_services") / "web/static/lull.svg"))
_FOR_LOGINS = {
    _TEMPLATES / "lull-watcher.desktop": "etc/xdg/autostart/lull-watcher.desktop",
    _TEMPLATES / "lull-tray.desktop": "etc/xdg/autostart/lull-tray.desktop",
    _TEMPLATES / "lull.desktop": f"{_SHARE}/applications/lull.desktop",
    _LOGO: f"{_SHARE}/icons/hicolor/scalable/apps/lull.svg",
}
_UNLESS_PACKAGED = {
    _TEMPLATES / "lull-worker@.service": "etc/systemd/system/lull-worker@.service",
    _TEMPLATES / "needrestart.conf": "etc/needrestart/conf.d/lull.conf",
}
_COMMANDS = "usr/local/bin"
_LINKED = "usr/local/share/lull-links"  # the commands that joining linked, one on each line
_SERVER_UNIT = "etc/systemd/system/lull-server.service"
_ELSEWHERE = ("usr/bin", "usr/sbin", "usr/local/sbin", "bin", "opt/condor/bin", "opt/pbs/bin")


class Installer(NamedTuple):
    """Installs under `root`, which is / or an image in which nothing is started."""

    root: Path
    warn: Callable[[str], None]

    @property
    def has_systemd(self) -> bool:
        return self.root == Path("/") and Path("/run/systemd/system").is_dir()

    def install(self, pool: str) -> None:
        write_files(self.root)
        if self.root == Path("/") and (lack := indicator.lack()):
            self.warn(lack)
        if _is_packaged():
            _link(self._enabled(pool), Path(_PACKAGES_UNIT))
        else:
            self._link_commands()
            _link(self._enabled(pool), Path("..", "lull-worker@.service"))
        if self.has_systemd:
            run_command("systemctl", "daemon-reload")
            run_command("systemctl", "reload-or-restart", _unit(pool))  # a reload keeps the jobs

    def runs_as(self, pool: str) -> str | None:
        return _unit(pool) if self.has_systemd else None

    def restarts_the_worker(self) -> bool:
        """Whether installing also restarts a running worker on the installed version."""
        return self.has_systemd

    def _link_commands(self) -> None:
        """Links a family of commands in full or not at all, so HTCondor's never get mixed in."""
        names = _command_names()
        taken = {_family(name) for name in names if any(self._others(name))}
        folder = self.root / _COMMANDS
        new = [n for n in names if _family(n) not in taken and not os.path.lexists(folder / n)]
        _write(self.root / _LINKED, "".join(f"{n}\n" for n in sorted({*self._linked(), *new})))
        for name in new:
            _link(folder / name, _scripts() / name)
        for family in sorted(taken):
            self.warn(f"{family} is installed, and keeps its commands. Lull's are in {_scripts()}.")

    def _linked(self) -> list[str]:
        record = self.root / _LINKED
        return record.read_text().split() if record.exists() else []

    def _others(self, name: str) -> Iterator[Path]:
        on_path = os.get_exec_path() if self.root == Path("/") else []
        for folder in (_COMMANDS, *_ELSEWHERE, *on_path):
            path = self.root / folder / name
            if os.path.lexists(path) and path.resolve() != (_scripts() / name).resolve():
                yield path

    def stop(self, pool: str) -> None:
        if self.has_systemd and self._enabled(pool).is_symlink():
            run_command("systemctl", "stop", _unit(pool))
        self._enabled(pool).unlink(missing_ok=True)

    def uninstall(self) -> None:
        """Removes what all pools share. Call it once the machine is in no pool any more."""
        for path in _files().values():
            (self.root / path).unlink(missing_ok=True)
            if _is_packaged():  # Debian has no such folders until a program makes them
                _remove_empty(self.root / _SHARE, self.root / path)
        needed = {"lull"} if (self.root / _SERVER_UNIT).exists() else set()
        for name in set(self._linked()) - needed:
            link = self.root / _COMMANDS / name
            if link.is_symlink() and link.readlink() == _scripts() / name:
                link.unlink()
        (self.root / _LINKED).unlink(missing_ok=True)
        if self.has_systemd:
            run_command("systemctl", "daemon-reload")

    def _enabled(self, pool: str) -> Path:
        return self.root / "etc/systemd/system/multi-user.target.wants" / _unit(pool)


def _is_packaged() -> bool:
    """Whether this is Debian's package, which brings the unit and links the commands itself."""
    return sys.prefix == _PACKAGES_PREFIX


def _files() -> dict[Path, str]:
    return _FOR_LOGINS if _is_packaged() else _FOR_LOGINS | _UNLESS_PACKAGED


def write_files(root: Path = Path("/")) -> None:
    """Debian's package also calls this, when it is upgraded on a machine that has joined."""
    for template, path in _files().items():
        _write(root / path, template.read_text().replace(_USUAL_PLACE, str(_scripts() / "lull")))


def _remove_empty(top: Path, file: Path) -> None:
    with suppress(OSError):
        for folder in (one for one in file.parents if top in one.parents):
            folder.rmdir()


def _unit(pool: str) -> str:
    return f"lull-worker@{pool}.service"


def _scripts() -> Path:
    return Path(sys.executable).parent


def _command_names() -> list[str]:
    points = distribution("lull-pool").entry_points.select(group="console_scripts")
    return sorted(point.name for point in points)


def _family(command: str) -> str:
    if command == "lull":
        return "Another Lull"
    return "HTCondor" if command.startswith("condor_") else "PBS's accounting"


def _write(path: Path, text: str) -> None:
    for folder in [one for one in reversed(path.parents) if not one.exists()]:
        folder.mkdir()
        folder.chmod(0o755)  # whatever root's umask is, since every login reads these
    path.write_text(text)
    path.chmod(0o644)


def _link(link: Path, target: Path) -> None:
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
