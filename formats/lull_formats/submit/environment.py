"""What `getenv`, `environment` and `+Environment` give a job."""

import re

from lull_formats.errors import excerpt
from lull_formats.macros import boolean
from lull_formats.submit import software, values
from lull_formats.submit.commands import Commands, Rule, is_unicode
from lull_formats.submit.transfer import SECRET_RULES

_ATTRIBUTE = "my.environment"  # which also finds +Environment
_ASSIGNED = re.compile(r"(\w+)=")
_WANTED = re.compile(r"(?<![^,;\s])\**\w")  # in `getenv`: more than * and exclusions
# These name this machine's software, and in a container would hide the image's.
_OF_THIS_MACHINE = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "CONDA_PREFIX")


class Environment:
    """Keeps inherited variables apart from each job's own, so that they are stored once."""

    def __init__(self) -> None:
        self._asked: tuple[str, str, bool] | None = None  # for which the rest holds
        self._inherited: dict[str, str] = {}
        self._fragile: dict[str, str] = {}  # inherited only by a job without an `environment`
        self._spellings: dict[str, str] = {}  # on Windows, where names have no case
        self.given: dict[str, str] = {}  # in a rerun: further variables, each with its macro
        self.own_names: set[str] = set()
        self.inherited_by_name: set[str] = set()

    def rules(self) -> list[Rule]:
        return [self._inherit, self._own, *SECRET_RULES]

    def _inherit(self, job: Commands) -> dict[str, str]:
        if job.definition("my.env"):
            job.warn("my.env", "+Env sets no variables, and others can read it. Use environment.")
        if job.definition(_ATTRIBUTE):
            self._asked, self._inherited, self._fragile, self._spellings = None, {}, {}, {}
            for command in filter(job.definition, ("getenv", "environment")):
                job.warn(command, f"+Environment takes the place of {command}, as in HTCondor.")
            return {}
        environ, is_windows = job.submitter.environ, job.submitter.is_windows
        # Not expanded, since a macro in it may differ by job.
        own = written.text if is_windows and (written := job.definition("environment")) else ""
        has_image = software.has_image(job)
        if (asked := (job.get("getenv", str, ""), own, has_image)) == self._asked:
            return self._inherited
        respelt = {name.upper(): name for name in _ASSIGNED.findall(own)}
        found = job.get("getenv", lambda text: values.inherited(text, environ), dict[str, str]())
        self._asked, self._inherited, self._fragile = asked, {}, {}
        if boolean(asked[0]) is None and _WANTED.search(asked[0]):
            self.inherited_by_name.update(found)
        for name, value in found.items():
            if has_image and name.upper() in _OF_THIS_MACHINE:
                continue
            if not is_unicode(name + value):
                job.warn("getenv", f"{excerpt(name)} is not valid UTF-8, and is left out.")
            elif not is_windows and (";" in value or "\n" in value):
                self._fragile[name] = value
            else:
                self._inherited[respelt.get(name.upper(), name)] = value
        self._spellings = {name.upper(): name for name in self._inherited if is_windows}
        return self._inherited

    def _own(self, job: Commands) -> dict[str, str]:
        self._inherit(job)
        if job.definition(_ATTRIBUTE):
            own = job.get(_ATTRIBUTE, values.environment_attribute, dict[str, str]())
        else:
            own = job.get("environment", values.environment, dict[str, str]())
        if self.given:
            own = own | {name: job.macros.value(macro) for name, macro in self.given.items()}
        if not own:
            return self._fragile
        self.own_names.update(own)
        # HTCondor drops these too, but silently.
        if lost := [name for name in self._fragile if name not in own]:
            job.warn(
                "getenv",
                f"beside 'environment', getenv leaves out values with a semicolon or a line break: "
                f"{excerpt(', '.join(lost))}. If the job needs one, set it in 'environment'.",
                topic="semicolon",
            )
        return {self._spellings.get(name.upper(), name): value for name, value in own.items()}
