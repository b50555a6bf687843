"""What returns from a job's own folder, what it displaces, and what its user is told."""

import datetime
import errno
import hashlib
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lull_formats import joblog
from lull_formats.transfer import delivery, displaced, output_archive, selection
from lull_formats.transfer.plans import STDERR, STDOUT, Destination, Input, Sandbox
from tests.syncs import synced_names


class Job:
    def __init__(self, root, name="7.0", outputs=None, **inputs):
        self.name, self.folder, self.home = name, root / name, root / "home"
        self.home.mkdir(exist_ok=True)
        self.write({STDOUT: "", **inputs})
        given = []
        for path, text in inputs.items():
            os.utime(self.folder / path, (output_archive.INPUT_TIME,) * 2)
            digest = hashlib.sha256(text.encode()).hexdigest()
            given.append(Input(path.encode(), digest, len(text), False))
        self.sandbox = Sandbox(given, outputs, False, "ON_EXIT", 0)

    def write(self, texts):
        for name, text in texts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        return self

    def deliver(self, remaps=None, out="/dev/null", err="/dev/null"):
        selected = selection.JobFolder(str(self.folder), self.sandbox).outputs()
        digest = hashlib.sha256(data := b"".join(output_archive.packed(*selected))).hexdigest()
        places = (str(self.home / name) for name in ("", out, err))
        to = Destination(*places, remaps or {}, None, str(self.home / "log"))
        unpacker = delivery.Unpacker(self.name, 1, digest, to)
        unpacker.unpack(io.BytesIO(data), only_streams=False)
        return unpacker.receipt()


def texts_in(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and ".lull-displaced" not in p.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def kept_by(receipt):
    return {p.name: p.read_text() for one in receipt.kept for p in Path(one.decode()).iterdir()}


def test_every_new_or_changed_file_returns_but_lulls_own(tmp_path):
    job = Job(tmp_path, same="1", changed="22", moved="333", a="4444", b="5555", **{"in/x": ""})
    job.write({"changed": "new", "results/deep/fit.csv": "fit", "sub/.tmp": "the user's"})
    job.write({".job.ad": "", ".machine.ad": "", ".tmp/scrap": ""})
    (job.folder / "moved").rename(job.folder / "renamed")
    (job.folder / "a").rename(job.folder / "b")
    (job.folder / "empty").mkdir()
    assert job.deliver() == delivery.Receipt()
    made = {"changed": "new", "results/deep/fit.csv": "fit", "sub/.tmp": "the user's"}
    assert texts_in(job.home) == made | {"renamed": "333", "b": "4444"}
    assert (job.home / "empty").is_dir() and not (job.home / "in").exists()


def test_every_file_that_does_not_return_is_named_with_its_reason(tmp_path):
    job = Job(tmp_path, outputs=["fit", "plots", "absent", "raw/"], data="1")
    job.write(
        {"fit": "", "plots/a": "", "raw/b": "", "extra/c": "", "odd\n...\n": "", ".tmp/t": ""}
    )
    (job.folder / "plots/away").symlink_to("/etc/passwd")
    (job.folder / "plots/up").symlink_to("../raw")
    os.mkfifo(job.folder / "plots/pipe")
    os.mkfifo(job.home / "fit")
    assert sorted(job.deliver(remaps={"fit": "fit"}).notes) == [
        'Not returned, since it is a link to a folder: "plots/up"',
        'Not returned, since it is a link to no file in the job\'s folder: "plots/away"',
        'Not returned, since it is not a plain file: "plots/pipe"',
        'Not returned, since its destination is not a plain file: "fit"',
        'Not returned, since the job did not make it: "absent"',
        r'Not returned, since transfer_output_files does not name it: "odd\n...\n", "extra/c"',
    ]
    assert texts_in(job.home) == {"plots/a": "", "b": ""}


def test_names_past_the_limit_are_in_a_list_that_the_log_names(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "MOST_NAMED", 150)
    names = [f"file-{number:03}" for number in range(200)]
    receipt = Job(tmp_path, outputs=[]).write(dict.fromkeys(names, "")).deliver()
    assert sum(name in "".join(receipt.notes) for name in names) == 150
    assert max(map(len, receipt.notes)) <= joblog.NOTE_BYTES
    assert Path(receipt.notes[-1].split('"')[1]).read_text().split()[-200:] == names


def test_content_that_the_job_did_not_see_is_kept_and_named(tmp_path):
    job = Job(tmp_path, seen="given", edited="given")
    job.write(dict.fromkeys(("all.csv", "same", "seen", "edited", "a", STDOUT, STDERR), "new"))
    before = {"all.csv": "rows", "same": "new", "seen": "given", "edited": "since", "b": "mine"}
    for name, text in (before | {"out": "earlier", "err": "ne"}).items():
        (job.home / name).write_text(text)
    began = datetime.date.today()  # midnight may come before the delivery's end
    receipt = job.deliver({"a": "b"}, "out", "err")
    assert texts_in(job.home) == dict.fromkeys([*before, "out", "err"], "new")
    assert kept_by(receipt) == {"all.csv": "rows", "edited": "since", "b": "mine", "out": "earlier"}
    ends = [day + datetime.timedelta(30) for day in (began, datetime.date.today())]
    place = f'"{receipt.displaced}": "all.csv", "b", "edited", "out"'
    assert receipt.notes in [[f"Displaced, and kept until {end} in {place}"] for end in ends]
    assert job.deliver({"a": "b"}, "out", "err") == receipt  # as after a crash before the report


def test_no_folder_is_left_where_nothing_was_displaced(tmp_path):
    job = Job(tmp_path, seen="given").write({"seen": "new"})
    (job.home / "seen").write_text("given")
    job.deliver()
    assert os.listdir(job.home) == ["seen"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_jobs_that_return_one_name_at_once_lose_nothing(tmp_path, monkeypatch, has_hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "as on FAT")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    jobs = [Job(tmp_path, f"7.{n}").write({"all.csv": f"row {n}"}) for n in range(40)]
    (jobs[0].home / "all.csv").write_text("mine")
    with ThreadPoolExecutor(8) as threads:
        receipts = list(threads.map(Job.deliver, jobs))
    texts = [path.read_text() for path in jobs[0].home.rglob("all.csv")]
    assert sorted(texts) == sorted(["mine", *(f"row {n}" for n in range(40))])
    assert sum(len(receipt.kept) for receipt in receipts) == 40


def test_an_equal_file_that_arrives_just_before_is_not_kept(tmp_path, monkeypatch):
    ours, theirs = (Job(tmp_path, name).write({"all.csv": "row"}) for name in ("7.0", "7.1"))
    (ours.home / "all.csv").write_text("mine")
    keep = displaced.Displaced.keep

    def keep_after_theirs(*arguments):
        monkeypatch.undo()
        assert kept_by(theirs.deliver()) == {"all.csv": "mine"}
        return keep(*arguments)

    monkeypatch.setattr(displaced.Displaced, "keep", keep_after_theirs)
    assert ours.deliver().kept == []
    assert sorted(path.read_text() for path in ours.home.rglob("all.csv")) == ["mine", "row"]


@pytest.mark.parametrize(("made", "in_the_way"), [("x", "x/mine"), ("x/y", "x")])
def test_nothing_is_written_if_a_file_and_a_folder_collide(tmp_path, made, in_the_way):
    job = Job(tmp_path).write({"a": "new", made: "new"})
    for name in (before := {"a": "mine", in_the_way: "mine"}):
        (job.home / name).parent.mkdir(exist_ok=True)
        (job.home / name).write_text("mine")
    with pytest.raises(OSError, match="/x'"):
        job.deliver()
    assert texts_in(job.home) == before


def test_a_link_is_kept_and_the_job_log_stays_in_place(tmp_path):
    job = Job(tmp_path).write({"log": "the job's", "result": "new"})
    (job.home / "log").write_text("events")
    (job.home / "result").symlink_to(job.home / "log")
    receipt = job.deliver()
    assert texts_in(job.home) == {"log": "events", "result": "new"}
    assert kept_by(receipt) == {"log": "the job's", "result": "events"}


def test_an_earlier_output_does_not_pass_for_one_that_the_job_deleted(tmp_path):
    ((job := Job(tmp_path)).folder / STDOUT).unlink()
    (job.home / "out").write_text("earlier")
    receipt = job.deliver(out="out")
    assert (texts_in(job.home), kept_by(receipt)) == ({"out": ""}, {"out": "earlier"})
    assert "since the job deleted it" in receipt.notes[1]


@pytest.mark.parametrize(("days_left", "is_cleared"), [(0, False), (-1, True)])
def test_displaced_files_go_after_their_last_day(tmp_path, monkeypatch, days_left, is_cleared):
    monkeypatch.setattr(displaced, "KEPT_DAYS", days_left)
    job = Job(tmp_path).write({"a": "new"})
    (job.home / "a").write_text("mine")
    reminders = displaced.Reminders(tmp_path / "reminders")
    reminders.add(job.deliver().displaced, "ada")
    assert list(reminders.due()) == [(str(job.home), "ada")] * is_cleared
    assert list(reminders.due()) == []
    displaced.clear(str(job.home))
    assert (os.listdir(job.home) == ["a"]) == is_cleared


def test_the_names_of_returned_and_displaced_files_outlast_a_power_cut(tmp_path, monkeypatch):
    job = Job(tmp_path).write({"results/deep/fit.csv": "fit", "all.csv": "new"})
    (job.home / "all.csv").write_text("the user's")
    synced = synced_names(monkeypatch)
    assert kept_by(job.deliver()) == {"all.csv": "the user's"}
    assert {*map(str, job.home.rglob("*"))} <= synced
