"""What the benchmarks share: pools that are started for them, and a way of printing figures."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import lull


@contextmanager
def running_pool(desktop_config: str, **others: str) -> Iterator[lull.Pool]:
    """As `lull up` starts it. The working folder is the pool's own meanwhile."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["LULL_HOME"] = f"{folder}/home"
        desktops = {"desk": desktop_config} | others
        for name, config in desktops.items():
            Path(f"{name}.conf").write_text(config)
        command = [sys.executable, "-m", "lull"]
        try:
            up = [
                *command,
                "up",
                "--detach",
                *(f"--desktop={name}={name}.conf" for name in desktops),
            ]
            subprocess.run(up, check=True, stdout=subprocess.DEVNULL)
            yield lull.connect("local")
        finally:
            subprocess.run([*command, "down"], stdout=subprocess.DEVNULL)


@contextmanager
def running_htcondor(slots: int, config: str) -> Iterator[Callable[[str], None]]:
    """Tuned HTCondor, in a working folder of its own. Yields a function that submits a text."""
    script = Path(__file__).resolve().parent / "peers" / "htcondor-pool"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.chmod(folder, 0o755)
        Path("extra.conf").write_text(config)

        def submit(text: str) -> None:
            command = ["bash", "-c", ". pool/env && cd pool && condor_submit -terse"]
            user = os.environ["HTCONDOR_USER"] if os.getuid() == 0 else None
            subprocess.run(command, input=text.encode(), user=user, check=True, capture_output=True)

        try:
            subprocess.run([script, "start", folder, "tuned", str(slots)], check=True)
            yield submit
        finally:
            subprocess.run([script, "stop", folder])


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spread(figures: list[float], digits: int) -> str:
    middle, low, high = statistics.median(figures), min(figures), max(figures)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
