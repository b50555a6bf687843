"""HTCondor's commands that Lull records in the ad, warns about, and does not act on."""

from collections.abc import Callable

from lull_formats.classad import quote
from lull_formats.submit import values
from lull_formats.submit.commands import Commands, Rule, plain
from lull_formats.submit.job_policy import CRON_UNITS

USUAL_TRANSFER = "the job's files are handled as they would be without it"
NO_SUCH_RESOURCE = "the job may start on a machine that has none"
_AT_ONCE = "the job starts as soon as it can"


def warned(command: str, instead: str, rule: Rule) -> Rule:
    def warning_rule(job: Commands) -> dict[str, str]:
        ad = rule(job)
        if ad and job.definition(command):
            job.warn_unhonoured(command, instead)
        return ad

    return warning_rule


def _machine_count(job: Commands) -> dict[str, str]:
    count = job.get("machine_count", values.count, "")
    if count not in ("", "1"):
        job.warn_unhonoured("machine_count", "the job runs on one machine")
    return {"MachineCount": count} if count else {}


def _deferred(command: str, attribute: str, convert: Callable[[str], str]) -> Rule:
    def rule(job: Commands) -> dict[str, str]:
        if not (text := job.get(command, convert, "")):
            return {}
        return {
            attribute: text,
            "DeferralPrepTime": job.get("deferral_prep_time", values.expression, "300"),
            "DeferralWindow": job.get("deferral_window", values.expression, "0"),
        }

    return warned(command, _AT_ONCE, rule)


# By what happens instead.
_PLAIN: dict[str, dict[str, tuple[str, Callable[[str], str]]]] = {
    USUAL_TRANSFER: {
        "transfer_output": ("TransferOut", values.flag),
        "transfer_error": ("TransferErr", values.flag),
        "transfer_plugins": ("TransferPlugins", values.label),
        "output_destination": ("OutputDestination", values.label),
        "max_transfer_input_mb": ("MaxTransferInputMB", values.expression),
        "max_transfer_output_mb": ("MaxTransferOutputMB", values.expression),
    },
    _AT_ONCE: {
        "next_job_start_delay": ("NextJobStartDelay", values.expression),
        "concurrency_limits_expr": ("ConcurrencyLimits", values.expression),
    },
    "GPUs are counted, and the job may get one of any kind": {
        "require_gpus": ("RequireGPUs", values.expression),
        "gpus_minimum_capability": ("GPUsMinCapability", values.expression),
        "gpus_maximum_capability": ("GPUsMaxCapability", values.expression),
        "gpus_minimum_memory": ("GPUsMinMemory", values.amount("8GB", "M")),
    },
    "the job runs outside any container": {
        "container_image": ("ContainerImage", values.label),
        "docker_image": ("DockerImage", values.label),
    },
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
    "the job has its user's usual share. A low 'priority' puts it behind your others": {
        "nice_user": ("NiceUser", values.flag),
    },
    "the job runs as it would without it": {
        "periodic_vacate": ("PeriodicVacate", values.expression),
        "noop_job": ("IsNoopJob", values.expression),
        "keep_claim_idle": ("KeepClaimIdle", values.expression),
        "log_xml": ("UserLogUseXML", values.flag),
        "submit_event_notes": ("SubmitEventNotes", quote),
        "job_ad_information_attrs": ("JobAdInformationAttrs", quote),
        "job_machine_attrs": ("JobMachineAttrs", quote),
        "x509userproxy": ("x509userproxy", quote),
    },
}

UNHONOURED_RULES: dict[str, Rule] = {
    **{
        command: warned(command, instead, plain(command, attribute, convert))
        for instead, commands in _PLAIN.items()
        for command, (attribute, convert) in commands.items()
    },
    **{
        f"cron_{unit}": _deferred(f"cron_{unit}", f"Cron{unit.title().replace('_', '')}", quote)
        for unit in CRON_UNITS
    },
    "machine_count": _machine_count,
    "deferral_time": _deferred("deferral_time", "DeferralTime", values.expression),
}
