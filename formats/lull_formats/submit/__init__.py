"""Submit files: from their text to one ad and one environment for each job."""

from lull_formats.submit.commands import DEFAULT_DISK, HOLD_CODE, HOLD_REASON, Submitter
from lull_formats.submit.description import Description, Options, Submission
from lull_formats.submit.launch import Launch, argv_of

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
