"""Measures a job's disk once more at its end. The worker measures it while the job runs."""

from contextlib import suppress

from msgspec.structs import replace

from lull_events.model.measures import Usage
from lull_events.model.requests import Ended, Exited, Unstartable
from lull_workers.base import disk_limit
from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks import scratch
from lull_workers.hooks.interface import Hook, Waiter
from lull_workers.system import disk


class DiskUsage(Hook):
    leaves_process_alone = True

    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        taken_kb = disk.used_kb(scratch.folders_of(spec))
        report = replace(report, usage=report.usage + Usage(peak_disk_kb=taken_kb))
        if not isinstance(report.outcome, Exited | Unstartable):
            return report
        if overrun := disk_limit.overrun(taken_kb, spec.disk_kb):
            return replace(report, outcome=overrun)
        with suppress(OSError):
            if disk_limit.is_full(disk.space(spec.scratch)[0]):
                return replace(report, outcome=disk_limit.WAS_FULL)
        return report
