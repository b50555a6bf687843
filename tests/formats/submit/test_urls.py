"""URLs in a submit file: what the ad shows, what stays secret, and what is refused."""

import io

import pytest

from lull.submit import dry_run
from lull.submit.job_edits import Changes
from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.submit import Launch
from lull_formats.table import Table
from lull_formats.transfer import urls
from lull_formats.transfer.plans import Destination, Sandbox
from lull_services.scheduler.rules import checks
from tests.formats.submit.recorded_submits import submit

SECRETS = """executable = prog
input = https://h/in?hush
transfer_input_files = https://ada:hush@h/a.$(Process)?sig=hush, s3://bucket/b
transfer_output_remaps = "x = https://h/put?hush=1,2\\;3; y = https://h/put?hush=2; z\\=1 = z"
output_destination = https://:hush@h/all
aws_access_key_id_file = id
s3_secret_access_key_file = key
queue 2
"""


def job_of(submission, proc=0):
    return classad.parse_attributes(submission.ads.row(proc))


def test_secrets_reach_the_desktop_and_no_ad(tmp_path):
    found = submit(tmp_path, SECRETS, {"id": "hush-id\n", "key": "\ufeffhush-key\r\n"})
    for write in (dry_run.write_text, dry_run.write_json):
        write([found], printed := io.StringIO())
        assert "hush" not in printed.getvalue()
    assert found.warnings == []
    checks.check_jobs(found.ads, found.environments)
    assert found.ads.cell("TransferInput", 1) == '"https://...@h/a.1?...,s3://bucket/b"'
    remote = Sandbox.of(job_of(found, 1), found.environments.row(1)).remote
    assert {one.name: one.url for one in remote.downloads} == {
        "in": "https://h/in?hush",
        "a.1": "https://ada:hush@h/a.1?sig=hush",
        "b": "s3://bucket/b",
    }
    assert [*map(remote.url_for, ("x", "y", "z=1"))] == [
        *("https://h/put?hush=1,2;3", "https://h/put?hush=2", "https://:hush@h/all/z")
    ]
    assert [*remote.variables.values()] == ["hush-id", "hush-key", ""]
    assert Launch.in_sandbox(job_of(found)).stdin == "in"
    with pytest.raises(InputError, match=r"query of 'https://h/in\?\.\.\.' is gone"):
        Sandbox.of(job_of(found), {})


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("a b", "https://h/all/a%20b?t=1"),
        ("plots/1.png", "s3://bucket/figures/1.png"),
        ("sub/log", "file:///logs/log"),
        ("renamed", "https://h/all/new/name?t=1"),
        ("mine", None),
        ("unwanted", None),
    ],
)
def test_where_each_output_goes(tmp_path, name, url):
    remaps = "plots = s3://bucket/figures; sub/log = file:///logs/; renamed = new/name; "
    remaps += "mine = /home/ada/mine; unwanted = /dev/null"
    text = f'output_destination = https://h/all/?t=1\ntransfer_output_remaps = "{remaps}"'
    found = submit(tmp_path, f"executable = prog\n{text}\nqueue")
    assert Sandbox.of(job_of(found), found.environments.row(0)).remote.url_for(name) == url
    assert [*Destination.of(job_of(found)).remaps] == ["renamed", "mine", "unwanted"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://bucket/a/b?c", ("", "", "bucket", "a/b?c")),
        ("s3://my.bucket.s3.eu-west-1.amazonaws.com/a", ("", "eu-west-1", "my.bucket", "a")),
        ("s3://store.example.org/bucket/a/b", ("store.example.org", "", "bucket", "a/b")),
        ("s3://store:9000/bucket/a", ("store:9000", "", "bucket", "a")),
    ],
)
def test_the_forms_of_an_s3_url(url, expected):
    assert urls.S3Object.at(url) == expected


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("transfer_input_files = ftp://ada:hush@h/a", "cannot transfer the URL 'ftp://...@h/a'"),
        ("transfer_input_files = https://ada:hush/x@h/a", "names no valid host"),
        ("transfer_input_files = https://ada:hush,x@h/a", "names no valid host"),
        ("transfer_input_files = https://h/folder/?hush", "names no file"),
        ("transfer_input_files = s3://my.bucket/a", "s3://HOST/BUCKET/KEY"),
        ("transfer_input_files = s3://id:hush@bucket/a", "has keys in it"),
        ("transfer_input_files = file://data/a", "Write file:///"),
        ("transfer_input_files = https://h/a?hush=1, https://h/a?hush=2", "both arrive as 'a'"),
        ("transfer_input_files = https://h/a?...", "was not kept"),
        ("input = https://h/a\nshould_transfer_files = NO", "needs file transfer"),
        ("output_destination = s3://b/\nshould_transfer_files = NO", "needs file transfer"),
        ("output_destination = results", "use output_directory"),
        ("output_destination = s3://b/\noutput_directory = a", "Remove one"),
        ('transfer_output_remaps = "https://h/a?sig=hush"', "is not a remap"),
        ("output = https://h/a?hush", "cannot take the URL"),
        ('+TransferInput = "https://h/a?hush"', "cannot keep a URL's password or query secret"),
        ("aws_access_key_id_file = prog", "Add aws_secret_access_key_file"),
        ("aws_access_key_id_file = hush\naws_secret_access_key_file = hush", "cannot be read"),
        ("aws_access_key_id_file = job.sub\naws_secret_access_key_file = .", "not hold one key"),
    ],
)
def test_what_cannot_work_is_refused_without_repeating_a_secret(tmp_path, lines, cause):
    with pytest.raises(InputError) as refusal:
        submit(tmp_path, f"executable = prog\n{lines}\nqueue\n", {"job.sub": "a\nb"})
    assert cause in str(refusal.value) and "hush" not in str(refusal.value)


def test_an_edit_brings_no_secret_into_the_log():
    with pytest.raises(InputError, match="secret"):
        Changes.of([("OutputDestination", '"https://h/a?hush"')])
    staged = {"Cmd": '"/bin/true"', "InputsStaged": "true"}
    for url, cause in (("https://h/a?hush", "secret"), ("https://h/a?...", "environment")):
        edit = {"TransferOutputRemaps": f'"a = {url}"'}
        with pytest.raises(checks.Refusal, match=cause):
            checks.check_edit(Table(1, staged | edit), 0, edit)
    edit = {"TransferOutputRemaps": '"a = https://h/a"'}
    checks.check_edit(Table(1, staged | edit), 0, edit)


def test_secrets_are_taken_out_of_any_text():
    text = 'a = https://u:p@h/x?s=1,2,http://h/y?t, z\nb = "n = https://h/p?q=1"'
    shown = 'a = https://...@h/x?...,http://h/y?..., z\nb = "n = https://h/p?..."'
    assert urls.without_secrets(text) == shown
