"""Python functions on the pool."""

import asyncio
import concurrent.futures
import io
import operator
import os
import signal
import subprocess
import sys
import threading
import time
import venv
from pathlib import Path

import pytest

import lull
from lull.executor import jobs
from tests.waiting import wait_until

NEVER = {"requirements": "false"}
both_ways = pytest.mark.parametrize("transfer", ["NO", "YES"])


@pytest.fixture
def executor(pool):
    with lull.Executor() as executor:
        yield executor


def python(site, text, *words, **options):
    return site.run(sys.executable, site.write("script.py", text), *words, **options)


def noting(path):
    """A function that notes each call in a file, and waits while a file has the call's name."""

    def call(n):
        with open(path, "a") as file:
            print(n, file=file)
        while os.path.exists(f"{path}.{n}"):
            time.sleep(0.01)
        return n

    return call


def noted(path):
    return [*map(int, path.read_text().split())] if path.exists() else []


def test_importing_lull_does_not_import_the_executor():
    code = "import lull, sys; print({'lull.executor', 'cloudpickle'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@both_ways
def test_calls_run_as_jobs_and_leave_nothing_behind(shared, pool, transfer, capsys):
    offset = 10
    with lull.Executor(pool, request_memory="200MB", should_transfer_files=transfer) as executor:
        assert isinstance(executor, concurrent.futures.Executor)
        job = executor.submit(lambda: print("hello") or os.environ["LULL_JOB"]).result(60)
        assert executor.submit(lambda a, fn: a + fn + offset, 1, fn=2).result(60) == 13
        assert list(executor.map(operator.add, range(5), [10, 20, 30])) == [10, 21, 32]
        assert list(executor.map(abs, [])) == []
        assert executor.submit(bytes, 3_000_000).result(60) == bytes(3_000_000)
    assert capsys.readouterr() == ("hello\n", "")
    assert [(one.succeeded, one["RequestMemory"]) for one in pool.history(job)] == [(True, 200)]
    assert pool.queue() == [] and list(shared.home.glob("executor/*/*")) == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_what_a_call_prints_arrives_whatever_the_encodings(pool, monkeypatch):
    monkeypatch.setattr(sys, "stdout", shown := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with lull.Executor(pool, environment="PYTHONIOENCODING=latin-1") as executor:
        executor.submit(print, "gr\xfc\xdfe \u03b1").result(60)
    assert shown.buffer.getvalue() == b"gr\xfc\xdfe \\u03b1\n"


def test_a_map_is_one_cluster_in_which_short_calls_share_jobs(executor):
    def jobs_of(count, **options):
        return set(executor.map(lambda _: os.environ["LULL_JOB"], range(count), **options))

    many = jobs_of(3000)
    assert len({job.partition(".")[0] for job in many}) == 1 and 16 <= len(many) <= 30
    assert (len(jobs_of(4)), len(jobs_of(10, chunksize=4))) == (4, 3)


def test_an_exception_comes_back_as_itself_with_its_traceback(executor):
    class Diverged(ValueError):
        def __init__(self, step, loss):
            super().__init__(f"at step {step}")
            self.loss, self.lock = loss, threading.Lock()

    def fit(n):
        if n == 2:
            raise Diverged(n, 0.5)
        return n

    results = executor.map(fit, range(4))
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(Diverged, match=r"^at step 2$") as raised:
        next(results)
    assert raised.value.loss == 0.5
    assert "in fit\n    raise Diverged(n, 0.5)" in str(raised.value.__cause__)
    missing = executor.submit(open, "absent").exception(60)
    assert (type(missing), missing.filename) == (FileNotFoundError, "absent")
    assert executor.submit(sys.exit, 3).exception(60).code == 3


def test_what_cannot_be_pickled_fails_its_future_only(executor):
    class Fragile:
        def __reduce__(self):
            return int, ("not a number",)

    assert isinstance(executor.submit(id, threading.Lock()).exception(60), TypeError)
    assert "not a number" in str(executor.submit(id, Fragile()).exception(60))
    with pytest.raises(lull.CallFailed, match=r"result cannot be pickled .*lock"):
        executor.submit(threading.Lock).result(60)
    with pytest.raises(lull.CallFailed, match=r"cannot be unpickled here .*not a number"):
        executor.submit(Fragile).result(60)
    assert executor.submit(abs, -1).result(60) == 1


@both_ways
def test_a_job_that_dies_fails_its_future_with_the_cause(pool, transfer):
    def crash():
        print("last words", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    with lull.Executor(should_transfer_files=transfer) as executor:
        with pytest.raises(lull.CallFailed, match=r"(?s)signal 9 \(SIGKILL\) on desk1.*last words"):
            executor.submit(crash).result(60)
        with pytest.raises(lull.CallFailed, match="exit code 0"):
            executor.submit(os._exit, 0).result(60)


@pytest.mark.parametrize(("action", "said"), [("hold", "was held: held on"), ("remove", "removed")])
def test_a_job_that_is_held_or_removed_fails_its_futures(pool, action, said):
    with lull.Executor(**NEVER) as executor:
        results = executor.map(abs, range(100))
        getattr(pool, action)(pool.queue()[0].cluster)
        with pytest.raises(lull.CallFailed, match=said):
            next(results)
    assert pool.queue() == []


def test_a_job_that_the_pool_holds_fails_its_future(pool):
    with lull.Executor(request_memory="50MB") as executor:
        error = executor.submit(lambda: (b"x" * 2**28, time.sleep(60))).exception(60)
    assert isinstance(error, lull.CallFailed) and "memory" in str(error)


def test_cancelling_removes_a_waiting_or_a_running_job(pool, executor):
    futures = [executor.submit(time.sleep, 600) for _ in range(3)]
    wait_until(lambda: [future.running() for future in futures] == [True, True, False])
    with pytest.raises(TimeoutError):
        futures[0].result(0.01)
    assert all(future.cancel() for future in reversed(futures))
    assert concurrent.futures.wait(futures, 10).done == set(futures)
    wait_until(lambda: not pool.queue())


def test_a_map_that_times_out_removes_its_jobs(pool, executor):
    with pytest.raises(TimeoutError):
        list(executor.map(time.sleep, [600] * 50, timeout=0.2))
    wait_until(lambda: not pool.queue())


def test_shutting_down_can_cancel_the_calls_that_wait(executor, tmp_path):
    gates = [tmp_path / f"calls.{n}" for n in range(3)]
    for gate in gates:
        gate.touch()
    futures = [executor.submit(noting(tmp_path / "calls"), n) for n in range(3)]
    wait_until(lambda: futures[0].running() and futures[1].running())
    executor.shutdown(wait=False, cancel_futures=True)
    for gate in gates:
        gate.unlink()
    assert [futures[0].result(60), futures[1].result(60), futures[2].cancelled()] == [0, 1, True]


def test_the_standard_ways_to_wait(executor):
    async def in_a_loop():
        loop = asyncio.get_running_loop()
        wrapped = asyncio.wrap_future(executor.submit(abs, -1))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(loop.run_in_executor(executor, time.sleep, 600), 0.1)
        return await wrapped

    assert asyncio.run(in_a_loop()) == 1
    slow, quick = executor.submit(time.sleep, 600), executor.submit(abs, -2)
    assert next(concurrent.futures.as_completed([slow, quick], 60)) is quick
    slow.cancel()
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: executor.submit(abs, -n).result(60), range(8))
        assert list(results) == list(range(8))


@both_ways
def test_an_eviction_loses_only_the_work_since_the_last_batch(
    pool, transfer, tmp_path, monkeypatch
):
    monkeypatch.setattr(jobs, "BATCH_S", 1e-9)
    calls, gate = tmp_path / "calls", tmp_path / "calls.2"
    note = noting(calls)
    gate.touch()
    with lull.Executor(should_transfer_files=transfer) as executor:
        results = executor.map(note, range(4), chunksize=4, timeout=60)
        wait_until(lambda: 2 in noted(calls))
        pool.preempt(*pool.queue())
        wait_until(lambda: noted(calls).count(2) == 2)
        gate.unlink()
        assert list(results) == [0, 1, 2, 3]
    assert noted(calls) == [0, 1, 2, 2, 3]


def test_calls_outlast_a_restart_of_the_pool(shared, executor, tmp_path):
    (gate := tmp_path / "calls.0").touch()
    future = executor.submit(noting(tmp_path / "calls"), 0)
    wait_until(future.running)
    os.kill(shared.pid("redis"), signal.SIGKILL)
    gate.unlink()
    assert future.result(60) == 0
    assert executor.submit(abs, -1).result(60) == 1


def test_progress_is_shown_on_request(executor, capsys):
    assert list(executor.map(abs, range(40), progress=True)) == list(range(40))
    executor.shutdown()
    assert "40/40" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"executable": "x"}, "decides executable itself"),
        ({"request_memroy": "1GB"}, "Did you mean request_memory"),
        ({"max_workers": 4}, "'max_workers = 4' is no submit command. The pool decides"),
        ({"request_cpus": 0}, "at least 1"),
        ({"name": ".."}, "cannot be an executor's name"),
        ({"pool": 3}, "is not a pool"),
    ],
)
def test_a_mistake_is_refused_at_once(pool, options, said):
    with pytest.raises(lull.InputError, match=said):
        lull.Executor(**options)


def test_results_that_others_could_have_written_are_never_read(shared, pool):
    lull.Executor(name="open").shutdown()
    (folder := shared.home / "executor/named/open").chmod(0o777)
    with pytest.raises(lull.LullError, match="others can write"):
        lull.Executor(name="open")
    folder.rmdir()


MODULES = """
import dataclasses, os, sys
import lull
import helper

@dataclasses.dataclass
class Fit:
    value: object

def work(n):
    import late
    from package.inner import text
    with open(f"made-{n}", "w") as file:
        file.write(open("input").read())
    return Fit((helper.double(n), late.NAME, text(), helper.__file__.startswith(sys.argv[2])))

with lull.Executor(should_transfer_files="YES", transfer_input_files=["input"]) as executor:
    (result,) = executor.map(work, [2])
print(type(result) is Fit, *result.value)
"""


def test_local_modules_and_files_travel_with_the_job(shared):
    shared.write("helper.py", "def double(n): return 2 * n")
    shared.write("late.py", "from later import NAME")
    shared.write("later.py", "NAME = 'late'")
    shared.write("package/__init__.py", "")
    shared.write("package/data.txt", "data")
    inner = "import pkgutil\ndef text(): return pkgutil.get_data('package', 'data.txt').decode()"
    shared.write("package/inner.py", inner)
    shared.write("input", "content")
    assert python(shared, MODULES, "", shared.folder).stdout == "True 4 late data False\n"
    assert (shared.folder / "made-2").read_text() == "content"
    assert list(shared.folder.glob("lull-*")) == []


def test_another_environment_can_be_named(pool, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with lull.Executor(software_environment=tmp_path / "bare") as executor:
        assert executor.submit(lambda: sys.prefix).result(60) == str(tmp_path / "bare")


def test_a_program_waits_for_its_calls_before_it_exits(shared):
    text = "import lull\nlull.Executor().submit(print, 1)"
    assert python(shared, text).stdout == "1\n"
    assert list(shared.home.glob("executor/temporary/*")) == []


@pytest.mark.parametrize(
    "ending",
    [
        "with lull.Executor() as e: e.submit(time.sleep, 600)",
        "lull.Executor().submit(time.sleep, 600).result()",
        "lull.Executor().submit(time.sleep, 600)",
    ],
)
def test_ctrl_c_removes_the_jobs(shared, pool, ending):
    text = f"import lull, time\n{ending}"
    with shared.start(sys.executable, shared.write("script.py", text)) as script:
        wait_until(lambda: pool.queue(constraint="NumJobStarts > 0"))
        script.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in script.communicate(timeout=60)[1]
    wait_until(lambda: not pool.queue())


NAMED = """
import dataclasses, os, sys, time
import lull
import factor

name, transfer, folder, count = sys.argv[1:]
WORDS = {"a", "b", "c", "d"}

@dataclasses.dataclass
class Fit:
    value: int

def work(n):
    with open(f"{folder}/calls", "a") as file:
        print(n, file=file)
    while os.path.exists(f"{folder}/calls.{n}"):
        time.sleep(0.01)
    if os.path.exists(f"{folder}/bad.{n}"):
        raise ValueError(n)
    return Fit(n * factor.FACTOR + len(WORDS) - 4)

with lull.Executor(name=name, should_transfer_files=transfer) as executor:
    results = executor.map(work, range(int(count)))
    print("submitted", flush=True)
    results = list(results)
assert all(type(result) is Fit for result in results)
print(*(result.value for result in results))
"""


@both_ways
def test_a_script_with_a_name_computes_nothing_twice(shared, pool, transfer, tmp_path):
    calls, words = tmp_path / "calls", (f"fits/{transfer}", transfer, tmp_path)
    shared.write("factor.py", "FACTOR = 2")
    (gate := tmp_path / "calls.2").touch()
    with shared.start(sys.executable, shared.write("script.py", NAMED), *words, 3) as first:
        first.stdout.readline()
        wait_until(lambda: len(noted(calls)) == 3 and len(pool.queue()) == 1)
        first.kill()
    with shared.start(sys.executable, shared.write("script.py", f"\n{NAMED}"), *words, 4) as second:
        second.stdout.readline()
        gate.unlink()
        assert second.communicate(timeout=60) == ("0 2 4 6\n", "")
    assert python(shared, NAMED, *words, 4).stdout.endswith("0 2 4 6\n")
    assert sorted(noted(calls)) == [0, 1, 2, 3]
    shared.write("factor.py", "FACTOR = 10")
    assert python(shared, NAMED, *words, 2).stdout.endswith("0 10\n")
    assert python(shared, NAMED.replace("- 4", "- 3"), *words, 2).stdout.endswith("1 11\n")


def test_a_name_repeats_calls_that_raised_and_tells_equal_calls_apart(pool, tmp_path):
    def run():
        with lull.Executor(name="again") as executor:
            draws = [executor.submit(os.urandom, 8) for _ in range(2)]
            reading = executor.submit(Path.read_text, tmp_path / "input")
        return [draw.result() for draw in draws], reading

    draws, reading = run()
    assert draws[0] != draws[1] and isinstance(reading.exception(), FileNotFoundError)
    (tmp_path / "input").write_text("there")
    again, reading = run()
    assert (again, reading.result()) == (draws, "there")


CHANGING = """
import functools, importlib, os, sys
import lull
from cached import version

transfer, seed, memory = sys.argv[1:]

def late(name):
    return importlib.import_module(name).VERSION, os.urandom(4).hex()

options = {"name": f"changing-{transfer}", "should_transfer_files": transfer}
with lull.Executor(environment={"SEED": seed}, request_memory=memory, **options) as executor:
    calls = [(version,), (os.getenv, "SEED"), (late, "plugin")]
    first, second, third = [future.result() for future in [executor.submit(*c) for c in calls]]
print(first, second, *third)
"""


@both_ways
def test_a_name_notices_cached_functions_late_imports_and_the_environment(shared, pool, transfer):
    def run(version, seed, memory):
        cached = f"import functools\n@functools.cache\ndef version(): return {version}"
        shared.write("cached.py", cached)
        shared.write("plugin.py", f"VERSION = {version}")
        return python(shared, CHANGING, transfer, seed, memory).stdout.split()

    assert run(1, "a", 200) == run(1, "a", 300)
    assert run(22, "a", 200)[:3] == ["22", "a", "22"]
    assert run(22, "b", 200)[:3] == ["22", "b", "22"]


EDITED = """
import pathlib
import lull
import model

with lull.Executor(should_transfer_files="NO", requirements="false") as executor:
    results = executor.map(model.read, range(2))
    pathlib.Path("model/inner.py").write_text("VERSION = 'edited'")
    (pool := lull.connect()).edit(*pool.queue(), Requirements="true")
    print(*results)
"""


def test_jobs_in_place_have_the_modules_as_they_were_at_submission(shared, pool):
    read = "def read(n):\n    from .inner import VERSION\n"
    read += "    return VERSION + open(__file__.replace('__init__.py', 'data')).read()"
    shared.write("model/__init__.py", read)
    shared.write("model/inner.py", "VERSION = 'first'")
    shared.write("model/data", "!")
    assert python(shared, EDITED).stdout == "first! first!\n"


def test_calls_that_share_a_job_do_not_share_their_arguments(executor):
    class Box(list):
        pass

    def grow(box, holder):
        box.append(1)
        return len(box), holder[0] is box, type(box)

    box = Box()
    results = executor.map(grow, [box] * 5, [[box] for _ in range(5)], chunksize=5)
    assert list(results) == [(1, True, Box)] * 5


OF_THE_SCRIPT = """
import functools, multiprocessing
import lull

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

def square(n):
    return n * n

def work():
    with multiprocessing.Pool(2) as processes:
        return fib(80), processes.map(square, [2, 3]), open("data/in.txt").read()

options = {"should_transfer_files": "YES", "transfer_input_files": ["data/in.txt"]}
with lull.Executor(name="script", **options) as executor:
    print(*executor.submit(work).result())
"""


def test_a_call_has_caches_processes_and_relative_paths_as_at_home(shared, pool):
    shared.write("data/in.txt", "text")
    assert python(shared, OF_THE_SCRIPT).stdout == "23416728348467685 [4, 9] text\n"


def test_dask_computes_on_the_pool(executor):
    import dask

    where = [dask.delayed(lambda n: (n, os.environ["LULL_JOB"]))(n) for n in range(3)]
    found = dask.delayed(dict)(where).compute(scheduler=executor)
    assert sorted(found) == [0, 1, 2] and len(set(found.values())) == 3
    with pytest.raises(ZeroDivisionError):
        dask.delayed(operator.truediv)(1, 0).compute(scheduler=executor)


def test_joblib_runs_its_tasks_on_the_pool(executor):
    from joblib import Parallel, delayed, parallel_config

    with parallel_config(backend=executor.joblib_backend()):
        found = Parallel()(delayed(lambda n: (n, os.environ["LULL_JOB"]))(n) for n in range(200))
        with pytest.raises(ZeroDivisionError):
            Parallel()([delayed(operator.truediv)(1, 0), delayed(time.sleep)(600)])
    assert [n for n, _ in found] == list(range(200)) and len({job for _, job in found}) < 100


def test_a_grid_search_gives_what_it_gives_at_home(pool, executor):
    from joblib import parallel_config
    from sklearn.datasets import load_iris
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    def scores():
        search = GridSearchCV(SVC(), {"C": [0.01, 10]}, cv=2).fit(*load_iris(return_X_y=True))
        return list(search.cv_results_["mean_test_score"])

    before = len(pool.history())
    with parallel_config(backend=executor.joblib_backend()):
        on_the_pool = scores()
    executor.shutdown()
    assert on_the_pool == scores() and len(pool.history()) > before
