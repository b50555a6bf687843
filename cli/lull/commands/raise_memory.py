"""lull raise-memory"""

import click

from lull.client.actions import demand_in_parts
from lull.client.selection import checked_target
from lull.client.session import open_session
from lull.commands import completion
from lull.commands.common import json_option, pool_option, print_json
from lull_events.model import ids, requests


@click.command("raise-memory")
@click.argument("target", metavar="CLUSTER|JOB", shell_complete=completion.jobs)
@click.argument("amount")
@json_option
@pool_option
def raise_memory(target: str, amount: str, as_json: bool) -> None:
    """Give queued jobs more memory, and release those that ran out.

    AMOUNT is such as 4GB. A job that has more already keeps that.
    """
    from lull.submit import job_edits
    from lull_events.model import more_memory

    (number, proc), session = ids.split_target(checked_target(target)), open_session()
    plan = more_memory.of_queued(session.view().state, number, proc, more_memory.amount_mb(amount))
    edited = sum(job_edits.send(session, jobs, attributes) for jobs, attributes in plan.edits)
    released = demand_in_parts(
        session, lambda part: requests.Release(part, "via lull raise-memory"), plan.released
    )
    if as_json:
        return print_json({"jobs": edited, "released": released})
    return print(f"{edited} job(s) edited, and {released} released.")
