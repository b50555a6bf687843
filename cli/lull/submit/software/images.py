"""Turns what names a container image into one file: a SIF image, or a folder's archive."""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lull.submit.software import archive, store
from lull.submit.software.store import Packed
from lull_formats.errors import InputError
from lull_formats.software import ARCHIVES, Software

_ON_LOOPBACK = re.compile(r"(docker|oras)://(localhost|127(\.\d+){3}|\[::1\])[:/]")
_SIF_MAGIC = b"SIF_MAGIC"


class Missing(Exception):
    """The image cannot be had. The message says why."""


def packed(image: Software, notify: Callable[[str], None], configured: list[str]) -> Packed:
    """`configured` has what this machine's APPTAINER is set to."""
    run = partial(_run_apptainer, configured)
    try:
        if not image.path:
            return _pulled(image.source, notify, partial(run, "pull", image.source))
        if os.path.isdir(image.path):
            members = dict(archive.tree(os.path.realpath(image.path), ".", within=None))
            return store.made_once(
                archive.versions(members), "tar", partial(archive.write, members)
            )
        with open(image.path, "rb") as file:
            if _SIF_MAGIC in file.read(64):
                return store.described(Path(image.path), "sif")
        source = image.source if image.source.startswith(ARCHIVES) else _as_archive(image.path)
        return store.made_once(
            store.version_of(os.path.realpath(image.path)), "sif", partial(run, "build", source)
        )
    except OSError as error:
        raise Missing(f"{error.strerror}: {error.filename}") from None


def _pulled(url: str, notify: Callable[[str], None], run: store.Maker) -> Packed:
    """Asks the registry what the tag means now. Apptainer converts each image only once."""

    def pull(to: Path) -> int:
        notify(f"pulling {url}")
        return run(to)

    is_fixed = "@sha256:" in url
    return store.made_once([url], "sif", pull) if is_fixed else store.made("sif", pull)


def _as_archive(path: str) -> str:
    try:
        with tarfile.open(path) as found:
            names = set(map(os.path.normpath, found.getnames()))
    except (tarfile.TarError, EOFError):
        names = set()
    if names.isdisjoint(("oci-layout", "manifest.json")):
        raise Missing("it is neither a SIF image nor an OCI or Docker archive")
    return f"docker-archive:{path}" if "manifest.json" in names else f"oci-archive:{path}"


def _run_apptainer(configured: list[str], verb: str, source: str, to: Path) -> int:
    apptainer = _find_apptainer(configured, source)
    options = ["--no-https"] if _ON_LOOPBACK.match(source) else []  # as Docker does
    search_path = f"{os.path.dirname(apptainer)}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    done = subprocess.run(
        [apptainer, "--silent", "--nocolor", verb, *options, str(to), source],
        env={"APPTAINER_TMPDIR": str(to.parent), **os.environ, "PATH": search_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise Missing(said.removeprefix("FATAL: ")[-1200:] or f"Apptainer's {verb} failed")
    return 0


def _find_apptainer(configured: list[str], source: str) -> str:
    for name in filter(None, (os.environ.get("_CONDOR_APPTAINER"), *configured, "apptainer")):
        if found := shutil.which(name):
            return os.path.abspath(found)
    advice = "Install it, as with 'conda install -c conda-forge apptainer', or name a .sif file."
    raise InputError(f"converting {source} needs Apptainer on this machine", advice)
