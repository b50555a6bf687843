"""lull why, edit and share"""

import click
import msgspec

from lull.client import notices, queries
from lull.client.selection import Selection
from lull.client.session import Refused, open_session
from lull.commands.common import (
    constraint_option,
    json_option,
    pool_option,
    print_json,
    print_table,
)
from lull_events.model import requests
from lull_events.model.accounts import Share
from lull_events.model.answers import ShareReport

_AMOUNT = click.FloatRange(0, 1e12)


@click.command()
@click.argument("which", nargs=-1, metavar="[CLUSTER|JOB|USER]...")
@click.option("--node", metavar="NAME", help="Explain only this node of the workflow.")
@click.option("--all-nodes", is_flag=True, help="List every node of the workflow.")
@json_option
@pool_option
def why(which: tuple[str, ...], node: str | None, all_nodes: bool, as_json: bool) -> None:
    """Explain why jobs are waiting (default: yours). Similar jobs are shown as one."""
    session = open_session()
    notices.warn_of_job_logs(session)
    selection = Selection.of(which or [session.token.principal.name])
    if node is None and not all_nodes:
        found = queries.explanations(session, selection)
    elif not len(selection.targets) == len(which) == 1:
        option = "--all-nodes" if node is None else "--node"
        raise click.UsageError(f"{option} needs exactly one workflow's cluster number.")
    elif node is None:
        found = [queries.about_all_nodes(session, min(selection.targets)[0])]
    else:
        found = [queries.about_node(session, min(selection.targets)[0], node[:2000])]
    if which and not found:
        raise Refused(f"there is no job for {' '.join(which)}. See 'lull q'.", "not_found")
    if as_json:
        return print_json([msgspec.to_builtins(msgspec.structs.asdict(one)) for one in found])
    return print("\n\n".join(map(queries.as_text, found)) or "None of your jobs is queued.")


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[CLUSTER|JOB|USER]... NAME=VALUE...")
@constraint_option
@json_option
@pool_option
def edit(words: tuple[str, ...], constraint: str | None, as_json: bool) -> None:
    """Change queued jobs, as in 'lull edit 5.0 request_memory=4GB'.

    NAME is an attribute, or a submit command such as priority or request_cpus. A running job
    keeps the CPUs and the memory that it has until it starts again.
    """
    from lull.submit import job_edits

    which = [word for word in words if "=" not in word]
    edits = [word.partition("=")[::2] for word in words if "=" in word]
    if not (edits and (which or constraint)):
        raise click.UsageError("Name the jobs, and then at least one NAME=VALUE.")
    count = job_edits.edit(
        open_session(), Selection.of(which, constraint), job_edits.Changes.of(edits)
    )
    print_json({"jobs": count}) if as_json else print(f"{count} job(s) edited.")


@click.command()
@click.argument("name", required=False, metavar="[USER]")
@click.option("--group", "is_group", is_flag=True, help="USER names an accounting group.")
@click.option("--factor", type=_AMOUNT, help="Priority factor: doubling it halves the share.")
@click.option("--floor", type=_AMOUNT, metavar="CPUS", help="Serve first, up to this many CPUs.")
@click.option("--ceiling", type=_AMOUNT, metavar="CPUS", help="The most CPUs in use at once.")
@click.option("--quota", type=_AMOUNT, metavar="CPUS", help="Override a group's configured quota.")
@click.option("--reset", is_flag=True, help="Forget the recorded usage.")
@json_option
@pool_option
def share(
    name: str | None, is_group: bool, reset: bool, as_json: bool, **given: float | None
) -> None:
    """Show fair share or, as an administrator, change it. A value of 0 clears a setting."""
    session = open_session()
    is_group |= given["quota"] is not None
    if reset or Share(**given) != Share():
        if name is None:
            raise click.UsageError("Name the user or the group to change.")
        usage = (0, 0) if reset else (None, None)
        request = requests.SetShare("group" if is_group else "user", name, Share(**given), *usage)
        session.warn(session.demand(request)[0].warnings)
    report = session.report(requests.ShowShares(), ShareReport)
    users = [row for row in report.users if not is_group and name in (None, row.user)]
    groups = [row for row in report.groups if name is None or name.lower() == row.group]
    if as_json:
        shown = {"half_life_s": report.half_life_s, "users": users, "groups": groups}
        return print_json(msgspec.to_builtins(shown))
    if users or not groups:
        print_table(
            ("USER", "PRIORITY", "FACTOR", "CPUS", "RECENT CPUS", "CPU HOURS", "FLOOR", "CEILING"),
            (
                (
                    *(row.user, f"{row.priority:.2f}", f"{row.factor:g}", row.cpus),
                    *(f"{row.recent_cpus:.2f}", f"{row.cpu_hours:.2f}"),
                    *(limit and f"{limit:g}" for limit in (row.floor, row.ceiling)),
                )
                for row in users
            ),
            f"{name or 'Nobody'} has {'not ' * bool(name)}used the pool yet.",
        )
    if groups:
        print(end="\n" * bool(users))
        print_table(
            ("GROUP", "QUOTA", "SURPLUS", "CPUS", "RECENT CPUS", "CPU HOURS"),
            (
                (
                    *(row.group, f"{row.quota:g}", "yes" if row.accepts_surplus else "no"),
                    *(row.cpus, f"{row.recent_cpus:.2f}", f"{row.cpu_hours:.2f}"),
                )
                for row in groups
            ),
        )
    return None
