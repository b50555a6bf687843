"""The rules of a takeover, and a search of all the orders in which things can happen under them."""

from typing import NamedTuple

import pytest
from msgspec.structs import replace

from lull_services.storage.standby import rules
from lull_services.storage.standby.rules import Record, Seen, Standing

IN_SYNC = Record(5, "a", "b", "w", in_sync=True)
BEHIND = IN_SYNC.alone()
WELL = Seen(has_whole_log=True, witness_answers=True)


def standing(me, record):
    return Standing(me, Record(0, ""), is_complete=True).after(record)


def test_the_witness_lets_only_one_of_the_two_go_on():
    alone, taken_over = IN_SYNC.alone(), IN_SYNC.taken_over()
    assert rules.accepts(IN_SYNC, alone, "a") and rules.accepts(IN_SYNC, taken_over, "b")
    assert not rules.accepts(alone, taken_over, "b")
    assert not rules.accepts(taken_over, alone, "a")
    assert not rules.accepts(taken_over, alone.caught_up(), "a")


def test_nobody_speaks_for_another_machine():
    assert not rules.accepts(IN_SYNC, IN_SYNC.taken_over(), "w")
    assert not rules.accepts(IN_SYNC, IN_SYNC.alone(), "b")
    assert not rules.accepts(IN_SYNC, Record(6, "w", "a", "w"), "w")


def test_a_standby_takes_over_only_if_promoted_in_sync_and_whole():
    promoted, own = WELL._replace(is_promoted=True), standing("b", IN_SYNC)
    assert rules.proposal(own, promoted) == Record(6, "b", "a", "w")
    assert rules.proposal(own, WELL) is None
    assert rules.proposal(own, promoted._replace(has_whole_log=False)) is None
    assert rules.proposal(replace(own, is_complete=False), promoted) is None
    assert rules.proposal(standing("b", BEHIND), promoted) is None
    assert not rules.accepts(BEHIND, BEHIND.taken_over(), "b")


def test_an_isolated_server_closes_unless_it_was_alone_already():
    isolated = WELL._replace(isolated_s=rules.ISOLATION_S + 1)
    assert rules.role(standing("a", IN_SYNC), WELL) == "serve"
    assert rules.role(standing("a", IN_SYNC), isolated) == "wait"
    assert rules.role(standing("a", BEHIND), isolated) == "serve"
    assert rules.role(standing("a", IN_SYNC.taken_over()), WELL) == "follow"
    assert rules.role(standing("b", replace(BEHIND, standby="c")), WELL) == "wait"


def test_a_server_that_has_lost_facts_neither_serves_nor_bars_its_standby():
    damaged = WELL._replace(has_whole_log=False, standby_silent_s=60)
    assert rules.role(standing("a", IN_SYNC), damaged) == "wait"
    assert rules.proposal(standing("a", IN_SYNC), damaged) is None
    assert rules.proposal(standing("a", IN_SYNC), damaged._replace(has_whole_log=True)) == BEHIND


def test_the_waiting_begins_only_while_the_witness_could_end_it():
    near = WELL._replace(standby_is_near=True)
    assert rules.begins_to_wait(standing("a", BEHIND), near)
    assert not rules.begins_to_wait(standing("a", BEHIND), near._replace(witness_answers=False))


def test_a_new_witness_outranks_the_old_one():
    assert IN_SYNC.with_witness("x").version > IN_SYNC.taken_over().version
    assert not standing("a", IN_SYNC).after(IN_SYNC.with_witness("x")).waits


class World(NamedTuple):
    servers: frozenset[Standing]
    witness: Record
    proposals: frozenset[Record]  # which may arrive at any later time, twice, or never
    up_to_date: frozenset[str]  # the servers that have all that was acknowledged


def successors(world):
    """Clocks and Sentinel may say anything, and any answer may be lost."""
    for proposed in world.proposals:
        if rules.accepts(world.witness, proposed, proposed.active):
            yield world._replace(witness=proposed)
    for own in world.servers:
        (other,) = world.servers - {own}
        for heard in (world.witness, other.record):
            yield world._replace(servers=frozenset({own.after(heard), other}))
        is_followed = other.is_standby and other.record.active == own.me
        if rules.role(own, WELL) == "serve":
            if is_followed:  # a full copy, which erases what the other had
                copied = {other.me} if own.me in world.up_to_date else set()
                yield world._replace(up_to_date=world.up_to_date - {other.me} | copied)
            if not own.waits:  # an acknowledgement without the standby
                yield world._replace(up_to_date=world.up_to_date & {own.me})
        if rules.begins_to_wait(own, WELL._replace(standby_is_near=True)):
            yield world._replace(servers=frozenset({replace(own, waits=True), other}))
        for seen in (
            WELL._replace(is_promoted=True),
            WELL._replace(standby_silent_s=60),
            WELL._replace(standby_has_all=is_followed and other.me in world.up_to_date),
        ):
            if (proposed := rules.proposal(own, seen)) and proposed.version <= IN_SYNC.version + 4:
                yield world._replace(proposals=world.proposals | {proposed})


def loses_something():
    servers = frozenset(standing(me, IN_SYNC) for me in "ab")
    pending = [World(servers, IN_SYNC, frozenset(), frozenset("ab"))]
    found = set(pending)
    while pending:
        world = pending.pop()
        alone = [own for own in world.servers if own.is_active and not own.waits]
        if world.witness.active not in world.up_to_date or len(alone) > 1:
            return True
        pending += (new := set(successors(world)) - found)
        found |= new
    assert len(found) > 300
    return False


def test_in_no_order_of_events_is_an_acknowledgement_lost():
    assert not loses_something()


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("accepts", lambda held, proposed, sender: proposed.version >= held.version),
        (
            "proposal",
            lambda own, seen: (
                own.record.caught_up()
                if own.is_active
                else own.record.taken_over()
                if own.record.in_sync
                else None
            ),
        ),
    ],
    ids=["a witness without compare-and-set", "in sync without catching up"],
)
def test_the_search_finds_a_planted_fault(monkeypatch, name, fault):
    monkeypatch.setattr(rules, name, fault)
    assert loses_something()
