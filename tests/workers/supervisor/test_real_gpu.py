"""These need an NVIDIA GPU, and are skipped without one, also in CI."""

import pytest

from lull_events.model.requests import Exited
from tests import real_gpu

pytestmark = pytest.mark.cgroups


def test_a_cuda_job_gives_its_memory_back_and_gets_the_same_result(tmp_path):
    if reason := real_gpu.why_not():
        pytest.skip(reason)
    with real_gpu.desktop(tmp_path) as desktop:
        if "freezer" not in (desktop.cgroup_paths or {}):
            pytest.skip("may make no cgroups here")
        disturbed, pid = real_gpu.start(desktop, 512, 2000, gate := tmp_path / "gate")
        assert real_gpu.holds_memory(pid)
        for _ in range(3):
            desktop.instruct(disturbed, pause=True)
            desktop.until(lambda: not real_gpu.holds_memory(pid))
            desktop.instruct(disturbed)
            desktop.until(lambda: real_gpu.holds_memory(pid))
        gate.touch()
        assert desktop.end(disturbed).outcome == Exited(0)
        undisturbed, _ = real_gpu.start(desktop, 512, 2000, gate)
        assert desktop.end(undisturbed).outcome == Exited(0)
        assert desktop.output(disturbed)[1] == desktop.output(undisturbed)[1]
