"""`Job` and `Machine`: snapshots of their state at the time when they were read."""

import time
from functools import cached_property
from typing import TYPE_CHECKING

from lull_events.model import ads, ids, job_command, job_status, outcomes
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats import classad
from lull_formats.errors import LullError

if TYPE_CHECKING:
    from lull.client.descriptions import Stored

_COMMAND = frozenset({"cmd", "args", "arguments"})


class Advertised:
    """Something with an ad. `thing["Memory"]` is the value of an attribute."""

    def __init__(self, ad: dict[str, str]) -> None:
        self._texts = ad

    @property
    def ad(self) -> dict[str, str]:
        """Every attribute, as ClassAd text."""
        return dict(self._texts)

    @cached_property
    def _parsed(self) -> classad.Ad:
        return classad.LazyAd(self._texts)

    def __contains__(self, attribute: str) -> bool:
        return attribute.lower() in self._parsed

    def __getitem__(self, attribute: str) -> object:
        return classad.to_python(classad.lookup(attribute, self._parsed, None, int(time.time())))


def parsed_ad(thing: Advertised) -> classad.Ad:
    return thing._parsed


class Machine(Advertised):
    def __repr__(self) -> str:
        return f"<Machine {self.name} {self['State']}/{self['Activity']}>"

    @property
    def name(self) -> str:
        return str(self["Machine"])

    def is_called(self, word: str) -> bool:
        """Whether that is its name: in any letter case, and with or without a domain or a slot."""
        name = self.name.lower()
        spellings = {word.lower(), word.lower().partition("@")[2]}
        return not spellings.isdisjoint({name, name.partition(".")[0]})


class Job(Advertised):
    _stored: "Stored | None" = None  # the way back to its pool

    def __init__(self, cluster: ClusterRecord, record: JobRecord) -> None:
        self._cluster = cluster
        self._record = record
        self.id = record.id
        self.cluster, self.proc = ids.split_id(record.id)
        self.owner = cluster.owner
        self.status: str = record.status  # idle, running, suspended, held, removed or completed
        self.exit_code = record.exit_code  # None unless it completed without a signal
        self.signal = record.signal
        self.reason = record.reason  # why it is held, or was removed

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.status}>"

    def __getstate__(self) -> dict[str, object]:
        """A copy for another process leaves the connection behind."""
        return {k: value for k, value in vars(self).items() if k not in ("_stored", "_parsed")}

    @cached_property
    def item(self) -> dict[str, object]:
        """The job's row of `items`, or the variables of its `queue` statement."""
        if not self._stored:
            raise LullError(f"this copy of job {self.id} has no pool. Read its item first.")
        kept = self._stored.read()
        return kept.item(self.proc) if kept else {}

    @property
    def stdout(self) -> str:
        """The content of the job's `output` file."""
        from lull.client import outputs  # which imports this module

        return outputs.text_of(self, "output")

    @property
    def stderr(self) -> str:
        """The content of the job's `error` file."""
        from lull.client import outputs

        return outputs.text_of(self, "error")

    @cached_property
    def _texts(self) -> dict[str, str]:  # type: ignore[override]
        ad = ads.job_ad(self._cluster, self._record)
        return ad if self._record.has_left else ad | {"ServerTime": str(int(time.time()))}

    @property
    def succeeded(self) -> bool:
        return outcomes.outcome_of(self._cluster, self._record) == "succeeded"

    @property
    def machine(self) -> str | None:
        """The machine that the job is on, or last was on."""
        return job_status.machine_of(self._record)

    @property
    def submitted_at(self) -> float:
        return self._cluster.submitted_ms / 1000

    @property
    def run_time_s(self) -> float:
        """Time on a machine, frozen or not, over all its attempts."""
        return job_status.run_time_ms(self._cluster, self._record, time.time_ns() // 10**6) / 1000

    @property
    def command(self) -> str:
        """The program's name and its arguments, for showing."""
        # Making every job's whole ad would take most of the time of a long listing.
        values = {
            key: text[1:-1] if classad.is_plain_string(text) else self[key]
            for name, text in self._cluster.ads.row(self.proc).items()
            if (key := name.lower()) in _COMMAND
        }
        written = values.get("arguments", values.get("args"))
        program = str(values.get("cmd", classad.UNDEFINED))
        return job_command.readable(program, written, "arguments" in values)
