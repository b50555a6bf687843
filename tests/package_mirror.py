"""A folder with conda-forge's Python and PyPI's NumPy, for builds on machines without a network."""

import asyncio
import io
import json
import subprocess
import sys
import tarfile
import urllib.request
import zipfile

from tests.programs import PUBLIC, fetching, missing

PYTHON = "{}.{}".format(*sys.version_info)
_MIRROR = PUBLIC / f"mirror-{PYTHON}"
_PLACEHOLDER = "/placeholder".ljust(255, "_")


def variables():
    """The variables that send a build to the mirror, which is fetched once."""
    with fetching():
        if not (_MIRROR / "complete").exists():
            try:
                asyncio.run(_fetch())
            except Exception as error:
                missing(f"a mirror of packages ({error})")
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(_MIRROR / "wheels")}
    return {"CONDA_CHANNEL_ALIAS": _MIRROR.as_uri(), "PIP_CONFIG_FILE": "/dev/null", **pip}


async def _fetch():
    from rattler import VirtualPackage, index, solve

    wanted = [f"python {PYTHON}.*", "pip"]
    for record in await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect()):
        (folder := _MIRROR / "conda-forge" / record.subdir).mkdir(parents=True, exist_ok=True)
        urllib.request.urlretrieve(record.url, folder / record.file_name)
    _write_conda_package(_MIRROR / "conda-forge" / "noarch" / "greeter-1-0.tar.bz2")
    await index.index_fs(_MIRROR / "conda-forge")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    subprocess.run(
        [*download, "--dest", _MIRROR / "wheels", "numpy", "setuptools", "wheel"], check=True
    )
    (_MIRROR / "complete").touch()


def _write_conda_package(path):
    """`greeter` has a script that names its prefix, and sets a variable when it is activated."""
    files = {
        "bin/greet": f"#!/bin/sh\ncat {_PLACEHOLDER}/share/greeting\n",
        "share/greeting": "hello from conda\n",
        "etc/conda/activate.d/greeter.sh": 'export GREETER_DATA="$CONDA_PREFIX/share"\n',
    }
    about = {"name": "greeter", "version": "1", "build": "0", "build_number": 0, "depends": []}
    files["info/files"] = "\n".join(files)
    files["info/has_prefix"] = f"{_PLACEHOLDER} text bin/greet\n"
    files["info/index.json"] = json.dumps(about | {"noarch": "generic", "subdir": "noarch"})
    with tarfile.open(path, "w:bz2") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))


def write_wheel(folder, answer):
    """The package `tiny`, with a command of that name which prints the answer."""
    folder.mkdir(exist_ok=True)
    files = {
        "tiny.py": f"ANSWER = {answer}\ndef main():\n    print(ANSWER)\n",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        "tiny-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path := folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path
