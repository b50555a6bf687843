"""The jobs of one submission, as a program holds them."""

from collections.abc import Iterator

from lull.client import cluster
from lull.client.records import Job
from lull.client.session import Session
from lull.client.watch import Watch, deadline_after
from lull_events.model.records import ClusterRecord


class Cluster(cluster.Cluster):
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

    def as_completed(self, timeout: float | None = None) -> Iterator[Job]:
        """Yield each job once it has completed or been removed. `timeout` is for all of them."""
        return self._watch.as_completed(deadline_after(timeout))

    def _repr_html_(self) -> str:
        from lull.client import notebook

        return notebook.table_of(self._session, self.id, self._watch)


def watch_of(cluster: Cluster) -> Watch:
    return cluster._watch
