"""Makes an unpacked environment work at its new path. All of it runs with the job's rights."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import msgspec

from lull_formats.software import FALLBACK_LIBRARIES, ORIGIN_FILE

# conda builds for a path of 255 characters, and pads the real one with NULs when it installs.
_LEAST_PADDED = 200
_LONGEST_SHEBANG = 127
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SET_BY_BASH = ("PWD", "OLDPWD", "SHLVL", "_")


def relocate(root: Path) -> None:
    old, new = (root / ORIGIN_FILE).read_bytes(), os.fsencode(root)
    for path in _plain_files(root):
        if path.suffix != ".pyc" and old in (data := path.read_bytes()):
            moved = (in_binary if b"\0" in data else in_text)(data, old, new)
            if moved != data:
                path.chmod(path.stat().st_mode | 0o200)
                path.write_bytes(moved)
    _drop_needless_libraries(root / FALLBACK_LIBRARIES)


def _plain_files(root: Path) -> Iterator[Path]:
    for folder, _, names in os.walk(root):
        yield from (path for name in names if not (path := Path(folder, name)).is_symlink())


def _replaced(data: bytes, old: bytes, new: bytes) -> bytes:
    return re.sub(re.escape(old) + rb"(?![\w.-])", lambda _: new, data)


def in_text(data: bytes, old: bytes, new: bytes) -> bytes:
    # The kernel cuts a script's first line short, and splits it at a space.
    script = re.match(b"#!" + re.escape(old) + rb"/bin/(\S+)[ \t]*(?=\n)", data)
    if script and (b" " in new or len(new + script[1]) + len("#!/bin/") > _LONGEST_SHEBANG):
        data = b"#!/usr/bin/env " + script[1] + data[script.end() :]
    return _replaced(data, old, new)


def in_binary(data: bytes, old: bytes, new: bytes) -> bytes:
    """Changes the C strings that have conda's padding. Every offset in the file stays the same."""

    def padded(found: re.Match[bytes]) -> bytes:
        string = _replaced(found[1], old, new)
        fits = len(found[0]) >= _LEAST_PADDED and len(string) < len(found[0])
        return string.ljust(len(found[0]), b"\0") if fits else found[0]

    return re.sub(b"(" + re.escape(old) + rb"[^\0]*)\0+", padded, data)


def _drop_needless_libraries(folder: Path) -> None:
    """Keeps only the libraries that this system lacks, so that its own programs load no other."""
    if not folder.is_dir():
        return
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listed = subprocess.run([ldconfig, "-p"], capture_output=True).stdout if ldconfig else b""
    present = {os.fsdecode(name) for name in re.findall(rb"(\S+) \(libc6,", listed)}
    for library in folder.iterdir():
        if library.name in present and not library.name.startswith("libpython"):
            library.unlink()


def variables_of(root: Path) -> dict[str, str]:
    """What activating the environment sets. Its PATH is to come before the job's own."""
    variables = {"PATH": f"{root}/bin:{_SYSTEM_PATH}", "PYTHONNOUSERSITE": "1"}
    variables["CONDA_PREFIX" if (root / "conda-meta").is_dir() else "VIRTUAL_ENV"] = str(root)
    if any((root / FALLBACK_LIBRARIES).glob("*")):
        variables["LD_LIBRARY_PATH"] = str(root / FALLBACK_LIBRARIES)
    for file in sorted(root.glob("etc/conda/env_vars.d/*.json")):
        variables |= msgspec.json.decode(file.read_bytes(), type=dict[str, str])
    if (state := root / "conda-meta" / "state").exists():
        variables |= msgspec.json.decode(state.read_bytes()).get("env_vars", {})
    if scripts := sorted(root.glob("etc/conda/activate.d/*.sh")):
        sourcing = 'for script; do . "$script"; done >&2; env -0'
        command: list[str | Path] = ["bash", "-c", sourcing, "bash", *scripts]
        printed = subprocess.run(command, env=variables, capture_output=True, check=True).stdout
        pairs = (pair.partition("=") for pair in printed.decode(errors="replace").split("\0"))
        variables = {name: value for name, _, value in pairs if name and name not in _SET_BY_BASH}
    return variables | {"PATH": variables["PATH"].replace(f":{_SYSTEM_PATH}", "")}


def check_and_compile(root: Path, variables: dict[str, str]) -> None:
    """Starts the environment's Python, if it has one. Raises CalledProcessError if it fails.

    Jobs cannot write bytecode here, so each would otherwise compile all that it imports.
    """
    if (python := root / "bin" / "python").exists():
        compiling = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2)"
        command: list[str | Path] = [python, "-I", "-W", "ignore", "-c", compiling, root]
        subprocess.run(command, env=variables, cwd=root, capture_output=True, check=True)
