"""What `lull why` says, for the pages. Open pages share the scheduler's answers."""

import time

from lull_events.model import requests
from lull_events.model.answers import Explanation
from lull_events.model.records import JobRecord
from lull_services.web.calls import Call, Site

# A question costs the scheduler time, so a slow answer is kept longer.
_KEPT_S, _LONGEST_KEPT_S = 10.0, 60.0
_ASKING_SHARE = 0.01

_answers: dict[tuple[Site, str, object], tuple[float, Explanation | None]] = {}


def ask(call: Call, job: JobRecord, in_full: bool) -> Explanation | None:
    now, question = time.monotonic(), (call.site, job.id, (job.position, job.nodes, in_full))
    for known, (kept_until, _) in _answers.copy().items():
        if kept_until < now:
            _answers.pop(known, None)
    if call.is_refresh and (answered := _answers.get(question)):
        return answered[1]
    report = call.ask(requests.Why(job.id)).report
    why = report if isinstance(report, Explanation) and report.status == job.status else None
    kept_s = min(max((time.monotonic() - now) / _ASKING_SHARE, _KEPT_S), _LONGEST_KEPT_S)
    _answers[question] = now + kept_s, why
    return why
