"""The `lull` command."""

from importlib import import_module

import click

from lull.client.console import finish
from lull.commands.common import pool_option

# The modules beside this one, each with its commands.
_COMMANDS = {
    "acct": ["acct"],
    "backup": ["backup", "restore"],
    "compat": ["compat"],
    "completion": ["completion"],
    "config": ["config"],
    "drain": ["drain"],
    "eval": ["eval"],
    "events": ["events", "replay"],
    "grafana": ["grafana"],
    "jobs": ["q", "history", "wait", "rm", "hold", "release"],
    "join": ["join", "worker", "leave"],
    "members": ["user", "machine", "login"],
    "outputs": ["logs", "shell", "fetch"],
    "owner": ["owner", "doctor"],
    "pin": ["pin"],
    "pool": ["up", "down", "info", "pools", "status", "demo"],
    "publish": ["publish"],
    "raise_memory": ["raise-memory"],
    "rerun": ["rerun"],
    "run": ["run"],
    "scheduling": ["why", "edit", "share"],
    "server": ["server"],
    "submit": ["submit"],
    "top": ["top"],
    "wake": ["wake"],
    "web": ["web"],
}
_MODULE_OF = {name: module for module, names in _COMMANDS.items() for name in names}


class _LazyGroup(click.Group):
    """Imports only the command that is used. Importing all would add a fifth to the start-up."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name, click suggests one of those that it has.
        for name in [cmd_name] if cmd_name in _MODULE_OF else _MODULE_OF:
            module = import_module(f"{__name__}.{_MODULE_OF[name]}")
            self.add_command(getattr(module, name.replace("-", "_")))
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="lull-pool")
@pool_option
def lull() -> None:
    """Idle desktops as a compute pool that their owners never notice.

    Try 'lull demo'. Or 'lull up --detach', and then 'lull run hostname'.
    """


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
