"""A job's command, as the commands and the pages show it."""

from lull_events.model.records import ClusterRecord
from lull_formats import classad, paths, words
from lull_formats.errors import InputError

_SHELLS = {"sh": ["-c"], "bash": ["-c"], "cmd.exe": ["/d", "/c"]}


def readable(program: str, arguments: object, is_new_syntax: bool) -> str:
    """The program's name and its arguments, without their quoting."""
    return " ".join([paths.name_of(program), *_split(arguments, is_new_syntax)])


def _split(written: object, is_new_syntax: bool) -> list[str]:
    try:
        split = words.split_new if is_new_syntax else words.split_old
        return split(written) if isinstance(written, str) else []
    except InputError:
        return []


def _arguments(cluster: ClusterRecord, proc: int) -> tuple[str, bool]:
    is_new_syntax = cluster.ads.cell("Arguments", proc) is not None
    return cluster.string("Arguments" if is_new_syntax else "Args", proc), is_new_syntax


def command_of(cluster: ClusterRecord, proc: int) -> str:
    return readable(cluster.string("Cmd", proc), *_arguments(cluster, proc))


def may_run_a_shell(cluster: ClusterRecord) -> bool:
    program = classad.string_in(cluster.ads.common.get("Cmd"))
    return paths.name_of(program) in _SHELLS or "Cmd" in cluster.ads.varying()


def script_of(cluster: ClusterRecord, proc: int) -> str:
    """The line that the job gives to a shell, as with `shell =`. Empty for any other job."""
    if not (flags := _SHELLS.get(paths.name_of(cluster.string("Cmd", proc)))):
        return ""
    given = _split(*_arguments(cluster, proc))
    return " ".join(given[len(flags) :]) if given[: len(flags)] == flags else ""
