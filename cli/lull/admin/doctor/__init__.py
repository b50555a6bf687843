"""The checks of `lull doctor`. `probes` measures, and `verdicts` and `sources` judge."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from lull.admin import local_workers
from lull.admin.doctor import probes, sources, verdicts
from lull.admin.doctor.verdicts import Finding, Verdict
from lull.admin.join.joining import JoinedMachine
from lull.client.session import Session
from lull.client.user_folder import UserFolder, is_home_chosen, joined_pools, worker_is_down
from lull_events.host import identity, this_machine
from lull_events.model import requests
from lull_events.model.access import Token
from lull_events.model.answers import MemberReport
from lull_events.model.records import PoolState
from lull_events.store.connection import PoolDown
from lull_formats import classad
from lull_formats.errors import LullError
from lull_workers.base.control_messages import Status
from lull_workers.base.guest_names import GUEST_ACCOUNT
from lull_workers.base.setup import Setup
from lull_workers.system import IS_LINUX
from lull_workers.tray import indicator

_NEVER_YIELDS = "Jobs go on while the owner is here, at idle priority. See 'lull config check'."
_NO_HOME = "/nonexistent"  # by convention
_MOST_FOLDERS = 200  # homes to check, and as many jobs' folders


class _Membership(NamedTuple):
    """This machine's credentials and file system in one pool."""

    token: Token
    filesystem: str  # empty unless jobs run here as the pool's users
    uses_guest_account: bool = False  # known only when root runs the checks


def run_checks(desktop: str | None) -> list[Finding]:
    return [*_of_workers(desktop), *_of_icon(), *_of_shared_pools(), *_of_backups()]


def _of_icon() -> Iterator[Finding]:
    if IS_LINUX and joined_pools() and (lack := indicator.lack()):
        yield Finding(this_machine.name(), "tray icon", "weaker", lack)


def _of_backups() -> Iterator[Finding]:
    """Checks the pools whose server is this account."""
    for root in filter(os.path.isdir, UserFolder.default().local_pools()):
        from lull.admin.pool.layout import Folders
        from lull_services.storage.folder import ServerFolder

        with suppress(OSError):  # a witness has no settings
            if trouble := ServerFolder(Folders(root).server).settings().upkeep.folder_trouble():
                yield Finding(this_machine.name(), f"backups ({root.name})", "broken", trouble)


def _of_workers(name: str | None) -> Iterator[Finding]:
    try:
        workers = local_workers.statuses(name)
    except PoolDown:
        if (joined := set(joined_pools())) and joined <= set(identity.pools()):
            yield Finding(this_machine.name(), "worker", "good", "This machine only submits jobs.")
            return
        yield Finding(
            this_machine.name(),
            "worker",
            "weaker",
            "No worker runs, so no input source was checked.",
        )
        yield from _limits(this_machine.name(), probes.cgroup_weaknesses())
        return
    for silent in workers.silent:
        detail = f"The worker does not answer. {local_workers.SILENT_ADVICE}"
        yield Finding(silent, "worker", "broken", detail)
    for pool in workers.down:
        yield Finding(this_machine.name(), "worker", "weaker", str(worker_is_down(pool)))
    for address, status in workers.answered.items():
        name = workers.name_of(status)
        yield Finding(name, "job", *verdicts.self_test(probes.self_test(address)))
        yield from _of_worker(name, status)


def _of_worker(name: str, status: Status) -> Iterator[Finding]:
    if status.no_orders:
        detail = f"The worker cannot receive orders, so it gets no jobs: {status.no_orders}"
        yield Finding(name, "orders", "broken", detail)
    if not status.yields:
        yield Finding(name, "policy", "good", _NEVER_YIELDS)
    if status.sleep and (why := status.sleep.inability):
        yield Finding(name, "sleep", "weaker", f"It never sleeps, since {why}.")
    elif status.sleep:
        yield Finding(name, "sleep", "good", "The system can put it to sleep.")
    yield from _limits(name, status.weaknesses)
    for check, verdict in sources.verdicts(status, IS_LINUX):
        yield Finding(name, check, *verdict)
    if path := status.scratch:
        disk = probes.with_timeout(probes.disk_under, [path])[path]
        yield Finding(name, "scratch", *verdicts.scratch(path, disk))


def _limits(desktop: str, weaknesses: list[str]) -> list[Finding]:
    means = "Job Objects" if sys.platform == "win32" else "cgroups"
    good = [Finding(desktop, "limits", "good", f"Jobs are limited and frozen by {means}.")]
    return [Finding(desktop, "limits", "weaker", weakness) for weakness in weaknesses] or good


def _of_shared_pools() -> Iterator[Finding]:
    home, joined = UserFolder.default(), {machine.pool: machine for machine in JoinedMachine.all()}
    known = [] if is_home_chosen() else identity.pools()
    with suppress(PermissionError):  # somebody else's home
        known = home.with_tokens() if is_home_chosen() else home.known()
    for pool in sorted({*known, *joined}):
        try:
            membership = _membership_in(pool, home, joined.get(pool))
            if membership.token.authority:  # a personal pool has one machine, one user and no TLS
                for check, verdict in _of_pool(membership):
                    yield Finding(this_machine.name(), f"{check} ({pool})", *verdict)
        except LullError as error:
            yield Finding(this_machine.name(), f"server ({pool})", "broken", str(error))


def _membership_in(pool: str, home: UserFolder, machine: JoinedMachine | None) -> _Membership:
    if machine and _may_list(machine.desktop):  # root reads the setup without a worker
        setup = Setup.read(machine.desktop)
        return _Membership(
            setup.token, setup.filesystem, bool(setup.joined and setup.joined.uses_guest_account)
        )
    is_foreign = is_home_chosen() and not machine
    managed = None if is_foreign else identity.ask(pool, for_token=False)
    file = home.token_file(pool)
    if machine and not (managed or os.path.exists(file)):
        raise LullError("You have no token, and no worker here issues one. Run this with sudo.")
    token = Token.decode(file.read_text()) if os.path.exists(file) else home.token(pool)
    return _Membership(token, managed.filesystem if managed else "")


def _may_list(folder: Path) -> bool:
    """Whether the folder can be listed. `os.access` would ignore Windows' access lists."""
    with suppress(OSError), os.scandir(folder):
        return True
    return False


def _of_pool(membership: _Membership) -> Iterator[tuple[str, Verdict]]:
    """Checks one pool. The later checks need the server, so a broken certificate ends them."""
    token, session = membership.token, Session(membership.token)
    if membership.uses_guest_account and sys.platform != "win32":  # no such account
        yield "job account", verdicts.job_account(GUEST_ACCOUNT, probes.account(GUEST_ACCOUNT))
    if token.servers:  # the active one of them is checked
        session.ping()
        token = msgspec.structs.replace(token, host=session.connection.host)
    certificate = verdicts.certificate(probes.handshake(token), token.host, time.time())
    yield "certificate", certificate
    if certificate.state == "broken":
        return
    yield "clock", verdicts.clock(*probes.clock_offset_s(session.connection))
    state, users = session.view().state, None
    if token.principal.role == "admin":  # nobody else may list the users
        users = session.report(requests.ShowMembers(), MemberReport).users
    with_jobs = {cluster.owner for cluster in state.clusters.values()}
    expected = with_jobs | {row.user for row in users or () if row.uids and not row.revoked}
    accounts = {name: probes.account(name) for name in sorted(expected) if membership.filesystem}
    if membership.filesystem:
        homes = {one.home: name for name, one in accounts.items() if one and one.home != _NO_HOME}
        needed = _folders_needed(state, membership.filesystem, homes)
        seen = probes.with_timeout(probes.folder_trouble, needed)
        yield from (("mounts", one) for one in verdicts.mounts(membership.filesystem, needed, seen))
    if membership.filesystem or users is not None:
        yield from (("user ids", one) for one in verdicts.user_ids(users, accounts, with_jobs))


def _folders_needed(state: PoolState, filesystem: str, homes: dict[str, str]) -> dict[str, str]:
    """The folders that jobs need, with what each is. Homes count only if they are shared."""
    domain = classad.quote(filesystem)
    sharing = sum(one.ad.get("FileSystemDomain") == domain for one in state.machines.values())
    of_homes = {path: f"the home of {user}" for path, user in homes.items() if sharing > 1}
    of_jobs = {
        folder: f"the folder of cluster {cluster.id}"
        for cluster in state.clusters.values()
        if cluster.ads.cell("FileSystemDomain", 0) == domain
        and (folder := cluster.string("Iwd", 0))
    }
    return dict([*list(of_jobs.items())[:_MOST_FOLDERS], *list(of_homes.items())[:_MOST_FOLDERS]])
