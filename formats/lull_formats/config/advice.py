"""Warnings about a config file that is valid, but cannot be what its author meant."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from lull_formats import classad, policy
from lull_formats.classad import tree
from lull_formats.config import mail, owner_bounds, power, queue_sizes, sleep, upkeep
from lull_formats.config.checked import expression_of, is_set, origin_of, value_of
from lull_formats.config.reader import Config
from lull_formats.config.settings import DesktopSettings
from lull_formats.config.shares import PREEMPTION_ATTRIBUTES, PREEMPTION_SETTINGS
from lull_formats.errors import did_you_mean

_POLICY = ("START", "SUSPEND", "CONTINUE", "PREEMPT", "RELOCATE", "WANT_SUSPEND", "RANK")
_SETTINGS = (
    *_POLICY,
    *("NUM_CPUS", "MEMORY", "STARTD_ATTRS", "OWNER_SOURCES", "BASE_CGROUP", "JOB_LEASE_DURATION"),
    *("OWNER_PROGRAMS", "ALLOWED_HOURS", "MaxSuspendTime", "HighLoad", "BackgroundLoad"),
    *("LOCAL_CONFIG_FILE", "LOCAL_CONFIG_DIR", "StartIdleTime", "ContinueIdleTime"),
    *("MACHINE_RESOURCE_GPUs", "GROUP_NAMES", "GROUP_ACCEPT_SURPLUS", "PRIORITY_HALFLIFE"),
    *("SCRATCH_DIR", "TRANSFER_QUOTA_MB", "UID_DOMAIN", "APPTAINER", "SOFTWARE_CACHE_MB"),
    *("RESERVED_GPU_MEMORY", "FREE_GPU_MEMORY", "ALLOWED_FAT_DRIVES", "USE_RAPL"),
    *mail.NAMES,
    *owner_bounds.NAMES,
    *power.NAMES,
    *sleep.NAMES,
    *upkeep.NAMES,
    *queue_sizes.NAMES,
    *PREEMPTION_SETTINGS,
    *(
        "TIME_ZONE",
        "MAX_NEXT_JOB_START_DELAY",
        "PBS_ACCT_DIR",
        "FILESYSTEM_DOMAIN",
        "PUBLIC_UTILISATION",
        "RESERVED_MEMORY",
        "RESERVED_DISK",
        "OWNER_ACCOUNTS",
        "IS_OWNER",
    ),
)
# Settings of HTCondor's startd that have no counterpart, and what does their work.
_IGNORED = {
    r"NUM_SLOTS(_TYPE_\d+)?|SLOT_TYPE_\d+\w*|SLOT\d+_\w+|MAX_NUM_CPUS|COUNT_HYPERTHREAD_CPUS": (
        "A desktop is one partitionable slot, sized by NUM_CPUS and MEMORY."
    ),
    r"CONSOLE_DEVICES|STARTD_HAS_BAD_UTMP|KBDD_\w+": "OWNER_SOURCES says what is watched.",
    r"SINGULARITY(_\w+)?|DOCKER(_\w+)?": "APPTAINER names the program that runs containers.",
    r"MACHINE_RESOURCE_INVENTORY_\w+": "MACHINE_RESOURCE_NAME gives a count, or a list of names.",
    r"MACHINE_RESOURCE_\w+": "MACHINE_RESOURCE_NAMES does not list it.",
    r"ENVIRONMENT_(FOR_|VALUE_FOR_UN)ASSIGNED\w+": "Jobs find theirs in _CONDOR_AssignedNAME.",
    r"UNHIBERNATE|ROOSTER_\w+|OFFLINE_(LOG|EXPIRE_ADS_AFTER)": (
        "The pool keeps its sleeping desktops, and wakes those that waiting jobs need."
    ),
    r"HIBERNATION_PLUGIN\w*|LINUX_HIBERNATION_METHOD": "Linux is put to sleep by logind.",
    r"JOB_RENICE_INCREMENT": "Jobs always run at idle priority.",
    r"(STARTD_CRON|BENCHMARKS)_\w+|RUNBENCHMARKS": "STARTD_ATTRS adds to the machine's ad.",
    r"POLLING_INTERVAL|UPDATE_INTERVAL": "The policy is evaluated at every input.",
    r"CGROUP_MEMORY_LIMIT_POLICY|ASSIGN_CPU_AFFINITY|ENFORCE_CPU_AFFINITY": (
        "Jobs are held to their request_cpus and request_memory."
    ),
    r"RESERVED_SWAP|EXECUTE|USER_JOB_WRAPPER|STARTER_\w+|MOUNT_UNDER_SCRATCH"
    r"|WANT_HOLD\w*|CLAIM_WORKLIFE|KILLING_TIMEOUT|STARTD_(JOB|SLOT)_ATTRS"
    r"|MODIFY_REQUEST_EXPR_\w+": "Lull has no such setting.",
}
_IDLE_RANK = (
    "RANK evicts no running job under this policy. "
    "For that, set NEGOTIATOR_CONSIDER_PREEMPTION = True."
)


def advice_on(config: Config, settings: DesktopSettings) -> Iterator[str]:
    """The warnings. `settings` must come from this `config`, which records the names read."""
    yield from config.warnings
    for key, definition in config.macros.definitions.items():
        is_own = not definition.origin.file.startswith(("<", "POLICY :"))
        is_unused = key not in config.macros.read and not _is_among(key, _SETTINGS)
        if is_own and is_unused and (suggestion := _instead_of(key)):
            yield f"{definition.origin}: {definition.name} has no effect. {suggestion}"
    if is_set(config, "HIBERNATE") and not any(is_set(config, name) for name in sleep.NAMES[:2]):
        advice = f"Set {sleep.INTERVAL} too."
        yield f"{origin_of(config, 'HIBERNATE')}: HIBERNATE alone has no effect. {advice}"
    machine = classad.parse_attributes(settings.ad)
    known = [*policy.LIVE_ATTRIBUTES, *policy.SLOT_ATTRIBUTES, *settings.ad]
    for name in _POLICY:
        if expr := machine.get(name.lower()):
            for cause in _mistakes(expr, machine, known):
                yield f"{origin_of(config, name)}: {name} {cause}"
    if settings.sleep:
        for cause in _mistakes(classad.parse(settings.sleep.hibernate), machine, known):
            yield f"{origin_of(config, 'HIBERNATE')}: HIBERNATE {cause}"
    for name in PREEMPTION_SETTINGS[1:]:
        if value_of(config, name):
            names = [*known, *PREEMPTION_ATTRIBUTES]
            for cause in _mistakes(expression_of(config, name), machine, names):
                yield f"{origin_of(config, name)}: {name} {cause}"
    for kind, path in ((source.kind, Path(source.argument)) for source in settings.owner_sources):
        folder = {"terminal": path.parent, "evdev": path}.get(kind)
        if folder and not glob.glob(str(folder)):
            yield f"{origin_of(config, 'OWNER_SOURCES')}: there is no {folder} to watch."
    yield from (f"{origin_of(config, name)}: {pitfall}" for name, pitfall in _pitfalls(machine))


def _instead_of(key: str) -> str:
    name = key.upper().removeprefix("STARTD.")
    known = (instead for names, instead in _IGNORED.items() if re.fullmatch(names, name))
    return next(known, "") or did_you_mean(key, _SETTINGS)


def _pitfalls(machine: classad.Ad) -> Iterator[tuple[str, str]]:
    def reads_presence(*names: str) -> bool:
        return not policy.PRESENCE.isdisjoint(classad.attributes_read(names, machine))

    if reads_presence("start") and not reads_presence("suspend", "preempt", "cpus"):
        yield (
            "START",
            "START alone never stops a job: running jobs would never yield to the owner. "
            "Add a SUSPEND, or make NUM_CPUS depend on KeyboardIdle.",
        )
    for node in tree.walk(machine["start"].tree):
        match node:
            case tree.Chain(tree.Name(name), [("<", tree.Constant(int(limit)))]) if (
                name.lower() == "slotid"
            ):
                slots = f"is {limit - 1} slots, since they count from 1"
                yield "START", f"SlotID < {limit} {slots}. For {limit}, write SlotID <= {limit}."
    never_preempts = classad.lookup("rankpreemption", machine) is False
    if never_preempts and classad.names_in(machine["rank"]) and reads_presence("suspend"):
        yield "RANK", _IDLE_RANK
    if classad.lookup("continue", machine) is False and reads_presence("suspend"):
        yield "CONTINUE", "CONTINUE never holds, so a frozen job would never resume."
    if classad.lookup("want_suspend", machine) is False and reads_presence("suspend"):
        yield "WANT_SUSPEND", "WANT_SUSPEND = False switches SUSPEND off. Remove one of them."


def _is_among(name: str, names: tuple[str, ...] | list[str]) -> bool:
    return name.lower() in map(str.lower, names)


def _mistakes(expr: classad.Expr, machine: classad.Ad, known: list[str]) -> Iterator[str]:
    # A name that is like none of the machine's is taken for one of the job's.
    for name in {node.name for node in tree.walk(expr.tree) if isinstance(node, tree.Name)}:
        if not _is_among(name, known) and (suggestion := did_you_mean(name, known)):
            yield f"reads {name}, which no machine has. {suggestion}"
    present = {**machine, **dict.fromkeys(policy.PRESENCE, classad.literal(0))}
    if classad.evaluate(expr, present) is classad.ERROR:
        yield "gives an error, and so never holds. Is a number in quotes?"
