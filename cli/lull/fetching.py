"""Collecting a job's returned files from the server, where no worker has written them."""

from typing import BinaryIO, cast

from lull.records import Job, parsed_ad
from lull.session import Refused, Session
from lull_events import requests
from lull_events.connection import Connection
from lull_events.web import Web, WebRefused
from lull_formats.errors import LullError
from lull_formats.transfer import parcels, plans

_SILENCE_S = 60.0


def fetch(session: Session, job: Job) -> bool:
    """Into the job's own folder. False if the server holds nothing for it."""
    parcel = job._record.parcel
    if parcel is None or job.owner != session.token.principal.name:
        return False
    number, to = parcel.attempt.number, plans.Destination.of(parsed_ad(job))

    def write(connection: Connection) -> None:
        with Web(connection, _SILENCE_S).call(
            "GET", f"/files/{job.id}/outputs/{number}"
        ) as response:
            parcels.unpack(cast(BinaryIO, response), parcel.digest, to, parcel.saves)

    try:
        session.read(write)
        session.demand(requests.Delivered(job.id, number))
    except (WebRefused, Refused):
        still = session.view().state.jobs.get(job.id)
        if still and still.parcel == parcel:
            raise  # otherwise its home has written it meanwhile
    except OSError as error:
        advice = "The server keeps the files for another 'lull fetch'."
        raise LullError(f"cannot write {error.filename}: {error.strerror}. {advice}") from None
    return True
