"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yields `show(done, total, note)`. The bar appears with the first call."""
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=4,
    )
    task = bar.add_task("", total=None)

    def show(done: int, total: int, note: str) -> None:
        bar.update(task, completed=done, total=total, description=note)
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
