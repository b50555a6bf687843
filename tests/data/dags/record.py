"""Writes answers.json: what the real DAGMan does with each of cases.toml.

Run it as the user of a pool that benchmarks/peers/htcondor-pool has started, with that pool's
environment: python3 record.py > answers.json
"""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GIVEN = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())


def lay_out(name, folder):
    (folder / "trace").touch()
    for path, text in (GIVEN["common"] | GIVEN["cases"][name]["files"]).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
        (folder / path).chmod(0o755 if text.startswith("#!") else 0o644)


def observed(folder):
    """After a run, from the files that users' scripts read."""
    ends = re.findall(r"return value (\d+)", (folder / "x.dag.dagman.log").read_text())
    rescues = {
        path.name: sorted(re.findall(r"(?m)^DONE (\S+)", path.read_text()))
        for path in sorted(folder.glob("*.rescue[0-9][0-9][0-9]"))
    }
    trace = (folder / "trace").read_text().splitlines()
    (folder / "trace").write_text("")
    return {"trace": trace, "exit_code": int(ends[-1]), "rescue_files": rescues}


def record(name):
    case, runs = GIVEN["cases"][name], []
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(name, folder := Path(scratch))
        for _ in range(case.get("runs", 1)):
            # Or HTCondor starts DAGMan again whenever its exit code is above 2.
            leave = ["-append", "on_exit_remove = true"]
            submit = ["condor_submit_dag", *leave, *case.get("flags", ()), "x.dag"]
            subprocess.run(submit, cwd=folder, check=True, stdout=sys.stderr)
            wait = ["condor_wait", "x.dag.dagman.log"]
            subprocess.run(wait, cwd=folder, check=True, stdout=sys.stderr)
            runs.append(observed(folder))
    return runs


if __name__ == "__main__":
    with ThreadPoolExecutor(24) as threads:
        answers = dict(zip(GIVEN["cases"], threads.map(record, GIVEN["cases"]), strict=True))
    print(json.dumps(answers, indent=1))
