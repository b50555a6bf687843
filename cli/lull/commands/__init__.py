"""The `lull` command."""

import click

from lull.commands import (
    acct,
    backup,
    completion,
    drain,
    events,
    grafana,
    jobs,
    languages,
    members,
    outputs,
    owner,
    pin,
    pool,
    scheduling,
    sharing,
    top,
    web,
)
from lull.commands.shared import pool_option
from lull.console import finish


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="lull-pool")
@pool_option
def lull() -> None:
    """Idle desktops as a compute pool that their owners never notice.

    Try 'lull demo'. Or 'lull up --detach', and then 'lull run hostname'.
    """


for _module in (
    backup,
    members,
    sharing,
    pool,
    top,
    web,
    jobs,
    scheduling,
    drain,
    outputs,
    completion,
    events,
    owner,
    languages,
    pin,
    grafana,
    acct,
):
    for _command in _module.COMMANDS:
        lull.add_command(_command)


def main() -> None:
    def run() -> int | None:
        try:
            status: int | None = lull.main(prog_name="lull", standalone_mode=False)
        except click.ClickException as wrong_usage:
            wrong_usage.show()
            return wrong_usage.exit_code
        except click.Abort:
            return 130
        return status

    finish(run, prefix="lull: ")
