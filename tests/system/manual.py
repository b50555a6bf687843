"""Reads the manual's examples, and gives its commands to the parsers that would get them."""

import pkgutil
import re
import shlex
import sys
import tomllib
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click

from lull.commands import lull, request_flags
from lull.condor import chirp, flags
from lull.pbs import pacct
from lull_events.model import requests

CHECKOUT = Path(__file__).parents[2]
PAGES = {p.stem: p for p in (CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md")))}
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_PROGRAM = re.compile(r"lull|make|condor_[a-z_]+|(mk_)?pacct|pbs_accounting|mk_pbs_acct")
_BEFORE_A_PROGRAM = re.compile(
    r"^\$ |^\w+=[^$ ]+ |sudo( -u \w+)? |docker compose exec \w+ |/opt/lull/bin/"
)
_SCRIPTS = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]


class Example(NamedTuple):
    """One line of a shell block, or the whole of any other block."""

    language: str
    text: str


class NotUnderstood(Exception):
    pass


def examples(page):
    for language, text in _BLOCK.findall(PAGES[page].read_text()):
        lines = [line for line in text.splitlines() if line and not line.startswith("#")]
        yield from (Example(language, each) for each in (lines if language == "sh" else [text]))


def prose(page):
    return _BLOCK.sub("", PAGES[page].read_text())


def commands_in(text):
    """The words of each call of Lull's programs, or of make, in some lines of shell."""
    for line in filter(_PROGRAM.search, text.splitlines()):
        tokens = shlex.shlex(_BEFORE_A_PROGRAM.sub("", line), posix=True, punctuation_chars=True)
        tokens.whitespace_split = True
        parts = groupby(tokens, lambda token: set(token) <= set("();<>|&"))
        calls = (list(words) for _, words in parts)
        yield from (words for words in calls if _PROGRAM.fullmatch(words[0]))


def parse(words, is_whole):
    """Runs nothing. Prose may name a flag without its value, and then is not whole."""
    program, *arguments = words
    if program == "make":
        targets = re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
        unknown = [word for word in arguments if word not in targets]
    elif program not in _SCRIPTS:
        unknown = [program]
    elif program == "lull":
        unknown = _unknown_to_click(lull, arguments, is_whole)
    elif program.startswith("condor_"):
        unknown = _unknown_to_condor(program, arguments, is_whole)
    elif program == "pacct":
        unknown = _flags_among(pacct.flags(program).parse_known_args(arguments)[1])
    else:
        unknown = _flags_among(arguments)
    if unknown:
        raise NotUnderstood(f"{shlex.join(words)}: {unknown}")


def _flags_among(words):
    return [word for word in words if word.startswith("-")]


def _unknown_to_click(command, arguments, is_whole):
    context = click.Context(command, **command.context_settings)
    try:
        given, left, _ = command.make_parser(context).parse_args(list(arguments))
    except click.BadOptionUsage as error:
        return is_whole and error.message
    except click.UsageError as error:
        return error.message
    if isinstance(command, click.Group) and left:
        chosen = command.get_command(context, left[0])
        return _unknown_to_click(chosen, left[1:], is_whole) if chosen else left[0]
    if command.name == "publish" and isinstance(words := given["words"], tuple) and words:
        if words[0] not in requests.TYPES:
            return words[0]
        try:
            request_flags.from_flags(words[0], [word.replace("$job", "1.0") for word in words[1:]])
        except request_flags.WrongFlags as error:
            return str(error)
    return left


def _unknown_to_condor(program, arguments, is_whole):
    if program == "condor_compile":  # which would run its arguments
        return _flags_among(arguments[:1])
    if program == "condor_chirp":  # which has commands, and no flags
        return [word for word in arguments[:1] if word not in chirp.COMMANDS]

    def only_parse(synopsis, known, command, prefix="", words_end_flags=False):
        flags.parse(sys.argv[1:], [flags.HELP, *known], words_end_flags)

    main = pkgutil.resolve_name(_SCRIPTS[program])
    with mock.patch("sys.argv", [program, *arguments]), mock.patch.object(flags, "run", only_parse):
        try:
            main()
        except flags.UsageError as error:
            return (is_whole or "must be followed" not in str(error)) and str(error)
    return None
