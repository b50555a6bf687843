"""Real Apptainer, small images, and a real registry on loopback. All is fetched once."""

import base64
import contextlib
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from lull.admin.pool import redis_server
from tests.isolation import free_port
from tests.programs import PUBLIC, fetching, missing
from tests.waiting import wait_until

USER, PASSWORD = "ada", "open-sesame"
# PASSWORD's bcrypt hash, which is the only kind that the registry reads.
_HASH = "$2y$04$FdrQYL3.69/H8uM/CQM2qeU18bt/gfrhjJLveslFhS9NlerRw2CVK"


def apptainer():
    with fetching():
        if not (PUBLIC / "apptainer" / "complete").exists():
            try:
                redis_server.fetch(PUBLIC / "apptainer", ["apptainer"])
            except Exception as error:
                missing(f"Apptainer ({error})")
    if subprocess.run(["unshare", "--user", "true"]).returncode:
        missing("the right to make a user namespace")
    return PUBLIC / "apptainer" / "bin" / "apptainer"


def _from_debian(package, program):
    with fetching(), tempfile.TemporaryDirectory() as folder:
        if not (kept := PUBLIC / Path(program).name).exists():
            getting = f"apt-get download {package} && dpkg-deb -x *.deb ."
            done = subprocess.run(getting, shell=True, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                missing(f"{package} ({done.stderr.strip()[-200:]})")
            shutil.move(next(Path(folder).rglob(program)), kept)
    return kept


def image_folder(folder, version="1"):
    """BusyBox, with a file /version, and a program /opt/bin/hello that no machine has."""
    for name in ("bin", "etc", "opt/bin", "dev", "proc", "sys", "tmp", "var/tmp"):
        (folder / name).mkdir(parents=True)
    busybox = shutil.copy(_from_debian("busybox-static", "bin/busybox"), folder / "bin")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (folder / "bin" / name).symlink_to("/bin/busybox")
    (folder / "version").write_text(f"{version}\n")
    (folder / "opt/bin/hello").write_text('#!/bin/sh\necho "hello $*"\n')
    (folder / "opt/bin/hello").chmod(0o755)
    return folder


def _oci_blobs(folder, **config):
    """An image's manifest, and its two blobs by their digests."""
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
        for child in folder.iterdir():
            archive.add(child, child.name)
    blobs = {}

    def stored(kind, data):
        blobs[digest := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": digest,
            "size": len(data),
        }

    layers = [stored("layer.v1.tar", layer.getvalue())]
    settings = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Env": ["PATH=/opt/bin:/bin", "FROM_IMAGE=yes"], **config},
        "rootfs": {"type": "layers", "diff_ids": [layers[0]["digest"]]},
    }
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json"}
    manifest |= {
        "config": stored("config.v1+json", json.dumps(settings).encode()),
        "layers": layers,
    }
    return stored("manifest.v1+json", json.dumps(manifest).encode()), blobs


def oci_archive(folder, path, **config):
    manifest, blobs = _oci_blobs(folder, **config)
    files = {f"blobs/{digest.replace(':', '/')}": data for digest, data in blobs.items()}
    files["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    with tarfile.open(path, "w") as archive:
        for name in ("blobs", "blobs/sha256"):
            archive.add(folder, name, recursive=False)
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def run_apptainer(*words, **variables):
    with tempfile.TemporaryDirectory() as own:
        variables |= {"PATH": f"{apptainer().parent}:{os.defpath}", "APPTAINER_CONFIGDIR": own}
        subprocess.run([apptainer(), "--silent", *words], env=variables, check=True)


class Registry:
    def __init__(self, address, log, login):
        self.address, self._log, self._login = address, log, login

    def _call(self, method, url, data=None, kind="application/octet-stream"):
        headers = {"Content-Type": kind, "Authorization": f"Basic {self._login}"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, data, headers, method=method)) as response:
            return response.headers

    def answers(self):
        with contextlib.suppress(OSError):
            return self._call("GET", f"http://{self.address}/v2/")
        return None

    def push(self, name, folder, **config):
        """Pushes an image as `name:latest`, and returns its URL."""
        manifest, blobs = _oci_blobs(folder, **config)
        base, listing = f"http://{self.address}/v2/{name}", blobs.pop(manifest["digest"])
        for digest, data in blobs.items():
            place = self._call("POST", f"{base}/blobs/uploads/")["Location"]
            self._call("PUT", f"{place}&digest={digest}", data)
        self._call("PUT", f"{base}/manifests/latest", listing, manifest["mediaType"])
        return f"docker://{self.address}/{name}:latest"

    def downloads_from(self, name):
        return self._log.read_text().count(f'"GET /v2/{name}/blobs/')


@contextlib.contextmanager
def registry(folder, with_password=False):
    folder.mkdir()
    address = f"127.0.0.1:{free_port()}"
    settings = {"version": "0.1", "http": {"addr": address}}
    settings["storage"] = {"filesystem": {"rootdirectory": str(folder)}}
    if with_password:
        (folder / "users").write_text(f"{USER}:{_HASH}\n")
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}
    (folder / "config.yml").write_text(json.dumps(settings))
    command = [_from_debian("docker-registry", "bin/docker-registry"), "serve", "config.yml"]
    login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    with (
        (log := folder / "log").open("w") as file,
        subprocess.Popen(command, cwd=folder, stdout=file, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            wait_until((started := Registry(address, log, login)).answers)
            yield started
        finally:
            server.kill()
