"""Answers recorded from the real HTCondor. Each folder under data/ has a README."""

import json
from pathlib import Path

DATA = Path(__file__).parent / "data"


def recorded(name):
    return [json.loads(line) for line in (DATA / name).read_text("utf-8").splitlines()]
