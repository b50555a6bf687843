"""Serves the workflows and the pages of what was submitted on this machine, and of nothing else."""

import logging
import sys

from msgspec.structs import replace

from lull.client import agent_start
from lull.client.submitted import Record, Submitted
from lull_events.model import agents, ids
from lull_events.model.home_calls import Question, ReadFiles
from lull_events.model.requests import ChoreDone
from lull_events.model.workflows import Chore
from lull_formats.errors import LullError
from lull_workers.base.entry_points import module_of
from lull_workers.core.home_work import Work
from lull_workers.submit_host.hosts import Host, Plain, Process

logger = logging.getLogger(__name__)


class AgentHost(Host):
    def __init__(self, pool: str, submitted: Submitted) -> None:
        self._pool, self._submitted = pool, submitted
        self._nodes: dict[str, tuple[int, Record]] = {}  # by chore: its cluster, and its workflow

    def admitted(self, chore: Chore) -> Chore:
        record = self._submitted.get(chore.workflow)
        if not (record and (own := record.as_submitted(chore))):
            cause = f"workflow {chore.workflow} was not submitted on the machine that it names"
            logger.warning("refused the chore %s: %s", chore.id, cause)
            raise LullError(cause)
        if chore.kind == "submit":
            self._nodes[chore.id] = int(chore.macros["CLUSTERID"]), record
        return own

    def admitted_question(self, question: Question) -> Question:
        if isinstance(question, ReadFiles):
            cluster, proc = ids.split_id(question.job)
            if (record := self._submitted.get(cluster)) and record.has_paths(proc, question.paths):
                return question
        elif record := self._submitted.get(question.cluster):
            return replace(question, description_digest=record.description_digest)
        logger.warning("refused a page's call: %r", question)
        raise LullError(
            "your agent serves only jobs that were submitted on its machine, with the paths that "
            f"were chosen there, and only for {agents.KEPT_DAYS} days."
        )

    def note_done(self, done: ChoreDone) -> None:
        if (node := self._nodes.pop(done.chore, None)) and done.jobs:
            cluster, workflow = node
            self._submitted.add(cluster, done.jobs, workflow.umask)

    def start(self, work: Work, lease_ms: int) -> Process | None:
        record = self._submitted.get(ids.split_id(work.job)[0])
        command = [sys.executable, *agent_start.words_for(module_of(work.argv), self._pool)]
        return Plain(command, record.umask) if record else None

    def start_at_once(self, work: Work) -> Process | None:
        return self.start(work, 0)
