"""Finding a redis-server that is new enough, or fetching one."""

import re
import shutil
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from lull.admin.pool import processes
from lull_formats.errors import LullError

OLDEST = (7, 0)  # the first with ACL selectors
OLDEST_FOR_STANDBY = (7, 2)  # the first with WAITAOF
FETCH_TIME_LIMIT_S = 300
_WHAT_TO_INSTALL = (
    "Install redis-server 7 or later (apt install redis-server, dnf install redis, "
    "zypper install redis), or let Lull fetch one: pip install py-rattler."
)


def version_of(program: str | Path) -> tuple[int, ...] | None:
    try:
        output = subprocess.run([program, "--version"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"v=(\d+)\.(\d+)\.(\d+)", output)
    return tuple(map(int, found.groups())) if found else None


def find_for_standby() -> Path:
    """It is never fetched unasked: both servers need one version, and there is no way back."""
    fetched = user_cache_path("lull") / "redis" / "bin" / "redis-server"
    for program in filter(None, map(shutil.which, ("redis-server", "valkey-server", str(fetched)))):
        if (version_of(program) or ()) >= OLDEST_FOR_STANDBY:
            return Path(program).absolute()
    raise LullError(
        "a pool with a standby needs Redis 7.2 or later, or Valkey, and there is neither on PATH. "
        "Install one as docs/failover.md describes."
    )


def find(notify: Callable[[str], None]) -> Path:
    problem = "there is no redis-server on PATH"
    for program in filter(None, map(shutil.which, ("redis-server", "valkey-server"))):
        version = version_of(program)
        if version and version >= OLDEST:
            return Path(program).absolute()
        shown = f"is version {'.'.join(map(str, version))}" if version else "does not run"
        problem = f"{program} {shown}, and Lull needs Redis 7 or later"
    prefix = user_cache_path("lull") / "redis"
    fetched = prefix / "bin" / "redis-server"
    if (prefix / "complete").exists() and version_of(fetched):
        return fetched
    if find_spec("rattler") is None:
        raise LullError(f"{problem}. {_WHAT_TO_INSTALL}")
    notify(f"{problem}, so one is fetched from conda-forge into {prefix}.")
    try:
        fetch(prefix, ["redis-server>=7"])
    except Exception as error:  # py-rattler's errors have no common base
        cause = " ".join(str(error).split()) or type(error).__name__
        raise LullError(
            f"{problem}, and fetching one failed ({cause}). {_WHAT_TO_INSTALL}"
        ) from None
    return fetched


def fetch(prefix: Path, packages: list[str], platform: Literal["win-64"] | None = None) -> None:
    """Fetches Redis from conda-forge, for this machine unless a platform is named."""
    import asyncio

    from rattler import Gateway, VirtualPackage, install, solve

    cache = prefix.with_name(f"{prefix.name}-downloads")

    async def download() -> None:
        records = await solve(
            ["conda-forge"],
            packages,
            platforms=[platform, "noarch"] if platform else None,
            gateway=Gateway(cache_dir=cache / "index"),
            virtual_packages=None if platform else VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=cache / "packages", show_progress=False)

    prefix.mkdir(parents=True, exist_ok=True)
    with processes.locked(prefix):  # another pool may be starting at the same moment
        asyncio.run(asyncio.wait_for(download(), FETCH_TIME_LIMIT_S))
        (prefix / "complete").touch()
        shutil.rmtree(cache, ignore_errors=True)
