"""The workers on this machine, as their owner reaches them."""

import contextlib
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

from lull.home import Home
from lull_events import host
from lull_events.connection import NotAllowed, PoolDown
from lull_formats.errors import LullError, did_you_mean
from lull_workers import addresses, control
from lull_workers.control import Status
from lull_workers.visits import Visit, Visits


def own_folders() -> list[Path]:
    with contextlib.suppress(PermissionError):  # somebody else's home
        pools = Home.default().local_pools()  # an owner speaks for the machine, in every pool
        return [folder for pool in pools for folder in sorted(pool.glob("desktops/*"))]
    return []


def _addresses() -> list[str]:
    own = [addresses.address_of("owner", folder) for folder in own_folders()]
    return own or addresses.on_this_machine("owner")


def here(name: str | None) -> dict[str, Status]:
    """By address: the desktops of this user's own pools if there are any, else all there are."""
    found = {}
    for address in _addresses():
        with contextlib.suppress(OSError, ValueError):
            if status := control.call(address, control.AskStatus()).status:
                found[address] = status
    if not found:
        raise PoolDown("no worker is running on this machine. Start one with 'lull up --detach'.")
    names = [status.machine for status in found.values()]
    if name and name not in names:
        raise _no_such_desktop(name, names)
    return {address: status for address, status in found.items() if name in (None, status.machine)}


def _no_such_desktop(name: str, names: list[str]) -> LullError:
    advice = did_you_mean(name, names, f"It has {', '.join(names)}.")
    return LullError(f"this machine has no desktop '{name}'. {advice}")


def visits(name: str | None, since_s: int, until_s: int) -> list[tuple[str, Visit]]:
    """The records of the user's own desktops are read directly, so they need no worker."""
    folders = own_folders()
    if name and folders and name not in (names := [folder.name for folder in folders]):
        raise _no_such_desktop(name, names)
    running = {}
    with contextlib.suppress(*([PoolDown] if folders else [])):
        running = here(None if folders else name)
    found = [
        (folder.name, visit)
        for folder in folders
        if name in (None, folder.name)
        for visit in _recorded(folder, since_s, until_s)
    ]
    for address, status in running.items():
        if name in (None, status.machine):
            asked = [] if folders else _asked(address, since_s, until_s)
            current = [job.visit for job in status.jobs if job.visit.began_s <= until_s]
            found += [(status.machine, visit) for visit in (*asked, *current)]
    return sorted(found, key=lambda pair: pair[1].began_s)


def _recorded(folder: Path, since_s: int, until_s: int) -> list[Visit]:
    try:
        return list(Visits(folder).during(since_s, until_s))
    except NotADirectoryError:
        return []
    except OSError as error:
        raise LullError(f"cannot read {error.filename}: {error.strerror}.") from None


def _asked(address: str, since_s: int, until_s: int) -> list[Visit]:
    return control.call(address, control.AskHistory(since_s, until_s), timeout_s=30).visits


def pause(name: str | None, seconds: int | None) -> list[str]:
    """0 ends a pause, and None pauses until then. Returns the desktops' names."""
    desktops = here(name)
    for address in desktops:
        if refusal := control.call(address, control.Pause(seconds)).refusal:
            raise NotAllowed(refusal)
    return [status.machine for status in desktops.values()]


class Finding(NamedTuple):
    desktop: str
    check: str
    state: Literal["good", "weaker", "broken"]
    detail: str


def check_up(name: str | None) -> list[Finding]:
    try:
        statuses = here(name).values()
    except PoolDown:
        absent = Finding(host.name(), "worker", "weaker", "None runs, so no source was checked.")
        return [absent, *_limits(host.name(), _try_cgroups())]
    findings = []
    for status in statuses:
        findings += _limits(status.machine, status.weaknesses)
        findings += [
            Finding(status.machine, source, "good" if works else "weaker", detail)
            for source, works, detail in status.sources
        ]
        if status.unseen:
            detail = f"The owner always counts as present: {status.unseen}"
            findings.append(Finding(status.machine, "owner", "broken", detail))
        elif not any(works and not d.startswith("0 found") for _, works, d in status.sources):
            detail = "No source has anything to watch, so no input is noticed. See OWNER_SOURCES."
            findings.append(Finding(status.machine, "owner", "weaker", detail))
    return findings


def _limits(desktop: str, weaknesses: list[str]) -> list[Finding]:
    good = [Finding(desktop, "limits", "good", "Jobs are limited and frozen by cgroups.")]
    return [Finding(desktop, "limits", "weaker", weakness) for weakness in weaknesses] or good


def _try_cgroups() -> list[str]:
    from lull_workers.jobs import cgroups

    with tempfile.TemporaryDirectory() as folder:
        try:
            return cgroups.weaknesses(cgroups.prepare(Path(folder)))
        finally:
            cgroups.clean_up(Path(folder))
