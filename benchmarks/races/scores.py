"""The figures of each round, and how they are judged."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from harness import spread

LULL, STOCK, TUNED = "Lull", "HTCondor, stock", "HTCondor, tuned"


@dataclass
class Score:
    """Lull's figure over its rival's is held to `target`, round by round."""

    title: str
    target: float
    higher_wins: bool = False
    rival: str = ""  # by default, the better HTCondor
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, who: str, figure: float) -> None:
        self.figures[who].append(figure)

    def report(self) -> bool:
        rivals = [who for who in (STOCK, TUNED) if who in self.figures]
        better = max if self.higher_wins else min
        rival = self.rival or better(rivals, key=lambda who: median(self.figures[who]))
        judged = self._ratios(rival)
        met = median(judged) >= self.target if self.higher_wins else median(judged) <= self.target
        print(f"\n{self.title}")
        for who, figures in self.figures.items():
            ratio = "" if who == LULL else f"Lull / this: {spread(self._ratios(who), 2)}"
            print(f"  {who:<20} {spread(figures, 1):<32} {ratio}".rstrip())
        bound = f"at {'least' if self.higher_wins else 'most'} {self.target:.3g}"
        return verdict(met, f"{bound} times {rival}")

    def _ratios(self, peer: str) -> list[float]:
        pairs = zip(self.figures[LULL], self.figures[peer], strict=True)
        return [ours / theirs for ours, theirs in pairs]


def report_sizes(full: Score, tenth: Score) -> bool:
    """The target is for the full size. The tenth shows how the cost grows."""
    tenth.report()
    met = full.report()
    growth = median(full.figures[LULL]) / median(tenth.figures[LULL])
    if full.higher_wins:  # a rate
        growth = 10 / growth
    return (
        verdict(growth <= 10, f"ten times the work costs Lull {growth:.1f} times as much") and met
    )


def verdict(met: bool, claim: str) -> bool:
    print(f"  {'met' if met else 'MISSED'}: {claim}", flush=True)
    return met
