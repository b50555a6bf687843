"""What a hook can do, and the running of a job's hooks in their order."""

from collections.abc import Sequence
from typing import Protocol

from lull_events.model.requests import Ended, Outcome
from lull_workers.base.protocol import LaunchSpec


class Waiter(Protocol):
    """The supervisor, for a hook that runs a helper process."""

    def wait_for_helper(self, timeout_s: float, gives_way: bool) -> Outcome | None: ...


class Hook:
    """Work around a job. Every step is optional."""

    # True promises that its steps before a start change nothing of the process that they run in.
    leaves_process_alone = False

    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        """Runs with the worker's rights. An outcome ends the attempt.

        It may take its time, since it runs outside the supervisor's loop. On Linux that is in the
        process that becomes the job.
        """
        return None

    def as_user(self, spec: LaunchSpec) -> LaunchSpec:
        """Runs with the job's rights before each start of its program, and returns any changes."""
        return spec

    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        """Runs once all processes of a job that had started have gone, and returns any changes."""
        return report

    def clean_up(self, spec: LaunchSpec) -> None:
        """Runs last, however far the attempt got. It must be safe to repeat."""


class Hooks(Hook):
    """Runs several hooks in their order, and after the exit in reverse order."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self._hooks = hooks
        self.leaves_process_alone = all(hook.leaves_process_alone for hook in hooks)

    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        return next(filter(None, (hook.before_start(spec) for hook in self._hooks)), None)

    def as_user(self, spec: LaunchSpec) -> LaunchSpec:
        for hook in self._hooks:
            spec = hook.as_user(spec)
        return spec

    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        for hook in reversed(self._hooks):
            report = hook.after_exit(spec, report, waiter)
        return report

    def clean_up(self, spec: LaunchSpec) -> None:
        for hook in reversed(self._hooks):
            hook.clean_up(spec)
