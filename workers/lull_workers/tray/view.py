"""What the icon, its menu and its notifications say. There is no I/O here."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Literal, NamedTuple

from lull_formats.errors import printable
from lull_workers.base.control_messages import Summary
from lull_workers.base.pause_end import MORNING

State = Literal["running", "frozen", "paused", "idle", "off"]

NO_WORKER = "Lull is not running on this computer"
_MOST_NAMES, _LONGEST_NAME = 3, 32
_BY_WEIGHT: tuple[State, ...] = ("running", "frozen", "idle", "paused")


class Action(IntEnum):
    """The number is also the menu item's, so a click on an outdated menu does what it said."""

    PAUSE_HOUR = 1
    PAUSE_TOMORROW = 2
    PAUSE = 3
    RESUME = 4
    OPEN_PAGE = 5


LABELS = {
    Action.PAUSE_HOUR: "Pause for an hour",
    Action.PAUSE_TOMORROW: f"Pause until tomorrow, {MORNING:%H:%M}",
    Action.PAUSE: "Pause until I resume",
    Action.RESUME: "Resume",
    Action.OPEN_PAGE: "Open my Lull page",
}


class Item(NamedTuple):
    label: str = ""  # none for a separator
    action: Action | None = None
    is_enabled: bool = False


class View(NamedTuple):
    state: State
    lines: tuple[str, ...]  # what runs here
    commands: tuple[Item, ...]  # always the same ones, in the same order

    @property
    def tooltip(self) -> str:
        return "\n".join(self.lines)

    @property
    def menu(self) -> tuple[Item, ...]:
        return (*map(Item, self.lines), *self.commands)


class Notice(NamedTuple):
    title: str
    body: str


def view_of(summaries: Sequence[Summary]) -> View:
    lines = []
    for one in sorted(summaries, key=lambda one: (one.pool, one.machine)):
        whose = f"{one.machine} in {one.pool}: " if len(summaries) > 1 else ""
        lines += [printable(whose + line) for line in _lines(one)]
    pauses = (Action.PAUSE_HOUR, Action.PAUSE_TOMORROW, Action.PAUSE)
    is_paused = any(one.paused_until_s is not None for one in summaries)
    commands = (
        Item(),
        *(Item(LABELS[action], action, bool(summaries)) for action in pauses),
        Item(LABELS[Action.RESUME], Action.RESUME, is_paused),
        Item(),
        Item(LABELS[Action.OPEN_PAGE], Action.OPEN_PAGE, True),
    )
    states = {_state(one) for one in summaries}
    state: State = next((one for one in _BY_WEIGHT if one in states), "off")
    return View(state, tuple(lines or [NO_WORKER]), commands)


def _state(summary: Summary) -> State:
    if summary.running:
        return "running"
    if summary.paused_until_s is not None:
        return "paused"
    return "frozen" if summary.frozen else "idle"


def _lines(summary: Summary) -> Iterator[str]:
    if summary.paused_until_s is not None:
        yield pause_in_words(summary.paused_until_s)
    elif summary.is_outside_hours:
        yield "Not lent at this hour"
    if summary.running:
        yield _jobs(summary.running, "running")
    if summary.frozen:
        yield _jobs(summary.frozen, "frozen")
    if not (summary.running or summary.frozen):
        yield "No job is running"


def pause_in_words(until_s: int) -> str:
    """It names the day, since "today" and "tomorrow" would have to change at midnight."""
    if not until_s:
        return "Paused until you resume"
    end = datetime.fromtimestamp(until_s)
    return f"Paused until {end:%a} {end.day} {end:%b, %H:%M}"


def _jobs(users: Sequence[str], state: str) -> str:
    names = [user[:_LONGEST_NAME] for user in dict.fromkeys(users)]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} others"]
    whom = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    return f"{len(users)} job{'s' * (len(users) > 1)} {state} for {whom}"


def welcome(summary: Summary) -> Notice:
    how = "give way when you use it" if summary.yields else "run at the lowest priority"
    return Notice(
        "This computer helps your colleagues",
        f"Lull lends its spare time to their calculations, which {how}. "
        "To see or pause them, click Lull's icon or open Lull from your applications.",
    )


def overruled(summary: Summary) -> Notice:
    return Notice(
        "Lull now lends more than you chose",
        f"On {summary.machine}, {summary.overruled}. Open Lull to check your limits.",
    )
