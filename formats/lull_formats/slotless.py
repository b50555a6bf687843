"""Jobs that take no slot: those that are skipped, and those that run on their submit machine."""

from lull_formats import classad
from lull_formats.classad import Ad

NOOP, NOOP_CODE, NOOP_SIGNAL = "IsNoopJob", "NoopJobExitCode", "NoopJobExitSignal"
UP_TO_DATE = "DataflowJobSkipped"  # its outputs were newer than its inputs at submission

LOCAL_UNIVERSES = {"local": "12", "scheduler": "7"}
SUBMIT_HOST = "SubmitHost"  # of a local job
LOCAL_HOST = "LocalUniverseHost"  # of a machine: the SubmitHost of the local jobs that it runs
BY_OWNER = "SubmittedByOwner"  # the desktop sets it: the job's user is the person at the machine
FIRST_LOCAL_SLOT = 10_001  # a local job's number on its machine, past those of all real slots
MOST_LOCAL_JOBS = 200  # at once on one machine, as in HTCondor

# The attributes that decide all this.
ROOTS = tuple(
    map(str.lower, (NOOP, NOOP_CODE, NOOP_SIGNAL, UP_TO_DATE, SUBMIT_HOST, "JobUniverse"))
)


def is_skipped(job: Ad) -> bool:
    names = (NOOP.lower(), UP_TO_DATE.lower())
    return any(name in job and classad.is_true(classad.lookup(name, job)) for name in names)


def ending_of_skipped(job: Ad) -> tuple[int | None, int | None]:
    """The exit code, or else the signal, with which a skipped job completes."""
    is_up_to_date = UP_TO_DATE.lower() in job
    signal = None if is_up_to_date else classad.lookup(NOOP_SIGNAL, job)
    if type(signal) is int and 0 < signal < 256:
        return None, signal
    code = classad.lookup("jobsuccessexitcode" if is_up_to_date else NOOP_CODE, job)
    return code % 256 if type(code) is int else 0, None


def is_local(job: Ad) -> bool:
    return str(classad.lookup("jobuniverse", job)) in LOCAL_UNIVERSES.values()
