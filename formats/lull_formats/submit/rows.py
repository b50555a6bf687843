"""Running the rules for the jobs of one queue statement."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from lull_formats.errors import InputError, Origin
from lull_formats.macros import Definition
from lull_formats.submit.commands import Commands, Rule
from lull_formats.submit.items import Queue
from lull_formats.submit.job_macros import JobMacros

BUILT_IN = Origin("<built in>")
MAX_EXPANDED_CHARACTERS = 10**9  # in what is worked out anew for each job


def each_job(macros: JobMacros, queue: Queue, first_proc: int, origin: Origin) -> Iterator[None]:
    """Sets one job's variables after another. A user's own `step` or `row` hides the counter."""
    definitions, keys = macros.definitions, [name.lower() for name in queue.variables]

    def count(number: int, *names: str) -> None:
        counter = Definition(names[0], str(number), BUILT_IN)
        for name in names:
            if definitions[name].origin == BUILT_IN:
                definitions[name] = counter

    current = None
    for offset in range(queue.jobs) if queue.chosen is None else queue.chosen:
        position, step = divmod(offset, queue.steps)
        if position != current:
            current, (index, item) = position, queue.items[position]
            if queue.is_data:
                macros.item = dict(zip(keys, queue.fields(item), strict=True))
            else:
                for key, name, text in zip(keys, queue.variables, queue.fields(item), strict=True):
                    definitions[key] = Definition(name, str(text), origin)
            count(index, "row", "itemindex")
        count(step, "step")
        count(first_proc + offset, "process", "procid")
        yield


def run_rules(
    job: Commands,
    asked: set[str],
    rules: Sequence[Rule],
    jobs: Iterator[None],
    count: int,
    is_shared: Callable[[set[str]], bool],
    ignores_case: bool,
) -> tuple[dict[str, str], Iterable[dict[str, str]]]:
    """Returns the attributes that all jobs share, and a lazy iterator over each job's own.

    `asked` collects the macros that the rules read.
    """
    next(jobs)
    results, varying = [], []
    for index, rule in enumerate(rules):
        job.macros.read = set()
        results.append(rule(job))
        asked.update(job.macros.read)
        if not is_shared(job.macros.read):
            varying.append(index)
    spelling = {name.lower(): name for result in reversed(results) for name in result}
    # A later rule wins: that is how +Name overrides a command.
    winner = {name.lower(): index for index, result in enumerate(results) for name in result}

    def merged(indexes: Iterable[int]) -> dict[str, str]:
        row: dict[str, str] = {}
        for index in indexes:
            for name, text in results[index].items():
                if not ignores_case:
                    row[name] = text
                elif winner.get(key := name.lower(), index) <= index:
                    row[spelling.get(key, name)] = text
        return row

    def later_rows() -> Iterator[dict[str, str]]:
        for _ in jobs:
            for index in varying:
                results[index] = rules[index](job)
            yield merged(varying)
        asked.update(job.macros.read)

    shared = merged(index for index in range(len(rules)) if index not in varying)
    if not varying:
        return shared, []
    first = merged(varying)
    if count * sum(map(len, first.values())) > MAX_EXPANDED_CHARACTERS:
        cause = f"the values that differ by job come to over {MAX_EXPANDED_CHARACTERS:,} characters"
        raise InputError(cause, "Put what the jobs share in a file.")
    return shared, chain([first], later_rows())
