"""From config files to the settings of a desktop."""

import re
from pathlib import Path
from typing import Self

from msgspec import Struct

from lull_formats import classad, policy
from lull_formats.config.checked import (
    bad_setting,
    expression_of,
    flag_of,
    is_set,
    number_of,
    origin_of,
    path_of,
    value_of,
    words_of,
)
from lull_formats.config.hours import hours_as_condition
from lull_formats.config.owner_bounds import OwnerBounds
from lull_formats.config.pool import transfer_quota_mb
from lull_formats.config.power import power_attributes
from lull_formats.config.reader import Config
from lull_formats.config.resources import GPU_SETTING, gpu_attributes, resource_attributes
from lull_formats.config.sleep import SleepSettings, sleep_settings
from lull_formats.errors import InputError, did_you_mean, excerpt

_NUMERIC_SETTINGS = (
    "StartIdleTime",
    "ContinueIdleTime",
    "MaxSuspendTime",
    "BackgroundLoad",
    "HighLoad",
    "CHECKPOINT_INTERVAL",
)
_SOURCE_KINDS = ("auto", "terminal", "evdev", "x11", "wayland", "gnome", "windows", "macos")
_DEFAULT_PATHS = {
    "terminal": ("/dev/pts/[0-9]*", "/dev/tty[0-9]*", "/dev/ttyS*"),
    "evdev": ("/dev/input",),
}


class OwnerSource(Struct, frozen=True):
    kind: str
    argument: str


class DesktopSettings(Struct, frozen=True):
    ad: dict[str, str]  # the policy, the capacity, and what STARTD_ATTRS adds
    owner_sources: tuple[OwnerSource, ...]
    use_cgroups: bool
    owner_programs: tuple[str, ...] = ()
    scratch: str = ""  # where jobs get folders of their own, if not in the usual place
    transfer_quota_mb: int = 20_480  # of each user's inputs that it keeps
    criu: str = "criu"  # a path, or a name to look up
    owner_accounts: tuple[str, ...] = ()
    reserved_disk_mb: int | None = None  # None leaves it to the disk's size
    apptainer: str = "apptainer"  # a path, or a name to look up
    software_cache_mb: int = 20_480  # of all users' images and environments together
    lends_all_gpus: bool = False  # whichever the driver finds, and not those that `ad` names
    reserved_gpu_memory_mb: int = 512
    frees_video_memory: bool = False  # of frozen jobs
    owner_bounds: OwnerBounds = OwnerBounds()
    sleep: SleepSettings | None = None
    allowed_fat_drives: tuple[str, ...] = ()
    uses_rapl: bool = True

    @classmethod
    def of(cls, config: Config) -> Self:
        # Check the numbers first, or a typo would be blamed on the template that uses it.
        for setting in _NUMERIC_SETTINGS:
            if is_set(config, setting):
                _check_number(config, setting)
        ad = {
            "Start": _condition(config, "START"),
            "Suspend": _condition(config, "SUSPEND"),
            "Continue": _condition(config, "CONTINUE"),
            "Preempt": _condition(config, "PREEMPT"),
            "PeriodicCheckpoint": _condition(config, "PERIODIC_CHECKPOINT"),
            "RELOCATE": _condition(config, "RELOCATE"),
            "Requirements": "START",
            "Rank": _text(config, "RANK") if value_of(config, "RANK") else "0.0",
            "Cpus": _amount(config, "NUM_CPUS", "DETECTED_CPUS"),
            "Memory": _memory(config),
            **policy.TOTALS,
        }
        # Only if set: HTCondor's default WANT_SUSPEND would switch off a SUSPEND that is meant.
        for name in ("WANT_SUSPEND", "WANT_VACATE", "KILL", "CpuBusy"):
            if is_set(config, name):
                ad[name] = _condition(config, name)
        # A template's only repeats its START.
        if is_set(config, "IS_OWNER") and not origin_of(config, "IS_OWNER").file.startswith(
            "POLICY :"
        ):
            ad["IS_OWNER"] = _condition(config, "IS_OWNER")
        if is_set(config, "MaxJobRetirementTime"):
            ad["MaxJobRetirementTime"] = _text(config, "MaxJobRetirementTime")
        if is_set(config, "MachineMaxVacateTime") or is_set(config, "MaxVacateTime"):
            ad["MachineMaxVacateTime"] = _text(config, "MachineMaxVacateTime")
        ad["RankPreemption"] = _condition(config, "NEGOTIATOR_CONSIDER_PREEMPTION")
        bounds = OwnerBounds.of(config)
        if bounds.allowed_hours:
            ad["InAllowedHours"] = hours_as_condition(bounds.allowed_hours)
        if domain := value_of(config, "UID_DOMAIN"):
            ad["UidDomain"] = classad.quote(domain.strip('"'))
        if "/" in (apptainer := _program(config, "APPTAINER")):  # for submissions made here
            ad["ApptainerPath"] = classad.quote(apptainer)
        ad |= gpu_attributes(config) | power_attributes(config)
        ad |= resource_attributes(config, ad)
        for listing in ("STARTD_ATTRS", "STARTD_EXPRS"):
            for name in re.findall(r"[^,\s]+", value_of(config, listing)):
                if not (value_of(config, name) and name.isidentifier()):
                    advice = f"Add a line '{name} = ...', or take it off the list."
                    cause = f"{listing} lists {excerpt(name)}, which is not defined"
                    raise InputError(cause, advice, origin_of(config, listing))
                ad[name] = _text(config, name)
        cache_mb = number_of(config, "SOFTWARE_CACHE_MB", "Give a number of MB.", 1, 2**40)
        return cls(
            ad,
            _owner_sources(config),
            use_cgroups=bool(value_of(config, "BASE_CGROUP")),
            owner_programs=tuple(words_of(config, "OWNER_PROGRAMS")),
            scratch=path_of(config, "SCRATCH_DIR"),
            transfer_quota_mb=transfer_quota_mb(config),
            criu=_program(config, "CRIU"),
            owner_accounts=tuple(words_of(config, "OWNER_ACCOUNTS")),
            reserved_disk_mb=_reserved_disk_mb(config),
            apptainer=apptainer,
            software_cache_mb=int(cache_mb),
            lends_all_gpus=not is_set(config, GPU_SETTING),
            reserved_gpu_memory_mb=int(
                number_of(config, "RESERVED_GPU_MEMORY", "Give a number of MB.")
            ),
            owner_bounds=bounds,
            sleep=sleep_settings(config),
            frees_video_memory=flag_of(config, "FREE_GPU_MEMORY"),
            allowed_fat_drives=_drives(config, "ALLOWED_FAT_DRIVES"),
            uses_rapl=flag_of(config, "USE_RAPL"),
        )


def _drives(config: Config, name: str) -> tuple[str, ...]:
    words = words_of(config, name)
    for word in words:
        if not re.fullmatch(r"[A-Za-z](:[/\\]?)?", word):
            cause = f"{name} lists {excerpt(word)}, which is not a drive"
            raise InputError(cause, "Give letters, such as E: G:", origin_of(config, name))
    return tuple(f"{word[0].upper()}:" for word in words)


def _program(config: Config, name: str) -> str:
    """A program's whole path, or the name to look up."""
    written = value_of(config, name).strip('"')
    return path_of(config, name) if "/" in written else written


def _text(config: Config, name: str) -> str:
    return classad.unparse(expression_of(config, name).tree)


def _condition(config: Config, name: str) -> str:
    expr = expression_of(config, name)
    is_number = isinstance(classad.constant_value(expr), int | float | None)
    if value_of(config, name).lower() in ("yes", "no") or not is_number:
        raise bad_setting(
            config, name, "Give True, False, or a condition such as KeyboardIdle > 600."
        )
    return classad.unparse(expr.tree)


def _check_number(config: Config, name: str) -> None:
    expr, known = expression_of(config, name), {known.lower() for known in policy.LIVE_ATTRIBUTES}
    if not (
        classad.names_in(expr) <= known
        and isinstance(classad.constant_value(expr), int | float | None)
    ):
        raise bad_setting(config, name, "Give a number, such as 0.5 or 5 * $(MINUTE).")


def _amount(config: Config, name: str, detected: str) -> str:
    if value_of(config, name) in ("", "0"):  # to HTCondor, both mean all there is
        return _text(config, detected)
    expr = expression_of(config, name)
    amount = classad.constant_value(expr)
    known = {*map(str.lower, policy.LIVE_ATTRIBUTES), *config.macros.definitions}
    if amount is None and classad.names_in(expr) <= known:
        return classad.unparse(expr.tree)
    if isinstance(amount, bool) or not (isinstance(amount, int | float) and 0 <= amount < 2**40):
        raise bad_setting(config, name, "Give a number, or an expression over the machine's ad.")
    return str(int(amount))


def _memory(config: Config) -> str:
    whole = _amount(config, "MEMORY", "DETECTED_MEMORY")
    if not value_of(config, "RESERVED_MEMORY"):
        return whole
    most = int(whole) - 1 if whole.isdigit() else 2**40
    advice = "Give a number of MB that is less than MEMORY."
    reserved = int(number_of(config, "RESERVED_MEMORY", advice, 0, most))
    return str(int(whole) - reserved) if whole.isdigit() else f"({whole}) - {reserved}"


def _reserved_disk_mb(config: Config) -> int | None:
    if not (is_set(config, "RESERVED_DISK") and value_of(config, "RESERVED_DISK")):
        return None
    return int(number_of(config, "RESERVED_DISK", "Give a number of MB, such as 5000.", 0, 2**40))


def _owner_sources(config: Config) -> tuple[OwnerSource, ...]:
    sources = []
    for entry in (value_of(config, "OWNER_SOURCES") or "auto").split(","):
        kind, _, argument = (part.strip() for part in entry.partition(":"))
        kind = kind.lower()
        if kind in _DEFAULT_PATHS:
            beside_the_file = Path(origin_of(config, "OWNER_SOURCES").file).parent.absolute()
            paths = [argument] if argument else _DEFAULT_PATHS[kind]
            sources += [OwnerSource(kind, str(beside_the_file / path)) for path in paths]
        elif kind in _SOURCE_KINDS:
            sources.append(OwnerSource(kind, argument))
        elif kind:
            choices = (
                "Use auto, terminal:GLOB, evdev:DIR, x11:DISPLAY, wayland, gnome, windows or macos."
            )
            raise bad_setting(config, "OWNER_SOURCES", did_you_mean(kind, _SOURCE_KINDS, choices))
    return tuple(sources)
