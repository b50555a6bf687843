"""Labels for a graph's boxes: short enough to fit, and each unlike the others."""

import unicodedata
from collections import Counter

MOST_COLUMNS = 30
_RANGE = " … "


def columns(text: str) -> int:
    """Its width in a font of fixed width."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def labels_of(groups: list[tuple[str, str]]) -> list[str]:
    """A label for each box, from the names of its first and last node."""
    alone = _shortened([first for first, last in groups if first == last], MOST_COLUMNS)
    ranges = [group for group in groups if group[0] != group[1]]
    ends = _shortened([name for pair in ranges for name in pair], (MOST_COLUMNS - len(_RANGE)) // 2)
    labels = []
    for first, last in groups:
        if first == last:
            labels.append(alone[first])
        elif columns(whole := first + _RANGE + last) <= MOST_COLUMNS:
            labels.append(whole)
        else:
            labels.append(ends[first] + _RANGE + ends[last])
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else f"{_start(label, MOST_COLUMNS - 6)} #{number}"
        for number, label in enumerate(labels, 1)
    ]


def _shortened(names: list[str], most: int) -> dict[str, str]:
    """Leaves out a name's middle. Where that makes names alike, keeps the place where they part."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(_without_middle(name, most), []).append(name)
    short = {}
    for label, group in alike.items():
        pairs = enumerate(zip(min(group), max(group), strict=False))
        parting = next((place for place, (a, b) in pairs if a != b), len(min(group)))
        shared = max(parting - most // 5, 0)
        for name in group:
            if len(group) == 1:
                short[name] = label
            else:
                short[name] = f"{'…' * bool(shared)}{_start(name[shared:], most - 2)}…"
    return short


def _without_middle(name: str, most: int) -> str:
    if columns(name) <= most:
        return name
    return f"{_start(name, (most - 1) // 2)}…{_start(name[::-1], most // 2)[::-1]}"


def _start(text: str, most: int) -> str:
    text = text[:most]
    while columns(text) > most:
        text = text[:-1]
    return text
