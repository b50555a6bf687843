"""lull eval and lull config check. Neither needs a pool."""

import math
import os
import time
from pathlib import Path

import click

from lull import expressions
from lull.commands.shared import json_option, print_json, print_table
from lull.session import tell_on_stderr
from lull_events import ads, host
from lull_events.measures import Sample
from lull_formats import classad, policy

_PLAIN_JOB = {"JobUniverse": "5", "RequestCpus": "1", "RequestMemory": "128", "ImageSize": "0"}
_LONG_AWAY_S = 24 * 3600


@click.command("eval", context_settings={"ignore_unknown_options": True})
@click.argument("expression")
@click.option("--my", metavar="AD", help="The ad that it stands in, such as '[Memory = 2048]'.")
@click.option("--target", metavar="AD", help="The ad that it faces.")
@json_option
def evaluate(expression: str, my: str | None, target: str | None, as_json: bool) -> None:
    """Print the value of a ClassAd expression."""
    value = expressions.value_of(expression, my, target)
    print_json(_for_json(classad.to_python(value))) if as_json else print(classad.show_value(value))


def _for_json(value: object) -> object:
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, dict):
        return {name: _for_json(item) for name, item in value.items()}
    if value is classad.ERROR or (isinstance(value, float) and not math.isfinite(value)):
        return f"/Expr({classad.show_value(value)})/"
    return None if value is classad.UNDEFINED else value


@click.group()
def config() -> None:
    """Work with config files."""


@config.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def check(file: Path, as_json: bool) -> None:
    """Check a config file, and show what it does with the owner present and away."""
    from lull_formats.config import DesktopSettings, PoolSettings, advice_on, desktop_config

    loaded = desktop_config("Personal", [file], os.environ, host.detected())
    PoolSettings.of(loaded)
    settings = DesktopSettings.of(loaded)
    for warning in advice_on(loaded, settings):
        tell_on_stderr(f"warning: {warning}")
    for name in list(loaded.macros.definitions):
        loaded.value(name)
    machine = classad.parse_attributes(settings.ad)
    if machine.pop("inallowedhours", None):
        tell_on_stderr("this is within ALLOWED_HOURS. At other times every job is frozen.")
    effects = {"present": _effect(machine, 0), "away": _effect(machine, _LONG_AWAY_S)}
    stays = effects["present"]["running_jobs"] == "go on"
    if stays and effects["present"]["cpus"] == effects["away"]["cpus"]:
        advice = "For a desktop that somebody uses, add 'use POLICY : OwnerFirst'."
        tell_on_stderr(f"warning: {file}: jobs would never yield to the owner. {advice}")
    if as_json:
        return print_json(effects)
    rows = [(owner, *effect.values()) for owner, effect in effects.items()]
    return print_table(("OWNER", "CPUS", "NEW JOBS", "RUNNING JOBS"), rows, "")


def _effect(machine: classad.Ad, idle_s: int) -> dict[str, object]:
    """On a plain job in slot 1, with no other load."""
    now_s, job = int(time.time()), classad.parse_attributes(_PLAIN_JOB)
    situation = ads.situation(idle_s, Sample(), now_s)
    free, busy = (
        ads.with_values(machine, situation | ads.slot(host.name(), 1, state, activity, now_s))
        for state, activity in (("Unclaimed", "Idle"), ("Claimed", "Busy"))
    )
    cpus = policy.amount("cpus", free, None, now_s) or 0
    slots = (ads.with_values(free, {"SlotID": slot}) for slot in range(1, min(cpus, 1024) + 1))
    admitted = sum(policy.admits(slot, job, now_s) for slot in slots)
    step = policy.next_step(busy, job, False, now_s)
    return {
        "cpus": cpus,
        "new_jobs": {0: "wait", min(cpus, 1024) or 1: "start"}.get(
            admitted, f"start in {admitted} slots"
        ),
        "running_jobs": {"suspend": "freeze", "preempt": "are evicted"}.get(step or "", "go on"),
    }


COMMANDS = (evaluate, config)
