"""The macros of a submit description, which note where private values go."""

from collections.abc import Iterator, Mapping

from lull_formats.errors import Origin
from lull_formats.macros import Definition, Macros
from lull_formats.macros.expansion import Reference
from lull_formats.submit import item_data, values
from lull_formats.submit.commands import spellings
from lull_formats.submit.credentials import credentials_in

ENVIRONMENT = (*values.ENVIRONMENT_ATTRIBUTE, *spellings("environment"))  # the first one wins
GIVEN_VARIABLE = "environment "  # starts the macros that hold what a rerun was given for one


class WatchedEnviron(Mapping[str, str]):
    """Notes which variables `$ENV()` has found, and which it has not."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.found: set[str] = set()
        self.missing: set[str] = set()

    def __getitem__(self, name: str) -> str:
        (self.found if name in self._environ else self.missing).add(name)
        return self._environ[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._environ)

    def __len__(self) -> int:
        return len(self._environ)


class JobMacros(Macros):
    environ: WatchedEnviron

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(WatchedEnviron(environ))
        # The job's item, if it is data. Only references see it, so no column becomes a command.
        self.item: dict[str, object] = {}
        self.read_for_environment: set[str] = set()
        self.credentials: set[str] = set()  # of the URLs among the expanded values
        self.read_for_credentials: set[str] = set()
        self._referenced: set[str] = set()  # by the command that is being expanded

    def define(self, name: str, text: str, origin: Origin) -> None:
        super().define(name, text, origin)
        if name.lower() in self.item:  # in `output = $(output).txt`, the reference is to the item
            self.definitions[name.lower()] = Definition(name, text, origin)

    def definition(self, name: str) -> Definition | None:
        """`+Name` and `MY.Name` are the same thing."""
        found = super().definition(name)
        if self._in_progress:
            self._referenced.add(name.lower())
        if found is None and name[:3].lower() == "my.":
            return super().definition("+" + name[3:])
        return found

    def value(self, name: str) -> str:
        key = name.lower()
        if not self._in_progress:
            return self._command(key)
        if key not in self.item:
            return super().value(name)
        self.definition(name)  # which notes that it was read
        return item_data.masked(self.item[key])

    def _command(self, key: str) -> str:
        self._referenced.clear()
        text = super().value(key)
        if self.item:
            text = item_data.unmasked(key, text)
        if key in ENVIRONMENT or key.startswith(GIVEN_VARIABLE):
            self.read_for_environment |= {key, *self._referenced}
        elif "://" in text and (found := credentials_in(text)):
            self.credentials |= found
            self.read_for_credentials |= {key, *self._referenced}
        return text

    def _resolve(self, reference: Reference) -> str:
        text = super()._resolve(reference)
        if not text and reference.body.lower() in self.item and not reference.function:
            is_a_word = self._in_progress[0] in spellings("arguments")
            return item_data.EMPTY * is_a_word
        return text

    def _note_if_undefined(self, name: str) -> None:
        if name.lower() not in self.item:
            super()._note_if_undefined(name)
