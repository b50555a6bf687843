"""What the page shows, and what its buttons do."""

import time
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from lull.admin.owner_page import limits_form
from lull_formats.errors import InputError
from lull_services.web import wording
from lull_workers.base.control_messages import AskGiven, AskStatus, Call, Given, SetLimits, Status
from lull_workers.base.pause_end import MORNING
from lull_workers.daemon import control
from lull_workers.tray import view, workers
from lull_workers.tray.view import Action

_PACKAGES = ("lull.admin.owner_page", "lull_services.web")  # the second has the pool's look
_EVENING_HOUR = 18
_WEEK_S = 7 * 86_400
_PAUSES = {action.name: action for action in Action if action is not Action.OPEN_PAGE}
_NO_ANSWER = "Lull does not answer on this computer. Try again, or tell your administrator."

_TEMPLATES = Environment(
    loader=ChoiceLoader(list(map(PackageLoader, _PACKAGES))),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= wording.FILTERS
_TEMPLATES.filters |= {"gigabytes": limits_form.gigabytes, "pause": view.pause_in_words}
_TEMPLATES.globals |= {
    "labels": wording.LABELS,
    "days": limits_form.DAYS,
    "pauses": {name: view.LABELS[action] for name, action in _PAUSES.items()},
    "fields_of": limits_form.fields_of,
}


class Desktop(NamedTuple):
    key: str
    address: str
    status: Status
    night: Given | None  # None for a user who is not its owner
    week: Given | None


def last_night(now: datetime) -> tuple[datetime, datetime]:
    """From yesterday's evening to this morning, which may be yet to come."""
    morning = datetime.combine(now.date(), MORNING)
    return (morning - timedelta(days=1)).replace(hour=_EVENING_HOUR), morning


def _desktops() -> tuple[list[Desktop], bool]:
    """Those that answer, and whether a worker hangs."""
    evening_s, morning_s = (int(one.timestamp()) for one in last_night(datetime.now()))
    now_s, found, is_one_silent = int(time.time()), [], False
    for address in workers.find():
        try:
            if status := workers.call(address, AskStatus()).status:
                night = workers.call(address, AskGiven(evening_s, morning_s)).given
                week = workers.call(address, AskGiven(now_s - _WEEK_S, now_s + 1)).given
                key = f"{status.pool}/{status.machine}"
                found.append(Desktop(key, address, status, night, week))
        except control.HANGS:
            is_one_silent = True
        except (OSError, ValueError):
            continue
    return sorted(found, key=lambda desktop: desktop.key), is_one_silent


def _page(saved: str = "", sent: dict[str, str] | None = None, trouble: str = "") -> Response:
    values: dict[str, Any] = {"saved": saved, "sent": sent or {}, "trouble": trouble}
    desktops, is_one_silent = _desktops()
    values |= {"desktops": desktops, "silent": is_one_silent, "night": last_night(datetime.now())}
    return HTMLResponse(
        _TEMPLATES.get_template("owner.html").render(values), 400 if trouble else 200
    )


def _show(request: Request) -> Response:
    return _page(saved=request.query_params.get("saved", ""))


async def _change(request: Request) -> Response:
    sent = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
    if trouble := await run_in_threadpool(_carry_out, sent):
        return await run_in_threadpool(_page, "", sent, trouble[0].upper() + trouble[1:])
    saved = "" if "pause" in sent else f"?{urlencode({'saved': sent['desktop']})}"
    return RedirectResponse(f"./{saved}", 303)


def _carry_out(sent: dict[str, str]) -> str | None:
    """Passes a form on to its worker. Gives the reason if nothing came of it."""
    desktop = next((one for one in _desktops()[0] if one.key == sent.get("desktop")), None)
    if not desktop:
        return _NO_ANSWER
    try:
        action = _PAUSES.get(sent.get("pause", ""))
        call: Call = workers.pause_for(action) if action else SetLimits(limits_form.limits_of(sent))
        return workers.call(desktop.address, call).refusal
    except InputError as error:
        return str(error)
    except (OSError, ValueError):
        return _NO_ANSWER


ROUTES = [
    Route("/", _show),
    Route("/", _change, methods=["POST"]),
    Mount("/static", StaticFiles(packages=[(one, "static") for one in _PACKAGES])),
]
