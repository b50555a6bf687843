"""Known totals: the quirks, and public samples from real servers where they are at hand."""

import gzip
import json
from pathlib import Path

import pytest

from lull_formats.pbs import files
from lull_formats.pbs.usage import totals
from tests.recordings import recorded

REAL = Path(__file__).parents[4] / "shared" / "oracles" / "pbs" / "real"


def figures(path, by=("user", "group")):
    warnings = []
    runs = files.read([str(path)], lambda *warning: warnings.append(warning))
    keys = ("jobs", "wall_s", "cpu_s", "wall_x_cpus_s")
    rows = totals(runs, by).items()
    return {"/".join(names): {k: getattr(t, k) for k in keys} for names, t in rows}, bool(warnings)


@pytest.mark.parametrize("quirk", recorded("pbs/quirks.jsonl"), ids=lambda quirk: quirk["id"])
def test_a_quirk_plain_and_compressed(quirk, tmp_path):
    data = quirk["text"].encode("utf-8", "surrogateescape")
    for stored in (data, gzip.compress(data)):
        (tmp_path / "day").write_bytes(stored)
        assert figures(tmp_path / "day") == (quirk["expect"], quirk["warns"]), quirk["why"]


@pytest.mark.skipif(not REAL.is_dir(), reason="other projects' samples are not in this repository")
@pytest.mark.parametrize("name", ["qhist-pbspro.log", "xdmod-mixed.log", "apel-torque.log"])
def test_a_sample_from_real_servers(name):
    expected = json.loads((REAL / "expected.json").read_text())[name]
    assert figures(REAL / name) == (expected["users"], expected["warns"])
    assert figures(REAL / name, ["group"])[0] == expected["groups"]
