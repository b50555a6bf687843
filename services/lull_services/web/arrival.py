"""Leads a link with a secret to the page that its reader wants, and signs their browser in."""

import re
from urllib.parse import quote, unquote

from starlette.datastructures import URL
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from lull_services.web import sign_in
from lull_services.web.disk import Disk

_WANTED_S = 15 * 60
# A program on another port can set the cookie too, so it must not lead to another site.
_OWN_PAGE = re.compile(r"/\w[!-\[\]-~]{0,1000}", re.ASCII)


def _secrets(request: Request) -> dict[str, str]:
    return {name: text for name, text in request.query_params.items() if name in sign_in.IN_ADDRESS}


def is_browsing(request: Request) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def note(request: Request, given: sign_in.Credentials, cookie: str, disk: Disk) -> None:
    """Notes that the address has a valid secret, which signs in even if its page is an error."""
    if _secrets(request):
        request.state.new_cookie = lambda: sign_in.cookie_for(given, request, cookie, disk)


def remember(response: Response, request: Request, cookie: str) -> None:
    """Keeps the address at which a browser was asked to sign in."""
    address = request.url.remove_query_params(sign_in.IN_ADDRESS)
    page = f"{quote(request.scope['path'])}?{address.query}".removesuffix("?")
    if request.method == "GET" and _OWN_PAGE.fullmatch(page):
        response.set_cookie(_wanted(cookie), quote(page, safe=""), _WANTED_S, httponly=True)
    elif _wanted(cookie) in request.cookies:
        response.delete_cookie(_wanted(cookie), httponly=True)


def to_wanted_page(request: Request, cookie: str) -> Response | None:
    """For a link from `lull web`, a redirection to the remembered page, if there is one."""
    page = unquote(request.cookies.get(_wanted(cookie), ""))
    is_plain_link = request.url.path == "/" and [*request.query_params] == ["ticket"]
    if not (is_plain_link and _OWN_PAGE.fullmatch(page)):
        return None
    response = RedirectResponse(page, 303)
    response.delete_cookie(_wanted(cookie), httponly=True)
    return response


def completed(response: Response, request: Request, cookie: str, is_secure: bool) -> Response:
    """Sets the cookie. A redirection takes the secret along, for clients without cookies."""
    if not (new_cookie := getattr(request.state, "new_cookie", None)):
        return response
    if isinstance(response, RedirectResponse):
        target = URL(response.headers["Location"])
        if not target.netloc:
            response.headers["Location"] = str(target.include_query_params(**_secrets(request)))
    elif isinstance(response, HTMLResponse) or is_browsing(request):
        response.set_cookie(cookie, new_cookie(), sign_in.COOKIE_S, httponly=True, secure=is_secure)
    return response


def _wanted(cookie: str) -> str:
    return f"{cookie}-wanted"
