import json
import re
from difflib import get_close_matches
from pathlib import Path

import pytest

from lull_formats.errors import InputError
from lull_formats.submit.extras import KNOWN_COMMANDS
from tests.formats.submit.recorded_submits import differences, replay
from tests.recordings import recorded

CASES = {case["id"]: case for case in recorded("submit/cases.jsonl")}
# These quote somebody's page, so they are not in the repository.
WIKI = Path(__file__).parents[4] / "shared/oracles/submit/cases.jsonl"
if WIKI.exists():
    CASES |= {
        case["id"]: case
        for case in map(json.loads, WIKI.read_text("utf-8").splitlines())
        if case["topic"] == "wiki"
    }

# Each of these is marked as a quirk. A difference is our value, then HTCondor's.
DIFFERS = {
    "queue-zero": {"count": (0, 1)},  # none means none
    "queue-from-empty-field": {"Args": ('"[4] [5] [6]"', '"[4] [5] [,6]"')},  # a comma separates
    "queue-from-file-blanks-comments": {"count": (2, 4)},  # blank lines and comments are no items
    "queue-from-inline-comments": {"count": (2, 3)},
}
# HTCondor refuses these. Lull takes them, with that warning.
FORGIVEN = {
    "syntax-bom-before-command": None,  # editors add the mark unasked
    "syntax-bom-before-comment": None,
    "resources-memory-gib": "2GiB is taken as 2GB",
    "mistakes-comment-after-number": "taken as a comment",
    "meta-universe-standard": "",  # old files are full of it
}
STRICTER = {"resources-memory-word"}  # in HTCondor the job would wait for ever
NOT_HONOURED = {
    "policy-kill-signal": "want_graceful_removal",
}


def overruled(case):
    """What Lull's refusal says, if it refuses on purpose a file that HTCondor takes."""
    if unused := re.search(r"the line '(\w+) = .* was unused", case.get("warning", "")):
        close = get_close_matches(unused[1].lower(), KNOWN_COMMANDS, n=1, cutoff=0.8)
        return f"Did you mean {close[0]}?" if close else None
    return None


# Each gives the jobs of its repaired twin.
RUN_TOGETHER = {
    "wiki-job-file-local-paths": ("wiki-job-file-repaired", "line 9: 'queue'"),
    "wiki-requirements-as-printed-in-job": ("wiki-requirements-repaired", "line 10: 'rank = "),
    "own-run-together": ("args-old-plain", "line 3: 'queue'"),
}
# Made here from a recorded one, so that there is a case without the wiki's too.
CASES["own-run-together"] = {
    "submit": CASES["args-old-plain"]["submit"].replace("queue", "universe = vanilla queue"),
    "args": [],
    "files": {},
}
WITHOUT_A_PROGRAM = ("mistakes-no-executable", "wiki-requirements-as-printed")
ACCEPTED = {name for name, case in CASES.items() if "jobs" in case}
OVERRULED = {name: said for name in ACCEPTED if (said := overruled(CASES[name]))}


@pytest.mark.parametrize("name", sorted(OVERRULED))
def test_a_near_miss_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=rf"job.sub, line \d+: .*{re.escape(OVERRULED[name])}"):
        replay(CASES[name], tmp_path)


@pytest.mark.parametrize("name", sorted(ACCEPTED - STRICTER - OVERRULED.keys()))
def test_the_jobs_are_htcondors(name, tmp_path):
    submission = replay(CASES[name], tmp_path)
    assert differences(CASES[name], submission, tmp_path) == DIFFERS.get(name, {})


@pytest.mark.parametrize(
    "name", sorted((CASES.keys() - ACCEPTED - FORGIVEN.keys() - RUN_TOGETHER.keys()) | STRICTER)
)
def test_a_refusal_has_a_place_and_a_suggestion(name, tmp_path):
    with pytest.raises(InputError) as refusal:
        replay(CASES[name], tmp_path)
    assert refusal.value.origin.file in ("job.sub", *CASES[name]["files"])
    assert refusal.value.origin.line > 0 or name in WITHOUT_A_PROGRAM
    assert refusal.value.suggestion


@pytest.mark.parametrize("name", NOT_HONOURED)
def test_a_command_that_is_not_honoured_gets_a_warning(name, tmp_path):
    warnings = replay(CASES[name], tmp_path).warnings
    assert all(warning.startswith("job.sub, line ") for warning in warnings)
    for command in NOT_HONOURED[name].split():
        assert any(
            f": {command} is recorded, but Lull does not" in warning for warning in warnings
        ), command


@pytest.mark.parametrize("name", sorted(RUN_TOGETHER.keys() & CASES.keys()))
def test_lines_that_ran_together(name, tmp_path):
    repaired, warning = RUN_TOGETHER[name]
    submission = replay(CASES[name], tmp_path)
    assert differences(CASES[repaired], submission, tmp_path) == {}
    assert warning in submission.warnings[0]


@pytest.mark.parametrize("name", FORGIVEN)
def test_mistakes_that_are_tolerated(name, tmp_path):
    submission = replay(CASES[name], tmp_path)
    assert submission.ads.count == 1
    assert [FORGIVEN[name] in warning for warning in submission.warnings] == [True] * bool(
        FORGIVEN[name]
    )
