"""Submit files: from their text to one ad and one environment for each job."""

from lull_formats.submit.commands import Submitter
from lull_formats.submit.description import Description
from lull_formats.submit.launch import Launch, argv_of
from lull_formats.submit.reader import Options, Submission
from lull_formats.submit.rules import HOLD_CODE, HOLD_REASON
from lull_formats.submit.sizes import DEFAULT_DISK, MEMORY_IS_DEFAULT

__all__ = [
    "DEFAULT_DISK",
    "HOLD_CODE",
    "HOLD_REASON",
    "MEMORY_IS_DEFAULT",
    "Description",
    "Launch",
    "Options",
    "Submission",
    "Submitter",
    "argv_of",
]
