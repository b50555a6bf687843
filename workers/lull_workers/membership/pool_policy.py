"""A joined machine's settings: the server's policy, with the machine's own file over it.

The policy is kept on disk, so a desktop that starts without its server still protects its owner.
"""

import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from lull_events.host import this_machine
from lull_events.host.files import replace_file
from lull_events.model import keys
from lull_events.store import servers
from lull_events.store.connection import Connection, PoolDown
from lull_formats.config import Config, DesktopSettings, advice_on
from lull_formats.config.published import (
    Policies,
    Policy,
    config_of,
    filesystem_of,
    settings_in,
    uid_domain_of,
)
from lull_formats.errors import LullError
from lull_workers.base.setup import Setup
from lull_workers.system import IS_LINUX, guest_accounts

FILE_NAME = "policy.json"  # beside the desktop's folder, where every user can read it
VARIABLES_FILE = "variables.json"  # likewise
_WAIT_S = 60

logger = logging.getLogger(__name__)


class Stored(msgspec.Struct, frozen=True):
    policy: Policy
    config_file: str
    uid_domain: str = ""  # the pool's, which a group's file may replace too

    def config(self, variables: Mapping[str, str] = {}) -> Config:
        return config_of(self.policy, Path(self.config_file), this_machine.detected(), variables)


def stored_in(joined_folder: Path) -> Stored:
    return msgspec.json.decode((joined_folder / FILE_NAME).read_bytes(), type=Stored)


def variables_in(joined_folder: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode(
            (joined_folder / VARIABLES_FILE).read_bytes(), type=dict[str, str]
        )
    except FileNotFoundError:
        return {}


def take_up_environment(folder: Path) -> None:
    """Stores the worker's `_CONDOR_*` variables, so that condor_reconfig keeps them."""
    before, variables = variables_in(folder.parent), settings_in(os.environ)
    if variables == before:
        return
    try:
        DesktopSettings.of(stored_in(folder.parent).config(variables))
        _publish(folder.parent / VARIABLES_FILE, variables)
        take_up(folder)
    except (LullError, OSError) as error:
        logger.warning("the settings stay as they were: %s", error)


def _publish(path: Path, content: object) -> None:
    replace_file(path, msgspec.json.encode(content), 0o644)


def settings_of(policy: Policy, local: Path) -> DesktopSettings:
    return DesktopSettings.of(Stored(policy, str(local)).config())


def fetch(connection: Connection, folder: Path, after: bytes = b"0-0") -> bytes:
    """Stores the server's policy, waiting a while for one later than `after`. Returns its id."""
    entries = connection.read_stream(keys.POLICIES, after, 1, _WAIT_S if after != b"0-0" else 0)
    if not entries and after == b"0-0":
        raise PoolDown(f"the server of pool '{connection.token.pool}' has published no policy yet.")
    joined = Setup.read(folder).joined
    if entries and joined:
        after, (_, payload) = entries[0]
        policies = msgspec.json.decode(payload, type=Policies)
        policy = policies.get(joined.terms.group or "", policies[""])
        stored = Stored(
            policy,
            joined.config_file,
            uid_domain_of(config_of(policies[""], None, this_machine.detected())),
        )
        _publish(folder.parent / FILE_NAME, stored)
    return after


def take_up(folder: Path) -> list[str]:
    """Computes the settings anew, and returns warnings. After an error they stay as they were."""
    stored, setup = stored_in(folder.parent), Setup.read(folder)
    settings = DesktopSettings.of(config := stored.config(variables_in(folder.parent)))
    assert setup.joined, "only a machine that has joined gets the server's policy"
    # Only on Linux can jobs run as the pool's users.
    has_own_users = not IS_LINUX or uid_domain_of(config) != stored.uid_domain
    joined = replace(setup.joined, has_own_users=has_own_users)
    filesystem = (
        "" if joined.uses_guest_account else filesystem_of(config) or setup.token.principal.name
    )
    if joined.uses_guest_account:
        guest_accounts.add()
    replace(setup, settings=settings, filesystem=filesystem, joined=joined).write(folder)
    return list(advice_on(config, settings))


def _keep_servers(folder: Path) -> None:
    """Stores where the pool's servers are, for the helpers and for the next worker."""
    setup = Setup.read(folder)
    if (token := servers.updated(setup.token)) != setup.token:
        replace(setup, token=token).write(folder)


def follow_forever(folder: Path, on_change: Callable[[], None]) -> NoReturn:
    connection, seen = Connection(Setup.read(folder).token, timeout_s=10), b"0-0"
    while True:
        try:
            before, seen = seen, fetch(connection, folder, seen)
            _keep_servers(folder)
        except (LullError, OSError):
            seen = b"0-0"  # a pool that was restored may have an earlier one
            time.sleep(2)
            continue
        if seen != before:
            try:
                take_up(folder)
                on_change()
            except (LullError, OSError) as error:
                logger.warning("the settings stay as they were: %s", error)
