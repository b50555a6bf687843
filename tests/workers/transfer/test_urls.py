"""Downloads and uploads, against real servers that fail in the ways that real ones do."""

import gzip
import json
import os
import random
import subprocess
import sys
import threading

import pytest

from lull_formats.transfer import urls
from lull_formats.transfer.remote import Remote
from lull_workers.transfer.urls import client
from lull_workers.transfer.urls.store import Failure, TooLarge
from tests import url_servers
from tests.isolation import free_port

DATA = random.Random(1).randbytes(300_000)
KEYS = {"AWS_ACCESS_KEY_ID": url_servers.KEY_ID, "AWS_SECRET_ACCESS_KEY": url_servers.SECRET_KEY}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return url_servers.certified(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def s3(tmp_path_factory, tls):
    with url_servers.s3_server(tmp_path_factory.mktemp("s3"), tls[1]) as server:
        yield server


@pytest.fixture
def web():
    with url_servers.web_server() as server:
        server.files["f"] = DATA
        yield server


class Job:
    def __init__(self, folder):
        self.folder, self.variables = folder, {}

    def _client(self, url):
        return client.Client(
            Remote([], {}, "", self.variables), [urls.scheme_of(url)], str(self.folder)
        )

    def get(self, url, most=None):
        (path := self.folder / "got").unlink(missing_ok=True)
        with self._client(url) as transfers:
            transfers.download(url, str(path), most)
        return path.read_bytes()

    def put(self, url, data=DATA):
        (path := self.folder / "made").write_bytes(data)
        with self._client(url) as transfers:
            transfers.upload(str(path), url)

    def remove(self, url):
        with self._client(url) as transfers:
            transfers.remove(url)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "DELAYS_S", (0, 0, 0))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return Job(tmp_path)


def failure_of(call, *arguments):
    with pytest.raises(Failure) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("fault", [503, 429, (500, {"Retry-After": "0"}), "cut"])
@pytest.mark.parametrize("has_tags", [True, False])
def test_a_passing_failure_is_tried_again(job, web, fault, has_tags):
    web.faults["f"], web.has_tags = [fault] * 3, has_tags
    assert job.get(f"{web.url}/f") == DATA


def test_a_download_goes_on_where_it_was_cut_as_long_as_it_advances(job, web):
    web.faults["f"] = ["cut"] * 6
    assert job.get(f"{web.url}/f") == DATA
    assert [headers["Range"] for *_, headers in web.requests[:3]] == [
        *(None, "bytes=150000-", "bytes=225000-")
    ]


def test_a_file_that_changes_between_tries_is_not_mixed(job, web):
    web.faults["f"] = [lambda: web.files.update(f=DATA[::-1])]
    assert job.get(f"{web.url}/f") == DATA[::-1]


def test_a_download_that_is_always_cut_fails(job, web):
    web.faults["f"], web.has_tags = ["cut"] * 9, False
    expected = f"{web.url}/f: the connection was cut off (tried 4 times)"
    assert failure_of(job.get, f"{web.url}/f") == expected


def test_an_answer_without_a_length_needs_a_second_that_agrees(job, web):
    web.faults["f"], web.gives_lengths = ["cut"], False
    assert job.get(f"{web.url}/f") == DATA and len(web.requests) == 3


def test_a_silent_server_is_tried_again(job, web, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_S", 1)
    web.faults["f"] = [(over := threading.Event()).wait]
    assert job.get(f"{web.url}/f") == DATA
    over.set()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (404, "the server answered 404 Not Found"),
        (403, "the server answered 403 Forbidden"),
        (204, "the server answered 204 No Content"),
        ((302, {"Location": "file:///etc/hostname"}), "it is no valid URL"),
    ],
)
def test_a_lasting_failure_is_named_at_once_and_without_secrets(job, web, fault, cause):
    web.faults["f"] = [fault]
    said = failure_of(job.get, web.url.replace("//", "//ada:hush@") + "/f?sig=hush")
    assert said.startswith(f"{web.url.replace('//', '//...@')}/f?...: {cause}")
    assert "hush" not in said and len(web.requests) == 1


def test_a_server_that_is_not_there(job):
    said = failure_of(job.get, f"http://127.0.0.1:{free_port()}/f")
    assert said.endswith("/f: Connection refused (tried 4 times)")


def test_a_url_is_sent_as_it_is_written_and_the_bytes_arrive_as_they_are(job, web):
    web.files["a%20b%2Fc.gz"], web.logins["a%20b%2Fc.gz"] = gzip.compress(DATA), b"ada:p/w"
    url = web.url.replace("//", "//ada:p%2Fw@") + "/a b%2Fc.gz?sig=a%2Fb%3d+c"
    assert gzip.decompress(job.get(url)) == DATA
    assert web.requests[0][1] == "/a%20b%2Fc.gz?sig=a%2Fb%3d+c"


def test_a_password_does_not_follow_a_redirect_to_another_server(job, web):
    with url_servers.web_server() as other:
        other.files["g"] = b"moved"
        web.faults["f"] = [(302, {"Location": f"{other.url}/g"})]
        assert job.get(web.url.replace("//", "//ada:hush@") + "/f") == b"moved"
        web.faults["f"] = [(307, {"Location": f"{other.url}/g"})]
        job.put(web.url.replace("//", "//ada:hush@") + "/f")
        assert other.files["g"] == DATA
        assert [headers["Authorization"] for *_, headers in other.requests] == [None, None]


def test_an_upload_is_tried_again_but_not_sent_to_a_login_page(job, web):
    web.faults["up"] = [503]
    job.put(f"{web.url}/up")
    job.put(f"{web.url}/empty", b"")
    assert (web.files["up"], web.files["empty"]) == (DATA, b"")
    web.faults["up"] = [(303, {"Location": "/f"})]
    assert "answered 303" in failure_of(job.put, f"{web.url}/up")


@pytest.mark.parametrize("gives_lengths", [True, False])
def test_a_download_stops_at_the_jobs_limit(job, web, gives_lengths):
    web.gives_lengths = gives_lengths
    with pytest.raises(TooLarge):
        job.get(f"{web.url}/f", len(DATA) - 1)
    assert job.get(f"{web.url}/f", len(DATA)) == DATA


def test_a_certificate_is_checked(job, tls):
    with url_servers.web_server(tls[1]) as web:
        web.files["f"] = DATA
        assert "certificate is not trusted" in failure_of(job.get, f"{web.url}/f")
        job.variables = {"SSL_CERT_FILE": "absent.pem"}
        assert "SSL_CERT_FILE cannot be used: No such" in failure_of(job.get, f"{web.url}/f")
        job.variables = {"SSL_CERT_FILE": str(tls[0])}
        assert job.get(f"{web.url}/f") == DATA


def test_the_jobs_proxy_is_used(job, web):
    absent = f"http://127.0.0.1:{free_port()}/f"
    web.files[absent], job.variables = b"by proxy", {"http_proxy": web.url, "no_proxy": ","}
    assert job.get(absent) == b"by proxy"


def test_files_on_the_desktop(job, tmp_path):
    job.put(f"file://{tmp_path}/new/a%20b")
    assert os.listdir(tmp_path / "new") == ["a b"]
    assert job.get(f"file://localhost{tmp_path}/new/a b") == DATA
    assert failure_of(job.get, f"file://{tmp_path}/b").endswith("/b: No such file or directory")
    for path in (tmp_path, "/dev/zero", "/proc/self/status"):
        assert failure_of(job.get, f"file://{path}").endswith("it is not a plain file")
    assert "other than a plain file" in failure_of(job.put, f"file://{tmp_path}/new")


@pytest.mark.parametrize("size", [0, 1000, 20 * 2**20])
def test_s3_in_htcondors_form(job, s3, tls, size):
    data, job.variables = (DATA * 70)[:size], KEYS | {"AWS_CA_BUNDLE": str(tls[0])}
    job.put(f"{s3.url}/a b/c+d", data)
    assert s3.read("a%20b/c+d") == data == job.get(f"{s3.url}/a b/c+d")


def test_s3_names_why_it_refuses_and_never_uses_the_workers_keys(job, s3):
    s3.write("f", DATA)
    job.variables = KEYS | {"AWS_ENDPOINT_URL": s3.endpoint}
    assert job.get("s3://data/f") == DATA
    assert failure_of(job.get, "s3://data/g") == "s3://data/g: the server answered 404 NoSuchKey"
    job.variables["AWS_SECRET_ACCESS_KEY"] = "wrong"
    for call in (job.get, job.put):
        assert failure_of(call, "s3://data/f").endswith("answered 403 SignatureDoesNotMatch")
    os.environ.update(KEYS)
    job.variables = {"AWS_ENDPOINT_URL": s3.endpoint}
    assert "403 AccessDenied. Give aws_access_key_id_file" in failure_of(job.get, "s3://data/f")
    assert "certificate is not trusted" in failure_of(job.get, f"{s3.url}/f")


def test_an_s3_download_that_is_cut_is_completed(job, web):
    web.files["data/f"], web.faults["data/f"] = DATA, ["cut", 503]
    job.variables = {"AWS_ENDPOINT_URL": web.url}
    assert job.get("s3://data/f") == DATA
    assert web.requests[1][2]["If-Match"] and len(web.requests) == 3


LATE_READS = """
import json, sys
from lull_formats.transfer.remote import Remote
from lull_workers.transfer.urls import client, store
variables, targets = json.loads(sys.argv[1])
client.DELAYS_S = ()
transfers = client.Client(Remote([], {}, "", variables), ["file", "http", "https", "s3"], ".")
sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
with transfers:
    for number, url in enumerate(targets):
        try:
            transfers.upload("large", url)
            transfers.download(url, f"got{number}", None)
            transfers.download(url + "-absent", f"absent{number}", None)
        except store.Failure:
            pass
"""


def test_nothing_of_pythons_is_read_once_the_job_has_the_rights(tmp_path, s3, tls):
    """The worker's Python may lie where only root can read it."""
    (tmp_path / "large").write_bytes(bytes(17 * 2**20))
    with url_servers.web_server(tls[1]) as web:
        by_name = web.url.replace("127.0.0.1", "ada:pw@localhost")
        targets = [f"{s3.url}/late", f"{web.url}/late", f"file://{tmp_path}/late", f"{by_name}/a"]
        given = json.dumps([KEYS | {"SSL_CERT_FILE": str(tls[0])}, targets])
        command = [sys.executable, "-c", LATE_READS, given]
        opened = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=90).split()
    assert {"absent0", "absent1", "absent2"} <= set(opened)
    assert [path for path in opened if "/python3" in path or path.endswith((".py", ".pyc"))] == []


@pytest.mark.parametrize("scheme", ["file", "http", "s3"])
def test_a_file_is_removed_and_a_missing_one_is_no_failure(job, web, s3, tmp_path, scheme):
    job.variables = KEYS | {"AWS_ENDPOINT_URL": s3.endpoint}
    url = {"file": f"file://{tmp_path}", "http": web.url, "s3": "s3://data"}[scheme] + "/removed"
    job.put(url)
    job.remove(url)
    job.remove(url)
    assert any(cause in failure_of(job.get, url) for cause in ("404", "No such file"))
