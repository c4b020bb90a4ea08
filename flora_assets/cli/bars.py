"""Progress bars on a terminal, and a line a step in a log."""

import threading
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from rich import progress as rich

from flora_assets.cli.terminal import count, say, stderr
from flora_assets.progress import Progress

_MOST_WARNINGS = 10
_CURRENT: ContextVar[rich.Task] = ContextVar("bar")  # Batches side by side are at different steps.


class Bars(Progress):
    def __init__(self) -> None:
        self._warnings: set[str] = set()
        self._bars = rich.Progress(
            rich.SpinnerColumn(finished_text="✓"),
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(bar_width=24),
            rich.TextColumn("{task.completed}/{task.total} episodes, {task.fields[calls]} calls"),
            rich.TimeElapsedColumn(),
            console=stderr,
            disable=not stderr.is_terminal,
            redirect_stdout=False,
        )
        self._steps: dict[str, rich.Task] = {}
        self._beginning = threading.Lock()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if stderr.is_terminal:
            self._bars.stop()

    def begin(self, step: str, episodes: int) -> None:
        """A step's bar grows with each batch."""
        with self._beginning:
            if step not in self._steps:
                self._bars.add_task(step, total=0, calls=0)
                self._steps[step] = self._bars.tasks[-1]
            _CURRENT.set(bar := self._steps[step])
            self._bars.update(bar.id, total=(bar.total or 0) + episodes)
        if not stderr.is_terminal:
            say(f"{step}: {count(episodes, 'episode')}")

    def episode_done(self) -> None:
        self._bars.advance(_CURRENT.get().id)

    def call_done(self) -> None:
        super().call_done()
        bar = _CURRENT.get()
        self._bars.update(bar.id, calls=bar.fields["calls"] + 1)

    def warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(message)
            more = " (further warnings are left out)" * (len(self._warnings) == _MOST_WARNINGS)
            say(f"Warning: {message}{more}", "yellow")
