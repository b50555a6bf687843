"""What stays out of the processes that are on a desktop all day."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        (
            "supervisor.spawner",
            {"hashlib", "shutil", "subprocess", "threading", "lull_formats.classad"},
        ),
        ("daemon.control", {"psutil"}),
        (
            "tray.linux",
            {"asyncio", "click", "hashlib", "logging", "psutil"}
            | {"lull", "lull_events.model.requests", "lull_formats.classad"},
        ),
    ],
)
def test_large_modules_are_not_imported_without_need(module, unwanted):
    code = (
        "import sys; before = set(sys.modules);"
        f" import lull_workers.{module}; print(*sys.modules.keys() - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert f"lull_workers.{module}" in loaded
    assert not unwanted.intersection(loaded)
