#!/usr/bin/env python3
"""The steps of pi.dag. Each part sums a stretch of the series exactly, by binary splitting."""

import json
import sys
from functools import reduce
from math import isqrt
from pathlib import Path

DIGITS_PER_TERM = 14


def plan(digits, parts):
    terms = int(digits) // DIGITS_PER_TERM + 2
    cuts = [terms * part // int(parts) for part in range(int(parts) + 1)]
    lines = ["RETRY ALL_NODES 2"]
    for part in range(int(parts)):
        lines.insert(-1, f"JOB part{part} step.sub")
        lines.insert(-1, f'VARS part{part} arguments="part {part} {cuts[part]} {cuts[part + 1]}"')
    Path("parts.dag").write_text("\n".join(lines) + "\n")
    Path("plan.json").write_text(json.dumps([int(digits), int(parts)]))


def joined(left, right):
    return left[0] * right[0], left[1] * right[1], left[2] * right[1] + left[0] * right[2]


def stretch(first, stop):
    if stop - first > 1:
        middle = (first + stop) // 2
        return joined(stretch(first, middle), stretch(middle, stop))
    p = (6 * first - 5) * (2 * first - 1) * (1 - 6 * first) if first else 1
    q = first**3 * 640320**3 // 24 if first else 1
    return p, q, p * (13591409 + 545140134 * first)


def part(number, first, stop):
    Path(f"part{number}.json").write_text(json.dumps(stretch(int(first), int(stop))))


def merge():
    digits, parts = json.loads(Path("plan.json").read_text())
    _, q, t = reduce(joined, (json.loads(Path(f"part{n}.json").read_text()) for n in range(parts)))
    pi = 426880 * isqrt(10005 * 10 ** (2 * digits + 20)) * q // t
    Path("pi.txt").write_text(f"3.{str(pi)[1 : digits + 1]}\n")


def check(exit_code):
    """Six nines begin at the 762nd decimal."""
    sys.exit(exit_code != "0" or Path("pi.txt").read_text()[763:769] != "999999")


if __name__ == "__main__":
    sys.set_int_max_str_digits(0)
    {"plan": plan, "part": part, "merge": merge, "check": check}[sys.argv[1]](*sys.argv[2:])
