"""A job whose requirements were edited may reach a desktop that cannot isolate it."""

import pytest

from lull_events.model.requests import Unstartable
from lull_workers import hooks
from lull_workers.base.protocol import LaunchSpec


@pytest.mark.parametrize(
    ("asked", "command"),
    [
        ({"is_offline": True}, "want_job_networking = false"),
        ({"scratch_mounts": ["/opt"]}, "mount_under_scratch"),
        ({"group": "lab"}, "primary_unix_group"),
        ({"is_encrypted": True}, "encrypt_execute_directory"),
    ],
)
def test_windows_and_macos_hold_the_job_before_anything_is_written(tmp_path, asked, command):
    paths = (str(tmp_path), "", "", "", str(tmp_path / "scratch"))
    spec = LaunchSpec("1.0", 1, ["prog"], *paths, "", "", {}, 1, 1, 128, 0, **asked)
    held = hooks.for_job(spec, hooks.GENERIC).before_start(spec)
    assert isinstance(held, Unstartable) and held.reason.endswith(f"honour {command}")
    assert not any(tmp_path.iterdir())
