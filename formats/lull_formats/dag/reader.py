"""Reading a DAG file. Includes and splices are flattened. Nodes may be declared anywhere."""

import gc
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lull_formats.dag import statements
from lull_formats.dag.config import Config, read_config
from lull_formats.dag.graph import MAX_LINKS, MAX_NODES, Graph, Join, Links, Rules
from lull_formats.dag.keywords import IGNORED, SYNOPSES, refusal_of
from lull_formats.dag.recipes import Recipe
from lull_formats.dag.scopes import Ends, Scope, Splice
from lull_formats.dag.sources import MAX_DEPTH, Sources
from lull_formats.dag.statements import Draft, Malformed, Setting
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.macros.lines import Lines
from lull_formats.submit import values
from lull_formats.submit.commands import is_unicode

MAX_STATEMENT_CHARACTERS = 8 * 2**20
MAX_WORDS = 3 * MAX_LINKS  # in PARENT and SCRIPT lines, which are kept as words
MAX_SETTINGS = 1_000_000  # of one file, which wait in memory until its end
MAX_SHARED_CHARACTERS = 32 * 2**20  # of VARS and SCRIPT, for each of ALL_NODES
MAX_STATEMENTS = 3_000_000  # as often as their file is spliced in, and for each of ALL_NODES
_SETTINGS: dict[str, Callable[[str], Setting]] = {
    "VARS": statements.variables,
    "RETRY": statements.retry,
    "ABORT-DAG-ON": statements.abort,
    "PRIORITY": statements.priority,
    "PRE-SKIP": statements.pre_skip,
}


class Dag(NamedTuple):
    graph: Graph
    recipes: list[Recipe]
    descriptions: dict[str, str]  # the inline ones
    warnings: list[str]
    environment: dict[str, str]  # from ENV SET
    config: Config


def read_dag(file: str, folder: Path, rescue: str | None = None) -> Dag:
    """Paths count from `folder`. A rescue file is read as if the DAG file included it."""
    reader, was_collecting = _Reader(folder), gc.isenabled()
    gc.disable()  # it would find nothing, and take two fifths of a large graph's time
    try:
        files = [file, *filter(None, [rescue])]
        for one in files:
            reader.sources.measure("", one)
        reader.read_scope(Scope("", ""), files)
        return reader.result(file)
    finally:
        if was_collecting:
            gc.enable()


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sources = Sources(folder)
        self.config: str | None = None
        self.settings = Config()  # as that file has them
        self.environment: dict[str, str] = {}
        self.names: list[str] = []
        self.drafts: list[Draft] = []
        self.joins: list[Join] = []
        self.origins: list[Origin] = []  # of the joins
        self.final: int | None = None
        self.categories: dict[str, int] = {}
        self.descriptions: dict[str, str] = {}
        self.warnings: dict[str, str] = {}
        self.open_files: list[str] = []
        self.statements = self.links = self.words = self.shared_characters = 0

    def result(self, file: str) -> Dag:
        if not self.names:
            raise InputError("there are no nodes", "Add a line 'JOB NAME FILE'.", Origin(file))
        if cycle := Links(len(self.names), self.joins).cycle():
            names = [self.names[node] for node, _ in (*cycle, cycle[0])]
            names[8:-1] = ["..."] * (len(names) > 9)
            origin = self.origins[max(join for _, join in cycle)]
            cause = f"this closes a cycle: {' -> '.join(names)}"
            raise InputError(cause, "Remove one of these dependencies.", origin)
        done = [node for node, draft in enumerate(self.drafts) if draft.rules.pop("done", False)]
        distinct: dict[Rules, int] = {}
        rules_of = [distinct.setdefault(Rules(**d.rules), len(distinct)) for d in self.drafts]
        shape, config = (self.joins, done, self.final, self.categories), self.settings
        graph = Graph(
            self.names, list(distinct), rules_of, *shape, config.limits, config.always_run_post
        )
        recipes = [draft.recipe for draft in self.drafts]
        return Dag(
            graph, recipes, self.descriptions, [*self.warnings.values()], self.environment, config
        )

    def read_scope(self, scope: Scope, files: Sequence[str]) -> None:
        for file in files:
            self.read_file(scope, file)
        for node in scope.nodes.values():
            recipe = self.drafts[node].recipe
            recipe.file = scope.descriptions.get(recipe.file, recipe.file)
        self.shared_characters += scope.shared_characters * len(scope.nodes)
        if self.shared_characters > MAX_SHARED_CHARACTERS:
            cause = f"the settings for ALL_NODES total over {MAX_SHARED_CHARACTERS // 2**20} MB"
            raise InputError(cause, "Put it in their submit file.", Origin(files[0]))
        for origin, name, setting in scope.settings:
            if name.upper() == "ALL_NODES":
                nodes = [node for node in scope.nodes.values() if not self.kind_of(node)]
                self.count(len(nodes), origin)
            else:
                nodes = [scope.node(name, origin)]
            for node in nodes:
                setting(self.drafts[node])
        for origin, parents, children in scope.joins:
            above = [node for name in parents for node in self.ends(scope, name, origin).last]
            below = [node for name in children for node in self.ends(scope, name, origin).first]
            self.links += len(above) + len(below)
            if self.links > MAX_LINKS:
                cause = f"PARENT lines may name at most {MAX_LINKS:,} nodes in all"
                raise InputError(cause, "Name many parents and children in one line.", origin)
            if above and below:
                self.joins.append((list(dict.fromkeys(above)), list(dict.fromkeys(below))))
                self.origins.append(origin)
        scope.settings, scope.joins = [], []  # a splice's scope is kept, for its names

    def count(self, more: int, origin: Origin) -> None:
        self.statements += more
        if self.statements > MAX_STATEMENTS:
            cause = f"a workflow may have at most {MAX_STATEMENTS:,} statements"
            raise InputError(cause, "Split it with SUBDAG.", origin)

    def count_kept(self, scope: Scope, keyword: str, words: list[str], length: int) -> None:
        self.words += len(words) if keyword in ("PARENT", "SCRIPT") else 0
        if self.words > MAX_WORDS:
            cause = f"PARENT and SCRIPT lines may have at most {MAX_WORDS:,} words in all"
            raise InputError(cause, "Name many parents and children in one line.")
        if len(scope.settings) > MAX_SETTINGS:
            cause = f"a file may have at most {MAX_SETTINGS:,} lines of node settings"
            raise InputError(cause, "Use ALL_NODES, or split it with SUBDAG.")
        if keyword in ("VARS", "SCRIPT") and "ALL_NODES" in map(str.upper, words[:2]):
            scope.shared_characters += length

    def ends(self, scope: Scope, name: str, origin: Origin) -> Ends:
        ends = scope.ends(name, origin)
        if kind := len(ends.first) == 1 and self.kind_of(ends.first[0]):
            cause = f"the {kind} node {excerpt(name)} can have no parent or child"
            when = "after" if kind == "FINAL" else "beside"
            raise InputError(cause, f"It runs {when} all the others.", origin)
        return ends

    def kind_of(self, node: int) -> str:
        """The keyword of a node that stands apart from the graph, or nothing."""
        return "FINAL" if node == self.final else "SERVICE" * ("service" in self.drafts[node].rules)

    def read_file(self, scope: Scope, file: str) -> None:
        shown = os.path.join(scope.folder, file)
        lines = self.sources.lines(shown)
        if (real := self.sources.real_path(shown)) in self.open_files:
            raise InputError(f"{shown} would contain itself", "Remove this line.")
        if len(self.open_files) == MAX_DEPTH:
            raise InputError(f"files may be nested only {MAX_DEPTH} deep", "Flatten them.")
        self.open_files.append(real)
        while (statement := lines.next_statement()) is not None:
            word, rest = _first_word(statement)
            keyword = word.upper().replace("_", "-")
            self.count(1, lines.origin)
            try:
                if len(statement) > MAX_STATEMENT_CHARACTERS:
                    cause = f"the line is longer than {MAX_STATEMENT_CHARACTERS // 2**20} MB"
                    raise InputError(cause, "Write it as several.")
                self.read_statement(scope, keyword, rest, lines)
            except Malformed:
                advice = f"Write {SYNOPSES[keyword]}."
                if "#" in rest:
                    advice += " A comment needs a line of its own."
                cause = f"cannot understand {excerpt(statement)}"
                raise InputError(cause, advice, lines.origin) from None
            except InputError as error:
                raise error.at(lines.origin) from None
        self.open_files.pop()

    def read_statement(self, scope: Scope, keyword: str, rest: str, lines: Lines) -> None:
        words, origin = rest.split(), lines.origin
        self.count_kept(scope, keyword, words, len(rest))
        match keyword, words:
            case _, [name, *_] if keyword in _SETTINGS:
                scope.settings.append((origin, name, _SETTINGS[keyword](_first_word(rest)[1])))
            case "JOB" | "FINAL" | "SERVICE", [name, file, *options]:
                if inline := self.inline(scope, name, file, lines):
                    file, options = inline[0], [*options, *inline[1]]
                self.declare(scope, name, Recipe(file), options, keyword)
            case "SUBDAG", [external, name, file, *options] if external.upper() == "EXTERNAL":
                self.declare(scope, name, Recipe(file, is_dag=True), options)
            case "SUBMIT-DESCRIPTION", [name, opener]:
                if name in scope.descriptions:
                    raise InputError(f"{excerpt(name)} is described twice", "Rename one.")
                if not (inline := self.inline(scope, name, opener, lines)) or inline[1]:
                    raise Malformed
                scope.descriptions[name] = inline[0]
            case "PARENT", _:
                at = next((i for i, word in enumerate(words) if word.upper() == "CHILD"), 0)
                if not 0 < at < len(words) - 1:
                    raise Malformed
                scope.joins.append((origin, words[:at], words[at + 1 :]))
            case "SCRIPT", [when, name, *command] if when.upper() in ("PRE", "POST") and command:
                scope.settings.append((origin, name, statements.script(when.lower(), command)))
            case "SCRIPT", [kind, *_] if kind.upper() in ("HOLD", "DEFER", "DEBUG"):
                raise refusal_of(f"SCRIPT {kind.upper()}")
            case "DONE", [name]:
                scope.settings.append((origin, name, lambda node: node.rules.update(done=True)))
            case "CATEGORY", [name, category]:
                scope.settings.append((origin, name, statements.category(scope.category(category))))
            case "MAXJOBS", [category, most]:
                self.categories[scope.category(category)] = statements.number(most, 0)
            case "CONFIG", [file]:
                self.configure(os.path.join(scope.folder, file))
            case "ENV", [how, _, *_] if how.upper() in ("GET", "SET"):
                if how.upper() == "SET":  # GET needs nothing: a workflow has the whole environment
                    self.environment |= _variables(_first_word(rest)[1])
            case "INCLUDE", [file]:
                self.read_file(scope, file)
            case "SPLICE", [name, file, *options]:
                self.splice(scope, name, file, options)
            case _ if keyword in SYNOPSES:
                raise Malformed
            case _ if keyword in IGNORED:
                warning = f"{origin}: Lull does not honour {keyword}: {IGNORED[keyword]}."
                self.warnings.setdefault(keyword, warning)
            case _:
                raise refusal_of(keyword)

    def configure(self, file: str) -> None:
        if self.config is None:
            self.config, self.settings = file, read_config(file, self.folder)
            if names := ", ".join(self.settings.without_effect):
                why = "No DAGMan process runs, and nodes are queued as soon as they may be."
                self.warnings["CONFIG"] = f"{file}: Lull does not honour {names}. {why}"
        elif self.sources.real_path(file) != self.sources.real_path(self.config):
            raise InputError(f"the workflow has the CONFIG file {self.config} already", "Keep one.")

    def inline(
        self, scope: Scope, name: str, opener: str, lines: Lines
    ) -> tuple[str, list[str]] | None:
        """The name under which the description is kept, and the words that follow its end."""
        if opener != "{" and not (opener.startswith("@=") and opener[2:]):
            return None
        closer, origin = "}" if opener == "{" else f"@{opener[2:]}", lines.origin
        body: list[str] = []
        while (line := lines.next_statement()) is not None:
            if (found := _first_word(line))[0] == closer:
                key = f"the description of {scope.prefix}{name} ({origin})"
                self.descriptions[key] = "\n".join(body)
                return key, found[1].split()
            body.append(line)
        raise InputError("this block is never closed", f"End it with a line '{closer}'.", origin)

    def declare(
        self, scope: Scope, name: str, recipe: Recipe, options: list[str], keyword: str = "JOB"
    ) -> None:
        name = scope.new_name(name)
        if len(self.names) == MAX_NODES:
            cause = f"a workflow may have at most {MAX_NODES:,} nodes"
            raise InputError(cause, "Split it with SUBDAG, or queue many jobs in one node.")
        allowed = ("NOOP", "DONE") if keyword == "JOB" else ("NOOP",)
        recipe.folder, flags = _options(scope, options, allowed)
        flags += ["service"] * (keyword == "SERVICE")
        if keyword == "FINAL":
            if self.final is not None or scope.prefix:
                raise InputError("there may be one FINAL node, and not in a splice", "Use JOB.")
            self.final = len(self.names)
        scope.nodes[name] = len(self.names)
        self.names.append(scope.prefix + name)
        self.drafts.append(Draft(recipe, dict.fromkeys(flags, True)))

    def splice(self, scope: Scope, name: str, file: str, options: list[str]) -> None:
        name = scope.new_name(name)
        first_node, first_join = len(self.names), len(self.joins)
        inner = Scope(f"{scope.prefix}{name}+", _options(scope, options, ())[0])
        self.read_scope(inner, [file])
        nodes = [node for node in range(first_node, len(self.names)) if not self.kind_of(node)]
        joins = self.joins[first_join:]
        parents = {node for above, _ in joins for node in above}
        children = {node for _, below in joins for node in below}
        first = [node for node in nodes if node not in children]
        last = [node for node in nodes if node not in parents]
        scope.splices[name] = Splice(inner, Ends(first, last))


def _variables(text: str) -> dict[str, str]:
    if "\0" in text or not is_unicode(text):
        raise InputError("the value is not text in UTF-8", "Retype it.")
    return values.environment(text)


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = *text.split(maxsplit=1), "", ""
    return first, rest


def _options(scope: Scope, words: list[str], allowed: Sequence[str]) -> tuple[str, list[str]]:
    """The folder, and the flags in lower case."""
    folder, flags, pending = scope.folder, [], iter(words)
    for word in pending:
        if word.upper() in allowed:
            flags.append(word.lower())
        elif word.upper() == "DIR" and (named := next(pending, None)):
            folder = os.path.join(scope.folder, named)
        else:
            raise Malformed
    return folder, flags
