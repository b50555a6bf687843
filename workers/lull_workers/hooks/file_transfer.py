"""Fetches the input of a job that works by transfer, and sends its output."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from lull_events.model.measures import Usage
from lull_events.model.requests import Declined, Ended, Exited, Outcome, Stopped, Unstartable
from lull_workers.base import protocol
from lull_workers.base.clock import awake_ms
from lull_workers.base.protocol import LaunchSpec, TransferRequest, TransferResult
from lull_workers.hooks.interface import Hook, Waiter
from lull_workers.system import rights, run_helper
from lull_workers.transfer import DOWNLOADS_SUFFIX


class FileTransfer(Hook):
    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        assert spec.transfer
        result = _transfer("in", spec.transfer)
        reason = f"Failed to fetch the job's input: {result.trouble}"
        if result.is_passing:
            return Declined(reason)
        if result.trouble:
            return Unstartable(reason, protocol.CANNOT_FETCH_INPUT, 0)
        return result.outcome

    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        """Sends the output.

        A finished job's transfer pauses for the owner, and an evicted job's does not.
        """
        assert spec.transfer
        is_result = isinstance(report.outcome, Exited)
        eviction: Outcome | None = None

        def wait(timeout_s: float) -> None:
            nonlocal eviction
            eviction = waiter.wait_for_helper(timeout_s, gives_way=is_result) or eviction

        began_ms = awake_ms()
        result = _transfer("out", replace(spec.transfer, outcome=report.outcome), wait)
        if eviction and not result.output:
            return self.after_exit(spec, replace(report, outcome=eviction), waiter)
        report = replace(
            report, usage=report.usage + result.usage + Usage(sending_ms=awake_ms() - began_ms)
        )
        if not (result.trouble and is_result):
            return replace(report, outcome=result.outcome or report.outcome, output=result.output)
        # A result whose files are lost does not count.
        reason = f"Failed to return the job's output: {result.trouble}"
        lost = Unstartable(reason, protocol.CANNOT_SEND_OUTPUT, 0)
        return replace(report, outcome=Stopped(reason) if result.is_passing else lost)

    def clean_up(self, spec: LaunchSpec) -> None:
        if os.path.exists(downloads := spec.scratch + DOWNLOADS_SUFFIX):
            rights.remove_tree(downloads)


def _transfer(
    task: str, request: TransferRequest, wait: Callable[[float], None] | None = None
) -> TransferResult:
    try:
        return run_helper.ask("transfer", task, request, TransferResult, wait)
    except (OSError, ValueError) as error:
        return TransferResult(trouble=f"the transfer helper failed ({error})", is_passing=True)
