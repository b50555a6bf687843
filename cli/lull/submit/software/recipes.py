"""Reads a requirements.txt or an environment.yml."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from lull.submit.software import projects, store
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.text import read_text

_MOST_BYTES = 2**22
# An option of pip's that names a file or a folder, which may be in quotes.
_OPTION = re.compile(
    r"""(?m)^[ \t]*(-[rcfe]|--(?:requirement|constraint|find-links|editable))[ \t=]*"""
    r"""("[^"]*"|'[^']*'|(?:\\ |\S)+)"""
)
_INCLUDING, _EDITABLE = ("-r", "-c", "--requirement", "--constraint"), ("-e", "--editable")
# A requirement that is a path or a file's URL. A bare name is a package's.
_LOCAL = re.compile(r"(?:[^@/]*@\s*)?(file:[^\s#]*)|(\..*|.*/.*|.*\.(?:whl|zip|tar\.gz)\b.*)")
# The channel `main` has the packages that conda calls `defaults`.
_CHANNELS = {"defaults": "main", "nodefaults": ""}


class _EnvironmentFile(Struct):
    dependencies: list[str | dict[str, list[str] | None]]
    channels: list[str] | None = None
    variables: dict[str, str | int | float | bool] | None = None


class Recipe(NamedTuple):
    file: Path
    channels: list[str]
    packages: list[str]  # conda's
    requirements: str  # pip's
    variables: dict[str, str]

    def inputs(self) -> Iterator[object]:
        """All that the environment is built from, including the local files that pip reads."""
        yield self[1:]
        yield from _local_inputs(self.requirements, self.file.parent, self.file.parent, set())

    def with_whole_paths(self) -> str:
        """The requirements for a copy in another folder, whose included files are still here."""

        def whole(found: re.Match[str]) -> str:
            path = self.file.parent / _path_in(found[2])
            is_beside = found[1] not in _EDITABLE and os.path.exists(path)
            return f"{found[1]} {shlex.quote(str(path))}" if is_beside else found[0]

        return _OPTION.sub(whole, self.requirements)


def read(file: Path) -> Recipe:
    text = read_text(file, most_bytes=_MOST_BYTES)
    if file.suffix.lower() in (".yml", ".yaml"):
        return _of_environment_file(file, text)
    if file.suffix.lower() in (".toml", ".lock", ".py", ".cfg") or "@EXPLICIT" in text:
        advice = "Name a requirements.txt, an environment.yml, or the environment's folder."
        raise InputError(f"Lull cannot build an environment from {file.name}", advice)
    return Recipe(file, ["conda-forge"], [_python_beside(file), "pip"], text, {})


def _python_beside(file: Path) -> str:
    """The version in a .python-version beside the file, or else this Python's."""
    if not (named := file.with_name(".python-version")).exists():
        return "python {}.{}.*".format(*sys.version_info)
    if not (found := re.search(r"(?m)^\s*(?:cpython[@-]?)?(\d+(\.\d+)*)\s*$", read_text(named))):
        raise InputError("this names no version", "Write one such as 3.12.", Origin(str(named)))
    return f"python {found[1]}.*"


def _of_environment_file(file: Path, text: str) -> Recipe:
    import yaml  # which is slow to import

    try:
        found = msgspec.convert(yaml.safe_load(text), _EnvironmentFile)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        origin = Origin(str(file), mark.line + 1 if mark else 0)
        cause = f"this is not an environment file: {getattr(error, 'problem', None) or error}"
        raise InputError(cause, "It needs a list of dependencies.", origin) from None
    packages = [one for one in found.dependencies if isinstance(one, str)]
    requirements: list[str] = []
    for section in (one for one in found.dependencies if isinstance(one, dict)):
        if unknown := section.keys() - {"pip"}:
            cause = f"{excerpt(min(unknown))} is not a section of dependencies"
            raise InputError(cause, "Only pip is.", Origin(str(file)))
        requirements += section.get("pip") or ()
    channels = list(filter(None, (_CHANNELS.get(one, one) for one in found.channels or ())))
    return Recipe(
        file,
        channels or ["conda-forge"],
        [*packages, *(["pip"] if requirements else [])],
        "\n".join(requirements),
        {name: str(value) for name, value in (found.variables or {}).items()},
    )


def _local_inputs(text: str, beside: Path, working: Path, seen: set[Path]) -> Iterator[object]:
    """pip finds an included file beside the one that names it, and the rest where it works."""
    for line in (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()):
        if (option := _OPTION.match(line)) and option[1] in _INCLUDING:
            included = Path(os.path.realpath(beside / _path_in(option[2])))
            if os.path.isfile(included) and included not in seen:
                seen.add(included)
                yield (inner := read_text(included, most_bytes=_MOST_BYTES))
                yield from _local_inputs(inner, included.parent, working, seen)
        elif found := option or _LOCAL.match(line):
            written = _path_in(found[2] or found[1])
            for path in dict.fromkeys((beside / written, working / written)):
                source = projects.source_in(path) if os.path.isdir(path) else [path]
                files = (file for one in source for file in projects.files_in(one))
                yield from (store.version_of(str(file)) for file in files)


def _path_in(written: str) -> str:
    """Takes off the quotes, the extras, the marker and the scheme."""
    text = written.strip("\"'").replace("\\ ", " ")
    text = re.sub(r"(\[[^/]*\])?(\s*;.*|\s+--.*|#egg=.*)?$", "", text, count=1)
    text = unquote(urlsplit(text).path) if text.startswith("file:") else text
    return os.path.expanduser(os.path.expandvars(text))
