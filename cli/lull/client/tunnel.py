"""The user's end of a tunnel to the desktop on which a job runs."""

import os
import time
from collections.abc import Sequence

from lull.client.records import Job
from lull.client.session import Session
from lull_events.model import requests, tunnel
from lull_events.model.tunnel import Failed, Follow, Message, Run, State
from lull_events.store import views
from lull_events.store.connection import PoolDown
from lull_events.store.tunnel import Tunnel
from lull_formats.errors import LullError, printable

_ORDERS, _ORDER_S = 10, 3.0  # an order may be lost
_END_CHECK_S = 0.25
_SILENCE_S = 12 * tunnel.STATE_EVERY_S


class JobTunnel(Tunnel):
    """Keeps track of the job's state, and raises what the desktop reports as failed."""

    def __init__(self, session: Session, job: Job, request: Follow | Run) -> None:
        attempt = job._record.attempt
        assert attempt
        self.job, self.is_frozen = job, False
        self._silent_s = 0.0
        order = requests.OpenTunnel(job.id, attempt.number, os.urandom(16).hex())
        super().__init__(session.connection, tunnel.path(job.id, attempt.number, order.tunnel))
        try:
            self._wait_for_desktop(session, order)
        except BaseException:
            self.close()
            raise
        self.send(request)

    def _wait_for_desktop(self, session: Session, order: requests.OpenTunnel) -> None:
        for _ in range(_ORDERS):
            session.demand(order)
            resend_at = time.monotonic() + _ORDER_S
            while time.monotonic() < resend_at:
                if self.receive(_END_CHECK_S):
                    return
                record = views.stored_job(session.connection, order.job)
                if not (record and record.attempt and record.attempt.number == order.attempt):
                    raise LullError(f"job {order.job} has just stopped. See 'lull q'.")
        raise PoolDown(
            f"{self.job.machine}, where job {self.job.id} runs, does not answer. It may be "
            "switched off or cut off, or have an older release of Lull. See 'lull status'."
        )

    def receive(self, timeout_s: float = 0) -> Message | None:
        match message := super().receive(timeout_s):
            case State(is_frozen):
                self.is_frozen = is_frozen
            case Failed(reason):
                raise LullError(f"job {self.job.id}: {printable(reason)}.")
        if message:
            self._silent_s = 0
        elif self._silent_s > _SILENCE_S:
            raise PoolDown(f"{self.job.machine} has stopped answering. See 'lull status'.")
        return message

    def wait(
        self, timeout_s: float, readers: Sequence[int] = (), writers: Sequence[int] = ()
    ) -> list[int]:
        began = time.monotonic()
        ready = super().wait(timeout_s, readers, writers)
        self._silent_s += min(time.monotonic() - began, max(timeout_s, 0))  # less any sleep
        return ready
