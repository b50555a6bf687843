"""Judges the owner sources. Lull tries more of them than any one desktop has or needs."""

from collections.abc import Iterator

from lull.admin.doctor.verdicts import Verdict
from lull_workers.base.control_messages import Status

_DISPLAYS = frozenset({"x11", "wayland", "gnome"})
_OF_LINUX = _DISPLAYS | {"terminal", "evdev", "logind"}


def verdicts(status: Status, is_linux: bool) -> Iterator[tuple[str, Verdict]]:
    """Leaves out each source that does not work but is not missed."""
    working = {name.partition(":")[0] for name, works, _ in status.sources if works}
    for name, works, detail in dict.fromkeys(status.sources):  # a watcher may repeat the worker's
        kind = name.partition(":")[0]
        if works:
            yield name, Verdict("good", detail)
        elif is_linux == (kind in _OF_LINUX) and _is_missed(kind, detail, working, status):
            yield name, Verdict("weaker", detail)
    if status.unseen:
        yield "owner", Verdict("broken", f"The owner always counts as present: {status.unseen}")
    elif not any(works and not d.startswith("0 found") for _, works, d in status.sources):
        detail = "No source has anything to watch, so no input is noticed. See OWNER_SOURCES."
        yield "owner", Verdict("weaker", detail)


def _is_missed(kind: str, detail: str, working: set[str], status: Status) -> bool:
    if kind in status.named_sources:
        return True
    if kind == "gnome" and detail.endswith("is not on the bus"):  # the desktop is not GNOME
        return False
    if kind == "evdev" and detail == "there is no such folder":  # the machine has no keyboard
        return False
    if kind in _DISPLAYS or kind == "evdev":
        # They stand in for each other. The worker knows of every login only through logind, and
        # otherwise only of those whose display it watches.
        return bool(status.unseen) or working.isdisjoint(_DISPLAYS | {"logind"})
    return True
