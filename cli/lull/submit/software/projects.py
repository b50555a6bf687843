"""Tells the source in a project's folder from the data and the results that lie beside it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lull_formats.errors import InputError

_MOST_FILES = 100_000
_CODE = re.compile(r".*\.(pyi?|so|pyx|pxd|c|cc|cpp|cu|h|hpp|f|f90|rs|whl|tar\.gz)")
_SETTINGS = re.compile(r".*\.(toml|cfg|in|zip)|requirements.*\.txt|meson\.build|CMakeLists\.txt")
_BUILT = ("build", "dist")  # at the top only, since a subpackage may have such a name


def source_in(folder: Path) -> Iterator[Path]:
    """The code and the build settings at its top, and its folders that hold any code."""
    for child in sorted(folder.iterdir()):
        name = child.name
        if name.startswith(".") or (name in _BUILT and not (child / "__init__.py").exists()):
            continue
        is_settings = _SETTINGS.fullmatch(name) and child.is_file()
        if is_settings or any(_CODE.fullmatch(one.name) for one in files_in(child)):
            yield child


def files_in(path: Path) -> Iterator[Path]:
    """The file, or those in the folder, without what Python and pip write there."""
    if os.path.isfile(path):
        yield path
    count = 0
    for folder, below, names in os.walk(path):
        if "pyvenv.cfg" in names or "conda-meta" in below:
            below[:], names = [], []
        below[:] = sorted(n for n in below if n != "__pycache__" and not n.endswith(".egg-info"))
        if (count := count + len(names)) > _MOST_FILES:
            cause = f"{path}, in the folder of a local package, has over {_MOST_FILES:,} files"
            raise InputError(cause, "Build a wheel of the package, and install that.")
        yield from filter(os.path.isfile, (Path(folder, name) for name in sorted(names)))
