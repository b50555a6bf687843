"""Fair share: whose turn it is, and how many more CPUs they may have.

Groups are ordered first, level by level, and then the users inside each. The jobs of a level that
belong to none of its groups compete as one more group, whose quota is what the others leave.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from lull_events.model.accounts import LEAST_RECENT_CPUS, NO_GROUP, Account, Share
from lull_events.model.answers import GroupShare, ShareReport, UserShare
from lull_events.model.records import PoolState
from lull_formats.config.shares import ShareSettings, lineage
from lull_services.scheduler.matching.job_classes import JobClass, Submitter

_LEAST_QUOTA = 0.01  # for ordering, so that a group with none comes last

UserKey = tuple[bool, float, int]
GroupKey = tuple[tuple[bool, float], ...]


class Cap(NamedTuple):
    """A user's ceiling, or the quota of a group that accepts no surplus."""

    group: str | None
    most: float
    held: int


class _Usage(NamedTuple):
    cpus: int = 0
    recent_cpus: float = 0.0
    cpu_s: float = 0.0

    def plus(self, other: "_Usage") -> "_Usage":
        return _Usage(self.cpus + other[0], self.recent_cpus + other[1], self.cpu_s + other[2])

    def sort_key(self, quota: float) -> tuple[bool, float]:
        """A sort key: those below their quota first, and then by the least use for their size."""
        return self.cpus >= quota, (self.cpus + self.recent_cpus) / max(quota, _LEAST_QUOTA)


class Shares:
    """Everybody's shares at one moment."""

    def __init__(
        self, state: PoolState, settings: ShareSettings, pool_cpus: int, now_ms: int
    ) -> None:
        self._state = state
        self._settings = settings
        self._now_ms = now_ms
        self._quotas = {NO_GROUP: float(pool_cpus)}
        self._left_over = dict(self._quotas)  # each quota less those of its subgroups
        self._whole: dict[str, _Usage] = {}  # each group with its subgroups
        self._own: dict[str, _Usage] = {}  # without them
        self.has_groups = bool(settings.groups)
        if self.has_groups:
            self._sum_groups()

    def _sum_groups(self) -> None:
        for name, group in sorted(self._settings.groups.items()):  # parents come first
            parent = name.rpartition(".")[0]
            quota = self._share_of(self._state.groups.get(name)).quota or group.quota
            if quota is None:
                quota = (group.fraction or 0) * self._quotas[parent]
            self._quotas[name] = self._left_over[name] = quota
            self._left_over[parent] -= quota
        for name, account in self._state.groups.items():
            path = self.path(name)
            recent = self._recent_cpus(account) - LEAST_RECENT_CPUS
            use = _Usage(account.held_cpus, recent, account.total_cpu_s_at(self._now_ms))
            innermost = path[-1] if path else NO_GROUP
            self._own[innermost] = self._own.get(innermost, _Usage()).plus(use)
            self._whole |= {group: self._whole.get(group, _Usage()).plus(use) for group in path}

    def path(self, group: str) -> tuple[str, ...]:
        """The configured groups that a group is in, from the outermost."""
        listed = self._settings.groups
        return tuple(name for name in lineage(group) if name in listed) if listed else ()

    def _share_of(self, account: Account | None) -> Share:
        return account.share if account else Share()

    def _recent_cpus(self, account: Account) -> float:
        return account.recent_cpus_at(self._now_ms, self._state.half_life_s)

    def _factor(self, account: Account) -> float:
        return account.share.factor or self._settings.default_factor

    def _user(self, name: str) -> Account:
        return self._state.users.get(name) or Account(self._now_ms, self._now_ms)

    def user_key(self, name: str) -> UserKey:
        """A sort key, lowest first, that gives users CPUs in inverse proportion to priority."""
        account = self._user(name)
        priority = self._recent_cpus(account) * self._factor(account)
        has_its_floor = account.held_cpus >= (account.share.floor or 0)
        return has_its_floor, (account.held_cpus + 1) * priority, account.last_match

    def group_key(self, path: tuple[str, ...]) -> GroupKey:
        if not self.has_groups:
            return ()
        return tuple(usage.sort_key(quota) for _, usage, quota in self._levels(path))

    def key_of(self, submitter: Submitter) -> tuple[bool, GroupKey, UserKey]:
        """The lowest goes first."""
        group_key = self.group_key(self.path(submitter.group))
        return submitter.is_nice, group_key, self.user_key(submitter.owner)

    def after(self, moved: Mapping[Submitter, int]) -> "Shares":
        """The shares if each of these held so many more CPUs."""
        users, groups = dict(self._state.users), dict(self._state.groups)
        for submitter, cpus in moved.items():
            for accounts, name in ((users, submitter.owner), (groups, submitter.group)):
                account = accounts.get(name) or Account(self._now_ms, self._now_ms)
                accounts[name] = replace(account, held_cpus=account.held_cpus + cpus)
        state = replace(self._state, users=users, groups=groups)
        return Shares(state, self._settings, round(self._quotas[NO_GROUP]), self._now_ms)

    def has_anybody_above(self, claimant: Submitter) -> bool:
        """False only if no running job can be owed to this submitter."""
        holders = (name for name, account in self._state.users.items() if account.held_cpus)
        return not claimant.is_nice and any(name != claimant.owner for name in holders)

    def is_owed(
        self, claimant: Submitter, cpus: int, holder: Submitter, freed: int, margin: float = 1
    ) -> bool:
        """Whether `claimant`, with so many more CPUs, would still come before `holder` with fewer.

        Unless a quota or a floor decides, its claim must be `margin` times as good.
        """
        if claimant.owner == holder.owner or claimant.is_nice or holder.is_nice:
            return holder.is_nice and not claimant.is_nice and claimant.owner != holder.owner
        ours, theirs = (self._levels(self.path(one.group)) for one in (claimant, holder))
        for (name, usage, quota), (other, its_usage, its_quota) in zip(ours, theirs, strict=False):
            if name != other:
                if its_usage.cpus - freed < its_quota:
                    return False
                use = usage.plus(_Usage(cpus)).sort_key(quota)[1]
                its_use = its_usage.plus(_Usage(-freed)).sort_key(its_quota)[1]
                return usage.cpus + cpus <= quota or use * margin < its_use
        user, rival = self.about_user(claimant.owner), self.about_user(holder.owner)
        if rival.cpus - freed < (rival.floor or 0):
            return False
        claim, its_claim = (
            (user.cpus + cpus) * user.priority,
            (rival.cpus - freed + 1) * rival.priority,
        )
        return user.cpus < (user.floor or 0) or claim * margin < its_claim

    def _levels(self, path: tuple[str, ...]) -> list[tuple[str | None, _Usage, float]]:
        """What the group's jobs compete as at each level: a name, its usage and its quota."""
        innermost = path[-1] if path else NO_GROUP
        return [
            *((name, self._whole.get(name, _Usage()), self._quotas[name]) for name in path),
            (None, self._own.get(innermost, _Usage()), self._left_over[innermost]),
        ]

    def caps(self, job_class: JobClass) -> dict[object, Cap]:
        """The caps on these jobs. Each has the same key for every class that it applies to."""
        caps: dict[object, Cap] = {}
        if (account := self._state.users.get(job_class.owner)) and account.share.ceiling:
            caps["user", job_class.owner] = Cap(None, account.share.ceiling, account.held_cpus)
        for name in self.path(job_class.group):
            if not self._settings.groups[name].accepts_surplus:
                # A fraction of a small pool must not round down to nothing.
                caps[name] = Cap(name, math.ceil(self._quotas[name] - 1e-9), self._cpus_of(name))
        return caps

    def allow(self, job_class: JobClass, cpus: int) -> bool:
        return all(cap.held + cpus <= cap.most for cap in self.caps(job_class).values())

    def _cpus_of(self, group: str) -> int:
        return self._whole.get(group, _Usage()).cpus

    def report(self) -> ShareReport:
        waiting = {cluster.owner for cluster in self._state.clusters.values()}
        users = [self.about_user(name) for name in waiting | self._state.users.keys()]
        groups = [self.about_group(name) for name in sorted(self._settings.groups)]
        users.sort(key=lambda row: (row.priority, row.user))
        return ShareReport(self._state.half_life_s, users, groups)

    def about_group(self, name: str) -> GroupShare:
        use, surplus = self._whole.get(name, _Usage()), self._settings.groups[name].accepts_surplus
        return GroupShare(name, self._quotas[name], surplus, *use[:2], use.cpu_s / 3600)

    def about_user(self, name: str) -> UserShare:
        account = self._user(name)
        recent, factor = self._recent_cpus(account), self._factor(account)
        return UserShare(
            name,
            recent * factor,
            recent,
            factor,
            account.held_cpus,
            account.total_cpu_s_at(self._now_ms) / 3600,
            account.first_ms,
            self._now_ms if account.held_cpus else account.last_used_ms or self._now_ms,
            account.share.floor,
            account.share.ceiling,
        )
