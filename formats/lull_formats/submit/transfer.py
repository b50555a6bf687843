"""The commands that say which files travel with a job, and where to."""

import os
from collections.abc import Callable
from functools import partial

import msgspec

from lull_formats import classad
from lull_formats.classad import quote
from lull_formats.errors import InputError, excerpt
from lull_formats.submit import values
from lull_formats.submit.commands import Commands, Rule, plain
from lull_formats.transfer import urls
from lull_formats.transfer.plans import remaps_in

_LONGEST_KEY = 8192  # a session token is the longest
# Each key's commands, its attribute, and its name in the environment.
_KEY_FILES = (
    (("aws_access_key_id_file", "s3_access_key_id_file"), "EC2AccessKeyId", "AWS_ACCESS_KEY_ID"),
    (
        ("aws_secret_access_key_file", "s3_secret_access_key_file"),
        "EC2SecretAccessKey",
        "AWS_SECRET_ACCESS_KEY",
    ),
    (("my.ec2sessiontoken",), "", "AWS_SESSION_TOKEN"),
)


def checked_place(text: str, names_a_file: bool = True) -> str:
    """A path, or a URL as the ad has it."""
    if urls.scheme_of(text):
        urls.check(text, names_a_file)
        if urls.has_hidden_parts(text):
            cause = f"the password or query of {excerpt(urls.shown(text), 200)} was not kept"
            raise InputError(cause, "Give the whole URL again.")
    return urls.shown(text)


def _listed(text: str) -> list[str]:
    return [name for name in map(str.strip, text.strip('"').split(",")) if name]


def _inputs(text: str) -> str:
    if "://" not in text:
        return values.names(text)
    names = _listed(text)
    shown = quote(",".join(map(checked_place, names)))
    arriving: dict[str, str] = {}
    for url in filter(urls.scheme_of, names):
        if arriving.setdefault(name := urls.name_of(url), url) != url:
            advice = "Let the job fetch one of them."
            raise InputError(f"two URLs would both arrive as {excerpt(name)}", advice)
    return shown


def _remaps_of(text: str) -> dict[str, str]:
    return remaps_in(classad.string_in(values.label(text)))


def _remaps(text: str) -> str:
    remaps = _remaps_of(text)
    shown = {name: checked_place(place, names_a_file=False) for name, place in remaps.items()}
    if shown == remaps:
        return values.label(text)
    escapes = str.maketrans({";": r"\;", "=": r"\="})
    pairs = (" = ".join(side.translate(escapes) for side in pair) for pair in shown.items())
    return quote("; ".join(pairs))


def destination_url(text: str) -> str:
    if not urls.scheme_of(url := text.strip('"')):
        advice = "Write file:///FOLDER. For results in a folder of yours, use output_directory."
        raise InputError(f"{excerpt(url)} is not a URL", advice)
    return quote(checked_place(url, names_a_file=False))


def _job_path(job: Commands, path: str) -> str:
    return os.path.join(job.submitter.folder, job.get("initialdir", str, ""), path)


def _output_directory(job: Commands) -> dict[str, str]:
    if not (folder := job.get("output_directory", str, "")):
        return {}
    if job.get("output_destination", str, ""):
        cause = "output_destination says where the files go as well"
        raise job.error("output_directory", cause, "Remove one of the two lines.")
    return {"OutputDirectory": quote(_job_path(job, folder))}


def _key_file(job: Commands, commands: tuple[str, ...], convert: Callable[[str], str]) -> str:
    return next(filter(None, (job.get(command, convert, "") for command in commands)), "")


def _key_attributes(job: Commands) -> dict[str, str]:
    """The names of the key files. Their contents are among the job's secrets."""
    ad = {name: _key_file(job, commands, values.label) for commands, name, _ in _KEY_FILES if name}
    for (commands, name, _), (others, other, _) in (_KEY_FILES[:2], _KEY_FILES[1::-1]):
        if ad[name] and not ad[other]:
            given = next(filter(job.definition, commands))
            raise job.error(given, "one of the two keys is missing", f"Add {others[0]}.")
    return {name: text for name, text in ad.items() if text}


def _read_key(job: Commands, text: str) -> str:
    path = _job_path(job, text.strip('"'))
    advice = "Name a file that holds the key and nothing else."
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("this is not a plain file", advice)
        with open(path, "rb") as file:
            data = file.read(_LONGEST_KEY + 1)
    except OSError as error:  # the value is not repeated, since it may be the key itself
        raise InputError(f"the file cannot be read: {error.strerror}", advice) from None
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell writes it
    key = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").strip()
    if not (key and key.isascii() and key.isprintable() and len(data) <= _LONGEST_KEY):
        raise InputError("the file does not hold one key on one line", advice)
    return key


def _keys(job: Commands) -> dict[str, str]:
    read = partial(_read_key, job)
    keys = {variable: _key_file(job, commands, read) for commands, _, variable in _KEY_FILES}
    return {urls.SECRET + variable: key for variable, key in keys.items() if key}


def _whole_urls(job: Commands) -> dict[str, str]:
    found: dict[str, str] = {}
    for command in ("input", "transfer_input_files", "public_input_files", "transfer_common_input"):
        if "://" in (text := job.get(command, str, "")):
            names = filter(urls.scheme_of, [text] if command == "input" else _listed(text))
            found |= {f"input {urls.name_of(url)}": url for url in names}
    if "://" in (text := job.get("transfer_output_remaps", str, "")):
        remaps = job.get("transfer_output_remaps", _remaps_of, dict[str, str]())
        found |= {f"output {name}": url for name, url in remaps.items()}
    found["destination"] = job.get("output_destination", str, "").strip('"')
    found["checkpoints"] = job.get("checkpoint_destination", str, "").strip('"')
    secret = {role: url for role, url in found.items() if urls.shown(url) != url}
    return {urls.WHOLE_URLS: msgspec.json.encode(secret).decode()} if secret else {}


def _only_by_transfer(command: str, rule: Rule) -> Rule:
    def checked(job: Commands) -> dict[str, str]:
        if ad := rule(job):
            refuse_in_place(job, command)
        return ad

    return checked


def refuse_in_place(job: Commands, command: str) -> None:
    """Refuses a command that needs file transfer, if that is off."""
    if job.get("should_transfer_files", str, "").lower() in ("no", "false"):
        cause = "it needs file transfer, and should_transfer_files is off"
        raise job.error(command, cause, "Remove one of the two lines.")


_ATTRIBUTES = {
    "transfer_input_files": ("TransferInput", _inputs),
    "transfer_output_files": ("TransferOutput", values.names),
    "transfer_output_remaps": ("TransferOutputRemaps", _remaps),
    "transfer_executable": ("TransferExecutable", values.flag),
    "transfer_input": ("TransferIn", values.flag),
    "transfer_output": ("TransferOut", values.flag),
    "transfer_error": ("TransferErr", values.flag),
    "erase_output_and_error_on_restart": ("EraseOutputAndErrorOnRestart", values.flag),
    "preserve_relative_paths": ("PreserveRelativePaths", values.flag),
    "max_transfer_input_mb": ("MaxTransferInputMB", values.amount("500", least=-1)),
    "max_transfer_output_mb": ("MaxTransferOutputMB", values.amount("500", least=-1)),
    "aws_region": ("AWSRegion", values.label),
    # Whatever leaves the machine for the server is encrypted anyway.
    "encrypt_input_files": ("EncryptInputFiles", values.names),
    "encrypt_output_files": ("EncryptOutputFiles", values.names),
}
_BY_TRANSFER = {
    "public_input_files": plain("public_input_files", "PublicInputFiles", _inputs),
    "transfer_common_input": plain("transfer_common_input", "CommonInputFiles", _inputs),
    "output_destination": plain("output_destination", "OutputDestination", destination_url),
    "output_directory": _output_directory,
}

TRANSFER_RULES: dict[str, Rule] = {
    **{command: plain(command, *meaning) for command, meaning in _ATTRIBUTES.items()},
    **{
        command: _key_attributes for commands, name, _ in _KEY_FILES if name for command in commands
    },
    **{command: _only_by_transfer(command, rule) for command, rule in _BY_TRANSFER.items()},
}
# These give variables that only the desktop's transfer helper gets.
SECRET_RULES: tuple[Rule, ...] = (_whole_urls, _keys)
