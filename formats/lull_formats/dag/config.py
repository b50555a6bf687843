"""The file that a DAG file's CONFIG line names."""

from pathlib import Path
from typing import NamedTuple

from lull_formats.dag import statements
from lull_formats.dag.graph import Limits
from lull_formats.errors import InputError, did_you_mean
from lull_formats.macros import Macros, Script, boolean
from lull_formats.text import read_text


def _names(text: str) -> list[str]:
    return [f"DAGMAN_{name}" for name in text.split()]


_LIMITS = {
    "DAGMAN_MAX_JOBS_SUBMITTED": "jobs",
    "DAGMAN_MAX_JOBS_IDLE": "idle",
    "DAGMAN_MAX_PRE_SCRIPTS": "pre",
    "DAGMAN_MAX_POST_SCRIPTS": "post",
}
_SWITCHES = {
    "DAGMAN_ALWAYS_RUN_POST": "always_run_post",
    "DAGMAN_SUPPRESS_NOTIFICATION": "suppresses_mail",
    "DAGMAN_AUTO_RESCUE": "uses_rescue",
}
# These would change what runs, so only the value that says what Lull does is taken.
_FIXED = {
    **dict.fromkeys(_names("RESET_RETRIES_UPON_RESCUE REMOVE_NODE_JOBS"), True),
    **dict.fromkeys(_names("MUNGE_NODE_NAMES REMOVE_JOB_LIST_ON_FAILURE"), True),
    **dict.fromkeys(_names("DEFAULT_APPEND_VARS SUPPRESS_JOB_LOGS PROHIBIT_MULTI_JOBS"), False),
    **dict.fromkeys(_names("MAX_JOB_HOLDS PUT_FAILED_JOBS_ON_HOLD"), False),
}
# These are about DAGMan's own process, its files, and its pace and order of submitting.
_WITHOUT_EFFECT = _names("""
    ABORT_DUPLICATES ABORT_ON_SCARY_SUBMIT ALLOW_ANY_NODE_NAME_CHARACTERS ALLOW_EVENTS
    ALLOW_LOG_ERROR ALWAYS_USE_NODE_LOG CHECK_QUEUE_INTERVAL CONDOR_RM_EXE CONDOR_SUBMIT_EXE
    COPY_TO_SPOOL DEBUG DEBUG_CACHE_ENABLE DEBUG_CACHE_SIZE DEFAULT_NODE_LOG DELETE_OLD_LOGS
    DISABLE_PORT GENERATE_SUBDAG_SUBMITS HOLD_CLAIM_TIME LOG_ON_NFS_IS_ERROR MAX_HOLD_SCRIPTS
    MAX_RESCUE_NUM MAX_SUBMIT_ATTEMPTS MAX_SUBMITS_PER_INTERVAL NODE_RECORD_INFO OLD_RESCUE
    ON_EXIT_REMOVE PENDING_REPORT_INTERVAL QUEUE_UPDATE_INTERVAL RECORD_MACHINE_ATTRS
    REPORT_GRAPH_METRICS RETRY_NODE_FIRST RETRY_SUBMIT_FIRST STARTUP_CYCLE_DETECT SUBMIT_DELAY
    SUBMIT_DEPTH_FIRST USE_DIRECT_SUBMIT USE_JOIN_NODES USE_SHARED_PORT USE_STRICT
    USER_LOG_SCAN_INTERVAL VERBOSITY WRITE_PARTIAL_RESCUE
""")


class Config(NamedTuple):
    limits: Limits = Limits()
    always_run_post: bool = False  # also after a failed PRE script
    suppresses_mail: bool = False
    uses_rescue: bool = True
    without_effect: tuple[str, ...] = ()  # the names of such settings


def read_config(file: str, folder: Path) -> Config:
    macros = Macros({})
    script = Script(macros, folder)
    for statement in script.run(read_text(folder / file, file), file):
        raise statement.not_understood()
    limits, switches, without_effect = {}, {}, []
    for key, found in macros.definitions.items():
        name, text = key.upper(), macros.value(key).strip()
        try:
            if name in _LIMITS:
                limits[_LIMITS[name]] = statements.number(text, 0)
            elif name in _SWITCHES:
                switches[_SWITCHES[name]] = _yes_or_no(text)
            elif name in _FIXED:
                if _yes_or_no(text) != _FIXED[name]:
                    raise InputError("Lull does not support this value", "Take the line out.")
            elif name in _WITHOUT_EFFECT:
                without_effect.append(name)
            elif name.startswith("DAGMAN_") or key not in script.mentioned:
                known = [*_LIMITS, *_SWITCHES]
                advice = f"It reads {', '.join(known)}."
                advice = did_you_mean(name, [*known, *_FIXED, *_WITHOUT_EFFECT], advice)
                raise InputError("Lull does not support this setting", advice)
        except InputError as error:
            raise error.at(found.origin, found.name) from None
    return Config(Limits(**limits), without_effect=tuple(without_effect), **switches)


def _yes_or_no(text: str) -> bool:
    if (value := bool(int(text[:9])) if text.isdecimal() else boolean(text)) is None:
        raise InputError("the value is neither true nor false", "Write true or false.")
    return value
