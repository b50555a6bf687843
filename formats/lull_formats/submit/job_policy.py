"""The commands that say when a job may start, and is run again, held, released or removed."""

from lull_formats import classad
from lull_formats.submit import values
from lull_formats.submit.commands import Commands, Rule, plain

_DEFAULT_RETRIES = "2"


def _alternative(text: str) -> str:
    """An expression as it can stand after a ||."""
    written = values.expression(text)
    # Only ?: binds more loosely than ||.
    return f"({written})" if "?" in written.replace("=?=", "") else written


def _futile(text: str) -> str:
    """`retry_until` is an exit code or a condition."""
    expr = classad.parse_checked(text)
    code = None if classad.names_in(expr) else classad.evaluate(expr, {})
    return f"ExitCode =?= {code}" if type(code) is int else _alternative(text)


def _at_exit(job: Commands) -> dict[str, str]:
    retries = job.get("max_retries", values.count, "")
    success = job.get("success_exit_code", values.whole_number, "")
    until = job.get("retry_until", _futile, "")
    hold = job.get("on_exit_hold", values.expression, "")
    if retries or success or until:
        enough = [
            "NumJobCompletions > JobMaxRetries",
            f"ExitCode =?= {'JobSuccessExitCode' if success else 0}",
            until,
            job.get("on_exit_remove", _alternative, ""),
        ]
        retries, hold = retries or _DEFAULT_RETRIES, hold or "false"
        remove = " || ".join(filter(None, enough))
    else:
        remove = job.get("on_exit_remove", values.expression, "")
    ad = {
        "JobMaxRetries": retries,
        "JobSuccessExitCode": success,
        "OnExitHold": hold,
        "OnExitRemove": remove,
    }
    return {name: text for name, text in ad.items() if text}


_EXPRESSIONS = {
    "on_exit_hold_reason": "OnExitHoldReason",
    "on_exit_hold_subcode": "OnExitHoldSubCode",
    "periodic_hold": "PeriodicHold",
    "periodic_hold_reason": "PeriodicHoldReason",
    "periodic_hold_subcode": "PeriodicHoldSubCode",
    "periodic_release": "PeriodicRelease",
    "periodic_release_reason": "PeriodicReleaseReason",
    "periodic_remove": "PeriodicRemove",
    "periodic_remove_reason": "PeriodicRemoveReason",
}
_DURATIONS = {
    "allowed_execute_duration": "AllowedExecuteDuration",
    "allowed_job_duration": "AllowedJobDuration",
}

POLICY_RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("max_retries", "retry_until", "success_exit_code", "on_exit_hold", "on_exit_remove"),
        _at_exit,
    ),
    **{key: plain(key, name, values.expression) for key, name in _EXPRESSIONS.items()},
    **{key: plain(key, name, values.amount("3600")) for key, name in _DURATIONS.items()},
    "concurrency_limits": plain("concurrency_limits", "ConcurrencyLimits", values.limits),
}
