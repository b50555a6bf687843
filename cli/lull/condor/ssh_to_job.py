"""condor_ssh_to_job"""

import os

from lull.client import outputs, shell
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag, UsageError
from lull_events.model import requests

FLAGS = (
    *flags.QUEUE,
    Flag("auto-retry", "Wait until the job runs"),
    Flag("remove-on-interrupt", "Remove the job at a Ctrl-C while waiting for it"),
    Flag("shells", "The shells to try, separated by commas. Default: $SHELL", ("list",), 2),
    Flag("ssh", "Only 'ssh -t', which gives the command a terminal", ("command",), 2),
    Flag("keygen-options", "Accepted; Lull needs no keys", ("options",)),
    Flag("x", "Accepted; X11 is never forwarded"),
    Flag("X", "Refused"),
)
_HAS_TERMINAL = {"ssh": None, "ssh -t": True, "ssh -tt": True, "ssh -T": False}


def main() -> None:
    synopsis = "condor_ssh_to_job [options] cluster[.proc] [command ...]"
    flags.run(synopsis, FLAGS, _enter, words_end_flags=True)


def _enter(line: CommandLine) -> int:
    if not line.words:
        raise UsageError("You did not specify a job. See -help.")
    if line.has("X"):
        raise UsageError("Lull does not forward X11. Leave out -X.")
    if (ssh := " ".join((line.value("ssh") or "ssh").split())) not in _HAS_TERMINAL:
        advice = "To copy a file, run: condor_ssh_to_job JOB cat FILE > COPY"
        raise UsageError(f"Lull runs no ssh server, so it cannot use '{ssh}'. {advice}")
    session, (target, *command) = line.session(), line.words
    job = outputs.find_job(session, target)
    try:
        job = shell.wait_until_running(session, job) if line.has("auto-retry") else job
    except KeyboardInterrupt:
        if line.has("remove-on-interrupt"):
            session.demand(requests.Remove([job.id], "interrupted in condor_ssh_to_job"))
        raise
    if (has_terminal := _HAS_TERMINAL[ssh]) is None:
        has_terminal = not command and os.isatty(0)
    words = ["-c", " ".join(command)] if command else []  # as ssh does
    preferred = [name.strip() for names in line.all("shells") for name in names.split(",")]
    return shell.run(session, job, words, shell.shells(preferred), has_terminal)
