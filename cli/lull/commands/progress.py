"""The bar that `lull wait` draws on a terminal."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from lull.cluster import Watch
from lull.console import is_terminal


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[list[Watch]], None]]:
    """It is drawn on standard error, and wiped at the end."""
    if not is_terminal(sys.stderr):
        yield lambda watches: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("done{task.description}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=None)
    seen: Counter[Watch] = Counter()
    failed = 0

    def show(watches: list[Watch]) -> None:
        nonlocal failed
        for watch in watches:
            newest = islice(reversed(watch.left.values()), len(watch.left) - seen[watch])
            failed += sum(not job.succeeded for job in newest)
            seen[watch] = len(watch.left)
        troubles = {"failed": failed, "held": sum(len(watch.held) for watch in watches)}
        words = "".join(f", [red]{n} {what}[/]" for what, n in troubles.items() if n)
        total = sum(watch.total for watch in watches)
        bar.update(task, total=total, completed=seen.total(), description=words)

    with bar:
        yield show
