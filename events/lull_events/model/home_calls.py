"""How a page has something done where a job's files are: at its home, as its user.

The scheduler tells the homes of a file system only who calls, and a secret id. With that id, one
home takes the question from the web service, and brings its reply there. So the scheduler vouches
for the user and the web service for the question, and no output passes through Redis.
"""

from typing import TypeAlias

from msgspec import Struct

from lull_events.model import agents, keys
from lull_events.model.job_files import Paths, Seen

MAX_REPLY_BYTES = 2**18
READING_S, RERUNNING_S = 10, 600  # after which a home gives up


class HomeCall(Struct, frozen=True, tag="home_call"):
    id: str
    user: str


class ReadFiles(Struct, frozen=True, tag="read_files"):
    job: str
    paths: Paths


class RerunFailures(Struct, frozen=True, tag="rerun_failures"):
    cluster: int
    memory_mb: int | None = None
    description_digest: str | None = None  # which an agent adds, from its own record


class Resubmitted(Struct, frozen=True, tag="resubmitted"):
    cluster: int
    jobs: int
    warnings: list[str]


class Refused(Struct, frozen=True, tag="refused"):
    reason: str


class Declined(Struct, frozen=True, tag="declined"):
    """Nothing was done, and another home may do better."""

    reason: str


Question: TypeAlias = ReadFiles | RerunFailures
Reply: TypeAlias = Seen | Resubmitted | Refused | Declined


def key_for(user: str, filesystem: str) -> str:
    """The list from which the homes of that user's files take their calls."""
    is_agents = agents.serves(filesystem)
    return keys.home_calls(agents.name_of(user, filesystem) if is_agents else filesystem)


def path(call: str) -> str:
    return f"/home-calls/{call}"
