"""Joining a shared pool with this machine, and leaving it."""

import secrets
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from lull.admin.pool import processes
from lull.client.session import Refused, Session
from lull.client.user_folder import is_home_chosen, joined_pools
from lull_events.host import this_machine
from lull_events.host.files import joined_pools_folder, write_private
from lull_events.model import requests
from lull_events.model.access import Principal, Token, checked_name
from lull_events.model.members import PROTOCOL, Terms, digest_of
from lull_events.store.connection import Connection, NotAllowed, PoolDown
from lull_formats.config import DesktopSettings
from lull_formats.errors import InputError, LullError
from lull_workers.base.control_messages import WorkerSignal
from lull_workers.base.protocol import SPAWNER
from lull_workers.base.setup import FILE_NAME, LEAVING_S, LOCK_NAME, Joined, Setup
from lull_workers.membership import pool_policy
from lull_workers.supervisor.journal import Journal
from lull_workers.system import confinement, rights, signals

_LOCAL_CONFIG = """\
# This machine's own settings, which override the pool's. Run condor_reconfig after a change.
"""


class JoinedMachine(NamedTuple):
    """This machine's folder for one pool. Anybody may read its config, and only root the rest."""

    path: Path

    @classmethod
    def all(cls, pool: str | None = None) -> list["JoinedMachine"]:
        """This machine in each pool that it has joined, or only in the pool named."""
        return [
            cls(joined_pools_folder() / name) for name in joined_pools() if pool in (None, name)
        ]

    @classmethod
    def chosen(cls, pool: str | None) -> "JoinedMachine":
        require_root("manage this machine's membership of a pool")
        machines = cls.all(pool)
        if len(machines) > 1:
            names = ", ".join(machine.pool for machine in machines)
            raise LullError(f"this machine is in several pools: {names}. Choose one with --pool.")
        if not machines:
            which = f"the pool '{pool}'" if pool else "any pool"
            raise LullError(f"this machine has not joined {which}. See 'lull join --help'.")
        return machines[0]

    @property
    def pool(self) -> str:
        return self.path.name

    @property
    def desktop(self) -> Path:
        return self.path / "desktop"

    def setup(self) -> Setup | None:
        """The worker's setup, or None if an interrupted `lull leave` has removed it."""
        return Setup.read(self.desktop) if (self.desktop / FILE_NAME).exists() else None

    def worker(self) -> psutil.Process | None:
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.desktop / LOCK_NAME).read_text()))
            return process if str(self.desktop) in process.cmdline() else None
        return None

    def signal_worker(self, what: WorkerSignal) -> None:
        if worker := self.worker():
            signals.send(what, self.desktop, worker.pid)


def require_root(to: str) -> None:
    if not rights.is_administrator():
        who, advice = rights.ADMINISTRATOR
        raise LullError(f"only {who} can {to}. {advice}")


def join(
    invitation: Token,
    name: str | None,
    submit_only: bool,
    config: Path | None,
    warn: Callable[[str], None],
) -> tuple[JoinedMachine, Setup]:
    """Joins the pool. Joining again changes nothing, unless the token has other terms."""
    if invitation.principal.role != "invitation":
        advice = "Get one with 'lull machine add'. A user's token is for 'lull login'."
        raise InputError("this is not a token for a machine", advice)
    require_root("join a pool, since jobs run as their users")
    if submit_only and sys.platform != "linux":
        raise LullError("only Linux vouches for its users. To submit from here, use 'lull login'.")
    machine = JoinedMachine(joined_pools_folder() / checked_name(invitation.pool))
    local = config.absolute() if config else machine.path / "local.conf"
    if config:
        pool_policy.settings_of([], local)  # a bad file must not use up the invitation
    if machine.path.exists():
        # This refuses a folder that somebody else has made.
        rights.make_private_folder(machine.desktop)
    before = _existing_setup(machine, invitation)
    name = name or (before.token.principal.name if before else this_machine.name())
    if before and Session(before.token).is_accepted():
        setup = _join_again(machine, before, invitation, name, submit_only)
    else:
        setup = _enrol(machine, invitation, name, submit_only)
    assert setup.joined
    previous = before.joined if before else None
    config_file = (
        previous.config_file if previous and previous.config_file and not config else str(local)
    )
    joined = replace(setup.joined, config_file=config_file, invitation=invitation.principal.name)
    setup = replace(setup, joined=joined)
    if not (config or local.exists()):
        local.write_text(_LOCAL_CONFIG)
        local.chmod(0o644)
    setup.write(machine.desktop)
    try:
        Session(setup.token).read(lambda connection: pool_policy.fetch(connection, machine.desktop))
        for warning in pool_policy.take_up(machine.desktop):
            warn(warning)
    finally:
        if previous and previous.terms != joined.terms:
            warn(f"this machine was '{previous.terms}', and is now '{joined.terms}'.")
            if replace(previous.terms, group=joined.terms.group) != joined.terms:
                # The new terms might not allow the jobs that it is running.
                _stop_worker_and_jobs(machine)
    return machine, Setup.read(machine.desktop)


def _existing_setup(machine: JoinedMachine, invitation: Token) -> Setup | None:
    if not (setup := machine.setup()):
        return None
    host, port, servers = invitation.host, invitation.port, invitation.servers
    token = replace(setup.token, host=host, port=port, servers=servers)
    if token.authority != invitation.authority and not _trusts_its_server(token):
        advice = f"Run 'lull leave --pool {machine.pool}' first."
        raise LullError(
            f"this machine is in another pool that is called '{machine.pool}'. {advice}"
        )
    return replace(setup, token=token)


def _trusts_its_server(token: Token) -> bool:
    """True also if the pool's authority has changed since the token was made."""
    try:
        with suppress(NotAllowed), Connection(token) as connection:
            connection.call("PING")
    except PoolDown:
        return False
    return True


def _join_again(
    machine: JoinedMachine, setup: Setup, invitation: Token, name: str, submit_only: bool
) -> Setup:
    assert setup.joined
    terms, known_as = setup.joined.terms, setup.token.principal.name
    if name != known_as:
        raise LullError(f"this machine has joined as {known_as}. Run 'lull leave' first.")
    is_repeat = invitation.principal.name == setup.joined.invitation
    if is_repeat and (terms.submit_only or not submit_only):
        return setup  # the server is not asked, since the invitation may have ended
    try:
        request = requests.Join(name, digest_of(setup.token.secret), PROTOCOL, submit_only)
        Session(invitation).demand(request)
    except NotAllowed:
        raise LullError(
            f"this token was used, has expired or was revoked, so {name} stays '{terms}'. "
            f"To change that, join with a token from 'lull machine add {name}'."
        ) from None
    except Refused as other_terms:
        if other_terms.problem != "wrong_state":
            raise
        try:
            return _enrol(machine, invitation, name, submit_only)
        except Refused:  # only a token that names the machine may replace it
            raise other_terms from None
    return setup


def _enrol(machine: JoinedMachine, invitation: Token, name: str, submit_only: bool) -> Setup:
    for folder in (joined_pools_folder().parent, joined_pools_folder(), machine.path):
        rights.make_public_folder(folder)
    rights.make_private_folder(machine.desktop)
    # The secret is stored before the request, so that an interrupted join can be finished.
    secret_file = machine.desktop / "joining"
    secret = secret_file.read_text() if secret_file.exists() else secrets.token_hex(24)
    write_private(secret_file, secret.encode())
    request = requests.Join(checked_name(name), digest_of(secret), PROTOCOL, submit_only)
    terms = Session(invitation).demand(request)[0].terms or Terms()
    token = replace(invitation, principal=Principal("desktop", name), secret=secret)
    placeholder = DesktopSettings({}, (), use_cgroups=True)  # until the policy is fetched
    setup = Setup(token, name, placeholder, Joined(terms))
    setup.write(machine.desktop)
    secret_file.unlink()
    return setup


def reconfigure(machine: JoinedMachine) -> list[str]:
    """Applies the machine's own config file, and returns warnings."""
    require_root("reconfigure this machine")
    warnings = pool_policy.take_up(machine.desktop)
    machine.signal_worker("reconfigure")
    return warnings


def _stop_worker_and_jobs(machine: JoinedMachine) -> None:
    if worker := machine.worker():
        if sys.platform == "win32":
            machine.signal_worker("leave")
        processes.end([worker], LEAVING_S)
    # Supervisors would keep their frozen jobs for the next worker, and their helpers would go on
    # offering files to a server that is away.
    supervisors, descendants = _supervisors_in(machine.desktop), []
    for supervisor in supervisors:
        with suppress(psutil.Error):
            descendants += supervisor.children(recursive=True)
    processes.end(supervisors, grace_s=0)
    for journal in Journal.all_in(machine.desktop):
        journal.kill_leftovers()
    processes.end(descendants, grace_s=0)  # last, since a frozen process may not die until thawed


def _supervisors_in(desktop: Path) -> list[psutil.Process]:
    from lull_workers.system.generic import starter

    if sys.platform == "linux":
        return starter.supervisors_in(desktop, module=SPAWNER)  # they are its forks
    return starter.supervisors_in(desktop)


def leave(machine: JoinedMachine, warn: Callable[[str], None]) -> None:
    """Leaves the pool, even if the server or a file is in the way. Jobs go back to the queue."""
    _stop_worker_and_jobs(machine)
    confinement.clean_up(machine.desktop)
    if setup := machine.setup():
        _retire(machine, setup, warn)
    rights.remove_tree(machine.path)
    if machine.path.exists():
        warn(f"{machine.path} is left, since something in it is in use. Remove it yourself.")
    parents = [] if is_home_chosen() else [joined_pools_folder().parent]
    for folder in (joined_pools_folder(), *parents):
        with suppress(OSError):  # the machine is still in another pool
            folder.rmdir()


def _retire(machine: JoinedMachine, setup: Setup, warn: Callable[[str], None]) -> None:
    token = setup.token
    rights.remove_tree(setup.software_cache(machine.desktop))
    rights.remove_tree(sandboxes := setup.sandboxes(machine.desktop))
    with suppress(OSError):  # the folder is not empty
        sandboxes.parent.rmdir()
    try:
        Session(token).demand(requests.Retire())
    except NotAllowed:
        pass  # the machine was revoked already
    except LullError as error:
        warn(f"{error} Run 'lull machine revoke {token.principal.name}' on the server.")


def run_command(*command: str) -> None:
    """Runs a command of the system's service manager, and raises if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise LullError(f"'{' '.join(command)}' failed: {done.stderr.strip()}")
