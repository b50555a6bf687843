"""Warnings about a request that is carried out, but probably does what its sender did not mean."""

from collections.abc import Iterator
from itertools import islice

from lull_events.model import facts
from lull_events.model.facts import Fact
from lull_events.model.members import Members
from lull_events.model.records import PoolState
from lull_formats import policy
from lull_formats.classad import names_in, parse, parse_attributes, string_in
from lull_formats.errors import did_you_mean, excerpt
from lull_formats.submit import isolation
from lull_formats.submit.expression_warnings import CHECKED, JOB_ATTRIBUTES, warnings_about
from lull_formats.table import Table
from lull_services.scheduler.rules.user_requests import Groups, groups_charged

_MOST = 5  # looking for a near miss is slow
_ALWAYS_KNOWN = ("MY", "TARGET", *JOB_ATTRIBUTES, *policy.LIVE_ATTRIBUTES, *policy.SLOT_ATTRIBUTES)


def warnings(state: PoolState, groups: Groups, decided: list[Fact]) -> list[str]:
    """The warnings for a request. `state` is from before its facts."""
    match decided:
        case [facts.JobsSubmitted() as submitted, *_]:
            about_groups = _about_groups(groups, submitted) if groups.settings.groups else ()
            return [
                *about_groups,
                *_about_charging(submitted),
                *_about_moving(state, submitted.ads),
                *_about_limits(state, submitted.ads),
            ]
        case [facts.JobsEdited() as edited, *_]:
            return list(_about_attributes(state, edited))
        case [facts.UserRevoked(name), *_]:
            return _about_revoking_user(state, name)
        case _ if any(isinstance(fact, facts.MachineRevoked) and fact.barred for fact in decided):
            return _about_revoking_machine(state.members, decided)
        case [facts.ShareSet("user", name)]:
            known = _known_users(state)
            if name not in known and not groups.unix_groups(name):
                advice = did_you_mean(name, known, "The setting waits for a user of that name.")
                return [f"the pool knows no user {excerpt(name)}. {advice}"]
    return []


def _known_users(state: PoolState) -> set[str]:
    return {*state.users, *state.members.users, *(c.owner for c in state.clusters.values())}


def _about_revoking_user(state: PoolState, name: str) -> list[str]:
    """Warns of an unknown name. It is revoked anyway, since the user may appear later."""
    members = state.members.users
    known = _known_users(state) - {user for user, one in members.items() if one.revoked}
    if name in known:
        return []
    doubt = f"{name} was revoked already" if name in members else f"the pool knows no user '{name}'"
    advice = did_you_mean(name, known, "See 'lull user list'.")
    return [f"{doubt}. {advice}"]


def _about_revoking_machine(members: Members, decided: list[Fact]) -> list[str]:
    ended = {fact.invitation for fact in decided if isinstance(fact, facts.InvitationEnded)}
    return [
        f"the invitation {name} ({one.terms}) has ended too, since that machine may have kept it. "
        "'lull machine add' makes another."
        for name, one in members.invitations.items()
        if one.machine is None and name in ended
    ]


def _about_groups(groups: Groups, submitted: facts.JobsSubmitted) -> Iterator[str]:
    listed, own = groups.settings.groups, groups.unix_groups(submitted.owner)
    for group in sorted(groups_charged(submitted.ads))[:_MOST]:
        is_own = group.removeprefix("group_") in map(str.lower, own)
        if not (is_own or any(f"{group}.".startswith(f"{name}.") for name in listed)):
            advice = did_you_mean(group, listed, "GROUP_NAMES lists the groups with a quota.")
            yield f"the accounting group {group} is not listed, and has no quota. {advice}"


def _about_charging(submitted: facts.JobsSubmitted) -> Iterator[str]:
    named = string_in(submitted.ads.cell("AcctGroupUser", 0))
    if named not in ("", submitted.owner) and not submitted.for_others:
        why = "Only an administrator's jobs are charged to their accounting_group_user."
        yield f"the jobs are charged to {submitted.owner}, and not to {excerpt(named)}. {why}"


def _about_limits(state: PoolState, ads: Table) -> Iterator[str]:
    """An expression with a misspelt name gives no string, and the job then takes no limit."""
    if not (state.machines and (text := ads.cell("ConcurrencyLimits", 0))):
        return
    unknown = names_in(parse(text)) - {name.lower() for name in (*ads.row(0), *_ALWAYS_KNOWN)}
    for machine in state.machines.values():
        if not (unknown := unknown - set(map(str.lower, machine.ad))):
            return
    yield (
        f"concurrency_limits_expr reads {excerpt(min(unknown))}, which neither the job nor any "
        "machine has. Where it gives no string, the job takes no limit."
    )


def _about_moving(state: PoolState, ads: Table) -> Iterator[str]:
    if ads.cell("WantCheckpoint", 0) != "true" or ads.has("SuccessCheckpointExitCode"):
        return
    if isolation.isolation_of(parse_attributes(ads.row(0))) != isolation.NONE:
        yield "jobs with a network, mounts, a group or a key of their own freeze and do not move."
    known = [machine.ad for machine in state.machines.values()]
    if known and all(ad.get("HasCheckpointing") != "true" for ad in known):
        why = string_in(known[0].get("CheckpointTrouble"))
        yield f"no machine can take checkpoints ({why}), so the jobs freeze and do not move."


def _about_attributes(state: PoolState, edited: facts.JobsEdited) -> Iterator[str]:
    ads = state.clusters[edited.cluster].ads
    known = {name.lower(): name for name in (*JOB_ATTRIBUTES, *ads.common, *ads.varying())}
    for name, text in islice(edited.attributes.items(), _MOST):
        if name.lower() not in known and (advice := did_you_mean(name, known.values())):
            yield f"{excerpt(name)} is a new attribute, which Lull does not read. {advice}"
        elif (attribute := known.get(name.lower(), "")) in CHECKED.values():
            for doubt in warnings_about(attribute, text, [*known.values(), *edited.attributes]):
                yield f"{attribute}: {doubt}"
