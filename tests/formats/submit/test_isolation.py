"""The commands that change a job's surroundings. The ads are as HTCondor 25's."""

import pytest

from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.submit import Launch
from lull_formats.submit.isolation import NONE, Isolation
from tests.formats.submit.recorded_submits import submit


def ad_of(folder, lines):
    submission = submit(folder, f"executable = prog\noutput = out\n{lines}\nqueue\n")
    assert not [warning for warning in submission.warnings if "is not here" not in warning]
    return submission.ads.row(0)


@pytest.mark.parametrize(
    ("command", "attribute", "isolation", "need"),
    [
        (
            "want_job_networking = False",
            "WantJobNetworking = false",
            Isolation(is_offline=True),
            "HasPrivateNetwork",
        ),
        (
            'mount_under_scratch = "/b/, /a /a"',
            'MountUnderScratch = "/b/, /a /a"',
            Isolation(scratch_mounts=["/a", "/b"]),
            "HasMountUnderScratch",
        ),
        (
            "encrypt_execute_directory = true",
            "EncryptExecuteDirectory = true",
            Isolation(is_encrypted=True),
            "HasEncryptExecuteDirectory",
        ),
        ("primary_unix_group = lab", 'PrimaryUnixGroup = "lab"', Isolation(group="lab"), ""),
        ("want_job_networking = true", "WantJobNetworking = true", NONE, ""),
        ("encrypt_execute_directory = false", "EncryptExecuteDirectory = false", NONE, ""),
        ("remote_initialdir = /srv/x", 'RemoteIwd = "/srv/x"', NONE, ""),
    ],
)
def test_a_command_and_its_attribute_ask_for_the_same(
    tmp_path, command, attribute, isolation, need
):
    ad, usual = ad_of(tmp_path, command), ad_of(tmp_path, "")["Requirements"]
    name, text = attribute.split(" = ")
    assert ad[name] == text and ad == ad_of(tmp_path, f"+{attribute}")
    assert Launch.of(classad.parse_attributes(ad)).isolation == isolation
    added = set(ad["Requirements"].split(" && ")) - set(usual.split(" && "))
    assert added == ({f"TARGET.{need}"} if need else set())


def test_only_the_jobs_that_ask_need_such_a_machine(tmp_path):
    text = "executable = prog\nwant_job_networking = $(x)\nqueue x in (true false)\n"
    ads = submit(tmp_path, text).ads
    assert ["HasPrivateNetwork" in ads.cell("Requirements", n) for n in (0, 1)] == [False, True]


@pytest.mark.parametrize("line", ["mount_under_scratch = {}", '+MountUnderScratch = "{}"'])
@pytest.mark.parametrize("folders", ["tmp", "/a, /", "/a/..", "/a " * 101])
def test_bad_folders_are_refused(tmp_path, line, folders):
    with pytest.raises(InputError, match=r"line 3: .*mount"):
        ad_of(tmp_path, line.format(folders))


def test_a_remote_folder_moves_neither_the_streams_nor_a_program_that_is_sent(tmp_path):
    job = classad.parse_attributes(ad_of(tmp_path, "remote_initialdir = /srv"))
    here, there = Launch.of(job), Launch.in_sandbox(job).moved_to("/s")
    assert (here.working_folder, here.argv[0]) == ("/srv", f"{tmp_path}/prog")
    assert (there.working_folder, there.argv[0]) == ("/srv", "/s/prog")
    assert here.stdout == f"{tmp_path}/out" and there.stdout.startswith("/s/")


def test_a_program_that_is_not_sent_is_found_in_the_remote_folder(tmp_path):
    lines = "remote_initialdir = sub\ntransfer_executable = false"
    job = classad.parse_attributes(ad_of(tmp_path, lines))
    assert Launch.of(job).argv == [f"{tmp_path}/sub/prog"]
    there = Launch.in_sandbox(job).moved_to("/s")
    assert (there.working_folder, there.argv) == ("/s/sub", ["/s/sub/prog"])
