"""Progress: a live bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from jax_conformance.harness.model.results import Result
from jax_conformance.harness.reports.summary import counted_as, counts_line

SECONDS_BETWEEN_LINES = 20
SECONDS_BETWEEN_STATUSES = 10


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    # Bound now, because pytest's own output is redirected while the cases run.
    console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    bar = Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    )
    task = bar.add_task("starting workers", total=total)
    counts: Counter[str] = Counter()
    last_line = time.monotonic()

    def advance(result: Result) -> None:
        nonlocal last_line
        counts[counted_as(result)] += 1
        bar.update(task, advance=1, description=counts_line(counts))
        if not console.is_terminal and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            console.print(f"{counts.total()}/{total}: {counts_line(counts)}")
            last_line = time.monotonic()

    if not console.is_terminal:
        yield advance
        return
    with bar:
        yield advance


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """For work with no count of its own. It goes to stderr."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    last_line = time.monotonic()

    def now_and_then(text: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_STATUSES:
            console.print(text)
            last_line = time.monotonic()

    if not console.is_terminal:
        yield now_and_then
        return
    with console.status("starting") as status:
        yield status.update
