"""lull rerun"""

import click

from lull.client.selection import is_target
from lull.client.session import open_session
from lull.commands import completion
from lull.commands.common import json_option, pool_option, print_json
from lull_formats.errors import excerpt


@click.command()
@click.argument("cluster", shell_complete=completion.jobs)
@click.argument("changes", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--failed", is_flag=True, help="Only the jobs that have failed or were removed.")
@click.option("--raise-memory", metavar="AMOUNT", help="Give each job at least this much memory.")
@json_option
@pool_option
def rerun(
    cluster: str, changes: tuple[str, ...], failed: bool, raise_memory: str | None, as_json: bool
) -> None:
    """Submit a cluster's jobs again, as a new cluster.

    Each job gets the item and the $(Process) that it had. NAME=VALUE changes a submit command, as
    in request_memory=8GB. Input files and your environment are read afresh.
    """
    from lull.submit import rerun as rerunning
    from lull_events.model import more_memory

    if not is_target(cluster) or "." in cluster:
        raise click.UsageError(f"{excerpt(cluster)} is not a cluster. Give its number, such as 5.")
    for word in changes:
        if "=" not in word:
            raise click.UsageError(f"{excerpt(word)} changes nothing. Write NAME=VALUE.")
    given = {name.strip(): text for name, _, text in (word.partition("=") for word in changes)}
    memory_mb = None if raise_memory is None else more_memory.amount_mb(raise_memory)
    new, earlier = rerunning.rerun(open_session(), int(cluster), failed, given, memory_mb)
    if as_json:
        return print_json({"cluster": new.id, "jobs": len(earlier), "repeats": earlier})
    return print(f"{len(earlier)} job(s) submitted to cluster {new.id}. See 'lull wait {new.id}'.")
