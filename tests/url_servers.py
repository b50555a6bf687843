"""Real servers on loopback, for jobs whose files are URLs."""

import base64
import contextlib
import hashlib
import json
import ssl
import subprocess
import threading
import urllib.request
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lull.admin.server import certificates
from lull_services.storage.folder import ServerFolder
from tests.isolation import free_port
from tests.programs import from_conda_forge
from tests.waiting import wait_until

KEY_ID, SECRET_KEY = "AKIDOFTHETESTS", "the/secret+key/of/the/tests"


def certified(folder):
    """The files of an authority, and of a certificate for loopback with its key."""
    folder.mkdir(exist_ok=True)
    server = ServerFolder(folder)
    server.authority.parent.mkdir(parents=True, exist_ok=True)
    certificates.create_authority(server, "tests")
    certificates.renew(server, ["127.0.0.1"])
    return server.authority, server.certificate


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _fault(self):
        """The next thing that is to go wrong at this path. A status is answered here."""
        self.name = self.path.partition("?")[0].lstrip("/")
        self.server.requests.append((self.command, self.path, self.headers))
        faults = self.server.faults[self.name]
        fault = faults.pop(0) if faults else None
        login = self.server.logins.get(self.name)
        if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login).decode()}":
            fault = 401
        if isinstance(fault, int | tuple):
            status, headers = (fault, {}) if isinstance(fault, int) else fault
            self._answer(status, headers | {"Content-Length": 0})
            return "answered"
        return fault

    def _answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        if (fault := self._fault()) == "answered":
            return
        if (data := self.server.files.get(self.name)) is None:
            self._answer(404, {"Content-Length": 0})
            return
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        status, headers = 200, {"ETag": tag} if self.server.has_tags else {}
        if self.headers["Range"] and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"][len("bytes=") : -1])
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            status, data = 206, data[start:]
        if self.name.endswith(".gz"):
            headers["Content-Encoding"] = "gzip"
        if self.server.gives_lengths:
            headers["Content-Length"] = len(data)
        self._answer(status, headers)
        self.close_connection = bool(fault) or not self.server.gives_lengths
        self.wfile.write(data[: len(data) // 2] if fault else data)
        if callable(fault):
            fault()

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if not self._fault():
            self.server.files[self.name] = data
            self._answer(201, {"Content-Length": 0})

    def do_DELETE(self):
        if not self._fault():
            was_there = self.server.files.pop(self.name, None) is not None
            self._answer(200 if was_there else 404, {"Content-Length": 0})

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server(certificate=None):
    """It serves its `files`. `faults[name]` lists what the next requests for that name meet.

    A fault is a status, a status with headers, "cut", or a function to call before such a cut.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.logins, server.faults, server.requests = {}, {}, defaultdict(list), []
        server.has_tags = server.gives_lengths = True
        server.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # clients hang up on purpose
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class S3Server:
    """SeaweedFS, which checks signatures. It has the bucket `data`."""

    def __init__(self, ports):
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.url = f"s3://127.0.0.1:{ports['s3.port.https']}/data"  # in HTCondor's form
        self._filer = f"http://127.0.0.1:{ports['filer.port']}/buckets/data"

    def read(self, key):
        with urllib.request.urlopen(f"{self._filer}/{key}", timeout=30) as answer:
            return answer.read()

    def write(self, key, data):
        request = urllib.request.Request(f"{self._filer}/{key}", data, method="PUT")
        urllib.request.urlopen(request, timeout=30).close()

    def is_up(self):
        with contextlib.suppress(OSError):
            self.write("up", b"up")
            urllib.request.urlopen(f"{self.endpoint}/status", timeout=5).close()
            return True
        return False


@contextlib.contextmanager
def s3_server(folder, certificate):
    weed = from_conda_forge("seaweedfs") / "bin" / "weed"
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]
    identity = {"name": "ada", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = ("s3.port.https", *(f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")))
    ports = {name: free_port() for name in names}
    options = ports | {
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
        **dict.fromkeys(("s3.cert.file", "s3.key.file"), certificate),
        **{f"{part}.localSocket": f"{part}.sock" for part in ("filer", "s3")},
        "dir": ".",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 20,
        "master.peers": "none",
        "volume.minFreeSpace": "0",
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until((server := S3Server(ports)).is_up)
            yield server
        finally:
            process.kill()
