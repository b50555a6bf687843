"""Putting the folder, the data source and the boards into a Grafana. It is safe to repeat."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit

import requests
from grafana_api.grafana_api import GrafanaException
from grafana_api.grafana_face import GrafanaFace
from grafana_foundation_sdk.models.dashboard import VariableOption

from lull_dashboards.boards import JSON_FOLDER, boards

_FOLDER_UID = "lull"
_SOURCE_UID, _SOURCE_NAME = "lull-prometheus", "Lull"
_TIMEOUT_S = 15
_CHECK_URL = "Check that the URL is that of Grafana's front page."


class PushError(Exception):
    """A push has failed. The message is for people, and never holds the token."""


class Pushed(NamedTuple):
    boards: dict[str, str]  # their addresses
    data_source: str


def push(url: str, token: str, prometheus_url: str | None) -> Pushed:
    address = _address(url, "Grafana's URL")
    if prometheus_url is not None:
        _address(prometheus_url, "--prometheus")
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise PushError("the token is empty, or has characters that no token has. Copy it again.")
    grafana = GrafanaFace(
        token.strip(),
        protocol=address.scheme,
        host=address.netloc,
        url_path_prefix=f"{address.path.rstrip('/')}/".lstrip("/"),
        timeout=_TIMEOUT_S,
    )
    with _explained(url, "set up the data source"):
        source = _data_source(grafana, prometheus_url)
        chosen = VariableOption(text=source["name"], value=source["uid"])
    with _explained(url, "create the folder"):
        _folder(grafana)
    urls = {}
    for name, board in boards(chosen).items():
        saving = {"dashboard": board, "folderUid": _FOLDER_UID, "overwrite": True}
        with _explained(url, f"save the {name} board"):
            urls[name] = urljoin(url, grafana.dashboard.update_dashboard(saving)["url"])
    return Pushed(urls, source["name"])


def _address(url: str, subject: str) -> SplitResult:
    try:
        address = urlsplit(url)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    # The URL is not repeated, since it may hold a password.
    if not valid or "@" in address.netloc:
        raise PushError(f"{subject} must have the form http[s]://HOST[:PORT][/PATH].")
    return address


def _data_source(grafana: GrafanaFace, prometheus_url: str | None) -> dict[str, Any]:
    sources: list[dict[str, Any]] = [
        source for source in grafana.datasource.list_datasources() if source["type"] == "prometheus"
    ]
    # Names are unique too, so one of that name that was made by hand is taken for Lull's.
    alike = [one for one in sources if one["uid"] == _SOURCE_UID or one["name"] == _SOURCE_NAME]
    ours = max(alike, key=lambda source: source["uid"] == _SOURCE_UID, default=None)
    if prometheus_url is None:
        if not sources:
            raise PushError("Grafana has no Prometheus data source. Add --prometheus URL.")
        return ours or max(sources, key=lambda source: bool(source.get("isDefault")))
    if ours is None:
        ours = {"uid": _SOURCE_UID, "name": _SOURCE_NAME, "type": "prometheus", "access": "proxy"}
        grafana.datasource.create_datasource(ours | {"url": prometheus_url})
    elif ours["url"].rstrip("/") != prometheus_url.rstrip("/"):
        if ours.get("readOnly"):
            raise PushError(
                f"the data source '{ours['name']}' is provisioned with another URL, and no role "
                "may change it. Edit its file in Grafana's provisioning/datasources, or leave "
                "out --prometheus to use it as it is."
            )
        # grafana-api's own update goes by a numeric id, which Grafana 13 turns off.
        path = f"/datasources/uid/{quote(ours['uid'], safe='')}"
        grafana.api.PUT(path, json=grafana.api.GET(path) | {"url": prometheus_url})
    return ours


def _folder(grafana: GrafanaFace) -> None:
    try:
        grafana.folder.get_folder(_FOLDER_UID)
    except GrafanaException as error:
        # A token's rights may hide whether a folder exists.
        if error.status_code not in (403, 404):
            raise
        grafana.folder.create_folder("Lull", _FOLDER_UID)


@contextmanager
def _explained(url: str, task: str) -> Iterator[None]:
    try:
        yield
    except GrafanaException as error:
        raise PushError(_refusal(url, task, error)) from error
    except requests.exceptions.SSLError as error:
        raise PushError(
            f"no trusted TLS connection to {url}. Check that it speaks https; "
            "for a private authority, name its certificate in REQUESTS_CA_BUNDLE."
        ) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise PushError(f"no answer from {url}. Check the URL, and that Grafana runs.") from error
    # What a reply of another shape raises, here or inside grafana-api.
    except (requests.RequestException, ValueError, TypeError, KeyError) as error:
        raise PushError(f"{url} does not answer like Grafana. {_CHECK_URL}") from error


def _refusal(url: str, task: str, error: GrafanaException) -> str:
    said = error.response.get("message") if isinstance(error.response, dict) else None
    reason = str(said or "no reason")[:200]
    match error.status_code:
        case 400 if "provisioned" in reason:
            return (
                f"no role may {task}, since Grafana provisions it from a file. "
                f"Update the boards' files from {JSON_FOLDER}, or stop provisioning them."
            )
        case 401:
            return "Grafana does not accept the token. Use a valid service account token."
        case 403:
            return f"the token may not {task}. Give its service account the Admin role."
        case 404:
            return f"there is no Grafana API at {url}. {_CHECK_URL}"
    return f"Grafana could not {task} (HTTP {error.status_code}): {reason}"
