"""Reading what was kept of a description, to queue its jobs again."""

from collections.abc import Iterable, Iterator, Mapping

from lull_formats.errors import InputError, Origin
from lull_formats.macros import Definition
from lull_formats.submit import item_data
from lull_formats.submit.commands import (
    spellings,
)
from lull_formats.submit.extras import KNOWN_COMMANDS
from lull_formats.submit.items import Queue
from lull_formats.submit.job_macros import ENVIRONMENT, GIVEN_VARIABLE
from lull_formats.submit.kept import Kept
from lull_formats.submit.reader import Reader

_CHANGES = "the changes"


class RerunReader(Reader):
    """Queues jobs again from what was kept of their description, with the user's changes."""

    def read_statements(self) -> None:
        kept, changes = self.source.options.repeated, self.source.options.commands
        assert kept
        self.refuse_lost(kept, changes)
        try:
            self.repeat(kept, changes)
        finally:  # a variable that is gone is also the likeliest cause of any other error
            gone = self.macros.environ.missing & {*kept.read}
            if "getenv" not in map(str.lower, changes):
                gone |= {*kept.inherited} - self.source.submitter.environ.keys()
            if gone:
                cause = f"the jobs took {_listed(gone)} from your environment, which lacks that now"
                raise InputError(cause, "Set it there again.") from None

    def refuse_lost(self, kept: Kept, changes: Mapping[str, str]) -> None:
        changed = {name.lower() for name in changes}
        lost = {name for one in kept.statements for name in one.lost_environment} - changes.keys()
        if lost and changed.isdisjoint(ENVIRONMENT):
            cause = f"no environment is kept, so the jobs lack their value for {_listed(lost)}"
            raise InputError(cause, f"Give it again, as in {min(lost)}=VALUE.")
        if lost := {name for name in kept.lost_macros if name.lower() not in changed}:
            cause = f"a URL's credentials are not kept, so the jobs lack {_listed(lost)}"
            raise InputError(cause, f"Give it again, as in {min(lost)}=VALUE.")

    def repeat(self, kept: Kept, changes: Mapping[str, str]) -> None:
        variables = {name for one in kept.statements for name in one.lost_environment}
        commands = {name: text for name, text in changes.items() if name not in variables}
        given = {name: f"{GIVEN_VARIABLE}{n}" for n, name in enumerate(variables & changes.keys())}
        origin, as_kept = Origin(kept.file), self.macros.definitions
        for statement in kept.statements:
            for name, text in statement.macros.items():
                as_kept[name.lower()] = Definition(name, text, origin)
                self.script.note_mentions(text)
            self.macros.definitions = dict(as_kept)
            self.macros.item = {v.lower(): "" for v in statement.variables if statement.is_data}
            for name, text in commands.items():
                self.change(name, text, statement.queue())
            self.environment.given = {n: given[n] for n in statement.lost_environment if n in given}
            for name, macro in self.environment.given.items():
                self.macros.define(macro, changes[name], Origin(_CHANGES))
            self.add_queue(statement.queue(), origin)

    def change(self, name: str, text: str, queue: Queue) -> None:
        key = name.lower()
        item_data.refuse_hidden_numbers(queue.variables if queue.is_data else (), [text])
        is_command = queue.is_data and (key in self.macros.definitions or key in KNOWN_COMMANDS)
        if key in map(str.lower, queue.variables) and not is_command:
            cause = f"{name} comes from the items, and each job runs again with its own"
            raise InputError(cause, "Change the command that uses it.")
        same = next((spellings(one) for one in KNOWN_COMMANDS if key in spellings(one)), ())
        same = ENVIRONMENT if key in ENVIRONMENT else same
        for other in same:  # another spelling of the command might win over the change
            if other != key and other not in self.script.mentioned:
                self.macros.definitions.pop(other, None)
        self.macros.define(name, text, Origin(_CHANGES))
        self.script.note_mentions(text, but=name)

    def unused(self) -> Iterator[str]:
        """Warns only of changes. A kept line may serve just the jobs that do not run again."""
        return (warning for warning in super().unused() if warning.startswith(_CHANGES))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
