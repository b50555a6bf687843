"""The rules for joining and leaving a shared pool."""

from collections.abc import Iterator
from typing import assert_never

from msgspec.structs import replace

from lull_events.model import facts, requests
from lull_events.model.access import Principal
from lull_events.model.answers import InvitationRow, MachineRow, MemberReport, UserRow
from lull_events.model.facts import Fact
from lull_events.model.members import KNOWN_PROTOCOLS, Members, User
from lull_events.model.reason_codes import HELD_BY_USER
from lull_events.model.records import PoolState
from lull_formats.errors import did_you_mean
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules.checks import Refusal

MOST_MACHINES = 100_000


def decide(
    state: PoolState, sender: Principal, request: requests.MemberRequest, now_ms: int
) -> list[Fact]:
    members = state.members
    match request:
        case requests.AddUser(name, digest, admin):
            kept = members.users.get(name, User()).admin
            return [facts.UserAdded(name, kept if admin is None else admin, digest)]
        case requests.RevokeUser(name):
            if name == sender.name:
                raise Refusal("forbidden", "you cannot revoke yourself. Ask another administrator.")
            return [facts.UserRevoked(name), *_hold_jobs_of(state, name)]
        case requests.Invite(invitation, digest, valid_s, terms, machine):
            if invitation in members.invitations:
                raise Refusal("wrong_state", f"there is an invitation {invitation} already.")
            return [
                facts.MachinesInvited(invitation, digest, terms, now_ms + valid_s * 1000, machine)
            ]
        case requests.RevokeMachine(name):
            return _revoke(state, name, "it was revoked", barred=True)
        case requests.Retire():
            return _revoke(state, sender.name, "it has left the pool", barred=False)
        case requests.Join():
            return _join(state, sender.name, request, now_ms)
        case requests.Vouch():
            return _vouch(members, sender.name, request)
        case _:
            assert_never(request)


class InvitationExpiry(Part):
    def __init__(self, state: PoolState) -> None:
        self._state = state

    def tick(self, now: Now) -> list[Fact]:
        invitations = self._state.members.invitations.items()
        expired = (name for name, one in invitations if one.expires_ms <= now.wall_ms)
        return [facts.InvitationEnded(name, "it has expired") for name in expired]


def unknown_protocol(protocol: object) -> str | None:
    if protocol in KNOWN_PROTOCOLS:
        return None
    known = ", ".join(map(str, KNOWN_PROTOCOLS))
    return (
        f"the worker speaks protocol {protocol}, and this server only {known}. "
        "Upgrade the server first, and then the desktops."
    )


def _hold_jobs_of(state: PoolState, user: str) -> Iterator[Fact]:
    for cluster in sorted(c.id for c in state.clusters.values() if c.owner == user):
        if procs := state.procs_where(cluster, lambda job: job.fate == "queued"):
            yield facts.JobsHeld(cluster, procs, "its user was revoked", HELD_BY_USER)


def _revoke(state: PoolState, name: str, reason: str, barred: bool) -> list[Fact]:
    """Revokes a machine. Its jobs start elsewhere once their lease has run out."""
    members = state.members
    decided: list[Fact] = [
        facts.InvitationEnded(invitation, reason)
        for invitation, one in members.invitations.items()
        if name in (invitation, one.machine)
    ]
    if name in members.machines:
        decided += invitations_open_to(members, name) if barred else []
        decided.append(facts.MachineRevoked(name, reason, barred))
        if name in state.machines:
            decided.append(facts.MachineGone(name, reason, forgotten=True))
    if not decided:
        advice = did_you_mean(name, members.machines, "See 'lull machine list'.")
        raise Refusal("not_found", f"there is no machine or invitation '{name}'. {advice}")
    return decided


def invitations_open_to(members: Members, machine: str) -> list[Fact]:
    """Ends the reusable invitations that the machine could use to rejoin under a new name."""
    is_guest = members.machines[machine].terms.guest
    return [
        facts.InvitationEnded(invitation, f"{machine} may have kept it")
        for invitation, one in members.invitations.items()
        if one.machine is None and one.terms.guest == is_guest and invitation != machine
    ]


def _join(state: PoolState, invitation: str, request: requests.Join, now_ms: int) -> list[Fact]:
    members = state.members
    invited, name = members.invitations.get(invitation), request.machine
    if invited is None or invited.expires_ms <= now_ms:
        raise Refusal("forbidden", "this token has expired, or was revoked. Ask for a new one.")
    if complaint := unknown_protocol(request.protocol):
        raise Refusal("invalid", complaint)
    if invited.machine not in (None, name):
        raise Refusal("forbidden", f"this token is for the machine {invited.machine} alone.")
    terms = replace(invited.terms, submit_only=invited.terms.submit_only or request.submit_only)
    used_up: list[Fact] = (
        [facts.InvitationEnded(invitation, "it was used")] if invited.machine else []
    )
    known = members.machines.get(name)
    if known and known.digest == request.digest:
        if known.terms == terms:
            return used_up
        raise Refusal(  # new terms need a new secret, which ends the old one's rights
            "wrong_state",
            f"{name} has joined as '{known.terms}', and stays so. To make it '{terms}', join "
            f"with a token from 'lull machine add {name}', or run 'lull leave' first.",
        )
    if name.lower() in invited.barred:
        advice = f"Ask for a new one ('lull machine add {name}')."
        raise Refusal("forbidden", f"{name} was revoked after this token was made. {advice}")
    if invited.machine is None and name.lower() in map(str.lower, members.machines):
        advice = f"Choose another with --name, or have 'lull machine revoke {name}' run first."
        raise Refusal("wrong_state", f"a machine called {name} has joined already. {advice}")
    if len(members.machines) >= MOST_MACHINES:
        raise Refusal("invalid", f"a pool may have at most {MOST_MACHINES:,} machines.")
    joined: list[Fact] = [facts.MachineJoined(name, request.digest, terms), *used_up]
    if known and terms.guest and not known.terms.guest:
        joined += invitations_open_to(members, name)
    if known and name in state.machines:  # its ad was made on the old terms
        joined.append(facts.MachineGone(name, "it has joined again"))
    return joined


def _vouch(members: Members, machine: str, request: requests.Vouch) -> list[Fact]:
    enrolled, user = members.machines.get(machine), members.users.get(request.user, User())
    if enrolled is None or enrolled.terms.guest:
        advice = "Ask for a token ('lull user add'), and give it to 'lull login'."
        raise Refusal("forbidden", f"{machine} is not a managed machine. {advice}")
    if user.revoked:
        raise Refusal("forbidden", f"the user {request.user} was revoked. Ask the administrator.")
    if (user.vouched.get(machine), user.uids.get(machine)) == (request.digest, request.uid):
        return []
    return [facts.UserVouchedFor(request.user, machine, request.digest, request.uid)]


def report(members: Members) -> MemberReport:
    return MemberReport(
        [
            UserRow(name, user.admin, user.revoked, user.login is not None, user.uids)
            for name, user in sorted(members.users.items())
        ],
        [MachineRow(name, one.terms) for name, one in sorted(members.machines.items())],
        [
            InvitationRow(name, one.machine, one.terms, one.expires_ms)
            for name, one in members.invitations.items()
        ],
    )
