"""lull server"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from lull.client.console import require_linux
from lull.client.session import warn_on_stderr
from lull.client.user_folder import START_SERVER, UserFolder, named_pool
from lull.commands.common import FILE_PATH, json_option, pool_option, print_json, print_table
from lull.commands.pool import local_pool, run_pool
from lull_formats.errors import LullError

if TYPE_CHECKING:
    from lull.admin.failover.enrolment import Kind
    from lull.admin.pool.lifecycle import LocalPool

_PORT = click.IntRange(1, 65535)
_ENABLE = "'systemctl enable --now lull-server', or 'lull server run'"
_listen_option = click.option(
    "--listen", metavar="ADDRESS", help="Where to listen. Default: all addresses."
)
_nat_option = click.option(
    "--behind-nat", is_flag=True, help="Accept a name whose address is not one of this machine's."
)


@click.group()
def server() -> None:
    """Create and run a pool for many machines and users."""
    require_linux("a pool's server")


@server.command()
@click.option(
    "--host", "hosts", multiple=True, metavar="NAME", help="The server's name for desktops."
)
@_listen_option
@click.option("--port", type=_PORT, help="Redis's port. Default: 9620.")
@click.option("--web-port", type=_PORT, help="The web service's port. Default: 9621.")
@click.option(
    "--config", type=FILE_PATH, metavar="FILE", help="The config file. Default: a new one."
)
@click.option(
    "--redis",
    metavar="URL",
    envvar="LULL_REDIS_URL",
    show_envvar=True,
    help="Use an existing Redis.",
)
@click.option(
    "--redis-ca", type=FILE_PATH, metavar="FILE", help="The CA of that Redis's certificate."
)
@pool_option
def init(
    hosts: tuple[str, ...],
    listen: str | None,
    port: int | None,
    web_port: int | None,
    config: Path | None,
    redis: str | None,
    redis_ca: Path | None,
) -> None:
    """Create a pool, with its own certificate authority. Its name is 'lull', or that of --pool.

    Running it again changes only the options that are given, and keeps every token.
    """
    from lull.admin.server import new_server, site_redis

    site = site_redis.parse(redis, redis_ca) if redis else None
    name = named_pool() or "lull"
    layout, warnings = new_server.create(
        UserFolder.default(), name, hosts, listen, (port, web_port), config, site
    )
    warn_on_stderr(*warnings)
    print(f"Pool '{name}' is made, at {layout.web_url}. Its settings are in {layout.config_file}.")
    print(f"Start it with {_ENABLE}.\nThen invite desktops with 'lull machine add'.")


@server.command()
@click.option("--detach", "-d", is_flag=True, help="Return once the pool is up.")
@pool_option
def run(detach: bool) -> None:
    """Run the pool from 'lull server init', or reload its config files. 'lull down' stops it.

    On a standby or a witness it runs that.
    """
    pool = _shared_pool()
    _warn_of_privileges()
    run_pool(pool, detach, lambda: pool.up(None, {}))


def _shared_pool() -> "LocalPool":
    from lull.admin.pool.layout import Folders, PoolLayout

    folders = [Folders(path) for path in UserFolder.default().local_pools()]
    names = [
        f.root.name
        for f in folders
        if named_pool() in (None, f.root.name) and PoolLayout.read(f).sharing
    ]
    if len(names) != 1:
        home = UserFolder.default().path
        if names:
            raise LullError(f"{home} has {len(names)} shared pools. Choose one with --pool.")
        named = f" '{named_pool()}'" if named_pool() else ""
        raise LullError(f"{home} has no shared pool{named}. Make one with 'lull server init'.")
    return local_pool(names[0])


def _replicated_pool() -> "LocalPool":
    if not (pool := _shared_pool()).folders.is_replicated:
        raise LullError(f"pool '{pool.name}' has one server. Add one with 'lull server invite'.")
    return pool


@server.command()
@click.argument("kind", type=click.Choice(["standby", "witness"]))
@click.argument("host")
@pool_option
def invite(kind: "Kind", host: str) -> None:
    """Print an invitation for a standby or a witness. It replaces an earlier machine of that kind.

    HOST is the new machine's name, as the desktops and the other two machines reach it. A standby's
    invitation holds the pool's keys, so keep it as safe as root's password.
    """
    from lull.admin.failover import enrolment

    invitation = enrolment.invite(_shared_pool(), kind, host)
    print(f"Within an hour, pipe this into 'lull server {kind} -' on {host}:", file=sys.stderr)
    print(invitation.encode())


@server.command()
@click.argument("invitation", type=click.File(errors="replace"))
@_listen_option
@_nat_option
def standby(invitation: TextIO, listen: str | None, behind_nat: bool) -> None:
    """Make this machine the standby, which takes over when the active server is lost.

    INVITATION is a file from 'lull server invite standby'; with -, it is read from standard input.
    """
    _accept(invitation, "standby", listen, behind_nat)


@server.command()
@click.argument("invitation", type=click.File(errors="replace"))
@_listen_option
@_nat_option
def witness(invitation: TextIO, listen: str | None, behind_nat: bool) -> None:
    """Make this machine the witness, which decides between the two servers.

    INVITATION is a file from 'lull server invite witness'; with -, it is read from standard input.
    """
    _accept(invitation, "witness", listen, behind_nat)


def _accept(file: TextIO, kind: "Kind", listen: str | None, is_behind_nat: bool) -> None:
    from lull.admin.failover import enrolment

    invitation = enrolment.Invitation.decode(file.read(10**7))
    layout = enrolment.accept(UserFolder.default(), invitation, kind, listen, is_behind_nat)
    print(f"This machine is the {kind} of pool '{layout.name}'. Start it with {_ENABLE}.")


@server.command()
@json_option
@pool_option
def status(as_json: bool) -> None:
    """Show which server is active, and whether the standby could take over.

    It exits with 1 unless the pool is served, all three answer, and the standby is in sync.
    """
    from lull.admin.failover import enrolment, verdicts

    record, answering, is_serving = survey = enrolment.survey(_replicated_pool())
    hosts = {"active": record.active, "standby": record.standby, "witness": record.witness}
    if as_json:
        state = {"serving": is_serving, "in_sync": record.in_sync, "answering": sorted(answering)}
        print_json(hosts | state)
    else:
        rows = [
            (role, host or "none", "yes" if host in answering else "no")
            for role, host in hosts.items()
        ]
        print_table(("ROLE", "HOST", "ANSWERS"), rows)
        print(f"\n{verdicts.status(survey)}")
    sys.exit(0 if survey.is_ready else 1)


@server.command()
@click.option("--force", is_flag=True, help="Also without the witness's consent.")
@pool_option
def alone(force: bool) -> None:
    """Make this stopped server the pool's only one, without a standby or a witness.

    Stop the other server first, but leave the witness running.
    """
    from lull.admin.failover import enrolment

    enrolment.go_alone(pool := _replicated_pool(), force)
    print(f"Pool '{pool.name}' has one server now. Start it with {START_SERVER}.")
    print("Stop the witness. Never start it or the other server again: move their folders away.")


@server.command("change-authority")
@pool_option
def change_authority() -> None:
    """Give the pool's certificate authority a new key. Every token stays valid.

    Run it on the active server, while the pool runs. Each token trusts only the new key from its
    next contact with the pool.
    """
    from lull.admin.pool import processes
    from lull.admin.pool.layout import REDIS, SERVER, PoolLayout
    from lull.admin.server import authority_change
    from lull_events.store.connection import Connection

    pool = _shared_pool()
    if not (running := processes.running(pool.folders)):
        raise LullError(f"pool '{pool.name}' is not running. Start it with {START_SERVER}.")
    authority_change.change(pool.folders)
    pool.up(None, {})
    if REDIS in running:  # desktops learn of the change when they connect again
        with Connection(PoolLayout.read(pool.folders).token(SERVER)) as redis:
            redis.call("CLIENT", "KILL", "TYPE", "normal")
    print(f"Pool '{pool.name}' has a new authority. Make a backup now: older ones lack its key.")
    print(f"Give {pool.folders.server}/authority.crt to Prometheus and to browsers again.")


def _warn_of_privileges() -> None:
    if sys.platform == "linux":
        from lull_services.web import confinement

        if os.geteuid() == 0:
            warn_on_stderr("the server needs no privileges. Run it as an account of its own.")
        elif not (os.environ.get(confinement.SOCKET_VARIABLE) or confinement.landlock_version()):
            cause = "this kernel has no Landlock, so the web service can read the server's secrets"
            warn_on_stderr(
                f"{cause}. Install lull-web.service, which gives it an account of its own."
            )


@server.command()
@click.argument("socket", type=FILE_PATH)
@click.option(
    "--for",
    "account",
    default="lull",
    metavar="ACCOUNT",
    help="The server's account. Default: lull.",
)
def web(socket: Path, account: str) -> None:
    """Run the web service under an account of its own.

    SOCKET must be the server's LULL_WEB_SOCKET.
    """
    if sys.platform == "linux":
        import pwd

        from lull_services.web import serving

        try:
            server_uid = pwd.getpwnam(account).pw_uid
        except KeyError:
            raise LullError(f"there is no account '{account}'. Name it with --for.") from None
        if os.geteuid() in (0, server_uid):
            raise LullError("this account can read the server's secrets. Run this as another.")
        try:
            serving.listen(socket, server_uid)
        except OSError as error:
            advice = "Name a socket in a folder that this account owns."
            raise LullError(f"cannot listen on {socket}: {error}. {advice}") from None
