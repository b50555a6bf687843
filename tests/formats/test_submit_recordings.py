import json
from pathlib import Path

import pytest

from lull_formats.errors import InputError
from tests.formats.recorded_submits import ENVIRON, differences, replay
from tests.recordings import recorded

CASES = {case["id"]: case for case in recorded("submit/cases.jsonl")}
# These quote somebody's page, so they are not in the repository.
WIKI = Path(__file__).parents[3] / "shared/oracles/submit/cases.jsonl"
if WIKI.exists():
    CASES |= {
        case["id"]: case
        for case in map(json.loads, WIKI.read_text("utf-8").splitlines())
        if case["topic"] == "wiki" and case["id"].endswith("repaired")
    }

# Each difference is our value, then HTCondor's.
DIFFERS = {
    # The environment is kept beside the ad, and needs no delimiter.
    "env-env-alias": {"EnvDelim": (None, '";"')},
    # The scheduler adds the reason when it holds the job.
    "policy-hold": {
        "HoldReason": (None, '"submitted on hold at user\'s request"'),
        "HoldReasonCode": (None, "15"),
    },
    # HTCondor loses a variable whose value has a semicolon.
    "getenv-environment-wins": {
        "env": (
            ENVIRON | {"PROJECT": "other", "NEW": "1"},
            {"DATA_DIR": "/data/set 1", "NEW": "1", "PATH": "/usr/bin:/bin", "PROJECT": "other"},
        )
    },
    "queue-zero": {"count": (0, 1)},  # none means none
    "queue-from-empty-field": {"Args": ('"[4] [5] [6]"', '"[4] [5] [,6]"')},  # a comma separates
    "queue-from-file-blanks-comments": {"count": (2, 4)},  # blank lines and comments are no items
    "queue-from-inline-comments": {"count": (2, 3)},
}
# HTCondor refuses these. Lull takes them, with that warning.
FORGIVEN = {
    "syntax-bom-before-command": None,  # editors add the mark unasked
    "syntax-bom-before-comment": None,
    "resources-memory-gib": None,  # 2GiB can only mean one thing
    "meta-universe-standard": "runs as a vanilla one",  # old files are full of it
    "mistakes-misspelt-command": "Did you mean request_memory?",
    "transfer-none-with-inputs": "transfer_input_files",  # not honoured, so there is no conflict
}
STRICTER = {"resources-memory-word"}  # in HTCondor the job would wait for ever
NOT_HONOURED = {
    "resources-custom": "request_licenses concurrency_limits",
    "policy-max-retries": "max_retries",
    "policy-retry-until-expression": "retry_until",
    "policy-success-exit-code": "max_retries success_exit_code",
    "policy-periodic-hold": "periodic_hold periodic_hold_reason periodic_hold_subcode",
    "policy-on-exit-remove": "on_exit_remove",
    "policy-on-exit-hold": "on_exit_hold on_exit_hold_reason",
    "policy-retries-with-on-exit-remove": "max_retries on_exit_remove",
    "policy-kill-signal": "want_graceful_removal",
    "policy-durations": "allowed_execute_duration allowed_job_duration",
    "policy-deferral": "cron_minute cron_hour on_exit_remove",
    "meta-accounting-group": "accounting_group accounting_group_user",
    "transfer-inputs-outputs": "transfer_input_files transfer_output_files",
    "transfer-remaps": "transfer_output_files transfer_output_remaps",
    "transfer-stream-preserve": "transfer_input_files preserve_relative_paths",
    "mistakes-transfer-input-absent": "transfer_input_files",
}
ACCEPTED = {name for name, case in CASES.items() if "jobs" in case}


@pytest.mark.parametrize("name", sorted(ACCEPTED - STRICTER - NOT_HONOURED.keys()))
def test_the_jobs_are_htcondors(name, tmp_path):
    submission = replay(CASES[name], tmp_path)
    assert differences(CASES[name], submission, tmp_path) == DIFFERS.get(name, {})


@pytest.mark.parametrize("name", sorted((CASES.keys() - ACCEPTED - FORGIVEN.keys()) | STRICTER))
def test_a_refusal_has_a_place_and_a_suggestion(name, tmp_path):
    with pytest.raises(InputError) as refusal:
        replay(CASES[name], tmp_path)
    assert refusal.value.origin.file in ("job.sub", *CASES[name]["files"])
    assert refusal.value.origin.line > 0 or name == "mistakes-no-executable"
    assert refusal.value.suggestion


@pytest.mark.parametrize("name", NOT_HONOURED)
def test_a_command_that_is_not_honoured_gets_a_warning(name, tmp_path):
    warnings = replay(CASES[name], tmp_path).warnings
    assert all(warning.startswith("job.sub, line ") for warning in warnings)
    for command in NOT_HONOURED[name].split():
        assert any(f"the line '{command} = " in warning for warning in warnings), command


@pytest.mark.parametrize("name", FORGIVEN)
def test_what_is_forgiven(name, tmp_path):
    submission = replay(CASES[name], tmp_path)
    assert submission.ads.count == 1
    assert [FORGIVEN[name] in warning for warning in submission.warnings] == [True] * bool(
        FORGIVEN[name]
    )
