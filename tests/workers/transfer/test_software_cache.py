import os
import time

import pytest

from lull_workers.transfer.software import relocation
from lull_workers.transfer.software.cache import KEPT_S, Entry, make_room

PLENTY = 10**9


@pytest.fixture
def add(tmp_path):
    def add(digit, size=100, age_s=0, user="ada"):
        os.makedirs((entry := Entry(f"{tmp_path}/cache/{user}/{str(digit) * 24}")).root)
        if size is not None:
            entry.complete(size)
            os.utime(f"{entry.path}.size", (time.time() - age_s,) * 2)
        return entry

    return add


def kept(*entries):
    return [os.path.exists(entry.root) for entry in entries]


def test_the_least_recently_used_give_way_whoever_they_belong_to(add, tmp_path):
    entries = add(1, age_s=30), add(2, age_s=20, user="bob"), add(3, age_s=10)
    assert entries[0].is_complete(os.getuid())  # which uses it
    assert make_room(tmp_path / "cache", 100, 300, PLENTY)
    assert kept(*entries) == [True, False, True]


def test_the_owners_reserve_counts_as_the_quota_does(add, tmp_path):
    entries = add(1, age_s=30), add(2, age_s=20)
    assert make_room(tmp_path / "cache", 0, PLENTY, spare=-50)
    assert kept(*entries) == [False, True]


def test_software_stays_while_its_jobs_scratch_folder_exists(add, tmp_path):
    (scratch := tmp_path / "1.0-1-abc").mkdir()
    (entry := add(1, age_s=KEPT_S + 1)).use_for(str(scratch))
    assert not make_room(tmp_path / "cache", 100, 100, PLENTY)
    assert kept(entry) == [True]
    scratch.rmdir()
    assert make_room(tmp_path / "cache", 0, PLENTY, PLENTY)
    assert os.listdir(tmp_path / "cache" / "ada") == []


def test_the_links_of_jobs_whose_software_never_arrived_are_removed(tmp_path):
    (folder := tmp_path / "cache" / "ada").mkdir(parents=True)
    Entry(f"{folder}/{'1' * 24}").use_for(str(tmp_path / "gone"))
    make_room(tmp_path / "cache", 0, PLENTY, PLENTY)
    assert os.listdir(folder) == []


def test_an_entry_stays_locked_while_its_job_removes_another(add, tmp_path):
    old, new = add(1), add(2, size=None)
    with new.locked():
        assert make_room(tmp_path / "cache", 100, 100, PLENTY)
        assert kept(old, new) == [False, True]
        with pytest.raises(BlockingIOError), new.locked(wait=False):
            pass


def test_what_could_never_fit_displaces_nothing(add, tmp_path):
    entry = add(1)
    assert not make_room(tmp_path / "cache", 301, 300, PLENTY)
    assert kept(entry) == [True]


def test_what_a_killed_job_had_begun_to_unpack_is_removed(add, tmp_path):
    entry = add(1, size=None)
    assert not entry.is_complete(os.getuid())
    make_room(tmp_path / "cache", 0, PLENTY, PLENTY)
    assert kept(entry) == [False]


def test_an_entry_of_an_account_that_was_made_anew_is_not_used(add):
    assert not add(1).is_complete(os.getuid() + 1)


@pytest.mark.parametrize(
    ("new", "text", "moved"),
    [
        (
            b"/new",
            b"#!/old/bin/python\n/old/lib /older /old.1",
            b"#!/new/bin/python\n/new/lib /older /old.1",
        ),
        (b"/a b", b"#!/old/bin/python\n'/old'", b"#!/usr/bin/env python\n'/a b'"),
        (b"/" + b"x" * 200, b"#!/old/bin/perl\n", b"#!/usr/bin/env perl\n"),
    ],
)
def test_a_text_file_gets_the_new_path(new, text, moved):
    assert relocation.in_text(text, b"/old", new) == moved


def test_a_binary_file_changes_only_where_conda_left_room():
    padded, tight = b"/old/lib:/old/share".ljust(260, b"\0"), b"/old/lib\0\0"
    moved = relocation.in_binary(b"A" + padded + b"B" + tight + b"C", b"/old", b"/longer")
    assert moved == b"A" + b"/longer/lib:/longer/share".ljust(260, b"\0") + b"B" + tight + b"C"
