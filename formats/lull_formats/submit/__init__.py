"""Submit files: from their text to one ad and one environment for each job."""

from lull_formats.submit.commands import Submitter
from lull_formats.submit.description import Description, Options, Submission
from lull_formats.submit.launch import Launch, argv_of

__all__ = ["Description", "Launch", "Options", "Submission", "Submitter", "argv_of"]
