"""The settings that limit how many jobs may be queued, and how many may run."""

from typing import Self

from msgspec import Struct

from lull_formats.config.checked import number_of
from lull_formats.config.reader import Config

NAMES = (
    "MAX_JOBS_PER_SUBMISSION",
    "MAX_JOBS_PER_OWNER",
    "MAX_JOBS_SUBMITTED",
    "MAX_CLUSTERS_PER_OWNER",
    "MAX_JOBS_RUNNING",
    "MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER",
)
_ANY = 2**40


class QueueSizes(Struct, frozen=True):
    per_submission: int = _ANY
    per_owner: int = _ANY
    submitted: int = _ANY
    clusters: int = _ANY  # of one owner
    running: int = _ANY
    scheduler_jobs: int = _ANY  # that one owner may run, with their workflows

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            *(int(number_of(config, name, "Give a number, such as 1000.")) for name in NAMES)
        )
