"""The same jobs on Lull and on a real HTCondor: all that they find, and their whole ads.

The tables in docs/htcondor.md list the differences. Any other difference fails, and so does a
row of those tables that no longer names one.
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from lull_formats import classad
from tests import real_htcondor
from tests.system import job_lives

DESKTOPS = {"desk1": "NUM_CPUS = 4\nMEMORY = 1024"}
MANUAL = (Path(__file__).parents[2] / "docs/htcondor.md").read_text()
PROBES = {
    "in place": "",
    "transferred": "should_transfer_files = YES",
    "own variables": "environment = \"A='b c' OMP_NUM_THREADS=7 TMPDIR=/y TEMP=/t "
    '_CONDOR_SCRATCH_DIR=/z BATCH_SYSTEM=a _CONDOR_SLOT=b _CONDOR_JOB_AD=/q PATH=/bin:/usr/bin"',
}
# No two runs agree on these amounts, so only their being numbers is compared.
MEASURED = re.compile(
    r"(Cumulative|Last)?Remote(User|Sys|WallClock)(Cpu|Time)|C(umulativeSlot|ommitted(Slot)?)Time"
    r"|Activation\w*Duration|InitialWaitDuration|RemoteSlotID|CONDOR_STARTER_PID"
    r"|ResidentSetSize|MemoryUsage|ImageSize|Disk(Usage|Provisioned)|ExecutableSize"
)
# A first attempt has these from the desktop's next heartbeat on, which may come at any moment.
# Every later state compares them.
SAMPLED = ("MemoryUsage", "ResidentSetSize")


def documented(heading):
    """Each row's names, which may have wildcards."""
    section = MANUAL.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    return [re.findall(r"`([^`]+)`", cell) for cell in cells]


def observe(pool):
    ads = job_lives.ads_by_state(pool)
    for name in SAMPLED:
        ads["running"].pop(name, None)
    found = {name: job_lives.surroundings(pool, text) for name, text in PROBES.items()}
    ads |= {f"the ad file of a job {name}": job_ad for name, (_, job_ad, _) in found.items()}
    owner = classad.string_in(ads["idle"]["Owner"])

    def neutral(text):
        text = text.replace(str(pool.folder), "FOLDER")
        for variables, _, _ in found.values():
            text = text.replace(variables["_CONDOR_SCRATCH_DIR"], "SCRATCH")
        text = re.sub(r"slot\d+(@[\w.]+)?", "SLOT", text)
        return re.sub(rf"\b{owner}\b", "USER", text)

    def of_ad(ad):
        parsed = classad.parse_attributes(
            {name: ad[name] for name in ad if name in measured_in(ad)}
        )
        numbers = {name: classad.lookup(name, parsed) for name in measured_in(ad)}
        return {name: plain(name, numbers.get(name, neutral(text))) for name, text in ad.items()}

    def of_environment(variables):
        return {name: plain(name, neutral(value)) for name, value in variables.items()}

    return {
        "transfers": job_lives.transfers(pool),
        "ads": {state: of_ad(ad) for state, ad in ads.items()},
        "environments": {name: of_environment(one[0]) for name, one in found.items()},
        "machine ad": found["in place"][2],
    }


def measured_in(ad):
    return set(filter(MEASURED.fullmatch, ad))


def plain(name, value):
    if MEASURED.fullmatch(name):
        return "a number" if isinstance(value, int | float) or value.isdecimal() else value
    if value.isdecimal() and abs(int(value) - time.time()) < 3600:
        return "a moment"
    return sorted(value[2:-2].split("; ")) if value.startswith("[ ") else value


@pytest.fixture(scope="module")
def both(_running_site):
    with real_htcondor.started() as htcondor, ThreadPoolExecutor() as threads:
        return list(threads.map(observe, (_running_site, htcondor)))


@pytest.mark.timeout(600)  # the first run downloads HTCondor
@pytest.mark.parametrize(
    ("what", "heading"), [("environments", "A job's environment"), ("ads", "A job's ad")]
)
def test_every_difference_is_in_the_manual_with_its_reason(both, what, heading):
    ours, theirs = (seen[what] for seen in both)
    assert ours.keys() == theirs.keys()
    differences = {
        name: (state, ours[state].get(name), theirs[state].get(name))
        for state in ours
        for name in ours[state].keys() | theirs[state].keys()
        if ours[state].get(name) != theirs[state].get(name)
    }
    rows = documented(heading)

    def is_in(row, name):
        return any(fnmatchcase(name, pattern) for pattern in row)

    unlisted = {n: how for n, how in differences.items() if not any(is_in(r, n) for r in rows)}
    assert unlisted == {}, "\n".join(f"{n} {how}" for n, how in sorted(unlisted.items()))
    assert [row for row in rows if not any(is_in(row, name) for name in differences)] == []


def test_transfers_are_counted_and_logged_alike(both):
    ours, theirs = (seen["transfers"] for seen in both)
    figures = theirs["TransferInputStats"].items()
    received = sum(int(figure) for name, figure in figures if name.endswith("BytesLastRun"))
    assert received > 6000 and ours["BytesRecvd"] == f"{received}.0"
    with_its_own = theirs["BytesRecvd"].removesuffix(".0")
    logged = [line.replace(with_its_own, str(received)) for line in theirs["bytes"]]
    assert ours == theirs | {"BytesRecvd": f"{received}.0", "bytes": logged}


def test_the_machines_ad_file_describes_the_jobs_slot(both):
    ours, theirs = (seen["machine ad"] for seen in both)
    for name in ("Cpus", "Memory", "TotalMemory", "Arch", "OpSys", "State", "MyType"):
        assert (name, ours[name]) == (name, theirs[name])


def test_what_the_manual_says_of_the_exit_attributes_hides_no_other_difference(both):
    ours, theirs = (seen["ads"] for seen in both)
    ended = ("exited", "signalled", "transferred", "retried", "removed while held")
    for state in (f"history: {how}" for how in ended):
        for name in ("ExitCode", "ExitBySignal", "ExitSignal", "ExitReason"):
            assert (state, name, ours[state].get(name)) == (state, name, theirs[state].get(name))


def test_counts_and_reasons_agree_wherever_htcondor_has_them(both):
    ours, theirs = (seen["ads"] for seen in both)
    names = ("NumHolds", "NumShadowStarts", "JobRunCount", "HoldReasonCode", "HoldReasonSubCode")
    names += ("LastHoldReasonSubCode", "NumVacates", "NumVacatesByReason", "VacateReasonCode")
    for state in ours.keys() - {"removed"}:  # whose program is still being stopped
        for name in names:
            if (expected := theirs[state].get(name, "undefined")) != "undefined":
                assert (state, name, ours[state].get(name)) == (state, name, expected)
