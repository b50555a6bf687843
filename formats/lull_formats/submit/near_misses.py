"""Finds the submit command that a misspelt name was meant to be."""

from functools import lru_cache

from lull_formats.submit.commands import spellings
from lull_formats.submit.extras import KNOWN_COMMANDS

_SPELLINGS = frozenset(spelling for command in KNOWN_COMMANDS for spelling in spellings(command))
_BY_LETTERS = {command.replace("_", ""): command for command in sorted(KNOWN_COMMANDS)}
_BY_SORTED_LETTERS = {"".join(sorted(letters)): name for letters, name in _BY_LETTERS.items()}
_SYNONYMS = {
    **dict.fromkeys(("requestmem", "requestram"), "request_memory"),
    **dict.fromkeys(("requestcores", "requestthreads"), "request_cpus"),
    **dict.fromkeys(("requestgpumemory", "requestgpusmemory"), "gpus_minimum_memory"),
    "requestdisc": "request_disk",
    "transferinputs": "transfer_input_files",
    "transferoutputs": "transfer_output_files",
    "maxretry": "max_retries",
}
_ALIKE = 0.8  # as difflib measures it
_OWN_PART = 3  # letters beside a command's, as in `outputdir`, that make a name one's own


@lru_cache(maxsize=1024)
def command_meant(name: str) -> str | None:
    """The command that a name, in lower case, was probably meant to be."""
    from difflib import get_close_matches

    letters = name.replace("_", "")
    if name in _SPELLINGS or not name.isidentifier():
        return None
    if meant := _BY_LETTERS.get(letters) or _SYNONYMS.get(letters):
        return meant
    if meant := _BY_SORTED_LETTERS.get("".join(sorted(letters))):
        return meant
    for close in get_close_matches(letters[:200], _BY_LETTERS, n=1, cutoff=_ALIKE):
        command, rest = _BY_LETTERS[close], letters.replace(close, "", 1)
        if name.startswith("request_") and command.startswith("request_"):
            # A site's own resource, such as TPUs, has that beginning too.
            ours, theirs = (one.removeprefix("request") for one in (letters[:200], close))
            if not get_close_matches(ours, [theirs], cutoff=_ALIKE):
                return None
        is_own = f"_{command}_" in f"_{name}_" or rest.isdigit() or len(rest) >= _OWN_PART
        if rest == letters or not is_own:
            return command
    return None
