"""Refuses a submission that would make a user's queue, or the pool's, longer than allowed."""

from collections import Counter

from lull_events.model import facts, ids
from lull_events.model.records import PoolState
from lull_formats.config.queue_sizes import QueueSizes
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules.checks import Refusal
from lull_services.state.apply import Step


class QueueLimits(Part):
    def __init__(self, state: PoolState, sizes: QueueSizes) -> None:
        self._state, self._sizes = state, sizes
        self._jobs, self._clusters = Counter[str](), Counter[str]()  # by owner
        for number, procs in state.procs.items():
            self._jobs[state.clusters[number].owner] += ids.size(procs)
            self._clusters[state.clusters[number].owner] += 1

    def follow(self, step: Step, now: Now) -> None:
        if isinstance(fact := step.logged.fact, facts.JobsSubmitted):
            self._jobs[fact.owner] += fact.ads.count
            self._clusters[fact.owner] += 1
        elif step.cluster and (left := sum(n for one, n in step.counted() if one.after.has_left)):
            self._jobs[step.cluster.owner] -= left
            self._clusters[step.cluster.owner] -= step.cluster.id not in self._state.clusters

    def check(self, owner: str, count: int) -> None:
        """The message begins as HTCondor's does."""
        sizes, cause = self._sizes, "Number of submitted jobs would exceed"
        if count > sizes.per_submission:
            advice = "Submit them in several clusters."
            raise Refusal(
                "forbidden", f"{cause} MAX_JOBS_PER_SUBMISSION ({sizes.per_submission:,}). {advice}"
            )
        limits = (
            ("MAX_JOBS_PER_OWNER", sizes.per_owner, self._jobs[owner], count, "of your jobs"),
            ("MAX_JOBS_SUBMITTED", sizes.submitted, self._jobs.total(), count, "jobs"),
            (
                "MAX_CLUSTERS_PER_OWNER",
                sizes.clusters,
                self._clusters[owner],
                1,
                "of your clusters",
            ),
        )
        for name, most, queued, more, what in limits:
            if queued + more > most:
                remedy = "Wait until some have ended" if more <= most else "Submit fewer"
                advice = f"{remedy}, or ask the administrator to raise it."
                text = f"{cause} {name} ({most:,}): the queue has {queued:,} {what}. {advice}"
                raise Refusal("forbidden", text)
