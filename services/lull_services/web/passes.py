"""A pass lets a page act and read output, for a short time. `lull web --act` gets one for a token.

It is a ticket with a signed end, so it also ends with the ticket. It never goes into a cookie,
which a browser would send to every port of the host. It comes in the link's fragment, stays in the
origin's storage, and is sent in a header, which no other origin's page may set.
"""

import hmac
import time
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from lull_events.model.access import LONGEST_PASS_S
from lull_services.web import sign_in
from lull_services.web.disk import Disk

HEADER = "Lull-Pass"
_SEPARATOR = "~"
_NEEDED = "This needs a link from 'lull web --act', and yours has ended or is missing.\n"


def issue(ticket: str, for_s: int, disk: Disk) -> str:
    if not 0 < for_s <= LONGEST_PASS_S:
        raise HTTPException(400, f"A link can act for {LONGEST_PASS_S // 3600} hours at most.\n")
    return _signed(f"{ticket}{_SEPARATOR}{int(time.time()) + for_s}", disk)


def check(request: Request, disk: Disk) -> tuple[sign_in.Credentials, float]:
    """Who is calling, and for how many more seconds they may. Refuses all without a valid pass."""
    if not _is_from_own_page(request):
        raise HTTPException(403, "Only the pool's own pages may do this.\n")
    given = request.headers.get(HEADER, "")
    text = given.rpartition(_SEPARATOR)[0]
    if hmac.compare_digest(given.encode(), _signed(text, disk).encode()):
        ticket, _, end = text.rpartition(_SEPARATOR)
        left_s = int(end) - time.time()
        # More is left than was ever given if the clock has been set back.
        if 0 < left_s <= LONGEST_PASS_S and (found := sign_in.of_ticket(ticket, disk)):
            return found, left_s
    raise HTTPException(401, _NEEDED)


def _is_from_own_page(request: Request) -> bool:
    try:
        return urlsplit(request.headers["Origin"]).netloc == request.headers["Host"]
    except (KeyError, ValueError):
        return False


def _signed(text: str, disk: Disk) -> str:
    signature = hmac.digest(sign_in.key_of(disk), f"a pass for {text}".encode(), "sha256")
    return f"{text}{_SEPARATOR}{signature[:16].hex()}"
