"""Items, a job's output in Python, and running jobs again."""

import base64
import json
import pickle
import zlib

import pandas
import pytest

import lull
from tests.waiting import wait_until

# Prints its arguments and $KEY, and fails while there is a file named after its first argument.
FIT = '#!/bin/sh\nprintf "%s|" "$@" "$KEY"; echo "on stderr" >&2; ! test -e "bad-$1"\n'
COMMANDS = {
    "executable": "fit.sh",
    "arguments": "$(city)",
    "output": "$(Process).out",
    "error": "$(Process).err",
}


@pytest.fixture(autouse=True)
def program(shared):
    shared.write("fit.sh", FIT)
    yield
    for path in shared.folder.glob("bad-*"):
        path.unlink()


def kept_in_the_log(site):
    packed = (fact["description"] for fact in site.events() if "description" in fact)
    return b"".join(zlib.decompress(base64.b64decode(text)) for text in packed)


def test_each_job_has_its_item_and_its_output(pool):
    rows = [{"city": city, "n": n} for n, city in enumerate(["São Paulo", "$(Process) 'x'", "a"])]
    cluster = pool.submit(commands=COMMANDS, items=iter(rows))
    jobs = sorted(cluster.as_completed(timeout=60), key=lambda job: job.proc)
    assert [job.item for job in jobs] == rows
    assert [(job.stdout, job.stderr) for job in jobs] == [
        (f"{row['city']}||", "on stderr\n") for row in rows
    ]
    assert [job.item for job in pool.cluster(cluster.id).wait()] == rows
    assert pool.history(jobs[1])[0].item == pickle.loads(pickle.dumps(jobs[1])).item == rows[1]


def test_a_dataframe_keeps_each_columns_type(pool):
    frame = pandas.DataFrame({"city": [1, 2], "x": [0.5, None], "a b": [True, False]})
    jobs = pool.submit(COMMANDS | {"arguments": "$(city) $(x:none)"}, 2, items=frame).wait(60)
    assert [job.stdout for job in jobs] == ["1|0.5||"] * 2 + ["2|none||"] * 2
    assert jobs[3].item == {"city": 2, "x": None, "a b": False}


@pytest.mark.parametrize("items", [[], {"city": ["a"]}, ["a"], "a", 3, [{"city": "\udcff"}]])
def test_other_items_are_refused(pool, items):
    with pytest.raises(lull.InputError, match="item"):
        pool.submit(COMMANDS, items=items)


def test_output_that_is_not_there_is_never_an_earlier_jobs(shared, pool):
    shared.write("0.out", "earlier")
    (job,) = pool.queue(pool.submit({"executable": "fit.sh", "output": "0.out", "hold": True}))
    assert (job.stdout, job.item) == ("", {})
    with pytest.raises(lull.LullError, match="keeps no error"):
        _ = job.stderr


def test_as_completed_gives_a_job_while_others_wait(pool):
    cluster = pool.submit({"executable": "/bin/true", "hold": True}, 3)
    ended = cluster.as_completed(timeout=60)
    pool.release(f"{cluster.id}.2")
    assert next(ended).proc == 2
    pool.remove(f"{cluster.id}.0")
    assert next(ended).status == "removed"
    seen = []
    with pytest.raises(lull.WaitTimeout, match="1 of 3"):
        seen.extend(job.proc for job in cluster.as_completed(timeout=0))
    assert seen == [2, 0]


def test_failed_jobs_run_again_and_write_their_own_files(shared, pool):
    shared.write("bad-b", ""), shared.write("bad-d", "")
    first = pool.submit(COMMANDS, items=[{"city": city} for city in "abcd"])
    first.wait(60)
    (shared.folder / "bad-b").unlink()
    second = first.rerun(failed=True, arguments="$(arguments) $(Process)", request_memory="200MB")
    found = [(job.item["city"], job.succeeded, job["RequestMemory"]) for job in second.wait(60)]
    assert found == [("b", True, 200), ("d", False, 200)]
    written = [(shared.folder / f"{n}.out").read_text() for n in range(4)]
    assert written == ["a||", "b|1||", "c||", "d|3||"]
    assert [job.stdout for job in second.rerun(failed=True).wait(60)] == ["d|3||"]
    assert len(first.rerun().wait(60)) == 4


def test_the_command_works_from_any_folder_and_keeps_no_environment(shared, pool, tmp_path):
    text = "executable = fit.sh\narguments = $(x)\noutput = $(Process).out\n"
    number = shared.submit(f"{text}environment = KEY=hunter2\nqueue x in a b")
    shared.write("bad-c", "")
    shared.run("lull", "wait", number)
    (shared.folder / "job.sub").unlink()
    assert "has failed" in shared.run("lull", "rerun", number, "--failed", status=1).stderr
    assert "KEY=VALUE" in shared.run("lull", "rerun", number, status=1).stderr
    said = shared.run("lull", "rerun", number, "KEY=swordfish", "--json", cwd=tmp_path).stdout
    again = json.loads(said)
    assert (again["jobs"], again["repeats"]) == (2, [f"{number}.0", f"{number}.1"])
    jobs = pool.cluster(again["cluster"]).wait(60)
    assert [job.stdout for job in jobs] == ["a|swordfish|", "b|swordfish|"]
    kept = kept_in_the_log(shared)
    assert b"fit.sh" in kept and b"hunter2" not in kept and b"swordfish" not in kept


def test_items_in_the_environment_can_be_read_only_with_the_users_key(shared, pool):
    cluster = pool.submit(COMMANDS | {"environment": "KEY=$(word)"}, items=[{"word": "hunter2"}])
    cluster.wait(60)
    assert [job.stdout for job in cluster.rerun().wait(60)] == ["hunter2|"]
    assert b"hunter2" not in kept_in_the_log(shared)
    (shared.home / "items.key").unlink()
    with pytest.raises(lull.LullError, match="the values of word"):
        cluster.rerun()


def test_what_cannot_run_again_is_refused(shared):
    def refusal(*words, status=1):
        return shared.run("lull", "rerun", *words, status=status).stderr

    words = ("publish", "submit", "--ad", 'Cmd="/bin/true"', "--ad", "JobStatus=5")
    assert "no description was kept" in refusal(shared.json(*words)["cluster"])
    shared.write("one.sub", "executable = /bin/true\nqueue")
    workflow = shared.json("submit", shared.write("one.dag", "JOB a one.sub"))["cluster"]
    assert "Submit the DAG file again" in refusal(workflow)
    assert "there is no cluster 99999" in refusal(99999)
    assert "is not a cluster" in refusal("1.0", status=2)
    assert "NAME=VALUE" in refusal(1, "more", status=2)


def test_jupyter_shows_a_table_in_which_text_stays_text(shared, pool):
    shared.write("bad-b", "")
    rows = [{"city": "<script>"}, {"city": "b"}, *[{"city": "c", "<b>": 1}] * 40]
    cluster = pool.submit(COMMANDS | {"hold": True}, items=rows)
    pool.release(f"{cluster.id}.0", f"{cluster.id}.1")
    wait_until(lambda: len(pool.queue(cluster)) == 40)
    table = cluster._repr_html_()
    assert "1 completed, 1 failed, 40 held. The first 30 are shown" in table
    assert "<td>&lt;script&gt;</td>" in table and "<th>&lt;b&gt;</th>" in table
    assert "<script>" not in table and table.count("<tr>") == 31


def test_condor_q_of_one_cluster_counts_everybodys_jobs(shared):
    never = "executable = /bin/true\nrequirements = false\n"
    shared.submit(f"{never}max_idle = 5\nqueue 1000")
    shared.submit(f"{never}hold = true\nqueue 3")
    said = shared.run("condor_q", shared.submit(f"{never}queue 2")).stdout
    assert "Total for query: 2 jobs" in said
    assert "all users: 10 jobs; 0 completed, 0 removed, 7 idle, 0 running, 3 held" in said


def test_a_restored_pool_can_rerun_its_history(site, monkeypatch):
    site.up()
    site.write("fit.sh", FIT)
    cluster = site.connect(monkeypatch).submit(COMMANDS, items=[{"city": "Oslo"}])
    cluster.wait(60)
    site.run("lull", "backup", "backup.tar")
    site.run("lull", "down")
    site.run("lull", "restore", "backup.tar")
    site.run("lull", "up", "--detach")
    (job,) = lull.connect().cluster(cluster.id).rerun().wait(60)
    assert (job.item, job.stdout) == ({"city": "Oslo"}, "Oslo||")
