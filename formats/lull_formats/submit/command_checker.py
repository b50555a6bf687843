"""Checking the commands of a description whose files may not be there yet."""

from contextlib import suppress

from lull_formats.errors import InputError
from lull_formats.macros import Definition, Lines
from lull_formats.submit.commands import (
    FILE_COMMANDS,
    NotHonoured,
    plain,
)
from lull_formats.submit.reader import Reader
from lull_formats.submit.rules import custom_rule, universe


class CommandChecker(Reader):
    """Checks commands without reading items or running anything, since files may be missing."""

    runs_commands = False
    at_queue: dict[str, Definition] | None = None  # the first

    def check(self) -> None:
        with suppress(InputError):
            self.read_statements()
        if self.at_queue is None:
            return
        self.macros.definitions = self.at_queue
        self.refuse_near_misses(self.at_queue)
        rules = [universe, *self.refusing_rules([*self.at_queue])]
        rules += [plain(command, command, str) for command in sorted(FILE_COMMANDS)]
        rules += filter(None, map(custom_rule, self.at_queue.values()))
        for rule in rules:
            self.macros.undefined.clear()
            try:
                rule(self.commands)
            except NotHonoured:
                if not self.macros.undefined:  # which an item may yet define
                    raise
            except InputError:
                continue

    def queue(self, written: str, lines: Lines) -> None:
        self.at_queue = self.at_queue or dict(self.macros.definitions)
        if written.count("(") > written.count(")"):
            self.script.note_mentions(" ".join(lines.block(")")))
