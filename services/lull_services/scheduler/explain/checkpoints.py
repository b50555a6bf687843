"""What a job's checkpoints add to its explanation."""

from collections.abc import Iterator

from lull_events.model.answers import Cause
from lull_events.model.records import JobRecord
from lull_formats.joblog import span


def about_checkpoints(job: JobRecord) -> Iterator[Cause]:
    if job.checkpoint_error and not job.is_over:
        yield Cause("checkpoint", job.checkpoint_error)
    for newest in job.checkpoints[:1]:
        work = span(newest.holds_ms // 1000)
        held = f"a checkpoint from {newest.machine} holds {work} of its work"
        is_restored = job.attempt and job.attempt.restored_ms and not job.attempt.checkpoints
        yield Cause("checkpoint", held + ", and it has gone on from there" * bool(is_restored))
