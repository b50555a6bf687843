"""From config files to the settings of a pool and of a desktop, each checked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from msgspec import Struct

from lull_formats import classad
from lull_formats.config.hours import hours_as_condition
from lull_formats.config.reader import DEFAULTS, Config
from lull_formats.errors import InputError, Origin, did_you_mean, excerpt
from lull_formats.policy import LIVE_ATTRIBUTES, PRESENCE

_ABOUT_THE_OWNER = (
    *("START", "SUSPEND", "CONTINUE", "PREEMPT", "RELOCATE", "KILL", "WANT_SUSPEND", "WANT_VACATE"),
    *("MaxJobRetirementTime", "NEGOTIATOR_CONSIDER_PREEMPTION"),
)
_KNOBS = ("StartIdleTime", "ContinueIdleTime", "MaxSuspendTime", "BackgroundLoad", "HighLoad")
_SOURCE_KINDS = ("auto", "terminal", "evdev", "x11", "wayland", "gnome")
_DEFAULT_PATHS = {
    "terminal": ("/dev/pts/[0-9]*", "/dev/tty[0-9]*", "/dev/ttyS*"),
    "evdev": ("/dev/input",),
}
_DEFAULT_LIMIT = "concurrency_limit_default"
_LIMIT_SETTING = re.compile(rf".+_limit|{_DEFAULT_LIMIT}(_.+)?")
# HTCondor's own settings, which only look like concurrency limits.
_NOT_LIMITS = (
    "detected_cpus_limit",
    "memory_limit",
    "cgroup_hard_memory_limit",
    "cgroup_low_memory_limit",
)


class PoolSettings(Struct, frozen=True):
    lease_ms: int = 600_000
    limits: dict[str, float] = {}  # by the setting's name, in lower case

    @classmethod
    def of(cls, config: Config) -> Self:
        seconds = classad.lookup("it", {"it": _expression(config, "JOB_LEASE_DURATION")})
        if not (isinstance(seconds, int | float) and 1 <= seconds <= 10**8):
            raise _bad(config, "JOB_LEASE_DURATION", "Give a number of seconds, at least 1.")
        return cls(int(seconds * 1000), dict(_limits(config)))

    def limit_of(self, name: str) -> float | None:
        """A concurrency limit: its own, that of its set (`set.name`), or that of all."""
        group, dot, _ = name.partition(".")
        keys = (f"{name}_limit", dot and f"{_DEFAULT_LIMIT}_{group}", _DEFAULT_LIMIT)
        return next((self.limits[key] for key in keys if key in self.limits), None)


def _limits(config: Config) -> Iterator[tuple[str, float]]:
    definitions = config.macros.definitions
    for key, found in definitions.items():
        if not _LIMIT_SETTING.fullmatch(key) or key in _NOT_LIMITS or not _value(config, key):
            continue
        try:
            yield key, _limit(config, found.name)
        except InputError:
            # Unless it is somebody's own macro, such as a LOAD_LIMIT that START uses.
            if not any(key in other.text.lower() for other in definitions.values()):
                raise


def _limit(config: Config, name: str) -> float:
    amount = _constant(_expression(config, name))
    if isinstance(amount, bool) or not (isinstance(amount, int | float) and 0 <= amount < 2**40):
        raise _bad(config, name, "A concurrency limit is a number, such as 10.")
    return float(amount)


class OwnerSource(Struct, frozen=True):
    kind: str
    argument: str


class DesktopSettings(Struct, frozen=True):
    ad: dict[str, str]  # the policy, the capacity, and what STARTD_ATTRS adds
    owner_sources: tuple[OwnerSource, ...]
    use_cgroups: bool
    owner_programs: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        for knob in _KNOBS:  # first, or a slip would be blamed on the template that uses it
            if _is_set(config, knob):
                _check_number(config, knob)
        ad = {
            "Start": _condition(config, "START"),
            "Suspend": _condition(config, "SUSPEND"),
            "Continue": _condition(config, "CONTINUE"),
            "Preempt": _condition(config, "PREEMPT"),
            "Requirements": "START",
            "Rank": _text(config, "RANK") if _value(config, "RANK") else "0.0",
            "Cpus": _amount(config, "NUM_CPUS", "DETECTED_CPUS"),
            "Memory": _amount(config, "MEMORY", "DETECTED_MEMORY"),
        }
        # Only if set: HTCondor's default WANT_SUSPEND would switch off a SUSPEND that is meant.
        for name in ("WANT_SUSPEND", "WANT_VACATE", "KILL", "RELOCATE", "CpuBusy"):
            if _is_set(config, name):
                ad[name] = _condition(config, name)
        if _is_set(config, "MaxJobRetirementTime"):
            ad["MaxJobRetirementTime"] = _text(config, "MaxJobRetirementTime")
        if _is_set(config, "MachineMaxVacateTime") or _is_set(config, "MaxVacateTime"):
            ad["MachineMaxVacateTime"] = _text(config, "MachineMaxVacateTime")
        ad["RankPreemption"] = _condition(config, "NEGOTIATOR_CONSIDER_PREEMPTION")
        if hours := _value(config, "ALLOWED_HOURS"):
            try:
                ad["InAllowedHours"] = hours_as_condition(hours)
            except InputError as error:
                raise error.at(origin_of(config, "ALLOWED_HOURS"), "ALLOWED_HOURS") from None
        for listing in ("STARTD_ATTRS", "STARTD_EXPRS"):
            for name in re.findall(r"[^,\s]+", _value(config, listing)):
                if not (_value(config, name) and name.isidentifier()):
                    advice = f"Add a line '{name} = ...', or take it off the list."
                    cause = f"{listing} lists {excerpt(name)}, which is not defined"
                    raise InputError(cause, advice, origin_of(config, listing))
                ad[name] = _text(config, name)
        programs = tuple(re.findall(r'[^,\s"]+', _value(config, "OWNER_PROGRAMS")))
        return cls(ad, _owner_sources(config), bool(_value(config, "BASE_CGROUP")), programs)


def desktop_config(
    base_policy: str, files: Sequence[Path], environ: Mapping[str, str], detected: Mapping[str, str]
) -> Config:
    """Each file lies over those before it, unless it says itself what to do about the owner."""
    config = Config(environ, detected)
    config.use_policy(base_policy)
    defaults = Config({}).macros.definitions
    for path in files:
        alone = Config(environ, detected)
        alone.read(path)
        if _speaks_of_the_owner(alone):
            config.macros.definitions |= {n.lower(): defaults[n.lower()] for n in _ABOUT_THE_OWNER}
        config.read(path)
    config.read_environment()
    return config


def _speaks_of_the_owner(config: Config) -> bool:
    if config.policies_used or _is_set(config, "SUSPEND"):
        return True
    words = re.findall(r"\w+", f"{_value(config, 'START')} {_value(config, 'NUM_CPUS')}".lower())
    return not PRESENCE.isdisjoint(words)


def _spelling(config: Config, name: str) -> str:
    return f"STARTD.{name}" if config.definition(f"STARTD.{name}") else name


def _value(config: Config, name: str) -> str:
    return config.value(_spelling(config, name)).strip()


def origin_of(config: Config, name: str) -> Origin:
    definition = config.definition(_spelling(config, name))
    return definition.origin if definition else Origin(DEFAULTS)


def _is_set(config: Config, name: str) -> bool:
    return origin_of(config, name).file != DEFAULTS


def _bad(config: Config, name: str, suggestion: str) -> InputError:
    cause = f"{name} cannot be {excerpt(_value(config, name))}"
    return InputError(cause, suggestion, origin_of(config, name))


def _expression(config: Config, name: str) -> classad.Expr:
    try:
        return classad.parse_checked(_value(config, name))
    except InputError as error:
        raise (_undefined_macro(config, name) or error).at(origin_of(config, name), name) from None


def _undefined_macro(config: Config, name: str) -> InputError | None:
    """It expands to nothing, which is the likely reason if what is left does not parse."""
    definition = config.definition(_spelling(config, name))
    for macro in re.findall(r"\$\((\w+)\)", definition.text if definition else ""):
        if not config.definition(macro):
            defined = [found.name for found in config.macros.definitions.values()]
            return InputError(f"$({macro}) is not defined", did_you_mean(macro, defined, "Set it."))
    return None


def _text(config: Config, name: str) -> str:
    return classad.unparse(_expression(config, name).tree)


def _constant(expr: classad.Expr) -> "classad.Value | None":
    return None if classad.names_in(expr) else classad.evaluate(expr, {})


def _condition(config: Config, name: str) -> str:
    expr = _expression(config, name)
    if _value(config, name).lower() in ("yes", "no") or not isinstance(
        _constant(expr), int | float | None
    ):
        raise _bad(config, name, "Give True, False, or a condition such as KeyboardIdle > 600.")
    return classad.unparse(expr.tree)


def _check_number(config: Config, name: str) -> None:
    expr, known = _expression(config, name), {known.lower() for known in LIVE_ATTRIBUTES}
    if not (classad.names_in(expr) <= known and isinstance(_constant(expr), int | float | None)):
        raise _bad(config, name, "Give a number, such as 0.5 or 5 * $(MINUTE).")


def _amount(config: Config, name: str, detected: str) -> str:
    if _value(config, name) in ("", "0"):  # to HTCondor, both mean all there is
        return _text(config, detected)
    expr = _expression(config, name)
    amount = _constant(expr)
    known = {attribute.lower() for attribute in LIVE_ATTRIBUTES} | set(config.macros.definitions)
    if amount is None and classad.names_in(expr) <= known:
        return classad.unparse(expr.tree)
    if isinstance(amount, bool) or not (isinstance(amount, int | float) and 0 <= amount < 2**40):
        raise _bad(config, name, "Give a number, or an expression over the machine's ad.")
    return str(int(amount))


def _owner_sources(config: Config) -> tuple[OwnerSource, ...]:
    sources = []
    for entry in (_value(config, "OWNER_SOURCES") or "auto").split(","):
        kind, _, argument = (part.strip() for part in entry.partition(":"))
        kind = kind.lower()
        if kind in _DEFAULT_PATHS:
            beside_the_file = Path(origin_of(config, "OWNER_SOURCES").file).parent.absolute()
            paths = [argument] if argument else _DEFAULT_PATHS[kind]
            sources += [OwnerSource(kind, str(beside_the_file / path)) for path in paths]
        elif kind in _SOURCE_KINDS:
            sources.append(OwnerSource(kind, argument))
        elif kind:
            choices = "Use auto, terminal:GLOB, evdev:DIR, x11:DISPLAY, wayland or gnome."
            raise _bad(config, "OWNER_SOURCES", did_you_mean(kind, _SOURCE_KINDS, choices))
    return tuple(sources)
