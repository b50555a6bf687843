"""What a user's commands and their agent know of each other: its name, and whether it has work.

The agent writes job logs and returned files, and runs workflows' scripts, where no worker may.
A file says that it is wanted. It outlasts a shutdown, and the agent removes it once it is done.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import msgspec

from lull.client import file_locks
from lull.client.user_folder import UserFolder, is_home_chosen
from lull_events.host import this_machine
from lull_events.host.files import replace_file, write_private
from lull_events.model import agents
from lull_events.store.job_logs import Trouble
from lull_formats.errors import LullError

_MAX_LOG_BYTES = 2**20


def _machine_id() -> str:
    """What tells this Linux machine from others, also after it has been renamed."""
    with suppress(OSError, ValueError), open("/etc/machine-id") as file:
        return f"{int(file.read(16), 16):016x}"
    return this_machine.name()  # as in a container


class AgentFolder:
    def __init__(self, pool: str) -> None:
        self.pool = pool
        # Linux machines may share a home folder. Other systems' machines do not.
        machine = _machine_id() if sys.platform == "linux" else ""
        self.path = UserFolder.default().path / "agent" / pool / machine
        self.log = self.path / "agent.log"
        self._wanted, self._troubles = self.path / "wanted", self.path / "troubles.json"
        self._pages_until = self.path / "pages-until"

    def lock(self, name: str) -> BinaryIO:
        self.path.parents[sys.platform == "linux"].mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(parents=True, exist_ok=True)
        return file_locks.hold(self.path / f"{name}.lock")

    def known_domain(self) -> str | None:
        with suppress(OSError):
            return (self.path / "domain").read_text()
        return None

    def domain(self) -> str:
        """The FileSystemDomain of the jobs that are submitted here. It never changes."""
        with self.changing():
            if not (domain := self.known_domain()):
                domain = agents.domain_for(this_machine.name(), os.urandom(4))
                write_private(self.path / "domain", domain.encode())
        return domain

    @contextmanager
    def changing(self) -> Iterator[None]:
        try:
            with self.lock("changing"):
                yield
        except OSError as error:
            cause = f"cannot set up the agent that writes your jobs' files, in {self.path}"
            raise LullError(f"{cause}: {error.strerror}.") from None

    def want(self) -> None:
        """Notes a submission, so that the agent does not end, and starts again at each logon."""
        from lull.client import agent_start  # few commands need it

        with self.changing():
            self._wanted.write_text(os.urandom(8).hex())
            if not is_home_chosen():
                agent_start.add_to_logon(self.pool)

    def want_for_pages(self, for_s: int) -> None:
        """Keeps the agent for that long, to show and rerun the jobs that have ended."""
        with self.changing():
            self._pages_until.write_text(str(max(time.time() + for_s, self._pages_end())))
        self.want()

    def serves_pages(self) -> bool:
        return time.time() < self._pages_end()

    def _pages_end(self) -> float:
        with suppress(OSError, ValueError):
            return float(self._pages_until.read_text())
        return 0

    def last_wanted(self) -> str | None:
        """Changes with each submission. None if the agent has no work."""
        with suppress(OSError):
            return self._wanted.read_text()
        return None

    def resume(self) -> None:
        """Starts the agent if it has work and does not run."""
        if self.last_wanted() is None:
            return
        from lull.client import agent_start

        with self.changing():
            if free := self._try_to_run():
                free.close()
                is_long = self.log.exists() and self.log.stat().st_size > _MAX_LOG_BYTES
                with self.log.open("wb" if is_long else "ab") as log:
                    agent_start.start(self.pool, log, self.path)

    def begin(self) -> BinaryIO | None:
        """The agent's own lock, or None if another agent runs."""
        with self.changing():  # or a command that only looks might be taken for an agent
            return self._try_to_run()

    def _try_to_run(self) -> BinaryIO | None:
        return file_locks.try_to_hold(self.path / "running.lock")

    def end(self, running: BinaryIO, wanted: str | None, is_done: bool) -> bool:
        """Lets the agent end, unless there has been a submission since `wanted` was read.

        Unless it is done, the next command or logon starts it again.
        """
        from lull.client import agent_start

        with self.changing():
            if self.last_wanted() != wanted:
                return False
            if is_done:
                if not is_home_chosen():
                    agent_start.remove_from_logon(self.pool)
                self._wanted.unlink(missing_ok=True)
            running.close()
        return True

    def troubles(self) -> list[Trouble]:
        """The job logs that the agent cannot write, or has given up."""
        with suppress(OSError, msgspec.DecodeError):
            found = msgspec.json.decode(self._troubles.read_bytes(), type=list[Trouble])
            return [one for one in found if one.is_recent]
        return []

    def keep_troubles(self, troubles: list[Trouble]) -> None:
        if troubles != self.troubles():
            with suppress(OSError):  # the disk may be the trouble
                replace_file(self._troubles, msgspec.json.encode(troubles))
