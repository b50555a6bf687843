"""Checks an ad before it enters the log. Everything that reads it later relies on this."""

import re

from lull_events.model.access import NAME, Principal
from lull_events.model.ads import PROTECTED_ATTRIBUTES
from lull_events.store.feed import Problem
from lull_formats import classad, mail, slotless, software, start_times
from lull_formats.errors import InputError, excerpt
from lull_formats.start_times import differs_by_job, has_start_time
from lull_formats.submit import Launch, isolation, pre_and_post, unhonoured
from lull_formats.submit.commands import URL_ATTRIBUTES
from lull_formats.table import MAX_ATTRIBUTES, Table
from lull_formats.transfer import plans, urls

MAX_ROW_CHARACTERS = 2**20  # an ad and an environment travel with every start
MAX_PARSED_CHARACTERS = 200_000  # nobody else is served while a request is parsed
MAX_SCANNED_CHARACTERS = 4 * 2**20
MAX_EXPRESSION_CHARACTERS = 100_000  # in one ad, not counting strings
MAX_PATH_CHARACTERS = 4096
MAX_START_TIMES = 10_000  # jobs in a cluster, if each may have its own
_STRING = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"', re.DOTALL)
_STRINGS = ("cmd", "args", "arguments", "iwd", "in", "out", "err", "killsig", "jobdescription")
_LITERAL_STRINGS = ("jobbatchname", "notifyuser", "emailattributes")
_INPUTS = ("In", *plans.INPUT_LISTS)
_NOT_FOR_LOCAL = {
    **dict.fromkeys(_INPUTS, "URL as an input"),
    "TransferOutputRemaps": "transfer_output_remaps",
    "OutputDestination": "output_destination",
    "CheckpointDestination": "checkpoint_destination",
    "OutputDirectory": "output_directory",
    "RequestGPUs": "request_gpus",
    "PinFlags": "pinning",
}
_OUTPUT_PLACES = ("transferoutputremaps", "outputdestination", "outputdirectory")
_FIXED_AT_SUBMISSION = (
    *("acctgroup", "acctgroupuser", "accountinggroup", "userlog", "filesystemdomain"),
    *("pinflags", plans.STAGED.lower(), plans.MANIFEST.lower(), "shouldtransferfiles"),
    *(plans.REASON.lower(), "jobuniverse"),
    *map(str.lower, plans.INPUT_LISTS),  # the files were sent at submission
    *map(str.lower, (slotless.SUBMIT_HOST, slotless.UP_TO_DATE, "SkipIfDataflow")),
    *(plans.SCHEMES.lower(), plans.SPOOLED.lower(), "ec2accesskeyid", "ec2secretaccesskey"),
    *map(str.lower, software.FIXED_ATTRIBUTES),
    *(*pre_and_post.ATTRIBUTES, "checkpointdestination"),
    *isolation.ATTRIBUTES,
    *("environment", "env"),  # it is not in the ad
)


class Refusal(Exception):
    def __init__(self, problem: Problem, message: str) -> None:
        self.problem = problem
        self.message = message


def check_attributes(table: Table) -> None:
    _check_count(table)
    _check_width(table, "an ad")
    for name in (*table.common, *table.varying()):
        if not (name.isascii() and name.isidentifier()):
            advice = "Use letters, digits and underscores."
            raise Refusal("invalid", f"{excerpt(name)} is not a valid attribute name. {advice}")
    unparsed: dict[str, list[str]] = {}
    recipients = []
    for name, text in table.samples():
        if name in ("UserLog", "FileSystemDomain") and len(text) > MAX_PATH_CHARACTERS:
            raise Refusal("invalid", f"attribute '{name}' is too long for a path or a host's name.")
        if name == "NotifyUser":
            recipients.append(text)
        if name == "NotifyUser" or not classad.is_plain_string(text):
            unparsed.setdefault(name, []).append(text)
    _check_expressions(unparsed)
    for text in recipients:
        try:
            mail.addresses_in(classad.string_in(text))
        except InputError as error:
            raise Refusal("invalid", f"attribute 'NotifyUser': {error}") from None


def _check_expressions(unparsed: dict[str, list[str]]) -> None:
    def cost(text: str) -> int:
        return 1 + len(text) // 10 if _STRING.fullmatch(text) else len(text)

    lengths = [[len(t) for t in texts if not _STRING.fullmatch(t)] for texts in unparsed.values()]
    if sum(max(each, default=0) for each in lengths) > MAX_EXPRESSION_CHARACTERS:
        limit = f"{MAX_EXPRESSION_CHARACTERS:,} characters"
        raise Refusal("invalid", f"an ad's expressions may have at most {limit}. Shorten them.")
    too_many = Refusal("invalid", "the ads hold too many expressions. Submit the jobs in parts.")
    if sum(map(sum, lengths)) > MAX_SCANNED_CHARACTERS:
        raise too_many
    distinct = [
        (n, text) for n, texts in unparsed.items() for text in classad.one_of_each_shape(texts)
    ]
    if sum(cost(text) for _, text in distinct) > MAX_PARSED_CHARACTERS:
        raise too_many
    for name, text in distinct:
        try:
            classad.parse(text)
        except InputError as error:
            raise Refusal("invalid", f"attribute {excerpt(name)}: {error}") from None


def check_jobs(ads: Table, environments: Table | None) -> None:
    if ads.count == 0:
        raise Refusal("invalid", "a cluster needs at least one job.")
    if ads.edits or (environments and environments.edits):
        raise Refusal("invalid", "a new cluster has no edits.")
    check_attributes(ads)
    _check_honoured(ads)
    _check_program(ads)
    _check_start_time(ads)
    _check_local(ads)
    if environments:
        _check_environments(environments, ads.count)


def check_edit(ads: Table, proc: int, attributes: dict[str, str]) -> None:
    """Checks an edit that is already applied to `ads`. `proc` is one of the edited jobs."""
    for name in attributes:
        if name.lower() in PROTECTED_ATTRIBUTES or name.lower() in _FIXED_AT_SUBMISSION:
            advice = "Submit the job again." if name.lower() in _FIXED_AT_SUBMISSION else ""
            raise Refusal("forbidden", f"{name} cannot be changed. {advice}".rstrip())
        if name.lower() == slotless.NOOP.lower() and attributes[name] != "true":
            cause = "a job that was submitted as a noop_job has had no files sent."
            raise Refusal("forbidden", f"{name} can only be set to true, since {cause}")
        if ads.cell(plans.STAGED, proc) and _names_what_was_sent(name.lower(), ads, proc):
            cause = f"{name} cannot be changed, since the job's files were sent at submission."
            raise Refusal("forbidden", f"{cause} Submit the job again.")
    check_attributes(Table(common=ads.row(proc)))
    _check_honoured(Table(common=attributes))
    for name, text in attributes.items():
        _check_new_place(ads, proc, name, text)
    _check_strings(ads.row(proc), attributes)
    _check_count(ads)
    edited = sum(len(span[2]) + 20 for spans in ads.edits.values() for span in spans)
    if edited > MAX_SCANNED_CHARACTERS:
        raise Refusal("invalid", "the cluster has too many edits. Submit the jobs again.")
    _check_width(ads, "an ad")
    _check_program(ads, proc)
    _check_start_time(ads, proc)


def _check_new_place(ads: Table, proc: int, name: str, text: str) -> None:
    """Refuses an edit of where a job's files come from or go to, if it would not take effect."""
    has_url = name.lower() in URL_ATTRIBUTES and "://" in text
    is_for_transfer = has_url or (name.lower() in _OUTPUT_PLACES and text != '""')
    if is_for_transfer and not ads.cell(plans.STAGED, proc):
        cause = f"{name} would do nothing, since the job works in place."
        raise Refusal("invalid", f"{cause} Submit the job again, with that command.")
    if has_url and urls.has_hidden_parts(text):
        cause = "a URL's password or query is kept with the job's environment, which is fixed."
        raise Refusal("forbidden", f"{cause} Submit the job again.")


def _names_what_was_sent(name: str, ads: Table, proc: int) -> bool:
    if switch := {"cmd": "TransferExecutable", "in": "TransferIn"}.get(name):
        return ads.cell(switch, proc) != "false"
    return name == "preserverelativepaths"


def _check_honoured(ads: Table) -> None:
    """Refuses what Lull cannot honour. The client checks too, but `lull publish` does not."""
    checked = {name for name in (*ads.common, *ads.varying()) if unhonoured.is_checked(name)}
    for name, text in ads.samples(checked):
        try:
            unhonoured.check_attribute(name, text)
        except InputError as error:
            raise Refusal("invalid", f"attribute {excerpt(name)}: {error}") from None


def _check_local(ads: Table) -> None:
    """Refuses what a job on its submit machine cannot have."""
    universes, local = ads.columns.get("JobUniverse"), slotless.LOCAL_UNIVERSES.values()
    if not any(text in local for text in universes or [ads.cell("JobUniverse", 0)]):
        return
    procs = range(ads.count if {*ads.varying()} & {"JobUniverse", *_NOT_FOR_LOCAL} else 1)
    for proc in (proc for proc in procs if ads.cell("JobUniverse", proc) in local):
        for name, what in _NOT_FOR_LOCAL.items():
            text = ads.cell(name, proc) or ""
            if "://" in text if name in _INPUTS else text not in ("", "0", '""'):
                cause = f"a local or scheduler job works in place and has no slot, so no {what}"
                raise Refusal("invalid", f"{cause}. Use universe = vanilla.")


def charges_others(sender: Principal, ads: Table) -> bool:
    """Whether the jobs count for their accounting_group_user, as only an administrator's do."""
    named = {classad.string_in(text) for _, text in ads.samples({"AcctGroupUser"})}
    if sender.role != "admin" or named <= {sender.name, ""}:
        return False
    for name in (name for name in named if name and not NAME.fullmatch(name)):
        raise Refusal("invalid", f"{excerpt(name)} cannot be a user's name.")
    return True


def check_not_skipped_early(ads: Table) -> None:
    """For jobs that wait for others, which may yet change their inputs."""
    if ads.has(slotless.UP_TO_DATE):
        cause = "skip_if_dataflow looks at the files now, before the other jobs have run."
        raise Refusal("invalid", f"{cause} Make the jobs nodes of a workflow.")


def _check_strings(row: dict[str, str], attributes: dict[str, str]) -> None:
    """Refuses a string without quotes, which would be read as an undefined reference."""
    ad = classad.parse_attributes(row | {"ClusterId": "1", "ProcId": "0", "Owner": '"owner"'})
    for name, text in attributes.items():
        is_wrong = name.lower() in _STRINGS and not isinstance(classad.lookup(name, ad), str)
        if name.lower() == "concurrencylimits":  # an expression has a string or reads the machine
            is_wrong = '"' not in text and "target." not in text.lower()
        if is_wrong or (name.lower() in _LITERAL_STRINGS and not _STRING.fullmatch(text)):
            advice = f"Put it in double quotes that the shell leaves, as in {name}='\"text\"'."
            raise Refusal("invalid", f"{name} must be a string, not {excerpt(text)}. {advice}")


def _check_count(ads: Table) -> None:
    if len(ads.common) + len(ads.varying()) > MAX_ATTRIBUTES:
        raise Refusal("invalid", f"an ad may have at most {MAX_ATTRIBUTES} attributes.")


def _check_width(table: Table, what: str) -> None:
    if table.widest_row() > MAX_ROW_CHARACTERS:
        limit = f"{MAX_ROW_CHARACTERS:,} characters"
        raise Refusal("invalid", f"{what} may have at most {limit}. Put the data in a file.")


def _check_environments(environments: Table, count: int) -> None:
    if environments.columns and environments.count != count:
        raise Refusal("invalid", "the environments and the ads are not for the same jobs.")
    _check_width(environments, "an environment")
    for name, value in environments.samples():
        if not name or "=" in name or "\0" in name or "\0" in value:
            raise Refusal("invalid", f"no program can be given the variable {excerpt(name)}.")


def _check_program(ads: Table, proc: int = 0) -> None:
    first = classad.parse_attributes(ads.row(proc))
    if not isinstance(classad.lookup("cmd", first), str):
        advice = 'Give it as a string in double quotes, such as Cmd="/bin/date".'
        raise Refusal("invalid", f"the ad names no program. {advice}")
    try:
        Launch.of(first)
    except InputError as error:
        raise Refusal("invalid", f"attribute 'Arguments': {error}") from None


def _check_start_time(ads: Table, proc: int = 0) -> None:
    if not has_start_time(ads):
        return
    if ads.count > MAX_START_TIMES and differs_by_job(ads):
        cause = f"a cluster whose start times differ may have at most {MAX_START_TIMES:,} jobs"
        raise Refusal("invalid", f"{cause}. Submit them in parts.")
    try:
        numbers = {"ClusterId": "1", "ProcId": str(proc)}
        start_times.schedule_of(ads.row(proc) | numbers, submitted_s=2**31)
    except InputError as error:
        raise Refusal("invalid", f"the job's start time: {error}") from None
