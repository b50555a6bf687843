"""Jobs whose files are URLs, on a real pool with real servers."""

import contextlib
import json
import threading

import psutil
import pytest

from lull_formats import joblog
from tests import url_servers
from tests.system.site import command_line
from tests.waiting import wait_until
from tests.workers.terminal import Terminal


@pytest.fixture(scope="module")
def _running_site(module_site):
    policy = "SUSPEND = KeyboardIdle < 2\nCONTINUE = KeyboardIdle >= 2\nSTART = KeyboardIdle >= 2"
    watched = f"OWNER_SOURCES = terminal:{module_site.folder}/tty*"
    module_site.up(desk1=f"NUM_CPUS = 2\n{watched}\n{policy}")
    return module_site


@pytest.fixture
def web():
    with url_servers.web_server() as server:
        yield server


def submit(site, script, text):
    site.write("job.sh", f"#!/bin/sh\n{script}\n")
    return site.submit(f"executable = job.sh\noutput = out\nlog = $(Cluster).log\n{text}\nqueue\n")


def run(site, script, text):
    site.run("lull", "wait", job := submit(site, script, text))
    return job, (site.folder / "out").read_text()


def hold_of(site, job):
    def held():
        (ad,) = json.loads(site.run("condor_q", job, "-json").stdout)
        return ad["JobStatus"] == 5 and ad

    ad = wait_until(held)
    return ad["HoldReason"], ad["HoldReasonCode"], ad["HoldReasonSubCode"]


def all_that_members_see(site, job):
    commands = (("lull", "events", "--json"), ("condor_q", "-l"), ("condor_history", "-l"))
    files = (site.folder / f"{job}.log", *site.home.rglob("*.log"))
    return "".join([*(site.run(*one).stdout for one in commands), *(f.read_text() for f in files)])


def test_files_come_from_and_go_to_every_kind_of_url(shared, tmp_path):
    authority, certificate = url_servers.certified(tmp_path / "tls")
    shared.write("id", url_servers.KEY_ID)
    shared.write("key", url_servers.SECRET_KEY + "\n")
    near = shared.write("near/c", "from a file\n")
    with (
        url_servers.web_server() as web,
        url_servers.web_server(certificate) as tls,
        url_servers.s3_server(tmp_path, certificate) as s3,
    ):
        web.files |= {"a": b"by http\n", "in": b"as input\n"}
        web.faults["a"] = [503, "cut"]
        tls.files["b"], tls.logins["b"] = b"by https\n", b"ada:hush"
        s3.write("d", b"from s3\n")
        login = tls.url.replace("//", "//ada:hush@")
        text = f"""
            input = {web.url}/in
            transfer_input_files = {web.url}/a?sig=hush, {login}/b, file://{near}, {s3.url}/d
            transfer_output_remaps = "x = {tls.url}/x?sig=hush; y = file://{tmp_path}/new/y"
            output_destination = {s3.url}/results
            aws_access_key_id_file = id
            aws_secret_access_key_file = key
            environment = SSL_CERT_FILE={authority}
            error = err
        """
        script = "cat - a b c d; env >&2; cat .job.ad >&2; mkdir sub; echo 1 | tee x y sub/z >&2"
        job, output = run(shared, script, text)
        assert output == "as input\nby http\nby https\nfrom a file\nfrom s3\n"
        assert tls.files["x"] == (tmp_path / "new/y").read_bytes() == s3.read("results/sub/z")
        assert (web.requests[-1][1], tls.requests[-1][1]) == ("/a?sig=hush", "/x?sig=hush")
        with pytest.raises(OSError, match="404"):  # an unchanged input is no output
            s3.read("results/a")
    assert {"a", "d", "x", "y", "sub"}.isdisjoint(path.name for path in shared.folder.iterdir())
    seen = all_that_members_see(shared, job) + (shared.folder / "err").read_text()
    assert "hush" not in seen and url_servers.SECRET_KEY not in seen
    counts = ("TransferInputStats.S3SizeBytesTotal", "TransferOutputStats.HTTPSFilesCountTotal")
    assert shared.run("condor_history", job, "-af", *counts).stdout == "8 1\n"
    scratch = next(shared.home.rglob("scratch")).resolve()
    wait_until(lambda: not [*scratch.iterdir()])


def test_a_missing_input_holds_the_job_until_it_is_released(shared, web):
    job = submit(shared, "cat a", f"transfer_input_files = {web.url}/a?sig=hush")
    reason, *codes = hold_of(shared, job)
    assert reason.endswith(f"{web.url}/a?...: the server answered 404 Not Found")
    assert codes == [13, 404] and "hush" not in all_that_members_see(shared, job)
    web.files["a"] = b"now\n"
    shared.run("condor_release", job)
    shared.run("condor_wait", f"{job}.log")
    assert (shared.folder / "out").read_text() == "now\n"
    events, _ = joblog.read_events((shared.folder / f"{job}.log").read_bytes())
    assert [event.code for event in events if event.code != 8] == [
        0,
        40,
        40,
        12,
        13,
        40,
        40,
        1,
        40,
        40,
        5,
    ]


def test_a_refused_upload_holds_the_job_and_loses_no_result(shared, web):
    web.faults["up/result"] = [403]
    job = submit(shared, "echo 42 > result", f"output_destination = {web.url}/up")
    reason, *codes = hold_of(shared, job)
    assert f"{web.url}/up/result: the server answered 403 Forbidden" in reason
    assert codes == [12, 403]
    wait_until((shared.folder / "result").exists)
    shared.run("condor_qedit", job, "OutputDestination", f'"{web.url}/other"')
    shared.run("condor_release", job)
    shared.run("lull", "wait", job)
    assert web.files == {"other/result": b"42\n"}


def half_downloaded(site, web):
    """A job, the process that fetches its input, and an event that makes the server hang up."""
    reached, hang_up = threading.Event(), threading.Event()
    web.files["a"], web.faults["a"] = b"x" * 2000, [lambda: (reached.set(), hang_up.wait(100))]
    job = submit(site, "wc -c < a", f"transfer_input_files = {web.url}/a")
    assert reached.wait(60)
    found = (p for p in psutil.process_iter() if command_line(p)[-2:] == ["transfer", "in"])
    return job, next(p for p in found if p.cwd().startswith(str(site.home))), hang_up


def test_a_removal_ends_a_download_and_leaves_nothing(shared, web):
    job, process, hang_up = half_downloaded(shared, web)
    shared.run("condor_rm", job)
    shared.wait_for_empty_queue()
    assert not process.is_running()
    assert not [*next(shared.home.rglob("scratch")).resolve().iterdir()]
    hang_up.set()


def test_a_download_is_frozen_for_the_owner_and_goes_on_afterwards(shared, web):
    job, process, hang_up = half_downloaded(shared, web)
    with contextlib.closing(Terminal(shared.folder / "tty1")) as terminal:
        wait_until(lambda: terminal.type() or process.status() == psutil.STATUS_STOPPED)
        hang_up.set()
    shared.run("lull", "wait", job)
    assert (shared.folder / "out").read_text() == "2000\n"


def test_a_program_that_comes_from_a_url(shared, web):
    web.files["tool"] = b"#!/bin/sh\necho fetched\n"
    text = f"executable = tool\ntransfer_executable = false\ntransfer_input_files = {web.url}/tool"
    assert run(shared, "", text)[1] == "fetched\n"


def test_the_limits_on_sizes(shared, web):
    web.files["big"] = bytes(2**20)
    limited = "should_transfer_files = YES\nmax_transfer_input_mb = 1\nmax_transfer_output_mb = 1\n"
    jobs = [
        submit(shared, "", f"{limited}transfer_input_files = {web.url}/big"),
        submit(shared, "", f"{limited}public_input_files = {shared.write('big', 'x' * 2**20)}"),
        submit(shared, "head -c 2000000 /dev/zero > huge", limited),
    ]
    holds = [hold_of(shared, job) for job in jobs]
    assert [code for _, code, _ in holds] == [32, 32, 33]
    assert holds[2][0].endswith("The job's output is 2 MB, and max_transfer_output_mb is 1")
    assert not (shared.folder / "huge").exists()


def test_an_output_directory_and_a_stream_that_stays_on_the_desktop(shared, tmp_path):
    text = f"output_directory = results\nerror = {tmp_path}/kept\ntransfer_error = false"
    shared.run("lull", "wait", submit(shared, "echo 1 | tee made; echo 2 >&2", text))
    returned = {path.name: path.read_text() for path in (shared.folder / "results").iterdir()}
    assert returned == {"made": "1\n", "out": "1\n"} and (tmp_path / "kept").read_text() == "2\n"
