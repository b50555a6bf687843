"""What the scheduler and a desktop agree on about jobs that are queued ahead."""

from lull_formats.classad import Ad, lookup
from lull_formats.software import MARKS
from lull_formats.transfer.plans import is_sandboxed

TAKES_JOBS_AHEAD = "TakesJobsAhead"  # in the ad of a machine whose worker can queue jobs
# A queued job may start in the first third of its lease. The rest lets the scheduler renew it.
LEASE_MS = 6000
START_WITHIN_MS = LEASE_MS // 3

_NEED_THE_SERVER = tuple(map(str.lower, (*MARKS, "SuccessCheckpointExitCode", "WantCheckpoint")))


def can_start_unrecorded(job: Ad, machine: Ad) -> bool:
    """Whether the job needs no stored file. The server gives those only to recorded attempts."""
    present = (name for name in _NEED_THE_SERVER if name in job)
    return all(lookup(name, job) is False for name in present) and not is_sandboxed(job, machine)
