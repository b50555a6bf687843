"""Recognises srun's refusals by their wording."""

import re

from lull_pinning.errors import Reason

# Only refusals of the step's shape, and not failures such as a controller that is down.
# The first pattern that matches counts. Some messages have several causes.
_KINDS: dict[str, tuple[Reason, ...]] = {
    "entire node": ("needs-whole-node",),
    "binding outside": ("outside-step",),
    "cpu.bind": ("outside-step", "needs-whole-node"),
    "more processors requested|nodes are busy": ("too-many-cpus",),
    "only allocated [0-9]+ nodes": ("too-many-nodes",),
    "too few processes": ("too-few-tasks",),
    "node configuration is not available|can not be satisfied": (
        "too-many-cpus",
        "too-many-threads",
    ),
    "tasks.per.core.{0,60}threads.per.core": ("tasks-over-threads",),
    "more threads per core": ("too-many-threads",),
    "tasks.per.core|threads.per.core|mutually exclusive": (),
}
_REFUSED = re.compile(
    rf"^srun: (?:error|fatal): ((?=.*(?:{'|'.join(_KINDS)})).*)", re.IGNORECASE | re.MULTILINE
)


def find(output: str) -> str:
    """srun's refusal in the text, or empty if it refused nothing."""
    refused = _REFUSED.search(output)
    return refused[1].strip()[:500] if refused else ""


def reasons(refusal: str) -> tuple[Reason, ...]:
    """The simulation's reasons that these words can stand for."""
    return next((kind for words, kind in _KINDS.items() if re.search(words, refusal, re.I)), ())
