"""The hours, CPUs and memory to which an owner narrows what the policy lends."""

from collections.abc import Iterable, Iterator, Mapping

from lull_events.model import ads, orders
from lull_events.model.measures import Sample
from lull_formats import classad, policy
from lull_formats.config.hours import hours_as_condition, minutes_in
from lull_formats.config.owner_bounds import OwnerBounds
from lull_formats.errors import InputError
from lull_workers.base.control_messages import Limits, LimitsStatus
from lull_workers.core.attempt import Attempt
from lull_workers.core.policy_check import LONG_S

_LONGEST_HOURS = 300
_ALWAYS = "Mon-Sun"


def judge(chosen: Limits, bounds: OwnerBounds, ad: Mapping[str, str]) -> LimitsStatus:
    """What holds of the owner's choice. The bounds may have changed since it was made."""
    most_cpus, most_mb = _most(ad, "cpus"), _most(ad, "memory")
    least_cpus, least_mb = min(bounds.cpus, most_cpus), min(bounds.memory_mb, most_mb)
    cpus, memory_mb, hours = chosen.cpus, chosen.memory_mb, chosen.hours
    demands = []
    if hours and bounds.hours and minutes_in(bounds.hours) & ~minutes_in(hours):
        hours = f"{hours}, {bounds.hours}"
        demands.append(f"the hours {bounds.hours}")
    if cpus is not None and cpus < least_cpus:
        cpus = least_cpus
        demands.append(f"at least {cpus} CPU{'s' * (cpus != 1)}")
    if memory_mb is not None and memory_mb < least_mb:
        memory_mb = least_mb
        demands.append(f"at least {memory_mb} MB of memory")
    return LimitsStatus(
        Limits(hours, cpus and min(cpus, most_cpus), memory_mb and min(memory_mb, most_mb)),
        least=Limits(bounds.hours, least_cpus, least_mb),
        most_cpus=most_cpus,
        most_memory_mb=most_mb,
        overruled=f"the administrator asks for {' and '.join(demands)}" if demands else "",
        most_hours=bounds.allowed_hours,
    )


def refusal(wanted: Limits, bounds: OwnerBounds, ad: Mapping[str, str]) -> str | None:
    """Why the owner may not choose those limits."""
    if len(wanted.hours) > _LONGEST_HOURS or not wanted.hours.isprintable():
        return f"the hours must be one line of at most {_LONGEST_HOURS} characters."
    try:
        minutes = minutes_in(wanted.hours or _ALWAYS)
    except InputError as error:
        return str(error)
    if not minutes & minutes_in(bounds.allowed_hours or _ALWAYS):
        return (
            f"the administrator allows only {bounds.allowed_hours}, so nothing would be lent. "
            "To lend nothing, pause."
        )
    found = judge(wanted, bounds, ad)
    if (wanted.cpus or 0) > found.most_cpus:
        return f"this desktop lends at most {found.most_cpus} CPU{'s' * (found.most_cpus != 1)}."
    if (wanted.memory_mb or 0) > found.most_memory_mb:
        return f"this desktop lends at most {found.most_memory_mb} MB of memory."
    return f"{found.overruled}." if found.overruled else None


def _most(ad: Mapping[str, str], name: str) -> int:
    """The most that the policy lends. An amount that varies may reach all that there is."""
    machine = ads.with_values(classad.parse_attributes(ad), ads.dynamic_values(LONG_S, Sample(), 0))
    names = (name, f"detected{name}") if classad.names_in(machine[name]) else (name,)
    return max(policy.amount(one, machine, None, 0) or 0 for one in names)


def narrowed(ad: dict[str, str], limits: Limits) -> dict[str, str]:
    """The machine's ad under the limits. What the policy alone would lend stays in it."""
    ad = dict(ad)
    if limits.hours:
        ad["OwnerHours"] = classad.quote(limits.hours)
        ad["InOwnerHours"] = hours_as_condition(limits.hours)
    for name, limit in (("Cpus", limits.cpus), ("Memory", limits.memory_mb)):
        if limit is not None:
            lent = ad[name]
            ad |= {f"Owner{name}": str(limit), f"Policy{name}": lent}
            varying = f"ifThenElse(({lent}) > {limit}, {limit}, {lent})"
            ad[name] = str(min(int(lent), limit)) if lent.isdigit() else varying
    return ad


def by_policy_alone(ad: Mapping[str, str]) -> dict[str, str]:
    """A `narrowed` ad with the policy's own CPUs and memory again."""
    return {**ad, **{n: ad[f"Policy{n}"] for n in ("Cpus", "Memory") if f"Policy{n}" in ad}}


def evictions(attempts: Iterable[Attempt], limits: Limits) -> Iterator[orders.StopJob]:
    """Evicts the jobs that no longer fit into the memory. The oldest have most to lose."""
    if (left_mb := limits.memory_mb) is None:
        return
    staying = [one for one in attempts if one.has_slot and not one.stop]
    for attempt in sorted(staying, key=lambda one: one.timers.began_ms):
        if attempt.memory.claim_mb <= left_mb:
            left_mb -= attempt.memory.claim_mb
        else:
            reason = "the owner has lowered the memory that the desktop lends"
            yield orders.StopJob(*attempt.assignment.key, reason, will_go_on=True)
