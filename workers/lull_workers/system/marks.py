"""Telling jobs' processes from all others, without their supervisors."""

import sys

if sys.platform == "linux":
    from lull_workers.jobs.marks import is_job, kill_bearers, mark_of
else:
    from lull_workers.portable.marks import is_job, kill_bearers, mark_of

__all__ = ["is_job", "kill_bearers", "mark_of"]
