"""The commands that say when a job may start, and is run again, held, released or removed."""

import re
import signal

from lull_formats import classad, slotless
from lull_formats.errors import InputError, excerpt
from lull_formats.macros import boolean
from lull_formats.submit import values
from lull_formats.submit.commands import Commands, Rule, plain

_DEFAULT_RETRIES = "2"


def _alternative(text: str) -> str:
    """An expression as it can stand after a ||."""
    written = values.expression(text)
    # Only ?: binds more loosely than ||.
    return f"({written})" if "?" in written.replace("=?=", "") else written


def _retry_until(text: str) -> str:
    """Converts `retry_until`, which is an exit code or a condition."""
    code = classad.constant_value(classad.parse_checked(text))
    return f"ExitCode =?= {code}" if type(code) is int else _alternative(text)


def _at_exit(job: Commands) -> dict[str, str]:
    retries = job.get("max_retries", values.count, "")
    success = job.get("success_exit_code", values.whole_number, "")
    until = job.get("retry_until", _retry_until, "")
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


def _accounting(job: Commands) -> dict[str, str]:
    keys = ("accounting_group", "accounting_group_user")
    group, user = (job.get(key, _account_name, "") for key in keys)
    whole = ".".join(filter(None, (group, user)))
    ad = {"AcctGroup": group, "AcctGroupUser": user, "AccountingGroup": whole}
    return {name: classad.quote(text) for name, text in ad.items() if text}


def _max_idle(job: Commands) -> dict[str, str]:
    most = job.get("max_idle", values.count, "")
    most = most or job.get("materialize_max_idle", values.count, "")
    return {"JobMaterializeMaxIdle": most} if most else {}


def _limits(job: Commands) -> dict[str, str]:
    listed = job.get("concurrency_limits", values.limits, "")
    computed = job.get("concurrency_limits_expr", _limits_expression, "")
    if listed and computed:
        cause = "it cannot be used together with concurrency_limits"
        raise job.error("concurrency_limits_expr", cause, "Keep one of them.")
    return {"ConcurrencyLimits": listed or computed} if listed or computed else {}


def _limits_expression(text: str) -> str:
    value = classad.constant_value(classad.parse_checked(text))
    if isinstance(value, str):
        return values.limits(value)
    if value not in (None, classad.UNDEFINED):
        advice = 'Write an expression such as strcat("disk_", TARGET.Site).'
        raise InputError(f"{excerpt(text)} gives no names of limits", advice)
    return values.expression(text)


def _condition(text: str) -> str:
    """True, false, or an expression that reads the job's ad."""
    word = boolean(text) if text.isalpha() else None
    value = classad.constant_value(classad.parse_checked(text)) if word is None else word
    if value is None:
        return values.expression(text)
    if not isinstance(value, int):
        raise InputError(f"{excerpt(text)} is neither true nor false", "Write true or false.")
    return "true" if value else "false"


def _signal_number(text: str) -> str:
    if text == "0":
        return text
    return str(signal.Signals[classad.string_in(values.signal_name(text))].value)


def _account_name(text: str) -> str:
    if not re.fullmatch(r"[\w.@-]+", name := text.strip('"'), re.ASCII):
        raise InputError(f"{excerpt(text)} is not a name", "Use letters, digits and . _ -")
    return name


_EXPRESSIONS = {
    "leave_in_queue": "LeaveJobInQueue",
    "on_exit_hold_reason": "OnExitHoldReason",
    "on_exit_hold_subcode": "OnExitHoldSubCode",
    "periodic_hold": "PeriodicHold",
    "periodic_hold_reason": "PeriodicHoldReason",
    "periodic_hold_subcode": "PeriodicHoldSubCode",
    "periodic_release": "PeriodicRelease",
    "periodic_release_reason": "PeriodicReleaseReason",
    "periodic_remove": "PeriodicRemove",
    "periodic_remove_reason": "PeriodicRemoveReason",
    "periodic_vacate": "PeriodicVacate",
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
    **dict.fromkeys(("accounting_group", "accounting_group_user"), _accounting),
    **dict.fromkeys(("max_idle", "materialize_max_idle"), _max_idle),
    "max_materialize": plain("max_materialize", "JobMaterializeLimit", values.count),
    "noop_job": plain("noop_job", slotless.NOOP, _condition),
    "noop_job_exit_code": plain("noop_job_exit_code", slotless.NOOP_CODE, values.amount("1")),
    "noop_job_exit_signal": plain("noop_job_exit_signal", slotless.NOOP_SIGNAL, _signal_number),
    "skip_if_dataflow": plain("skip_if_dataflow", "SkipIfDataflow", values.flag),
    "nice_user": plain("nice_user", "NiceUser", values.flag),
    "want_io_proxy": plain("want_io_proxy", "WantIOProxy", values.flag),
    "allow_guest": plain("allow_guest", "AllowGuest", values.flag),
    "request_gpus": plain("request_gpus", "RequestGPUs", values.amount("1")),
    **dict.fromkeys(("concurrency_limits", "concurrency_limits_expr"), _limits),
    "next_job_start_delay": plain("next_job_start_delay", "NextJobStartDelay", values.amount("5")),
}
