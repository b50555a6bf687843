"""Removes a job's checkpoints from its checkpoint_destination, once the job has succeeded."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from lull_events.model.requests import Ended, Exited
from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks.interface import Hook, Waiter
from lull_workers.runtimes.checkpoints.messages import CheckpointRequest
from lull_workers.system import run_helper


class _Success(Struct):
    """The part of a `Sandbox` that matters here. Supervisors do without that type's imports."""

    success_code: int


class CheckpointRemoval(Hook):
    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        """A job that has failed keeps them, since the pool may blame the machine and try again."""
        assert spec.transfer
        success = Exited(msgspec.json.decode(spec.transfer.sandbox, type=_Success).success_code)

        def wait(timeout_s: float) -> None:
            # A pause here would leave the job with neither a checkpoint nor a result.
            waiter.wait_for_helper(timeout_s, gives_way=False)

        if report.outcome == success and report.output:
            with suppress(OSError):
                run_helper.run("checkpoint", "remove", CheckpointRequest.of(spec), wait)
        return report
