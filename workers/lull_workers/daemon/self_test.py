"""The test job of `lull doctor`, which runs through the launcher and a supervisor like any job.

It has a `WorkerState` of its own, whose policy always allows it, so the pool never hears of it.
"""

from lull_events.model import orders, requests
from lull_events.model.measures import Sample
from lull_formats.classad import quote
from lull_formats.paths import NOWHERE
from lull_workers.base.control_messages import TestResult
from lull_workers.core.actions import Action, Begin, Instruct
from lull_workers.core.attempt import Now
from lull_workers.core.worker_state import WorkerState
from lull_workers.system import machine

_JOB = "0.0"  # no cluster has that number
_EXIT_CODE = 42  # no failure to start gives this code, so the program must have run
_TIME_LIMIT_MS = 30_000
_MEMORY_MB = "256"
_SHARED_FILES = {"FileSystemDomain": '"self-test"'}
_POLICY = {"Requirements": "true", "Start": "true", "Cpus": "1", "Memory": _MEMORY_MB}


class SelfTest:
    def __init__(self, name: str, measured: dict[str, str], owner: str, now: Now) -> None:
        self.result = TestResult()
        self.key = (_JOB, now.steady_ms)
        self._owner = owner
        self._lease = orders.Lease("self-test", now.steady_ms, 2 * _TIME_LIMIT_MS)
        ad = measured | _POLICY | _SHARED_FILES
        self._state = WorkerState(name, ad, self._lease.boot, Sample(), last_input_ms=0)

    def start(self, now: Now) -> list[Action]:
        ad = _job_ad(self._owner)
        order = orders.StartJob(*self.key, 1, 1, int(_MEMORY_MB), ad, {}, self._lease)
        return self._for_the_worker(self._state.handle_order(order, now))

    def handle_update(self, update: requests.AttemptUpdate, now: Now) -> list[Action]:
        return self._for_the_worker(self._state.handle_update(update, now))

    def tick(self, now: Now) -> list[Action]:
        actions = self._state.tick(now)
        if self._state.attempts and now.steady_ms > self._lease.heartbeat_ms + _TIME_LIMIT_MS:
            reason = f"it had not ended after {_TIME_LIMIT_MS // 1000} s"
            actions += self._state.handle_order(orders.StopJob(*self.key, reason), now)
        return self._for_the_worker(actions)

    def _for_the_worker(self, actions: list[Action]) -> list[Action]:
        for action in actions:
            if isinstance(action, requests.Ended):
                self.result = TestResult(is_over=True, trouble=_trouble(action.outcome))
        return [action for action in actions if isinstance(action, Begin | Instruct)]


def _job_ad(owner: str) -> dict[str, str]:
    folder, program, arguments = machine.shell_line(f"exit {_EXIT_CODE}")
    texts = {"Owner": owner, "Iwd": folder, "Cmd": program, "Arguments": arguments}
    texts |= dict.fromkeys(("In", "Out", "Err"), NOWHERE)
    ids = {"ClusterId": "0", "ProcId": "0"}
    return {name: quote(text) for name, text in texts.items()} | ids | _SHARED_FILES


def _trouble(outcome: requests.Outcome) -> str:
    if not isinstance(outcome, requests.Exited):
        return outcome.reason
    if outcome.signal:
        return f"it was killed by signal {outcome.signal}"
    code = outcome.exit_code
    return "" if code == _EXIT_CODE else f"it exited with {code}, and not with {_EXIT_CODE}"
