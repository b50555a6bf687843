"""Reading a submit description from top to bottom, queueing jobs at each `queue`."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from lull_formats.errors import InputError, Origin, did_you_mean
from lull_formats.macros import Definition, Lines, Script
from lull_formats.submit import collisions, item_data, resources, values
from lull_formats.submit.commands import (
    COMMENT_WARNING,
    Commands,
    Rule,
    Submitter,
    is_unicode,
)
from lull_formats.submit.environment import Environment
from lull_formats.submit.expression_warnings import CHECKED, warnings_about
from lull_formats.submit.extras import KNOWN_COMMANDS, extra_rules, refusing_rules
from lull_formats.submit.items import Queue, read_queue
from lull_formats.submit.job_macros import JobMacros
from lull_formats.submit.joined_lines import next_line_in
from lull_formats.submit.keeping import DATE, Keeper
from lull_formats.submit.kept import Kept
from lull_formats.submit.near_misses import command_meant
from lull_formats.submit.pinning import pinning_rules, sbatch_warnings
from lull_formats.submit.rows import BUILT_IN, each_job, run_rules
from lull_formats.submit.rules import RULES, custom_rule, universe
from lull_formats.table import MAX_ATTRIBUTES, MAX_JOBS_PER_SUBMIT, Table, TableBuilder

_QUEUE = re.compile(r"queue\b(.*)", re.IGNORECASE | re.DOTALL)
_QUEUE_LINE = re.compile(r"^[ \t]*+queue\b", re.IGNORECASE | re.MULTILINE)
_COMMENTED_COUNT = re.compile(r"(\s*+(?:\d++|\$\(\w+\))?)\s*+#.*", re.DOTALL)
_COMMAND_LINE = "the command line"
_CLUSTER_NAMES = frozenset({"cluster", "clusterid"})
_COUNTERS = ("process", "procid", "step", "row", "itemindex")
_USUAL_MACROS = ("Cluster", "ClusterId", "Process", "ProcId", "Step", "Row", "ItemIndex")
_OWN_NAME = re.compile(r"(?:\+|my\.)(\w+)", re.IGNORECASE)
_MOST_UNDEFINED_REPORTED = 10
_MOST_UNUSED_CHECKED = 1000  # looking for a near miss is slow
MAX_CLUSTERS = 1000


class Options(NamedTuple):
    """What a command line or a program adds to the file."""

    before: Sequence[str] = ()  # `name=value` words, which the file may override
    appended: Sequence[str] = ()  # -append lines, which override the file
    queue: str | None = None
    commands: Mapping[str, str] = {}  # from a program: each value is whole, never further lines
    variables: Collection[str] = ()  # names among those that are data, as a node's VARS are
    items: Sequence[Mapping[str, object]] | None = None  # from a program; `queue` counts for each
    repeated: Kept | None = None  # in place of the file, with `commands` as the changes to it
    is_kept: bool = True  # False for jobs that could not run again without their submitter


class Submission(NamedTuple):
    ads: Table
    environments: Table
    warnings: list[str]
    uses_cluster: bool  # the tables depend on the cluster's number
    keep: Callable[[], Kept] | None = None  # works out what a rerun will need


class Source(NamedTuple):
    text: str
    file: str
    submitter: Submitter
    options: Options = Options()
    part: int | None = None  # which of the file's clusters; None for all its jobs as one


def _too_many_jobs() -> InputError:
    cause = f"one submission may hold at most {MAX_JOBS_PER_SUBMIT:,} jobs"
    return InputError(cause, "Submit them in several parts.")


def _built_in_macros(source: Source) -> dict[str, str]:
    submitter = source.submitter
    today = time.localtime(submitter.now_s)
    return {
        "SUBMIT_FILE": source.file,
        "SUBMIT_TIME": str(submitter.now_s),
        "YEAR": str(today.tm_year),
        "MONTH": f"{today.tm_mon:02}",
        "DAY": f"{today.tm_mday:02}",
        "ARCH": submitter.arch,
        "OPSYS": submitter.opsys,
        "IsLinux": str(int(submitter.opsys == "LINUX")),
        "IsWindows": str(int(submitter.opsys == "WINDOWS")),
        "JobId": "$(ClusterId).$(ProcId)",
        **dict.fromkeys(_COUNTERS, "0"),  # until there is a job
        **(source.options.repeated.date if source.options.repeated else {}),
    }


class Reader:
    runs_commands = True

    def __init__(self, source: Source, cluster: int, splits: bool) -> None:
        self.source = source
        self.splits = splits
        submitter = source.submitter
        if not is_unicode(str(submitter.folder)):
            raise InputError("the working folder's name is not valid UTF-8", "Rename it.")
        self.macros = JobMacros(submitter.environ)
        self.script = Script(self.macros, submitter.folder, None, next_line_in, self.runs_commands)
        self.commands = Commands(self.macros, submitter, source.file)
        self.environment = Environment()
        self.tables = [self.new_cluster()]
        self.first_cluster = cluster - (source.part or 0)
        self.program: str | None = None  # the last jobs' `executable`, as it is written
        self.count = 0
        self.applied: set[Definition] = set()  # in force at some queue statement
        self.asked: set[str] = set()
        self.variables: set[str] = set()  # of any queue statement
        self.differing: set[str] = set()  # macros that tell some of the jobs apart
        self.data = {name.lower() for name in source.options.variables}
        self.number_cluster()
        self.built_in = _built_in_macros(source)
        for name, text in self.built_in.items():
            self.macros.define(name, text, BUILT_IN)

    def new_cluster(self) -> tuple[TableBuilder, TableBuilder, Keeper]:
        """What gathers a cluster's ads, its environments, and what is kept of its description."""
        folder = str(self.source.submitter.folder)
        return TableBuilder(), TableBuilder(), Keeper(self.macros, self.source.file, folder)

    def number_cluster(self) -> None:
        for name in _CLUSTER_NAMES:
            if (found := self.macros.definitions.get(name)) is None or found.origin == BUILT_IN:
                self.macros.define(name, str(self.first_cluster + len(self.tables) - 1), BUILT_IN)

    def read(self) -> list[Submission]:
        self.read_statements()
        part = self.source.part
        chosen = self.tables if part is None else self.tables[part : part + 1]
        tables = [(ads.build(), variables.build(), keeper) for ads, variables, keeper in chosen]
        uses_cluster = not _CLUSTER_NAMES.isdisjoint(self.asked)
        warnings = []
        if part is None:  # a part was checked with the whole
            self.refuse_near_misses(self.macros.definitions)
            warnings += [*self.script.warnings, *self.commands.warnings.values(), *self.unused()]
            warnings += self.undefined()
            self.differing.update(["Process", "ProcId"] * (self.count > 1))
            for ads, *_ in tables if self.macros.undefined else ():
                of_a_node = self.source.options.variables
                collisions.check(self.commands, ads, self.differing, of_a_node)
        lasting = {name: self.built_in[name] for name in DATE}, self.environment.inherited_by_name
        return [
            Submission(
                ads,
                environments,
                [] if index else warnings,
                uses_cluster,
                partial(keeper.kept, ads, *lasting) if self.source.options.is_kept else None,
            )
            for index, (ads, environments, keeper) in enumerate(tables)
        ]

    def read_statements(self) -> None:
        text, file, _, options, _ = self.source
        self.read_assignments(options.before)
        data = options.items and item_data.queue_of(options.items, int(options.queue or 1))
        self.macros.item = dict.fromkeys(map(str.lower, data.variables)) if data else {}
        for name, value in options.commands.items():
            self.macros.define(name, value, Origin(file))
            self.script.note_mentions(value, but=name)
        if data:
            item_data.refuse_hidden_numbers(data.variables, options.commands.values())
            return self.add_queue(data, Origin(file))
        if any(islice(_QUEUE_LINE.finditer(text), MAX_JOBS_PER_SUBMIT, None)):
            raise _too_many_jobs().at(Origin(file))  # now, since each takes a while to read
        self.script.warnings += sbatch_warnings(text, file)
        queued = False
        for statement in self.script.run(text, file):
            found = _QUEUE.fullmatch(statement.text)
            if not found:
                raise statement.not_understood()
            if options.queue is not None:
                cause = "the file has a queue statement, and the command line has another"
                raise InputError(cause, "Keep one of them.", statement.lines.origin)
            self.read_assignments(() if queued else options.appended)
            self.queue(found[1], statement.lines)
            queued = True
        if misread := self.macros.definitions.get("queue"):
            raise InputError("queue takes no =", f"Write 'queue {misread.text}'.", misread.origin)
        if not queued:
            if options.queue is None:
                self.commands.warn("queue", "there is no queue statement, so one job is queued.")
            self.read_assignments(options.appended)
            self.script.note_mentions(options.queue or "")
            self.queue(options.queue or "", Lines("", _COMMAND_LINE))

    def read_assignments(self, lines: Sequence[str]) -> None:
        for statement in self.script.run("\n".join(lines), _COMMAND_LINE) if lines else ():
            raise statement.not_understood()

    def queue(self, written: str, lines: Lines) -> None:
        if commented := _COMMENTED_COUNT.fullmatch(written):
            self.script.warnings.append(f"{lines.origin}: {COMMENT_WARNING}")
            written = commented[1]
        try:
            queue = read_queue(written, lines, self.macros, self.source.submitter.folder)
            self.add_queue(queue, lines.origin)
        except InputError as error:
            raise error.at(lines.origin) from None

    def add_queue(self, queue: Queue, origin: Origin) -> None:
        self.count += queue.jobs
        if self.count > MAX_JOBS_PER_SUBMIT:
            raise _too_many_jobs()
        self.applied.update(self.macros.definitions.values())
        self.asked |= self.macros.read
        if queue.jobs == 0:
            self.script.warnings.append(f"{origin}: this queue statement gives no jobs.")
            return
        self.choose_cluster()
        if self.source.part in (None, len(self.tables) - 1):
            self.add_jobs(queue, origin)

    def choose_cluster(self) -> None:
        found = self.commands.definition("executable")
        last, self.program = self.program, found.text if found else ""
        if self.splits and last not in (None, self.program):
            if len(self.tables) == MAX_CLUSTERS:
                cause = f"executable changes over {MAX_CLUSTERS:,} times, each for a new cluster"
                raise InputError(cause, "Write 'queue executable from FILE'.")
            self.tables.append(self.new_cluster())
            self.number_cluster()

    def add_jobs(self, queue: Queue, origin: Origin) -> None:
        self.variables.update(queue.variables)
        self.differing.update(["Step"] * (queue.steps > 1))
        self.differing.update([*queue.variables, "Row", "ItemIndex"] * (len(queue.items) > 1))
        self.commands.unset.clear()
        written_so_far = dict(self.macros.definitions)
        own = {key: found for key, found in written_so_far.items() if found.origin != BUILT_IN}
        variables = [variable.lower() for variable in queue.variables]
        custom = [rule for found in own.values() if (rule := custom_rule(found))]
        if len(custom) > MAX_ATTRIBUTES:
            raise InputError(f"an ad may have at most {MAX_ATTRIBUTES:,} attributes", "Use fewer.")
        names = [*own] if queue.is_data else [*own, *variables]
        if "process" in names and "procid" not in names:
            hidden = "$(Process) has your own value here. For the job's number, write $(ProcId)."
            self.commands.warn("process", hidden)
        extra = extra_rules(names) + pinning_rules(names, self.script.mentioned)
        requests = self.request_rules(names)
        for_ads = [universe, *self.refusing_rules(names), *RULES, *extra, *requests, *custom]
        ads, environments, keeper = self.tables[-1]
        first = ads.count if queue.first is None else queue.first
        read: list[set[str]] = []  # for the ads, and for the environments
        self.environment.own_names = set()
        is_shared = {*_COUNTERS, *variables}.isdisjoint
        for rules, table in ((for_ads, ads), (self.environment.rules(), environments)):
            jobs = each_job(self.macros, queue, first, origin)
            read.append(asked := set[str]())
            try:
                rows = run_rules(
                    self.commands, asked, rules, jobs, queue.jobs, is_shared, table is ads
                )
                table.add(queue.jobs, *rows)
            except InputError:
                self.asked |= asked | self.macros.read
                self.refuse_near_misses(own)  # the likelier cause, as of a missing executable
                raise
            self.asked |= asked
        keeper.add(written_so_far, queue, first, read[0], read[1], self.environment.own_names)
        self.check_expressions(written_so_far)
        self.macros.definitions = written_so_far

    def refusing_rules(self, names: Sequence[str]) -> list[Rule]:
        """The rules that refuse unsupported commands, leaving out the file's own macros."""
        own = self.data | {variable.lower() for variable in self.variables}
        return refusing_rules(names, lambda name: name in own or name in self.script.mentioned)

    def request_rules(self, names: Sequence[str]) -> list[Rule]:
        """The rules for a site's own resources. A near miss gets a message of its own."""
        requests = [
            name
            for name in dict.fromkeys(filter(resources.REQUEST.fullmatch, names))
            if name not in KNOWN_COMMANDS and not command_meant(name)
        ]
        self.commands.requests = [name for name in requests if name not in self.script.mentioned]
        macros = [name for name in requests if name in self.script.mentioned]
        return [
            *map(resources.request_rule, self.commands.requests),
            *map(resources.macro_rule, macros),
        ]

    def refuse_near_misses(self, definitions: Mapping[str, Definition]) -> None:
        used = self.asked | self.script.mentioned | self.data
        unused = ((key, found) for key, found in definitions.items() if key not in used)
        for key, found in islice(unused, _MOST_UNUSED_CHECKED):
            if found.origin != BUILT_IN and (meant := command_meant(key)):
                cause = f"{found.name} is not a submit command, and no macro uses it"
                raise InputError(cause, f"Did you mean {meant}?", found.origin)

    def check_expressions(self, written: Mapping[str, Definition]) -> None:
        """Warns of suspicious expressions. Only a queue statement's last job is checked."""
        own = [found[1] for one in written.values() if (found := _OWN_NAME.fullmatch(one.name))]
        for command in sorted(CHECKED.keys() & written.keys()):
            if text := self.commands.get(command, values.expression, ""):
                for warning in warnings_about(CHECKED[command], text, own):
                    self.commands.warn(command, f"{command}: {warning}", topic=warning)

    def undefined(self) -> Iterator[str]:
        """Warns of undefined macros. In a condition, only a likely typo is reported."""
        known = [*(found.name for found in self.macros.definitions.values()), *_USUAL_MACROS]
        known += self.variables
        for name, within in islice(self.macros.undefined.items(), _MOST_UNDEFINED_REPORTED):
            advice = did_you_mean(name, (one for one in known if one.lower() != name.lower()))
            if within or advice:
                if name in self.macros.environ:
                    advice = f"For the environment variable, write $ENV({name})."
                advice = advice or f"If that is meant, write $({name}:)."
                place = within.origin if within else self.source.file
                yield f"{place}: $({name}) is not defined, and expands to nothing. {advice}"

    def unused(self) -> Iterator[str]:
        """Warns of each line that changes nothing."""
        known = KNOWN_COMMANDS | (self.asked - self.macros.definitions.keys())
        advised = 0
        for key, found in self.macros.definitions.items():
            if found.origin == BUILT_IN:
                continue
            if found not in self.applied:
                yield f"{found.origin}: {found.name} comes after the last queue, and has no effect."
            elif key not in self.asked and self.count:
                advice = "Lull does not honour it, and no macro uses it."
                if key not in self.data and (advised := advised + 1) <= _MOST_UNUSED_CHECKED:
                    advice = did_you_mean(key, known - {key}, advice)
                yield f"{found.origin}: the line '{found.name} = {found.text}' was unused. {advice}"
