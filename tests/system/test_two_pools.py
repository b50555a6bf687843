"""Pools side by side in one home."""

import pytest

import lull
from tests.programs import require_redis


@pytest.fixture
def up(site):
    require_redis()
    config = site.write("quiet.conf", f"OWNER_SOURCES = terminal:{site.folder}/no-terminal\n")
    started = []

    def start(name, desktop):
        started.append(name)
        site.run("lull", "up", "-d", "--pool", name, "--config", config, "--desktop", desktop)

    yield start
    for name in started:
        site.run("lull", "down", "--pool", name)


def test_two_pools_are_chosen_by_name_and_share_nothing(site, up, monkeypatch):
    up("cluster", "node")
    assert site.json("info")["pool"] == "cluster"  # the only one needs no name
    up("local", "desk")
    where = "echo $LULL_MACHINE"
    assert site.run("condor_run", where).stdout == "desk\n"
    assert site.run("condor_run", "-pool", "cluster", where).stdout == "node\n"
    site.connect(monkeypatch)
    assert lull.connect("cluster").submit({"executable": "/bin/true", "hold": True}).id == 2
    assert site.run("condor_q", "-af", "ClusterId").stdout == ""
    assert site.run("env", "LULL_POOL=cluster", "condor_q", "-af", "ClusterId").stdout == "2\n"
    assert "Did you mean" in site.run("lull", "down", "--pool", "clustre", status=1).stderr
    assert "node" in site.run("condor_reconfig", "-pool", "cluster", "-all").stdout
    paused = site.run("lull", "owner", "pause").stdout
    assert "desk@local is" in paused and "node@cluster is" in paused  # they are on one machine
    resumed = site.run("lull", "owner", "resume", "--desktop", "node@cluster").stdout
    assert resumed == "node@cluster follows its policy again.\n"
    wrong = site.run("lull", "owner", "resume", "--desktop", "node@local", status=1).stderr
    assert "has no desktop 'node@local'" in wrong
    runs = [(one["machine"], one["pool"]) for one in site.json("owner", "history")]
    assert sorted(runs) == [("desk", "local"), ("node", "cluster")]

    site.run("lull", "down")
    assert site.json("pools") == [
        {"name": "cluster", "default": False, "state": "up", "machines": 1, "jobs": 1},
        {"name": "local", "default": True, "state": "down", "machines": None, "jobs": None},
    ]
    site.run("lull", "down", "--pool", "cluster")
    refused = site.run("condor_q", "-pool", "cluster", status=1).stderr
    assert "'lull up --detach --pool cluster'" in refused


def test_among_several_pools_none_is_guessed(site):
    for name in ("one", "two"):
        site.write(f"../home/pools/{name}.token", "")
    for command in (["condor_q"], ["lull", "down"]):
        assert "several pools are known: one, two" in site.run(*command, status=1).stderr
    for token in site.home.glob("pools/*"):
        token.unlink()
    assert "cannot be a name" in site.run("lull", "up", "--pool", "../x", status=1).stderr
