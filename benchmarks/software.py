"""What a job pays for bringing its software, beside a plain job in the same pool."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import running_pool, spread
from owner import CORES, LULL, PYTHON, SPINNER, all_spin, delays_ms, terminal, wait_for

import lull

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests import containers

START_AIM, FREEZE_AIM_MS = 1.2, 10
PLAIN = {"executable": PYTHON, "arguments": "-c pass"}
WITH_ENVIRONMENT = PLAIN | {"executable": "python", "software_environment": "requirements.txt"}
# An image that borrows this machine's Python, so that both jobs run the same program.
IN_CONTAINER = {"container_image": "image", "environment": "APPTAINER_BIND=/usr,/lib,/lib64"}


def timed_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def start_ms(pool: lull.Pool, commands: dict[str, str]) -> float:
    """From a held job's release to its result, which leaves out the submission."""
    cluster = pool.submit(commands | {"hold": "true"})
    taken = timed_ms(lambda: (pool.release(cluster), cluster.wait()))
    assert cluster.wait()[0].succeeded
    return taken


def run_ms(*words: str) -> float:
    return timed_ms(lambda: subprocess.run([*LULL, "run", *words, "-c", "pass"], check=True))


def compare(title: str, rounds: int, **ways: Callable[[], float]) -> list[float]:
    """Takes turns, and returns each way's median by the first's. A first run fills the caches."""
    times = list(zip(*([way() for way in ways.values()] for _ in range(rounds + 1)), strict=True))
    ratios = [statistics.median(one[1:]) / statistics.median(times[0][1:]) for one in times]
    print(title)
    for name, one, ratio in zip(ways, times, ratios, strict=True):
        print(f"  {name}: {spread(list(one[1:]), 1)}, {ratio:.2f} times; first run {one[0]:.0f}")
    return ratios


def freeze_ms(
    pool: lull.Pool, commands: dict[str, str], type_key: Callable[[], object], rounds: int
) -> list[float]:
    spinning = {"executable": PYTHON, "arguments": "spin.py stamp.$(Process)"}
    cluster = pool.submit(spinning | commands, CORES)
    wait_for(lambda: all_spin(Path()))
    delays = delays_ms(Path(), type_key, rounds)
    pool.remove(cluster)
    cluster.wait()
    return delays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    with terminal() as (path, type_key):
        config = f"APPTAINER = {containers.apptainer()}\nOWNER_SOURCES = terminal:{path}\n"
        config += "SUSPEND = KeyboardIdle < 1\nCONTINUE = KeyboardIdle >= 1"
        with running_pool(config) as pool:
            os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
            Path("requirements.txt").write_text("numpy\n")
            Path("spin.py").write_text(SPINNER)
            containers.image_folder(Path("image"))
            _, with_environment, _ = compare(
                "Release to result of `python -c pass`, ms",
                rounds,
                plain=lambda: start_ms(pool, PLAIN),
                environment=lambda: start_ms(pool, WITH_ENVIRONMENT),
                container=lambda: start_ms(pool, PLAIN | IN_CONTAINER),
            )
            compare(
                "The whole of `lull run python -c pass`, ms",
                rounds,
                plain=lambda: run_ms(PYTHON),
                environment=lambda: run_ms("--env", "requirements.txt", "python"),
            )
            print(f"Input to every job stopped, ms, {CORES} spinning jobs")
            for name, commands in (("plain", {}), ("container", IN_CONTAINER)):
                frozen = freeze_ms(pool, commands, type_key, rounds)
                print(f"  {name}: {spread(frozen, 2)}")
    return with_environment > START_AIM or statistics.median(frozen) > FREEZE_AIM_MS


if __name__ == "__main__":
    sys.exit(main())
