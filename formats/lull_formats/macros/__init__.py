"""The macro language that config files and submit files share."""

from lull_formats.macros.expansion import Definition, Macros
from lull_formats.macros.lines import Lines
from lull_formats.macros.script import HTCONDOR_VERSION, Script, Statement, boolean

__all__ = ["HTCONDOR_VERSION", "Definition", "Lines", "Macros", "Script", "Statement", "boolean"]
