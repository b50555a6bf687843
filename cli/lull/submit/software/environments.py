"""Turns what `software_environment` names into one archive."""

import os
import platform
from collections.abc import Callable
from pathlib import Path

from lull.submit.software import archive, contents, recipes, store
from lull.submit.software.archive import Members
from lull.submit.software.store import Packed
from lull_formats.errors import InputError
from lull_formats.software import Software, libc_version


def check_folder(path: str) -> None:
    if not (os.path.isdir(f"{path}/conda-meta") or contents.python_in(path)):
        advice = "Name the folder that holds bin/python, or a requirements.txt."
        raise InputError(f"{path} is neither a venv nor a conda environment", advice)


def packed(environment: Software, notify: Callable[[str], None]) -> Packed:
    try:
        return (_of_folder if os.path.isdir(environment.path) else _built)(environment.path, notify)
    except OSError as error:
        cause = f"cannot pack {environment.path}: {error.strerror}: {error.filename}"
        raise InputError(cause) from None


def _of_folder(path: str, notify: Callable[[str], None]) -> Packed:
    def pack(to: Path) -> int:
        notify(f"packing {path}. That is done again only when it changes.")
        return _write(members, to)

    check_folder(path)
    members = contents.members_of(path)
    return store.made_once(archive.versions(members), "tar", pack)


def _built(path: str, notify: Callable[[str], None]) -> Packed:
    def build(to: Path) -> int:
        from lull.submit.software import builds  # asyncio is slow to import

        notify(f"building the environment of {path}. That is done again only when it changes.")
        builds.build(recipe, prefix := to.with_name("environment"))
        return _write(contents.members_of(str(prefix)), to)

    recipe = recipes.read(Path(path))
    return store.made_once([platform.machine(), _own_libc(), *recipe.inputs()], "tar", build)


def _write(members: Members, to: Path) -> int:
    # A library that is never loaded here, such as a cross compiler's, may ask for a newer one.
    return min(archive.write(members, to), _own_libc())


def _own_libc() -> int:
    return libc_version(platform.libc_ver()[1])
