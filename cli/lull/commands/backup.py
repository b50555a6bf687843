"""lull backup and restore"""

import os
import sys
import time
from pathlib import Path

import click

from lull.client.console import local_time, require_linux
from lull.client.session import notify_on_stderr
from lull.client.user_folder import START_SERVER, NoPool, UserFolder
from lull.commands.common import FILE_PATH, json_option, pool_option, print_json
from lull_events.model import ids
from lull_events.model.access import Principal, checked_name
from lull_events.store.connection import how_to_start
from lull_formats.errors import LullError

_REVOCATIONS_UNKNOWN = "Lull cannot tell which tokens were revoked after the backup."


@click.command()
@click.argument("target", metavar="FILE", type=click.Path(readable=False))
@click.option(
    "--salvage", is_flag=True, help="Save a stopped pool, even if its log has lost its end."
)
@json_option
@pool_option
def backup(target: str, salvage: bool, as_json: bool) -> None:
    """Back up the running pool. Run this on the server.

    If FILE is a folder, a new file is made in it. The backup holds the pool's secrets and its jobs'
    environments.
    """
    require_linux("a backup")
    from lull.admin.pool import backup, processes
    from lull.admin.pool.layout import Folders

    home = UserFolder.default()
    advice = "Run this on the server as the pool's account, such as with 'sudo -u lull'."
    try:
        name = home.choose()
    except NoPool:
        raise NoPool(f"no pool is running in {home.path}. {advice}") from None
    if not home.folder(name).exists():
        raise LullError(f"pool '{name}' is not in {home.path}. {advice}")
    folders = Folders(home.folder(name))
    if not salvage:
        home.token(name)  # raises if the pool is down
    elif processes.running(folders):
        raise LullError(f"pool '{name}' is running. Stop it first, or leave out --salvage.")
    file = Path(target)
    if target.endswith(os.sep) or os.path.isdir(file):
        file /= f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.tar"
    if not os.path.isdir(file.parent):
        cause = f"there is no folder {file.parent} that this account can reach"
        raise LullError(f"{cause}. Create it, or name another.")
    position = (backup.salvage if salvage else backup.write)(folders, file).position
    if as_json:
        return print_json({"file": str(file), "position": position})
    return print(f"Pool '{name}' is saved in {file}, up to fact {position}. Keep it secret.")


def _principals(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> list[Principal]:
    found = []
    for name in names:
        principal = Principal.parse(name)
        if not (principal and principal.role in ("user", "admin", "desktop")):
            raise click.BadParameter(f"write user:NAME or desktop:NAME, not '{name}'.")
        found.append(Principal(principal.role, checked_name(principal.name)))
    return list(dict.fromkeys(found))


def _confirm_tokens(tokens: list[str]) -> None:
    listed = "".join(f"  {token}\n" for token in tokens)
    question = "Should all of them stay valid? [y/N] "
    print(
        f"{_REVOCATIONS_UNKNOWN} These would be valid:\n{listed}{question}",
        end="",
        file=sys.stderr,
        flush=True,
    )
    if (sys.stdin.readline() if sys.stdin else "").strip().lower() not in ("y", "yes"):
        print(file=sys.stderr)
        advice = "Revoke unwanted tokens with --revoke, and confirm the rest here or with --yes."
        raise LullError(f"the tokens were not confirmed, so nothing was changed. {advice}")


@click.command()
@click.argument("file", type=FILE_PATH)
@click.option("--check", is_flag=True, help="Only test the restore. Safe while the pool runs.")
@click.option(
    "--revoke",
    multiple=True,
    metavar="TOKEN",
    callback=_principals,
    help="Revoke user:NAME or desktop:NAME before the pool starts. May be repeated.",
)
@click.option("--yes", is_flag=True, help="Keep the backup's tokens valid without asking.")
@json_option
def restore(file: Path, check: bool, revoke: list[Principal], yes: bool, as_json: bool) -> None:
    """Restore a pool from a backup. Stop the pool first; its folder is set aside.

    Revocations are carried over from that folder. If it is gone, you are asked to confirm the
    tokens.
    """
    require_linux("a pool's server")
    from lull.admin.pool.restore import rehearse, restore
    from lull.admin.pool.set_aside import KEPT_DAYS

    given = (UserFolder.default(), file, notify_on_stderr, revoke)
    done = (
        rehearse(*given) if check else restore(*given, (lambda _: None) if yes else _confirm_tokens)
    )
    layout, state = done.layout, done.state
    jobs = sum(map(ids.size, state.procs.values()))
    if as_json:
        counts = {"jobs": jobs, "next_cluster": state.last_cluster + 1}
        members = {"tokens": done.tokens, "revoked": done.revoked}
        return print_json({"pool": layout.name, **counts, **members, "earlier": done.earlier})
    when = local_time(done.taken_ms / 1000)
    if check:
        print(f"{file} is sound, and nothing was changed.")
        print(f"It has pool '{layout.name}' as it was at {when}, with {jobs} job(s) queued.")
    else:
        print(f"Pool '{layout.name}' is as it was at {when}, with {jobs} job(s) queued.")
        print(f"Jobs that were running start again. The next cluster is {state.last_cluster + 1}.")
    if done.earlier:
        print(f"The pool's old folder is now {done.earlier}. Delete it once all is well.")
        print(f"Its Redis files, with jobs' environments, are deleted in {KEPT_DAYS} days.")
    verb = "would be" if check else "are"
    for heading, names in ((f"{verb} revoked", done.revoked), (f"{verb} valid", done.tokens)):
        if names and layout.sharing:
            print(f"These tokens {heading}:", *names, sep="\n  ")
    if not check:
        how = START_SERVER if layout.sharing else how_to_start(layout.name)
        print(f"Start it with {how}.")
    elif done.needs_confirmation:
        print(f"{_REVOCATIONS_UNKNOWN} A restore would ask you to confirm them.")
    return None
