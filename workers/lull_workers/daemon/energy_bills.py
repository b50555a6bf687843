"""Adds energy to the attempts' reports. Meters are read only while there is an attempt.

Each supervisor keeps a copy of its job's bill, from which the next worker goes on.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from lull_events.model import requests
from lull_events.model.measures import Energy, Usage
from lull_events.model.requests import AttemptUpdate
from lull_formats.config import DesktopSettings
from lull_workers.base.clock import awake_ms
from lull_workers.base.gpu import GpuReading
from lull_workers.base.protocol import Assignment, DesiredState, Instruction, Key
from lull_workers.base.thresholds import QUIET_CPUS
from lull_workers.core.energy_prices import (
    WINDOW_MS,
    MeteredPrice,
    Price,
    charged,
    reported,
    stated_price,
    unpaid,
)
from lull_workers.core.gpu_energy import CardEnergy
from lull_workers.core.machine_state import MachineState
from lull_workers.daemon.rapl_watch import RaplWatch

_PATIENCE_MS = 6 * WINDOW_MS  # RAPL's first price takes two quiet windows


@dataclass
class _Account:
    assignment: Assignment
    paid: Energy | None = None  # until its supervisor has said what an earlier worker billed
    gpus_mj: float = 0  # not yet in `paid`
    has_started: bool = False
    running_since_ms: int | None = None


class EnergyBills:
    def __init__(self, state: MachineState, settings: Callable[[], DesktopSettings]) -> None:
        self._state, self._settings = state, settings
        self._cpus = os.cpu_count() or 1
        self._accounts: dict[Key, _Account] = {}
        self._rapl, self._metered = RaplWatch(), MeteredPrice()
        self._cards: dict[str, CardEnergy] = {}

    def begin(self, assignment: Assignment) -> None:
        self._accounts[assignment.key] = _Account(assignment)
        if not self._rapl.is_following:
            self.tick()

    def tick(self) -> None:
        if self._accounts and self._settings().uses_rapl:
            self._read_meter()
        else:
            self._rest()

    def rest_if_idle(self) -> None:
        """Call it once an ended job's successor has begun, so that a series is metered as one."""
        if not self._accounts and self._rapl.is_following:
            self._read_meter()
            self._rest()

    def gpus_read(self, readings: Iterable[GpuReading]) -> None:
        before, self._cards = self._cards, {}
        for reading in readings:
            if draw := reading.draw:
                card = self._cards[reading.uuid] = before.get(reading.uuid) or CardEnergy(draw)
                card.note(draw, reading.owner_uses_it)
        for account in self._accounts.values():
            if (since_ms := account.running_since_ms) is not None:
                account.gpus_mj += sum(card.read_mj(since_ms) for card in self._cards_of(account))

    def measured(self, key: Key, used: Usage) -> None:
        if account := self._accounts.get(key):
            self._settle(account, used, is_last=False)

    def with_bill(self, key: Key, instruction: Instruction) -> Instruction:
        account = self._accounts.get(key)
        if account and account.paid and isinstance(instruction, DesiredState):
            return replace(instruction, energy=account.paid)
        return instruction

    def billed(self, update: AttemptUpdate) -> AttemptUpdate:
        """Follows the attempt, and returns the update with its energy if it tells of usage."""
        if not (account := self._accounts.get(key := (update.job, update.attempt))):
            return update
        match update:
            case requests.Started() | requests.Resumed():
                account.has_started |= isinstance(update, requests.Started)
                account.running_since_ms = awake_ms() if account.has_started else None
            case requests.Paused():
                self._stop_gpus(account)
            case requests.Checkpointed(usage=used):
                return replace(update, usage=reported(used, self._saved(account, used)))
            case requests.Ended(usage=used):
                has_exited = isinstance(update.outcome, requests.Exited)
                if has_exited and not account.has_started:  # a short job's end tells of its start
                    account.running_since_ms = awake_ms() - used.wall_ms
                self._stop_gpus(account)
                if has_exited or used.wall_ms:  # a dead supervisor's time is unknown too
                    paid = self._settle(account, used, is_last=True)
                    update = replace(update, usage=reported(used, paid))
                del self._accounts[key]
        return update

    def _saved(self, account: _Account, used: Usage) -> Energy:
        """The energy of the work in a checkpoint."""
        so_far, cpus = used.energy or Energy(), account.assignment.cpus
        price = self._metered.price if self._rapl.is_following else None
        if not price and (price := self._stated()):  # so RAPL must not bill that time again
            account.paid = charged(account.paid or so_far, used, cpus, price)
        return charged(so_far, used, cpus, price)

    def _stated(self) -> Price | None:
        held = sum(account.assignment.cpus for account in self._accounts.values())
        return stated_price(self._settings().ad, self._cpus, held)

    def _read_meter(self) -> None:
        if interval := self._rapl.read():
            sample = self._state.sample
            is_quiet = sample.load - sample.jobs_load <= QUIET_CPUS
            self._metered.note(interval, is_quiet and not self._state.owner_is_present)

    def _rest(self) -> None:
        self._rapl.stop()
        self._metered.rest()

    def _settle(self, account: _Account, used: Usage, is_last: bool) -> Energy:
        paid = account.paid or used.energy or Energy()
        price = self._price(*unpaid(paid, used), is_last)
        paid = charged(paid, used, account.assignment.cpus, price)
        whole_mj, account.gpus_mj = divmod(account.gpus_mj, 1)
        paid = replace(paid, nvml_mj=paid.nvml_mj + int(whole_mj))
        account.paid = paid if any(paid.parts_mj) else None
        return paid

    def _price(self, wall_ms: int, cpu_ms: int, is_last: bool) -> Price | None:
        """RAPL's, or else the stated one. None while RAPL's may be about to come."""
        if self._rapl.is_following:
            price = self._metered_price(wall_ms, cpu_ms, is_last)
            if price or not (is_last or wall_ms >= _PATIENCE_MS):
                return price
        return self._stated()

    def _metered_price(self, wall_ms: int, cpu_ms: int, is_last: bool) -> Price | None:
        if is_last and not self._metered.price:
            self._read_meter()
            self._metered.guess_for(wall_ms)
        elif not self._metered.covers(cpu_ms):
            self._read_meter()
        return self._metered.take(cpu_ms) if self._rapl.is_following else None

    def _cards_of(self, account: _Account) -> list[CardEnergy]:
        uuids = (self._state.gpus.uuids.get(one, "") for one in account.assignment.gpus)
        return [self._cards[uuid] for uuid in uuids if uuid in self._cards]

    def _stop_gpus(self, account: _Account) -> None:
        since_ms, account.running_since_ms = account.running_since_ms, None
        if since_ms is not None:
            cards = self._cards_of(account)
            account.gpus_mj += sum(card.unread_mj(since_ms, awake_ms()) for card in cards)
