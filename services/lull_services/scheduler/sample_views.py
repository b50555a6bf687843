"""Desktops' samples as the views hold them: coarse for members, and exact for administrators."""

from msgspec.structs import replace

from lull_events.model import ads, coarse, facts
from lull_events.model.measures import Sample
from lull_events.model.records import PoolState
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part
from lull_services.state.apply import Step

Samples = dict[str, Sample]


class SampleViews(Part):
    def __init__(self, state: PoolState, matchmaker: Matchmaker) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._latest: Samples = {}
        self._changed_ms: dict[str, int] = {}  # the desktops whose entries are to be written

    def note(self, name: str, sample: Sample, now_ms: int) -> None:
        self._latest[name] = replace(sample, heard_ms=now_ms, availability=None, away_since_ms=None)
        self._changed_ms[name] = now_ms

    def follow(self, step: Step, now: Now) -> None:
        fact = step.logged.fact
        if isinstance(fact, facts.AboutMachine) and fact.machine in self._latest:
            self._changed_ms[fact.machine] = step.logged.at_ms
        elif isinstance(fact, facts.ClockSet):  # which has moved the owners' times
            self._changed_ms = dict.fromkeys(self._latest, step.logged.at_ms)

    def take(self) -> tuple[Samples, Samples]:
        """The entries to write: those that members read, and the exact ones."""
        changed, self._changed_ms = self._changed_ms, {}
        shown, exact = {}, {}
        for name, now_ms in changed.items():
            sample, desktop = self._latest[name], self._matchmaker.desktops.get(name)
            if desktop and desktop.record.is_shared:
                exact[name] = replace(sample, away_since_ms=desktop.record.away_since_ms)
                values = ads.free_slot(desktop.record, sample, 1, now_ms)
                machine = ads.with_values(desktop.ad, values)
                sample = ads.sample_for_members(machine, sample, now_ms // 1000)
                sample = coarse.usage(sample, self._state)
            shown[name] = sample
        return shown, exact
