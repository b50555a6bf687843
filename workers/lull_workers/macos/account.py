"""The commands that make and remove the jobs' account."""

import grp
import pwd
from collections.abc import Iterator

from lull_workers.jobs.accounts import GUEST_ACCOUNT

_HIDDEN_IDS = range(499, 300, -1)  # below those of people, and above Apple's own
_USER, _GROUP = f"/Users/{GUEST_ACCOUNT}", f"/Groups/{GUEST_ACCOUNT}"


def to_add(comment: str) -> Iterator[list[str]]:
    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    number = str(next(one for one in _HIDDEN_IDS if one not in taken))
    yield ["dscl", ".", "-create", _GROUP, "PrimaryGroupID", number]
    for key, value in (
        ("RealName", comment),
        ("UserShell", "/usr/bin/false"),
        ("NFSHomeDirectory", "/var/empty"),
        ("IsHidden", "1"),
        ("PrimaryGroupID", number),
        ("UniqueID", number),
    ):
        yield ["dscl", ".", "-create", _USER, key, value]


def to_remove() -> list[list[str]]:
    return [["dscl", ".", "-delete", record] for record in (_USER, _GROUP)]
