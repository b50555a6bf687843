"""How soon a job on Windows stops after a key, under Wine: service, watcher and supervisor."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.system.office import mixed_pool
from tests.system.site import Site
from tests.waiting import wait_until

_PAGE = """\
import json, mmap, random, sys, time, win32api
page = memoryview(mmap.mmap(-1, 8, tagname="lull-benchmark")).cast("q")
"""
# A job that writes the time into shared memory for as long as it gets any CPU.
SPINNER = f"{_PAGE}while True: page[0] = time.perf_counter_ns()"
TYPIST = f"""{_PAGE}
delays = []
for _ in range(int(sys.argv[1])):
    before = page[0]
    while page[0] == before:
        time.sleep(0.05)
    time.sleep(0.3 + random.random() / 2)
    typed = time.perf_counter_ns()
    win32api.keybd_event(0x10, 0, 0, 0)
    win32api.keybd_event(0x10, 0, 2, 0)
    time.sleep(0.7)
    delays.append(max(page[0] - typed, 0) / 1e6)
print(json.dumps(delays))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory(prefix="lull-windows-") as name:
        site = Site(folder := Path(name))
        try:
            with mixed_pool(site, folder) as office:
                job = office.submit_from_linux(folder, SPINNER)
                wait_until(lambda: office.job(job, "JobStatus") == 2, 60)
                delays = json.loads(office.desktop.run("-c", TYPIST, rounds).stdout)
        finally:
            site.run("lull", "down")
    print(f"Milliseconds from a key until the job has stopped, over {rounds} rounds:")
    print(f"median {statistics.median(delays):.1f} ({min(delays):.1f} to {max(delays):.1f})")


if __name__ == "__main__":
    main()
