"""Builds an environment: conda's packages, Python among them, with py-rattler, and then pip's."""

import asyncio
import json
import os
import subprocess
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from pathlib import Path

from lull.submit.software.recipes import Recipe
from lull_formats.errors import InputError, printable

_LINES_SHOWN = 30


def build(recipe: Recipe, prefix: Path) -> None:
    try:
        _run_in_a_thread(_install_packages(recipe, prefix))
    except Exception as error:  # py-rattler's errors have no common base
        raise _failed(recipe, "py-rattler", str(error) or type(error).__name__) from None
    (prefix / "conda-meta").mkdir(parents=True, exist_ok=True)
    if recipe.variables:  # where conda keeps them
        (prefix / "conda-meta" / "state").write_text(json.dumps({"env_vars": recipe.variables}))
    if recipe.requirements.strip():
        _install_requirements(recipe, prefix)


def _run_in_a_thread(work: Coroutine[None, None, None]) -> None:
    """A notebook's own thread has an event loop already. Ctrl-C does not wait for this one."""
    result: Future[None] = Future()

    def run() -> None:
        try:
            result.set_result(asyncio.run(work))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    result.result()


async def _install_packages(recipe: Recipe, prefix: Path) -> None:
    from rattler import (
        Channel,
        ChannelConfig,
        Client,
        Gateway,
        MatchSpec,
        VirtualPackage,
        install,
        solve,
    )

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    config = ChannelConfig(mirror.rstrip("/") + "/") if mirror else ChannelConfig()
    specs = [MatchSpec(package) for package in recipe.packages]
    names = dict.fromkeys([*recipe.channels, *(one.channel.name for one in specs if one.channel)])
    client = Client.default_client()
    records = await solve(
        [Channel(name, config) for name in names if name],
        specs,
        gateway=Gateway(client=client),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, execute_link_scripts=True, show_progress=False, client=client)


def _install_requirements(recipe: Recipe, prefix: Path) -> None:
    """pip reads the user's own settings, so a site's mirror and certificates hold."""
    listed = prefix.with_name("requirements.txt")
    listed.write_text(recipe.with_whole_paths(), encoding="utf-8-sig")
    options = ["--no-user", "--no-input", "--root-user-action=ignore", "--progress-bar=off"]
    unwanted = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
    variables = {name: text for name, text in os.environ.items() if name not in unwanted}
    variables["PATH"] = f"{prefix}/bin:{os.environ.get('PATH', os.defpath)}"
    done = subprocess.run(
        [f"{prefix}/bin/python", "-I", "-m", "pip", "install", "-q", *options, "-r", listed],
        cwd=recipe.file.parent,
        env=variables | {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        said = done.stdout.decode(errors="replace").replace(str(listed), str(recipe.file))
        raise _failed(recipe, "pip", said)


def _failed(recipe: Recipe, tool: str, said: str) -> InputError:
    lines = "".join(f"\n  {printable(line)}" for line in said.splitlines()[-_LINES_SHOWN:])
    return InputError(f"the environment of {recipe.file} cannot be built", f"{tool} says:{lines}")
