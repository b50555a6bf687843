"""lull grafana push, against a mock of Grafana's HTTP API on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lull_dashboards.boards import boards
from lull_dashboards.pushing import PushError, push
from tests.system.site import Site

TOKEN = "glsa_secret"
PROMETHEUS = "http://prometheus.invalid:9090"  # only ever stored


class Grafana(HTTPServer):
    """It lives under /grafana, and like the real one refuses to create a thing twice."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/grafana"
        self.things = {"folders": {}, "datasources": {}}
        self.saved = None
        self.provisions_boards = False
        self.writes = []
        self.fixed_answer = None

    def answer(self, method, path, body):
        if method != "GET":
            self.writes.append(f"{method} {path}")
        match method, path.split("/")[1:]:
            case "GET", ["grafana", "api", "datasources"]:
                return 200, list(self.things["datasources"].values())
            case "GET", ["grafana", "api", kind, *_, uid] if uid in self.things[kind]:
                return 200, self.things[kind][uid]
            case "POST", ["grafana", "api", kind]:
                names = [one["name"] for one in self.things["datasources"].values()]
                if body["uid"] in self.things[kind] or body.get("name") in names:
                    return 409, {"message": "it exists"}
                return 200, self.things[kind].setdefault(body["uid"], body)
            case "PUT", ["grafana", "api", "datasources", "uid", uid]:
                if self.things["datasources"][uid].get("readOnly"):
                    return 403, {"message": "Cannot update read-only data source"}
                self.things["datasources"][uid] = body
                return 200, body
            case "POST", ["grafana", "api", "dashboards", "db"]:
                if self.provisions_boards:
                    return 400, {"message": "Cannot save provisioned dashboard"}
                if self.saved and not body["overwrite"]:
                    return 412, {"message": "version mismatch"}
                self.saved = body
                return 200, {"url": f"/grafana/d/{body['dashboard']['uid']}"}
        return 404, {"message": "Not found"}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, answer = 401, {"message": "Invalid API key"}
        else:
            grafana = self.server
            status, answer = grafana.fixed_answer or grafana.answer(self.command, self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GRAFANA_TOKEN", raising=False)


@pytest.fixture
def grafana():
    with Grafana() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def chosen_source(grafana):
    return grafana.saved["dashboard"]["templating"]["list"][0]["current"]["value"]


def test_the_command_pushes_and_can_be_repeated(grafana, tmp_path):
    site = Site(tmp_path)
    words = ("grafana", "push", grafana.url, "--prometheus", PROMETHEUS)
    assert "GRAFANA_TOKEN" in site.run("lull", *words, status=2).stderr
    refused = site.run("lull", *words, "--token", "stale", status=1).stderr
    assert "does not accept the token" in refused and "stale" not in refused
    assert f"{grafana.url}/d/lull-pool" in site.run("lull", *words, "--token", TOKEN).stdout
    site.environ["GRAFANA_TOKEN"] = TOKEN
    addresses = {name: f"{grafana.url}/d/lull-{name}" for name in boards()}
    assert site.json(*words) == {"boards": addresses, "data_source": "Lull"}

    paths = ("datasources", "folders", *["dashboards/db"] * 2 * len(addresses))
    assert grafana.writes == [f"POST /grafana/api/{path}" for path in paths]
    assert grafana.things["folders"] == {"lull": {"uid": "lull", "title": "Lull"}}
    assert grafana.things["datasources"]["lull-prometheus"]["url"] == PROMETHEUS
    assert (grafana.saved["folderUid"], chosen_source(grafana)) == ("lull", "lull-prometheus")


def test_a_new_address_keeps_the_data_sources_other_settings(grafana):
    push(grafana.url, TOKEN, PROMETHEUS)
    grafana.things["datasources"]["lull-prometheus"]["basicAuthUser"] = "ann"
    push(f"{grafana.url}/", TOKEN, f"{PROMETHEUS}/new")
    source = grafana.things["datasources"]["lull-prometheus"]
    assert (source["url"], source["basicAuthUser"]) == (f"{PROMETHEUS}/new", "ann")


def test_a_provisioned_data_source_is_used_and_never_written(grafana):
    source = {"uid": "lull-prometheus", "name": "Lull", "type": "prometheus", "url": PROMETHEUS}
    grafana.things["datasources"]["lull-prometheus"] = source | {"readOnly": True}
    with pytest.raises(PushError, match=r"is provisioned with another URL.*leave out --prometheus"):
        push(grafana.url, TOKEN, f"{PROMETHEUS}/new")
    assert grafana.writes == []
    for address in (None, PROMETHEUS, f"{PROMETHEUS}/"):
        assert push(grafana.url, TOKEN, address).data_source == "Lull"
    assert not [write for write in grafana.writes if "datasources" in write]


def test_provisioned_boards_are_named_as_the_cause(grafana):
    grafana.provisions_boards = True
    with pytest.raises(PushError, match=r"provisions it from a file.*lull_dashboards/json"):
        push(grafana.url, TOKEN, PROMETHEUS)


def test_a_data_source_that_was_named_lull_by_hand_is_taken_over(grafana):
    sources = grafana.things["datasources"]
    sources["x1"] = {"uid": "x1", "name": "Lull", "type": "prometheus", "url": "http://old.invalid"}
    push(grafana.url, TOKEN, PROMETHEUS)
    assert (list(sources), sources["x1"]["url"], chosen_source(grafana)) == (
        ["x1"],
        PROMETHEUS,
        "x1",
    )


def test_without_an_address_grafanas_own_data_source_is_used(grafana):
    sources = grafana.things["datasources"]
    sources["logs"] = {"uid": "logs", "name": "Logs", "type": "loki"}
    with pytest.raises(PushError, match="Add --prometheus URL"):
        push(grafana.url, TOKEN, None)
    assert grafana.writes == []
    for uid in ("a", "b"):
        sources[uid] = {"uid": uid, "name": uid, "type": "prometheus", "isDefault": uid == "b"}
    assert push(grafana.url, TOKEN, None).data_source == chosen_source(grafana) == "b"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((403, {"message": "denied"}), "may not set up the data source"),
        ((404, "<html>"), "no Grafana API at"),
        ((500, {"message": "database is locked"}), r"\(HTTP 500\): database is locked"),
        ((502, "<p>a message from a proxy"), "does not answer like Grafana"),
        ((200, "<html>Sign in"), "does not answer like Grafana"),
        ((200, {"status": "ok"}), "does not answer like Grafana"),
    ],
)
def test_a_wrong_answer_is_explained(grafana, answer, message):
    grafana.fixed_answer = answer
    with pytest.raises(PushError, match=message):
        push(grafana.url, TOKEN, PROMETHEUS)


def test_bad_arguments_send_nothing(grafana):
    host = grafana.url.removeprefix("http://")
    for url in ("", host, f"ftp://{host}", f"http://ann:pw@{host}", "http://[", "http://:x"):
        with pytest.raises(PushError, match="Grafana's URL must have the form"):
            push(url, TOKEN, PROMETHEUS)
    with pytest.raises(PushError, match="--prometheus must have the form"):
        push(grafana.url, TOKEN, "9090")
    with pytest.raises(PushError, match="Copy it again"):
        push(grafana.url, "two\nlines", PROMETHEUS)
    assert grafana.writes == []


def test_a_port_where_nothing_listens():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(PushError, match="no answer from"):
            push(f"http://127.0.0.1:{reserved.getsockname()[1]}", TOKEN, PROMETHEUS)
