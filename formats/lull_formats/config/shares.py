"""The settings of fair share: the half-life, the accounting groups, and preemption."""

import re
from collections.abc import Collection
from typing import Self

from msgspec import Struct

from lull_formats import classad
from lull_formats.config.checked import (
    expression_of,
    flag_of,
    number_of,
    origin_of,
    value_of,
    words_of,
)
from lull_formats.config.reader import Config
from lull_formats.errors import InputError, excerpt

DAY_S = 86_400.0
_DELAY = "CHECKPOINT_PREEMPTION_DELAY"
PREEMPTION_SETTINGS = (_DELAY, "PREEMPTION_REQUIREMENTS", "PREEMPTION_RANK")
_OF_EACH_SIDE = "UserPrio UserResourcesInUse Group GroupQuota GroupResourcesInUse NegotiatingGroup"
PREEMPTION_ATTRIBUTES = (
    *(side + name for side in ("Remote", "Submitter") for name in _OF_EACH_SIDE.split()),
    *("RemoteUser", "RemoteOwner", "SubmittorPrio", "TotalJobRunTime", "NiceUser"),
)
GROUP_NAME = re.compile(r"[\w-]{1,100}(\.[\w-]{1,100}){0,9}", re.ASCII)


class Group(Struct, frozen=True):
    quota: float | None = None  # in CPUs
    fraction: float | None = None  # of its parent's quota, if it has none in CPUs
    accepts_surplus: bool = False
    members: tuple[str, ...] = ()  # users, @UNIX_GROUP or *


class ShareSettings(Struct, frozen=True):
    half_life_s: float = DAY_S
    default_factor: float = 1000.0
    groups: dict[str, Group] = {}  # by name in lower case; "a.b" is a part of "a"
    # How long a job waits before jobs that can checkpoint are evicted for it. None is never.
    preemption_delay_s: float | None = 120.0
    preemption_requirements: str = ""  # under which other jobs are too; empty if never
    preemption_rank: str = ""

    @classmethod
    def of(cls, config: Config) -> Self:
        names = words_of(config, "GROUP_NAMES")
        for name in names:
            _check_name(config, name, {other.lower() for other in names})
        is_never = value_of(config, _DELAY).lower() == "never"
        return cls(
            number_of(config, "PRIORITY_HALFLIFE", "Give a number of seconds, at least 1.", 1),
            number_of(config, "DEFAULT_PRIO_FACTOR", "Give a number, at least 1.", 1),
            {name.lower(): _group(config, name) for name in names},
            None if is_never else number_of(config, _DELAY, "Give a number of seconds, or Never."),
            _expression(config, "PREEMPTION_REQUIREMENTS"),
            _expression(config, "PREEMPTION_RANK"),
        )

    def is_member(self, group: str, user: str, unix_groups: Collection[str]) -> bool:
        """Whether the user is in the group, by the nearest member list or by Unix group."""
        for name in lineage(group)[::-1]:
            if name in self.groups and (members := self.groups[name].members):
                return not {"*", user, *(f"@{own}" for own in unix_groups)}.isdisjoint(members)
        top = lineage(group)[0]
        return not {top, top.removeprefix("group_")}.isdisjoint(map(str.lower, unix_groups))


def lineage(group: str) -> list[str]:
    """The group and those above it. For "a.b", that is "a" and "a.b"."""
    parts = group.split(".") if group else []
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def _expression(config: Config, name: str) -> str:
    """The setting's text, once it is known to parse. Empty if it is unset or just false."""
    text = value_of(config, name)
    return text if text and classad.constant_value(expression_of(config, name)) is not False else ""


def _check_name(config: Config, name: str, listed: set[str]) -> None:
    origin, parent = origin_of(config, "GROUP_NAMES"), name.rpartition(".")[0]
    if not GROUP_NAME.fullmatch(name):
        cause = f"{excerpt(name)} cannot be a group's name"
        raise InputError(cause, "Use letters, digits, _ and -, with dots between levels.", origin)
    if parent and parent.lower() not in listed:
        raise InputError(f"{name} is part of a group that is not listed", f"Add {parent}.", origin)


def _group(config: Config, name: str) -> Group:
    def amount(setting: str, advice: str, most: float) -> float | None:
        return number_of(config, setting, advice, 0, most) if value_of(config, setting) else None

    surplus = False
    for suffix in ("", f"_{name}"):
        either = ("GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP")
        given = [setting + suffix for setting in either if value_of(config, setting + suffix)]
        surplus = any(flag_of(config, setting) for setting in given) if given else surplus
    return Group(
        amount(f"GROUP_QUOTA_{name}", "Give a number of CPUs.", 2**40),
        amount(f"GROUP_QUOTA_DYNAMIC_{name}", "Give a fraction, such as 0.25.", 1),
        surplus,
        tuple(words_of(config, f"GROUP_MEMBERS_{name}")),
    )
