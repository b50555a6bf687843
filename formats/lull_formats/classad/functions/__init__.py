"""The built-in functions. Importing a module here registers the functions in it."""

from lull_formats.classad.functions import (  # noqa: F401
    lists,
    numbers,
    patterns,
    reflection,
    strings,
    times,
)
from lull_formats.classad.functions.registry import FUNCTIONS, Function

__all__ = ["FUNCTIONS", "Function"]
