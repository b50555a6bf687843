"""What workflow tools ask of the condor_* commands, and one such tool as it is."""

import json
import sys
from xml.etree import ElementTree

import pytest

from tests.programs import require_module
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nMEMORY = 4000", "small": "NUM_CPUS = 1\nSTART = false"}
HELD = "executable = /bin/sleep\narguments = 600\nhold = true\n"

DASK = """
import os
from dask_jobqueue import HTCondorCluster
from distributed import Client

options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
sizes = {"cores": 1, "memory": "1GB", "disk": "100MB"}
with HTCondorCluster(**sizes, log_directory="logs", scheduler_options=options) as cluster:
    with Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=80)
        print(*sorted(client.run(lambda: os.environ["LULL_JOB"]).values()))
        print(client.submit(sum, client.map(lambda n: n * n, range(100))).result(), flush=True)
        cluster.scale(0)
        input()
"""


def test_dask_scales_up_computes_and_scales_down(shared, pool):
    require_module("dask_jobqueue")
    script = shared.write("use_dask.py", DASK)
    with shared.start(sys.executable, script, stdin=-1, stderr=None) as dask:
        try:
            workers = dask.stdout.readline().split()
            assert dask.stdout.readline() == "328350\n"
            wait_until(lambda: not pool.queue())  # while the dask cluster is still open
            dask.communicate("\n", timeout=30)
        finally:
            dask.kill()
    assert dask.returncode == 0
    assert [job["RequestMemory"] for job in pool.history(*workers)] == [953, 953]


def test_autoformat_options(shared):
    c = shared.submit(f'{HELD}+Span = 3600 + 1\n+Tag = "a b"\nqueue')
    for options, expected in {
        "jr": f'{c}.0 3600 + 1 "a b"\n',
        "jlng": f"\nID = {c}.0\nSpan = 3601\nTag = a b\n",
        "V,": '3601, "a b"\n',
        "t": "3601\ta b\n",
        "n": "3601\n a b\n",
        "T": "  0+01:00:01 \n",
        "v,": "3601, a b\n",
        "o": '3600 + 1 "a b"\n',
        "xN1": "3601 a b\n",
        "TV": "  0+01:00:01 \n",
        "lh": "Span Tag\n3601 a b\n",
    }.items():
        assert shared.run("condor_q", c, f"-af:{options}", "Span", "Tag").stdout == expected
    assert shared.run("condor_q", c, "-af:V", "Tag", "-af", "Tag").stdout == '"a b" a b\n'
    words = ("-format", "%r;", "Span", "-format", "%d", "Absent", "-format", r"%V\n", "Tag")
    assert shared.run("condor_q", c, *words).stdout == '3600 + 1;"a b"\n'


def test_whole_ads_are_read_back_by_other_parsers(shared):
    c = shared.submit(f'{HELD}+A = "<&>"\n+B = x < 1\n+C = {{-1, true, y + 1}}\nqueue 2')
    xml = shared.run("condor_q", c, "-xml", "-attributes", "A,B,C").stdout
    first, _ = ElementTree.fromstring(xml)
    assert [(a.get("n"), a[0].tag, a[0].text) for a in first] == [
        ("A", "s", "<&>"),
        ("B", "e", "x < 1"),
        ("C", "l", None),
    ]
    lines = shared.run("condor_q", c, "-jsonl", "-attributes", "B,C").stdout.splitlines()
    expected = {"B": "/Expr(x < 1)/", "C": [-1, True, "/Expr(y + 1)/"]}
    assert list(map(json.loads, lines)) == [expected, expected]


def test_history_scans_and_the_job_log_agrees_with_it(shared, pool):
    job = {"executable": "/bin/sh", "arguments": ["-c", "exit 3"], "log": "scan.log"}
    a, b, c = (pool.submit(job).wait(60)[0] for _ in range(3))
    wait_until(lambda: (shared.folder / "scan.log").read_text().count("Job terminated") == 3)

    def listed(*words):
        return shared.run("condor_history", *words, "-af:j", "ExitCode").stdout.split()[::2]

    assert listed("-since", a.id) == [c.id, b.id]
    assert listed("-since", a.cluster, "-forwards", "-match", 1) == [b.id]
    assert listed("-since", f"ClusterId == {b.cluster}", a.id) == []
    assert listed("-scanlimit", 2, a.id, b.id) == [b.id]
    assert listed("-completedsince", c["CompletionDate"]) == []
    assert listed("-completedsince", a["CompletionDate"] - 1, "-limit", -1)[:3] == [
        c.id,
        b.id,
        a.id,
    ]
    words = (b.id, "-af", "JobStatus", "ExitCode", "ExitBySignal", "NumJobStarts", "LastRemoteHost")
    from_log = shared.run("condor_history", "-userlog", "scan.log", *words).stdout
    assert from_log == shared.run("condor_history", *words).stdout != ""
    log = (shared.folder / "scan.log").read_text()
    assert shared.run("condor_wait", "-echo", "scan.log").stdout == f"{log}All jobs done.\n"
    shared.run("condor_wait", "-allevents", "-wait", 0, "scan.log", status=1)


def test_rm_of_held_jobs_and_by_force(shared, pool):
    held = shared.submit(f"{HELD}queue")
    stubborn = ["-c", "trap '' TERM; touch deaf; sleep 600"]
    running = f"{pool.submit({'executable': '/bin/sh', 'arguments': stubborn}).id}.0"
    wait_until((shared.folder / "deaf").exists)
    shared.run("condor_rm", "-held", running, status=1)
    shared.run("condor_rm", "-held")
    assert ([job.id for job in pool.queue()], len(pool.history(held))) == ([running], 1)
    for flags in ((), ("-forcex",)):
        said = shared.run("condor_rm", *flags, running).stdout
        assert said == f"Job {running} marked for removal\n"


def test_a_list_succeeds_if_any_of_its_jobs_is_still_there(shared):
    """The texts and statuses are HTCondor 25's."""
    c = shared.submit(f"{HELD}queue 3")
    shared.run("condor_rm", f"{c}.0")
    gone = f"Job {c}.0 not found\n"
    either = f"matching constraint (ClusterId == 999 || ClusterId == {c})"
    for command, status, out, err in [
        (f"rm {c}.0 {c}.1", 0, f"Job {c}.1 marked for removal\n", gone),
        (f"rm {c}.0 {c}.1", 1, "", f"\n{gone}Job {c}.1 not found\n"),
        (f"rm -forcex {c}.0", 1, "", f"\n{gone}"),
        (f"vacate_job {c}.0 {c}.2", 1, "", f"\n{gone}Job {c}.2 not running to be vacated\n"),
        (f"release {c}.2 {c}.0", 0, f"Job {c}.2 released\n", gone),
        (f"hold {c}.0 {c}.2", 0, f"Job {c}.2 held\n", gone),
        (f"release {c}.0 {c}", 1, f"All jobs in cluster {c} have been released\n", f"\n{gone}"),
        (f"rm 999 {c}", 0, f"All jobs {either} have been marked for removal\n", ""),
    ]:
        done = shared.run(*f"condor_{command}".split(), status=status)
        assert (done.stdout, done.stderr) == (out, err)


def test_parsls_cancel_of_a_finished_and_a_running_job(shared, pool):
    finished = pool.submit({"executable": "/bin/true"}).wait()[0].id
    running = f"{pool.submit({'executable': '/bin/sleep', 'arguments': '600'}).id}.0"
    wait_until(lambda: pool.queue(constraint="NumJobStarts == 1"))
    shared.run("condor_rm", finished, running)
    wait_until(lambda: not pool.queue())
    shared.run("condor_rm", "-forcex", finished, running)


def test_submit_flags(shared, pool):
    file = shared.write("flags.sub", f"{HELD}nonsense = 1\n")
    refused = shared.run("condor_submit", file, "-maxjobs", 2, "-a", "queue 3", status=1)
    assert "would exceed -maxjobs (2)" in refused.stderr
    elsewhere = shared.run("condor_submit", "-name", "ap.example.org", file, status=1)
    assert "Can't find address for schedd ap.example.org" in elsewhere.stderr
    assert pool.queue() == []
    words = ("-remote", "local", "-unused", "-debug", "-disable", "-verbose", "-queue", "1")
    done = shared.run("condor_submit", file, *words)
    (job,) = pool.queue()
    assert f"** Proc {job.id}:\nClusterId = {job.cluster}\n" in done.stdout
    assert job["OutputSpooled"] is True and "unused" not in done.stderr


def test_tail_and_transfer_data(shared, pool):
    script = "seq 1000; echo oops >&2"
    files = {"output": "t.out", "error": "t.err", "hold": True}
    cluster = pool.submit({"executable": "/bin/sh", "arguments": ["-c", script], **files})
    assert "not finished" in shared.run("condor_transfer_data", cluster.id, status=1).stderr
    pool.release(cluster)
    cluster.wait(60)
    whole = (shared.folder / "t.out").read_text()
    assert shared.run("condor_tail", cluster.id).stdout == whole[-1024:]
    assert shared.run("condor_tail", "-stderr", "-maxbytes", 3, cluster.id).stdout == "ps\n"
    assert "Nothing is copied" in shared.run("condor_transfer_data", cluster.id).stderr
    assert shared.json("fetch", cluster.id)[0]["error"] == str(shared.folder / "t.err")
    shared.run("condor_transfer_data", 9999, status=1)


def test_status_sorts_limits_and_counts_jobs(shared):
    shared.submit(f"{HELD}queue 3")
    for words, expected in {
        "-sort Cpus -af Machine": "small\ndesk1\n",
        "-sort 0-Cpus -limit 1 -af Machine": "desk1\n",
        "-schedd -af TotalHeldJobs TotalIdleJobs": "3 0\n",
        "-submitters -af HeldJobs": "3\n",
        "-any -af MyType": "Machine\nMachine\nScheduler\nSubmitter\n",
    }.items():
        assert shared.run("condor_status", *words.split()).stdout == expected


@pytest.mark.parametrize(
    ("flag", "heading", "value"),
    [("-compact", "TotalGb", "3.91"), ("-server", "Memory", "4000"), ("-state", "Cpu", "2")],
)
def test_status_tables(shared, flag, heading, value):
    headings, _, row, *_ = shared.run("condor_status", flag, "desk1").stdout.splitlines()
    assert dict(zip(headings.split(), row.split(), strict=True))[heading] == value
