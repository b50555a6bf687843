"""What a job may ask for with condor_chirp."""

from lull_formats import classad
from lull_formats.errors import InputError, excerpt

DELAYED_PREFIX = "Chirp"
MAX_CHARACTERS = 1024
MAX_ATTRIBUTES = 100  # that one attempt sets


class NotDelayable(InputError):
    pass


def is_delayable(name: str) -> bool:
    """Whether any job may set the attribute. As in HTCondor, the prefix has no case."""
    return name.lower().startswith(DELAYED_PREFIX.lower())


def check(name: str, value: str | None, is_delayed: bool) -> None:
    """Refuses now what the scheduler would refuse too late for the job to hear of it."""
    check_text(name)
    if not (name.isascii() and name.isidentifier()):
        cause = f"{excerpt(name)} is not a valid attribute name"
        raise InputError(cause, "Use letters, digits and underscores.")
    if value is None:
        return
    if is_delayed and not is_delayable(name):
        cause = f"the name of a delayed attribute must begin with {DELAYED_PREFIX}"
        raise NotDelayable(cause, "Rename it, or use set_job_attr.")
    check_text(value)
    classad.parse(value)


def check_text(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        cause = f"a name, a value or a text may have at most {MAX_CHARACTERS:,} characters"
        raise InputError(cause, "Put the data in a file.")
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{excerpt(text)} is not UTF-8", "Correct it.") from None
