"""The rate of reading PBS records, beside pbsparse's on the same file. Needs pbsparse."""

import random
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from harness import spread
from pbsparse import PbsRecord

from lull_formats.pbs import files
from lull_formats.pbs.usage import totals


def clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def days_of_work(ends_only: bool) -> Iterator[str]:
    """OpenPBS records, whose figures vary so that no cache can hold them all."""
    dice = random.Random(0)
    for job in range(sys.maxsize):
        user, host, cpus = dice.randrange(200), dice.randrange(1000), 2 ** dice.randrange(6)
        queued, wall = 1709251200 + job, dice.randrange(1, 86400)
        head = f"03/01/2024 {clock(job % 86400)};{{}};{job}.pbs.example.org;"
        start = (
            f'user=u{user} group=g{user % 20} account="grant{user}" jobname=sim{job} queue=workq '
            f"ctime={queued} qtime={queued} etime={queued} start={queued + 60} "
            f"exec_host=n{host}/0*{cpus} exec_vnode=(n{host}:ncpus={cpus}) "
            f"Resource_List.mem=2048mb Resource_List.ncpus={cpus} Resource_List.nodect=1 "
            f"Resource_List.select=1:ncpus={cpus} Resource_List.walltime=24:00:00"
        )
        if not ends_only:
            yield f"{head.format('Q')}queue=workq\n"
            yield f"{head.format('S')}{start}\n"
        yield (
            f"{head.format('E')}{start} end={queued + 60 + wall} Exit_status=0 "
            f"resources_used.cput={clock(dice.randrange(wall * cpus))} "
            f"resources_used.mem={dice.randrange(2**21)}kb resources_used.ncpus={cpus} "
            f"resources_used.walltime={clock(wall)} run_count=1\n"
        )


def with_lull(path: Path) -> float:
    rows = totals(files.read([str(path)], print), ["user", "group"])
    return sum(row.wall_x_cpus_s for row in rows.values())


def with_pbsparse(path: Path) -> float:
    """Only E records are handed to it, as Lull takes no others apart either."""
    with path.open() as lines:
        ends = (PbsRecord(line, process=True) for line in lines if line[20] == "E")
        return sum(end.resources_used["walltime"] * end.Resource_List["ncpus"] for end in ends)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ends-only", action="store_true", help="write no Q and S records")
    given = parser.parse_args()
    rates: dict[str, list[float]] = {"Lull": [], "pbsparse": []}
    answers = set()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "20240301")
        with path.open("w") as file:
            file.writelines(islice(days_of_work(given.ends_only), given.records))
        for _ in range(given.rounds):
            for name, read in (("Lull", with_lull), ("pbsparse", with_pbsparse)):
                began = time.process_time()
                answers.add(read(path))
                rates[name].append(given.records / (time.process_time() - began))
    assert len(answers) == 1, f"the totals differ: {answers}"
    for name, figures in rates.items():
        print(f"{name}: {spread(figures, 0)} records per CPU second")
    ratios = [ours / theirs for ours, theirs in zip(*rates.values(), strict=True)]
    print(f"Ratio: {spread(ratios, 2)}")


if __name__ == "__main__":
    main()
