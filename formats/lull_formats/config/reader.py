"""Reading config files, with their templates, local files and overrides from the environment."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from lull_formats import classad
from lull_formats.errors import InputError, Origin, did_you_mean
from lull_formats.macros import Definition, Macros, Script, Statement, boolean
from lull_formats.macros.script import complex_condition
from lull_formats.policy import LIVE_ATTRIBUTES
from lull_formats.text import read_text

DEFAULTS = "<Default>"
POLICIES = ("Always_Run_Jobs", "Dedicated", "Desktop", "OwnerFirst", "Personal")

_TEMPLATES = Path(__file__).parent / "policies"
_USE = re.compile(r"use\s+(\w+)\s*:\s*(.*)", re.IGNORECASE)
# These set up HTCondor's daemons and its security, which have no counterpart in a Lull file.
_UNUSED_CATEGORIES = ("ROLE", "SECURITY", "FEATURE")
_LEFT_BY_EDITORS = re.compile(
    r"[.#].*|.*(~|\.(pl|py|sh|rpmsave|rpmnew|dpkg-old|dpkg-dist|cfsaved))", re.DOTALL
)


class Config:
    def __init__(self, environ: Mapping[str, str], detected: Mapping[str, str] = {}) -> None:
        """`detected` holds what was measured on the host, such as DETECTED_CPUS."""
        self.macros = Macros(environ)
        self.policies_used: list[str] = []
        self._script = Script(self.macros, Path(), _check_live_condition)
        self._read_text((_TEMPLATES / "defaults.conf").read_text(), DEFAULTS)
        for name, text in detected.items():
            self.macros.define(name, text, Origin(DEFAULTS))

    @property
    def warnings(self) -> list[str]:
        return self._script.warnings

    def read(self, path: Path) -> None:
        """One main file, then the local files that it names, then _CONDOR_* variables."""
        done: set[Path] = set()
        pending = [path]
        while pending:
            done.add(pending[0])
            self._read_text(read_text(pending[0]), str(pending[0]))
            pending = [local for local in self._local_files(path.parent) if local not in done]
        self.read_environment()

    def read_environment(self) -> None:
        for variable, text in self.macros.environ.items():
            if variable.upper().startswith("_CONDOR_"):
                self.macros.define(variable[len("_CONDOR_") :], text, Origin("<Environment>"))

    def use_policy(self, name: str) -> None:
        known = {policy.lower(): policy for policy in POLICIES}
        if name.lower() not in known:
            choices = f"Choose one of {', '.join(POLICIES)}."
            raise InputError(f"there is no policy '{name}'", did_you_mean(name, POLICIES, choices))
        self.policies_used.append(known[name.lower()])
        text = (_TEMPLATES / f"{name.lower()}.conf").read_text()
        self._read_text(text, f"POLICY : {known[name.lower()]}")

    def value(self, name: str) -> str:
        return self.macros.value(name)

    def definition(self, name: str) -> Definition | None:
        return self.macros.definition(name)

    def _read_text(self, text: str, file: str) -> None:
        for statement in self._script.run(text, file):
            try:
                self._use(statement)
            except InputError as error:
                raise error.at(statement.lines.origin) from None

    def _use(self, statement: Statement) -> None:
        found = _USE.fullmatch(statement.text)
        if not found and _USE.fullmatch(f"use {statement.text}"):
            raise InputError("the line lacks its first word", f"Write 'use {statement.text}'.")
        if not found:
            raise statement.not_understood()
        category, names = found[1].upper(), self.macros.expand(found[2])
        if (category, names.strip().lower()) == ("FEATURE", "gpus"):
            return  # they are always looked for
        if category in _UNUSED_CATEGORIES:
            self.warnings.append(f"{statement.lines.origin}: Lull ignores 'use {category}'.")
        elif category == "POLICY":
            for name in names.split(","):
                self.use_policy(name.strip())
        else:
            raise InputError(f"there is no 'use {found[1]}'", "Write use POLICY : NAME.")

    def _local_files(self, beside: Path) -> list[Path]:
        def paths(setting: str) -> list[Path]:
            text = self.value(setting).strip()
            # A single path may hold blanks, so the whole text is tried first.
            names = (
                [text] if text and os.path.exists(beside / text) else re.findall(r"[^,\s]+", text)
            )
            return [Path(name) if os.path.exists(name) else beside / name for name in names]

        files = [
            file
            for folder in paths("LOCAL_CONFIG_DIR")
            if os.path.isdir(folder)
            for file in sorted(folder.glob("*"))
            if file.is_file() and not _LEFT_BY_EDITORS.fullmatch(file.name)
        ]
        for file in paths("LOCAL_CONFIG_FILE"):
            if os.path.exists(file):
                files.append(file)
            elif boolean(self.value("REQUIRE_LOCAL_CONFIG_FILE")) is not False:
                origin = self.macros.definitions["local_config_file"].origin
                advice = "Create it, or set REQUIRE_LOCAL_CONFIG_FILE = false."
                raise InputError(f"the local file {file} does not exist", advice, origin)
        return files


def _check_live_condition(text: str) -> None:
    """A condition that is not decided while reading must ask about the machine."""
    names = classad.names_in(classad.parse(text, True))
    if not names:
        raise complex_condition(text)
    for name in sorted(names - {known.lower() for known in LIVE_ATTRIBUTES}):
        advice = did_you_mean(name, LIVE_ATTRIBUTES, f"For a macro, write $({name}).")
        raise InputError(f"the condition asks for '{name}', which no machine has", advice)
