"""HTCondor's commands that leave a job's result as it is. Lull warns that they have no effect."""

from collections.abc import Callable

from lull_formats.classad import quote
from lull_formats.submit import values
from lull_formats.submit.commands import Commands, Rule, plain

_NO_EFFECT = "the job runs as it would without it"
# By what happens instead.
_RECORDED: dict[str, dict[str, tuple[str, Callable[[str], str]]]] = {
    "the pool's and the desktop's settings decide": {
        "want_graceful_removal": ("WantGracefulRemoval", values.expression),
        "job_lease_duration": ("JobLeaseDuration", values.expression),
        "max_job_retirement_time": ("MaxJobRetirementTime", values.expression),
        "kill_sig_timeout": ("KillSigTimeout", values.count),
        "remove_kill_sig": ("RemoveKillSig", values.signal_name),
        "hold_kill_sig": ("HoldKillSig", values.signal_name),
        "run_as_owner": ("RunAsOwner", values.flag),
        "coresize": ("CoreSize", values.whole_number),
        "stack_size": ("StackSize", values.expression),
    },
    _NO_EFFECT: {
        "keep_claim_idle": ("KeepClaimIdle", values.expression),
        "log_xml": ("UserLogUseXML", values.flag),
        "submit_event_notes": ("SubmitEventNotes", quote),
        "job_ad_information_attrs": ("JobAdInformationAttrs", quote),
        "job_machine_attrs": ("JobMachineAttrs", quote),
    },
}
_DROPPED = """
    dagman_log delegate_job_gsi_credentials_lifetime dont_encrypt_input_files
    dont_encrypt_output_files
    image_size job_machine_attrs_history_length load_profile manifest manifest_dir match_list_length
    rendezvousdir skip_filechecks starter_debug starter_log
    stream_input submit_event_notes_attrs submit_event_user_notes ulog_execute_attrs
"""


def _recorded(command: str, instead: str, rule: Rule) -> Rule:
    def warning_rule(job: Commands) -> dict[str, str]:
        if ad := rule(job):
            job.warn_unhonoured(command, instead)
        return ad

    return warning_rule


def _dropped(command: str) -> Rule:
    def rule(job: Commands) -> dict[str, str]:
        if job.get(command, str, ""):
            job.warn(command, f"Lull does not honour {command}: {_NO_EFFECT}.")
        return {}

    return rule


IGNORED_RULES: dict[str, Rule] = {
    **{
        command: _recorded(command, instead, plain(command, attribute, convert))
        for instead, commands in _RECORDED.items()
        for command, (attribute, convert) in commands.items()
    },
    **{command: _dropped(command) for command in _DROPPED.split()},
}
