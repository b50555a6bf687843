"""The accounting commands on a real pool."""

import csv
import io
import json
from datetime import datetime
from zoneinfo import ZoneInfo

from tests.waiting import wait_until


def test_every_report_on_the_pool_agrees_with_its_pbs_files(site, monkeypatch):
    site.up("TIME_ZONE = Pacific/Kiritimati\nPBS_ACCT_DIR = pbs", desk="NUM_CPUS = 4")
    pool = site.connect(monkeypatch)
    assert site.run("lull", "acct").stdout == "No jobs to report.\n"
    days = {f"{datetime.now(ZoneInfo('Pacific/Kiritimati')):%Y-%m-%d}"}
    sleeper = {"executable": "/bin/sleep", "arguments": 1, "request_cpus": 2}
    for more in ({"accounting_group": "Physics", "batch_name": "=1+1"}, {"arguments": "x"}):
        pool.submit(sleeper | more).wait(60)
    days.add(f"{datetime.now(ZoneInfo('Pacific/Kiritimati')):%Y-%m-%d}")

    totals = site.json("acct")
    [physics] = [row for row in totals if row["group"] == "physics"]
    assert physics["wall_x_cpus_s"] == 2 * physics["wall_s"] >= 2
    assert sorted((row["jobs"], row["failed"]) for row in totals) == [(1, 0), (1, 1)]
    listed = site.run("lull", "acct", "--jobs", "--csv", "--group", "Physics").stdout
    [row] = csv.DictReader(io.StringIO(listed))
    assert (row["job"], row["proc"], row["name"], row["machine"]) == ("1.0", "0", "'=1+1", "desk")
    assert row["day"] in days
    assert site.json("acct", "--period", "2001") == []
    assert "billed no job in 200101" in site.run("mk_pacct", "200101").stderr
    too_many = (f"--user=u{number}" for number in range(201))
    assert site.run("lull", "acct", "--csv", *too_many, status=1).stdout == ""

    def from_files():
        with site.start("lull", "acct", "--json", "pbs") as command:
            return json.loads(command.communicate(timeout=60)[0] or "[]")

    wait_until(lambda: from_files() == totals)
    for command in (["pacct", "-c", "-s"], ["pbs_accounting"]):
        assert site.run(*command).stdout == site.run(*command, "pbs").stdout
    assert "physics" in site.run("mk_pbs_acct", row["day"][:7].replace("-", "")).stdout

    attempts = site.json("acct", "--jobs")
    site.run("lull", "replay")
    assert site.json("acct", "--jobs") == attempts
    assert from_files() == totals
