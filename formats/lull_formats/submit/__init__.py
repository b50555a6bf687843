"""Submit files: from their text to one ad and one environment for each job."""

from lull_formats.submit.commands import Submitter
from lull_formats.submit.description import Description, Options, Submission
from lull_formats.submit.launch import Launch, argv_of
from lull_formats.submit.rules import DEFAULT_DISK, HOLD_CODE, HOLD_REASON

__all__ = [
    "DEFAULT_DISK",
    "HOLD_CODE",
    "HOLD_REASON",
    "Description",
    "Launch",
    "Options",
    "Submission",
    "Submitter",
    "argv_of",
]
