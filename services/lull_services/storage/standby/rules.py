"""Who may serve a pool that has a standby.

Sentinel decides by a majority that the active server is gone, and promotes the standby's Redis. It
knows nothing of what was acknowledged, and would as soon promote a standby that is a day behind. So
its word is needed for a takeover, but is not enough. The witness keeps one record, and changes it
only by compare-and-set. Nothing that was acknowledged is lost, because:

1. The active server waits for the standby before each acknowledgement, from before it proposes
   `in_sync` until it holds a later record without it.
2. It proposes `in_sync` only once the standby has everything from before the waiting began.
3. From a record with `in_sync`, the witness accepts one successor: the active server goes on alone,
   or the standby takes over. A standby that has taken over confirms no write, so the old server
   can acknowledge nothing more, whatever it believes.
4. A Redis is made to copy only the server that its own record names, and never by Sentinel.

No rule depends on a clock. The times below decide only how soon things happen.
"""

from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

STANDBY_SILENCE_S = 3.0  # then the active server asks to go on alone
ISOLATION_S = 5.0  # then it sends its clients away, who may find a server that can answer

# Only `serve` lets clients in. `follow` copies the active server, and `wait` touches nothing.
Role = Literal["serve", "follow", "wait"]


class Record(Struct, frozen=True):
    """The machines, by host name. Of two records, the one with the higher version holds."""

    version: int
    active: str
    standby: str = ""
    witness: str = ""
    in_sync: bool = False  # the standby has all that was acknowledged, and may take over

    @property
    def servers(self) -> tuple[str, ...]:
        return (self.active, self.standby) if self.standby else ()

    def alone(self) -> "Record":
        return replace(self, version=self.version + 1, in_sync=False)

    def caught_up(self) -> "Record":
        return replace(self, version=self.version + 1, in_sync=True)

    def taken_over(self) -> "Record":
        return replace(self.alone(), active=self.standby, standby=self.active)

    def with_witness(self, witness: str) -> "Record":
        """Skips a version, to outrank whatever the old witness may have accepted meanwhile."""
        return replace(self, version=self.version + 2, witness=witness, in_sync=False)


class Standing(Struct, frozen=True):
    """What one machine remembers. It is stored before it is acted on."""

    me: str
    record: Record
    waits: bool = False  # for the standby, before each acknowledgement
    is_complete: bool = False  # this folder has once held the whole pool

    @property
    def is_active(self) -> bool:
        return self.record.active == self.me

    @property
    def is_standby(self) -> bool:
        return self.record.standby == self.me

    def after(self, heard: Record) -> "Standing":
        """The standing after hearing of that record."""
        if heard.version <= self.record.version:
            return self
        return replace(self, record=heard, waits=heard.in_sync and heard.active == self.me)


class Seen(NamedTuple):
    """What a server observes now."""

    has_whole_log: bool  # its Redis answers, and has every fact that its folder has seen
    is_promoted: bool = False  # by Sentinel
    witness_answers: bool = False
    isolated_s: float = 0.0  # since either of the others confirmed its record
    standby_silent_s: float = 0.0  # since the standby confirmed a write and could take files
    standby_is_near: bool = False  # it has all but the latest files
    standby_has_all: bool = False  # that was there when the waiting began


def accepts(held: Record, proposed: Record, sender: str) -> bool:
    """Whether a machine that holds one record takes the other from that sender."""
    if sender != proposed.active:
        return False
    if sender == held.active:
        return proposed.version > held.version
    return held.in_sync and proposed == held.taken_over()


def role(own: Standing, seen: Seen) -> Role:
    if own.is_standby:
        return "follow"
    # A server that does not wait knows that it is active: no record lets the standby take over.
    may_be_replaced = own.waits and seen.isolated_s > ISOLATION_S
    is_fit = own.is_complete and seen.has_whole_log
    return "serve" if own.is_active and is_fit and not may_be_replaced else "wait"


def begins_to_wait(own: Standing, seen: Seen) -> bool:
    """Not without the witness, since only a new record ends the waiting."""
    is_ready = seen.standby_is_near and not seen.standby_silent_s and seen.witness_answers
    return role(own, seen) == "serve" and not own.waits and is_ready


def proposal(own: Standing, seen: Seen) -> Record | None:
    """The record to ask of the witness, if any."""
    record = own.record
    if own.is_standby:
        is_fit = record.in_sync and own.is_complete and seen.has_whole_log
        return record.taken_over() if seen.is_promoted and is_fit else None
    if role(own, seen) != "serve" or not own.waits:
        return None  # a server that is broken itself must not bar its standby
    if seen.standby_silent_s > STANDBY_SILENCE_S:
        return record.alone()
    has_caught_up = seen.standby_has_all and not seen.standby_silent_s
    return record.caught_up() if has_caught_up and not record.in_sync else None
