"""What a job's page asks about its files, and what the machine that has them answers.

Both pass only through the web service's memory. The machine may be a guest, so sizes are bounded.
"""

from typing import Annotated, Literal, Self

from msgspec import Meta, Struct

END_BYTES = 2**14
MOST_LISTED, MOST_SCANNED = 100, 5000

Kind = Literal["file", "folder", "link", "other"]
_Text = Annotated[str, Meta(max_length=5000)]
_Size = Annotated[int, Meta(ge=0)]
LAST_MS = 2**47  # in the year 6429, which a date can still show
_Moment = Annotated[int, Meta(ge=0, le=LAST_MS)]


class Paths(Struct, frozen=True):
    folder: str
    stdout: str
    stderr: str

    @classmethod
    def of(cls, row: dict[str, str]) -> Self:
        """Where the job with that ad leaves its files."""
        # These are slow to import, and the processes that read the files need none of them.
        from lull_formats import classad, paths
        from lull_formats.transfer.plans import STAGED, Destination

        job = classad.LazyAd(row)
        if classad.lookup(STAGED.lower(), job) is True:
            to = Destination.of(job)
            return cls(to.folder, to.stdout, to.stderr)
        folder, *names = (classad.lookup_string(name, job) for name in ("iwd", "out", "err"))
        return cls(folder, *(paths.resolved(folder, name) for name in names))


class FileEnd(Struct, frozen=True):
    data: Annotated[bytes, Meta(max_length=END_BYTES)] = b""
    size: _Size = 0
    modified_ms: _Moment = 0
    trouble: _Text = ""


class Entry(Struct, frozen=True):
    name: _Text
    kind: Kind
    size: _Size
    modified_ms: _Moment


class Listing(Struct, frozen=True):
    folder: _Text
    entries: Annotated[list[Entry], Meta(max_length=MOST_LISTED)] = []  # the newest first
    count: _Size = 0  # above MOST_SCANNED, the folder was not read to its end
    trouble: _Text = ""


class Seen(Struct, frozen=True, tag="seen"):
    output: FileEnd | None  # None if the job keeps none
    error: FileEnd | None  # also None if it goes into the output's file
    listing: Listing
