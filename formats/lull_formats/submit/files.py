"""The commands that name a job's folder, program and streams, checked against the disk."""

import os

from lull_formats.classad import quote
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.paths import NOWHERE, are_alike, is_on_windows, resolved
from lull_formats.submit import software, values
from lull_formats.submit.commands import Commands, is_unicode
from lull_formats.submit.transfer import checked_place, refuse_in_place
from lull_formats.transfer import urls


def _folder(job: Commands) -> str:
    def existing(text: str) -> str:
        path = os.path.join(job.submitter.folder, text)
        if not os.path.isdir(path):
            raise InputError(f"No such directory: {path}", "Create it, or correct the path.")
        return path

    return job.get("initialdir", existing, str(job.submitter.folder))


def shell(job: Commands) -> list[str]:
    """What runs the `shell` command. A container's shell is Linux's, whoever submits the job."""
    return ["/bin/sh", "-c"] if software.has_image(job) else job.submitter.shell


def executable(job: Commands) -> dict[str, str]:
    def checked(text: str) -> str:
        if not job.get("transfer_executable", values.yes_or_no, True):
            # It is named as the desktop sees it, from the job's own folder.
            is_known = text.lower() == "cmd.exe" or (
                is_on_windows(text) and not job.submitter.is_windows
            )
            is_known |= f"/{os.path.basename(text)}" in job.get("transfer_input_files", str, "")
            if not (is_known or os.path.isfile(os.path.join(_folder(job), text))):
                job.warn("executable", f"{text} is not here. A desktop without it holds the job.")
            return text
        path = os.path.join(job.submitter.folder, text)
        if not os.path.isfile(path):
            raise _missing_executable(text, path, job.submitter.environ.get("PATH", ""))
        if job.submitter.is_windows or path.lower().endswith((".exe", ".bat", ".cmd")):
            return path
        first_line = first_line_of(path)
        software.check_interpreter(software.environment_of(job), path, first_line)
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            cause = f"{text} is a script with CRLF (DOS/Windows) line endings, and cannot start"
            raise InputError(cause, f"Run dos2unix {text}.")
        if not os.access(path, os.X_OK):
            job.warn(
                "executable", f"{text} is not executable, so a job in place is held. Run chmod +x."
            )
        return path

    if job.get("shell", str, ""):
        # Every machine has its own shell, and this one's may not start there.
        return _program(shell(job)[0]) | {"TransferExecutable": "false"}
    if (name := software.program_in_software(job)) is not None:
        return _program("") | {"Cmd": quote(name), "TransferExecutable": "false"}
    if not (path := job.get("executable", checked, "")):
        cause = "No 'executable' parameter was provided"
        raise InputError(cause, "Add a line 'executable = PROGRAM'.", Origin(job.file))
    return _program(path)


def _program(path: str) -> dict[str, str]:
    """The program's attributes. Until a job has run, its size stands for memory and disk."""
    try:
        size_kb = -(-os.path.getsize(path) // 1024) if os.path.isabs(path) else 0
    except (OSError, ValueError):
        size_kb = 0
    sizes = dict.fromkeys(("ExecutableSize", "ImageSize", "DiskUsage"), str(size_kb))
    return {"Cmd": quote(path)} | sizes


def submit_file(job: Commands) -> dict[str, str]:
    is_a_file = is_unicode(job.file) and os.path.isfile(
        os.path.join(job.submitter.folder, job.file)
    )
    return {"JobSubmitFile": quote(job.file)} if is_a_file else {}


def _missing_executable(text: str, path: str, search_path: str) -> InputError:
    from shutil import which

    reason = "Is a directory" if os.path.isdir(path) else "No such file or directory"
    installed = which(text, path=search_path)
    advice = f"PATH is not searched: write {installed}." if installed else f"It would be {path}."
    return InputError(f"Can't access executable file {text}: {reason}", advice)


def first_line_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(1024)
    except OSError:
        return b""  # a program need not be readable to run


def streams(job: Commands) -> dict[str, str]:
    def stream(text: str) -> str:
        return NOWHERE if job.submitter.is_windows and text.upper() == "NUL" else text

    folder = _folder(job)
    stdin, log = stream(job.get("input", checked_place, "")), job.get("log", stream, "")
    here = str(job.submitter.folder)
    kept = [
        ("input or log", folder, stdin),
        ("input or log", folder, log),
        ("executable", here, "" if job.get("shell", str, "") else job.get("executable", str, "")),
        ("submit file", here, job.file),
    ]
    inputs = job.get("transfer_input_files", str, "").strip('"')

    def checked_output(text: str) -> str:
        if (text := stream(text)) == NOWHERE:
            return text
        path = resolved(folder, text)
        last = os.path.basename(path).lower()  # compared first, since this runs for every job
        listed = inputs.split(",") if last in inputs.lower() else []
        for role, base, name in (*kept, *(("input", folder, one.strip()) for one in listed)):
            if name and last in name.lower() and are_alike(path, resolved(base, name)):
                cause = f"{excerpt(text)} is also the job's {role}, which would be overwritten"
                raise InputError(cause, "Give it another name.")
        return text

    if urls.scheme_of(stdin):
        refuse_in_place(job, "input")
    elif (
        stdin not in ("", NOWHERE)
        and "$$(" not in stdin
        and not os.path.exists(os.path.join(folder, stdin))
    ):
        job.warn("input", f"{stdin} does not exist. The job is held unless it does by then.")
    ad = {
        "Iwd": quote(folder),
        "In": quote(stdin or NOWHERE),
        "Out": quote(job.get("output", checked_output, NOWHERE)),
        "Err": quote(job.get("error", checked_output, NOWHERE)),
    }
    return ad | {"UserLog": quote(os.path.join(folder, log))} if log else ad
