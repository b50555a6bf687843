"""The jobs of one submission, as a program holds them."""

from collections.abc import Iterator

from lull.client.records import Job
from lull.client.session import Session
from lull.client.watch import Watch, deadline_after
from lull_events.model.records import ClusterRecord


class Cluster:
    def __init__(
        self,
        session: Session,
        number: int,
        submitted: tuple[ClusterRecord, bytes] | None = None,
        description: str | None = None,
    ) -> None:
        self.id = number
        self._session = session
        self._watch = Watch(session, number, None, submitted, description)

    def __repr__(self) -> str:
        return f"<Cluster {self.id}>"

    def __len__(self) -> int:
        return self._watch.total

    def wait(self, timeout: float | None = None) -> list[Job]:
        """Wait until every job has completed or been removed, and return them in order.

        It keeps waiting while a job is held or the pool is down. Raises WaitTimeout after `timeout`
        seconds.
        """
        return self._watch.wait(timeout)

    def as_completed(self, timeout: float | None = None) -> Iterator[Job]:
        """Yield each job once it has completed or been removed. `timeout` is for all of them."""
        return self._watch.as_completed(deadline_after(timeout))

    def rerun(self, *, failed: bool = False, **commands: object) -> "Cluster":
        """Submit the jobs again, each with its own item, as a new cluster.

        With `failed`, only those that have failed or were removed. `commands` change the settings.
        """
        from lull.submit import rerun, submission  # which are slow to import

        changes = dict.fromkeys(commands, "") | submission.as_texts(commands)  # None clears one
        return rerun.rerun(self._session, self.id, failed, changes).cluster

    def _repr_html_(self) -> str:
        from lull.client import notebook

        return notebook.table_of(self._session, self.id, self._watch)


def watch_of(cluster: Cluster) -> Watch:
    return cluster._watch
