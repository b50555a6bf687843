"""The rules for the submit commands that apply to every job."""

from functools import partial

from lull_formats import words
from lull_formats.classad import quote
from lull_formats.errors import InputError, excerpt
from lull_formats.macros import Definition
from lull_formats.mail import Notification
from lull_formats.slotless import LOCAL_UNIVERSES
from lull_formats.submit import files, sizes, software, values
from lull_formats.submit.commands import Commands, NotHonoured, Rule, plain
from lull_formats.submit.requirements import requirements
from lull_formats.submit.unhonoured import check_attribute

HOLD_REASON, HOLD_CODE = "submitted on hold at user's request", 15
_VANILLA = ("vanilla", "container", "docker", "standard", "5")  # all one universe in an ad


def _arguments(job: Commands) -> dict[str, str]:
    if script := job.get("shell", str, ""):
        return {"Arguments": quote(words.join_new([*files.shell(job)[1:], script]))}
    return job.get("arguments", values.arguments, {"Arguments": '""'})


def _streaming(job: Commands) -> dict[str, str]:
    commands = {"StreamOut": "stream_output", "StreamErr": "stream_error"}
    return {name: "true" for name, key in commands.items() if job.get(key, values.yes_or_no, False)}


def _hold(job: Commands) -> dict[str, str]:
    if not job.get("hold", values.yes_or_no, False):
        return {"JobStatus": "1"}
    return {"JobStatus": "5", "HoldReason": quote(HOLD_REASON), "HoldReasonCode": str(HOLD_CODE)}


def _transfer(job: Commands) -> dict[str, str]:
    def consistent(text: str) -> str:
        wanted = _TRANSFER(text)
        for command in ("transfer_input_files", "transfer_output_files", "transfer_output_remaps"):
            if wanted == '"NO"' and job.get(command, str, "").strip('"'):
                cause = f"it is off, but {command} names files to transfer"
                raise InputError(cause, "Remove one of the two lines.")
        return wanted

    wanted = job.get("should_transfer_files", consistent, '"IF_NEEDED"')
    if job.get("when_to_transfer_output", _WHEN, "") == '"ON_EXIT_OR_EVICT"':
        wanted = wanted if job.definition("should_transfer_files") else '"YES"'
    return {"ShouldTransferFiles": wanted}


def _delimiter(job: Commands) -> dict[str, str]:
    """The environment's delimiter, which HTCondor records only for the old syntax."""
    return {"EnvDelim": '";"'} if job.macros.definition("env") else {}


def universe(job: Commands) -> dict[str, str]:
    def known(text: str) -> str:
        if text.lower() in LOCAL_UNIVERSES:
            return LOCAL_UNIVERSES[text.lower()]
        if text.lower() in ("parallel", "java", "vm"):
            raise NotHonoured(f"Lull has no {text} universe", "Use universe = vanilla.")
        return values.one_of(dict.fromkeys(_VANILLA, "5"))(text)

    return {"JobUniverse": job.get("universe", known, "5")}


def _notification(job: Commands) -> dict[str, str]:
    codes = {choice.name.lower(): str(choice.value) for choice in Notification}
    return {"JobNotification": job.get("notification", values.one_of(codes), "0")}


def custom_rule(definition: Definition) -> Rule | None:
    """The rule for `+Name = expression` and `MY.Name = expression`."""
    if definition.name.lower() in values.ENVIRONMENT_ATTRIBUTE:  # it is kept out of the ad
        return None
    for prefix in ("+", "my."):
        if definition.name.lower().startswith(prefix):
            name = definition.name[len(prefix) :]
            if not (name.isascii() and name.isidentifier()):
                advice = "Start it with a letter, and use only letters, digits and underscores."
                cause = f"{excerpt(name)} cannot be an attribute's name"
                raise InputError(cause, advice, definition.origin)
            return plain(definition.name.lower(), name, partial(attribute_value, name), "undefined")
    return None


def attribute_value(name: str, text: str) -> str:
    """Converts a custom attribute's value, and refuses what its command would refuse."""
    written = values.expression(text)
    check_attribute(name, written)
    if name.lower() == "jobuniverse" and written not in ("5", *LOCAL_UNIVERSES.values()):
        raise NotHonoured(f"Lull has no universe {excerpt(written)}", "Take the line out.")
    return written


_TRANSFER = values.one_of(
    {"yes": '"YES"', "no": '"NO"', "if_needed": '"IF_NEEDED"', "true": '"YES"', "false": '"NO"'}
)
_WHEN = values.one_of({w.lower(): quote(w) for w in ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")})

RULES: tuple[Rule, ...] = (
    software.software_rule,
    files.executable,
    _arguments,
    files.streams,
    files.submit_file,
    requirements,
    _streaming,
    _hold,
    _notification,
    plain("rank", "Rank", values.expression, "0.0"),
    plain("request_cpus", "RequestCpus", values.amount("4", least=1), "1"),
    sizes.requests,
    plain("kill_sig", "KillSig", values.signal_name),
    plain("job_max_vacate_time", "JobMaxVacateTime", values.amount("30")),
    plain("priority", "JobPrio", values.whole_number, "0"),
    plain("batch_name", "JobBatchName", values.label),
    plain("description", "JobDescription", values.label),
    _transfer,
    _delimiter,
    plain("when_to_transfer_output", "WhenToTransferOutput", _WHEN, '"ON_EXIT"'),
)
