"""Progress goes to standard error: a bar for each pool on a terminal, and an occasional line elsewhere."""

import time
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from vkfarm.util.text import printable
from vkfarm_cli.render import terminal

LINE_EVERY = 5.0


class LiveProgress:
    def __init__(self) -> None:
        self._console = terminal.console(stderr=True)
        # Drawn only when something happens: a refreshing thread would take the cores from a software device.
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._seen: dict[str, int] = {}
        self._printed: dict[str, float] = {}
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def say(self, message: str) -> None:
        """Print a message, unless it has been printed before."""
        if message not in self._said:
            self._said.add(message)
            self._console.print(terminal.text(message), soft_wrap=True)

    def update(self, label: str, finished: int, expected: int) -> None:
        if self._seen.get(label) == finished:
            return
        self._seen[label] = finished
        if label not in self._tasks:
            self._tasks[label] = self._bars.add_task(printable(label), total=expected)
        self._bars.update(self._tasks[label], completed=finished, total=expected, refresh=True)
        due = label not in self._printed or time.monotonic() > self._printed[label] + LINE_EVERY
        if not self._console.is_terminal and due and finished < expected:
            self._printed[label] = time.monotonic()
            self._console.print(terminal.text(f"{label}: {finished}/{expected}"))
