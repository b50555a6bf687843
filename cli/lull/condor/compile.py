"""condor_compile"""

import os
import sys

_USAGE = "Usage: condor_compile COMMAND [ARGUMENT...], such as: condor_compile make"
_NOTHING_NEEDED = (
    "condor_compile: nothing special is needed any more, so this builds as usual. "
    "Any program can move between machines: submit it with 'universe = standard'."
)


def main() -> None:
    command = sys.argv[1:]
    if not command or command[0].startswith("-"):
        is_asked = command[:1] in (["-h"], ["-help"], ["--help"])
        print(_USAGE, _NOTHING_NEEDED, sep="\n", file=sys.stdout if is_asked else sys.stderr)
        sys.exit(0 if is_asked else 1)
    # A makefile may have it in CC, and call it hundreds of times.
    if not os.environ.get("LULL_COMPILING"):
        print(_NOTHING_NEEDED, file=sys.stderr, flush=True)
    try:
        os.execvpe(command[0], command, os.environ | {"LULL_COMPILING": "1"})
    except OSError as error:
        print(f"condor_compile: cannot run {command[0]!r}: {error.strerror}.", file=sys.stderr)
        sys.exit(127)
