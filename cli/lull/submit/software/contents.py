"""Lists what an environment needs on another machine: its own files, and those that it borrows.

A conda environment holds its interpreter. A venv only points to one, so the archive gets a copy of
that, with its standard library and the shared libraries that they load.
"""

import ast
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from lull.submit.software.archive import Link, Members, tree
from lull.submit.software.projects import source_in
from lull_formats.errors import InputError
from lull_formats.software import FALLBACK_LIBRARIES, ORIGIN_FILE

_BASE, _BORROWED = "./.base", "./.borrowed"
_SITE_FOLDERS = ("site-packages", "dist-packages")
_NOT_OF_A_CONDA_ENVIRONMENT = ("envs", "pkgs")  # conda's base environment holds the others
_NOT_OF_THE_LIBRARY = re.compile(r"(site|dist)-packages|test|config-.*|EXTERNALLY-MANAGED")
_OF_GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|anl|mvec))\.so.*")
_QUESTION = """
import json, os, sys, sysconfig
print(json.dumps(dict(
    prefix=sys.prefix, base=sys.base_prefix, version="%d.%d" % sys.version_info[:2],
    program=os.path.realpath(sys.executable), library=os.path.dirname(os.__file__),
    packages=sysconfig.get_path("purelib"), search_path=sys.path[1:],
)))
"""


class _Python(Struct):
    prefix: str
    base: str
    version: str
    program: str
    library: str  # the standard one
    packages: str
    search_path: list[str]


def python_in(folder: str) -> str | None:
    return next(filter(os.path.lexists, (f"{folder}/bin/python", f"{folder}/bin/python3")), None)


def members_of(folder: str) -> Members:
    """`folder` is a conda environment, a venv, or the prefix of any other Python."""
    is_conda, python = os.path.isdir(f"{folder}/conda-meta"), _ask(folder)
    is_venv = os.path.isfile(f"{folder}/pyvenv.cfg")
    origin = _origin_of(folder) if is_conda or is_venv else "/lull-environment"
    members: dict[str, str | Link | bytes] = {f"./{ORIGIN_FILE}": os.fsencode(origin)}
    real = os.path.realpath(folder)
    if is_conda or is_venv:
        for name in sorted(os.listdir(folder)):
            if (
                os.path.islink(path := f"{real}/{name}")
                and os.path.dirname(os.path.realpath(path)) == real
            ):
                members[f"./{name}"] = Link(os.path.basename(os.path.realpath(path)))
            elif not (is_conda and name in _NOT_OF_A_CONDA_ENVIRONMENT):
                members |= tree(path, f"./{name}", real)
    if python is None:
        return members
    packages = f"./lib/python{python.version}/site-packages"
    if is_conda or is_venv:
        packages = f"./{os.path.relpath(os.path.realpath(python.packages), real)}"
    if not is_conda:
        members |= _interpreter(python, origin)
        if not is_venv and os.path.basename(os.path.dirname(python.library)) == "lib64":
            members["./lib64"] = Link("lib")
    borrowed = dict(_borrowed(python, real if is_conda or is_venv else None))
    folders = dict.fromkeys("/".join(name.split("/")[:3]) for name in borrowed)
    # The name sorts first, so that this goes before the files that name the old places.
    lines = (f"import site; site.addsitedir('{origin}{one[1:]}')\n" for one in folders)
    listing = {f"{packages}/0-lull.pth": os.fsencode("".join(lines))} if borrowed else {}
    return members | borrowed | listing


def _origin_of(folder: str) -> str:
    """The path that the environment's scripts name, which a link or a move may have left behind."""
    with suppress(OSError), open(f"{folder}/bin/pip", "rb") as script:
        if found := re.search(rb"""(?:#!|'exec' "?)(/[^"\n]+)/bin/python""", script.read(1000)):
            return os.fsdecode(found[1])
    return folder


def _ask(folder: str) -> _Python | None:
    if not (program := python_in(folder)):
        return None
    # Packages in the user's home count only for a Python that is no environment of its own.
    is_own = os.path.exists(f"{folder}/conda-meta") or os.path.exists(f"{folder}/pyvenv.cfg")
    command = [program, "-E", *(["-s"] if is_own else []), "-c", _QUESTION]
    try:
        printed = subprocess.run(command, cwd="/", capture_output=True, check=True).stdout
        return msgspec.json.decode(printed.splitlines()[-1], type=_Python)
    except (OSError, subprocess.CalledProcessError, msgspec.DecodeError, IndexError):
        raise InputError(f"{program} does not run", "Make the environment again.") from None


def _interpreter(python: _Python, origin: str) -> Iterator[tuple[str, str | Link | bytes]]:
    base, library = os.path.realpath(python.base), os.path.realpath(python.library)
    name = f"python{python.version}"
    yield f"{_BASE}/bin/{name}", python.program
    for link in ("python", "python3", name):
        yield f"./bin/{link}", Link(f"../.base/bin/{name}")
    yield (
        "./pyvenv.cfg",
        os.fsencode(f"home = {origin}/.base/bin\ninclude-system-site-packages = false\n"),
    )
    place = f"{_BASE}/{'/'.join(Path(library).parts[-2:])}"
    for child in sorted(os.listdir(library)):
        if not _NOT_OF_THE_LIBRARY.fullmatch(child):
            yield from tree(f"{library}/{child}", f"{place}/{child}", within="/nowhere")
    extensions = [*Path(library).glob("lib-dynload/*.so"), *Path(python.packages).rglob("*.so")]
    for soname, path in _loaded_by([python.program, *map(str, extensions)]).items():
        is_the_bases = base != "/usr" and Path(path).is_relative_to(base)
        if is_the_bases:  # where a relative search path finds it
            yield f"{_BASE}/{os.path.relpath(os.path.dirname(path), base)}/{soname}", path
        if not Path(path).is_relative_to(os.path.realpath(python.prefix)) or is_the_bases:
            yield f"./{FALLBACK_LIBRARIES}/{soname}", path


def _loaded_by(programs: list[str]) -> dict[str, str]:
    """The paths of the shared libraries, by their names. glibc's and drivers' stay behind."""
    variables = {"PATH": os.defpath}
    listed = subprocess.run(["ldd", *programs], env=variables, capture_output=True).stdout
    return {
        name: os.path.realpath(path)
        for name, path in re.findall(r"(?m)^\s*([^\s/]+) => (/.*) \(0x", os.fsdecode(listed))
        if not (_OF_GLIBC.fullmatch(name) or name.startswith(("libcuda.", "libnvidia")))
    }


def _borrowed(python: _Python, own: str | None) -> Iterator[tuple[str, str | Link]]:
    """What it imports from outside: editable installs, and its base's packages if it sees them."""
    library = Path(python.library)
    for number, path in enumerate(filter(os.path.isdir, python.search_path)):
        is_own = own and Path(path).resolve().is_relative_to(own)
        if is_own or Path(path) in (library, library / "lib-dynload"):
            continue
        is_installed = os.path.basename(path) in _SITE_FOLDERS
        for child in sorted(Path(path).iterdir()) if is_installed else source_in(Path(path)):
            yield from tree(str(child), f"{_BORROWED}/{number}/{child.name}", "/nowhere")
    # setuptools lists the packages of an editable install in a module.
    for finder in sorted(Path(python.packages).glob("__editable__*finder.py")):
        if found := re.search(r"(?m)^MAPPING\b.*?= (\{.*\})$", finder.read_text()):
            for package, path in ast.literal_eval(found[1]).items():
                suffix = "" if os.path.isdir(path) else ".py"
                name = f"{_BORROWED}/editable/{package.replace('.', '/')}{suffix}"
                yield from tree(path + suffix, name, "/nowhere")
