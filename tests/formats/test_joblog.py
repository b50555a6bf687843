import pytest

from lull_formats import joblog
from tests.programs import require_module

PLACE = joblog.Place("desk", 2, 1, 128)
USED = joblog.Used(wall_s=90_000, user_cpu_s=86_461, system_cpu_s=2, memory_mb=40)
CODES = [0, 1, 10, 11, 4, 12, 13, 9, 5, 5]
REASONS = {
    "disk full": "disk full",
    "a\n...\n005 (001.000.000) b": "a ... 005 (001.000.000) b",
    "...": "...",
    "a\0b é": "a b é",
}


def every_event(reason):
    write = joblog.Writer(1234, 5, 1_800_000_000)
    return "".join(
        [
            write.submitted("lab"),
            write.executing(PLACE),
            write.suspended(3),
            write.unsuspended(),
            write.evicted(reason, PLACE, USED),
            write.held(reason, 6, 2),
            write.released(reason),
            write.aborted(reason),
            write.terminated(7, None, PLACE, USED, USED),
            write.terminated(None, 9, PLACE, USED, USED),
        ]
    ).encode()


@pytest.mark.parametrize("reason", REASONS)
def test_htcondor_reads_every_kind_of_event(reason, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    htcondor = require_module("htcondor2")
    (tmp_path / "log").write_bytes(every_event(reason))
    events = list(htcondor.JobEventLog(str(tmp_path / "log")).events(stop_after=0))
    assert [int(event.type) for event in events] == CODES
    assert {(e.cluster, e.proc, e.timestamp) for e in events} == {(1234, 5, 1_800_000_000)}
    _, executing, suspended, _, _, held, released, aborted, exited, killed = events
    assert (executing["SlotName"], suspended["NumberOfPIDs"]) == ("slot2@desk", 3)
    assert {held["HoldReason"], released["Reason"], aborted["Reason"]} == {REASONS[reason]}
    assert (held["HoldReasonCode"], held["HoldReasonSubCode"]) == (6, 2)
    assert (exited["ReturnValue"], exited["MemoryUsage"]) == (7, 40)
    assert exited["RunRemoteUsage"] == "Usr 1 00:01:01, Sys 0 00:00:02"
    assert (killed["TerminatedNormally"], killed["TerminatedBySignal"]) == (False, 9)


def test_htcondor_reads_a_retried_exit(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    htcondor = require_module("htcondor2")
    write = joblog.Writer(1, 0, 1_800_000_000)
    endings = [(7, None), (None, 9)]
    (tmp_path / "log").write_text("".join(write.requeued(*e, "a\nb", PLACE, USED) for e in endings))
    exited, killed = htcondor.JobEventLog(str(tmp_path / "log")).events(stop_after=0)
    assert (int(exited.type), exited["TerminatedAndRequeued"]) == (4, True)
    assert (exited["ReturnValue"], exited["Reason"], killed["TerminatedBySignal"]) == (7, "a b", 9)


def test_htcondor_reads_the_whole_of_a_long_note(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    htcondor = require_module("htcondor2")
    write, text = joblog.Writer(1, 0, 1_800_000_000), '"two  blanks", "' + "é" * 1500 + "." * 2000
    (tmp_path / "log").write_text(write.note(text) + write.note("..."), encoding="utf-8")
    events = htcondor.JobEventLog(str(tmp_path / "log")).events(stop_after=0)
    assert "".join(event["Info"].removeprefix("+ ") for event in events) == f"{text}..."


@pytest.mark.parametrize("reason", REASONS)
def test_a_log_is_read_in_whatever_pieces_it_arrives(reason):
    data = every_event(reason)
    for cut in range(0, len(data), 7):
        first, rest = joblog.read_events(data[:cut])
        second, rest = joblog.read_events(rest + data[cut:])
        assert ([event.code for event in first + second], rest) == (CODES, b"")


def test_one_event_stands_for_a_whole_clusters():
    each = [joblog.Writer(7, proc, 0).submitted("a.000.000)") for proc in range(1200)]
    assert joblog.for_each_job(each[0], 1200) == "".join(each)


def test_htcondor_reads_a_jobs_gpus(tmp_path):
    htcondor = require_module("htcondor2")
    write, place = joblog.Writer(1, 0, 1_800_000_000), PLACE._replace(gpus=("GPU-a", "GPU-b"))
    text = write.executing(place) + write.terminated(0, None, place, USED, USED)
    (tmp_path / "log").write_text(text)
    began, ended = htcondor.JobEventLog(str(tmp_path / "log")).events(0)
    assert began["ExecuteProps"]["GPUs"] == ended["GPUs"] == ended["RequestGPUs"] == 2
    assert (ended["AssignedGPUs"], ended["Memory"]) == ("GPU-a,GPU-b", 128)
