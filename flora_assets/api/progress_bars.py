"""Progress bars on a terminal, or a line for each step in a log."""

import threading
from contextvars import ContextVar

from rich import progress as rich

from flora_assets.core.console import say, stderr
from flora_assets.core.progress import Progress
from flora_assets.core.text import count

_MAX_WARNINGS = 10
_LOG_LINES_PER_TRAINING_RUN = 50
_CURRENT_BAR: ContextVar[rich.Task] = ContextVar("bar")  # Each thread is at its own step.


class TerminalProgress(Progress):
    """Shows progress on stderr."""

    def __init__(self) -> None:
        self._warnings: set[str] = set()
        self._display = _new_display()
        self._bars: dict[str, rich.Task] = {}
        self._lock = threading.Lock()

    def begin(self, step: str, episodes: int) -> None:
        """Add these episodes to the step's bar, which grows with each batch."""
        with self._lock:
            _CURRENT_BAR.set(bar := self._bar(step, "episodes"))
            self._display.update(bar.id, total=(bar.total or 0) + episodes)
        if not stderr.is_terminal:
            say(f"{step}: {count(episodes, 'episode')}")

    def episode_done(self) -> None:
        self._display.advance(_CURRENT_BAR.get().id)

    def call_done(self) -> None:
        bar = _CURRENT_BAR.get()
        calls = bar.fields["calls"] + 1
        self._display.update(bar.id, calls=calls, detail=f"episodes, {count(calls, 'call')}")

    def training_step(self, method: str, step: int, steps: int, metrics: dict[str, float]) -> None:
        values = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        bar = self._bar(method, "steps")
        self._display.update(bar.id, completed=step, total=steps, detail=f"steps, {values}")
        if not stderr.is_terminal and step % max(1, steps // _LOG_LINES_PER_TRAINING_RUN) == 0:
            say(f"{method}: step {step} of {steps}, {values}")
        if step == steps:
            say("Scoring the starting model and each checkpoint on the validation samples")

    def info(self, message: str) -> None:
        say(message)

    def warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            is_last = len(self._warnings) == _MAX_WARNINGS
            more = " (further warnings are left out)" if is_last else ""
            say(f"Warning: {message}{more}", "yellow")

    def close(self) -> None:
        if self._bars and stderr.is_terminal:
            self._display.stop()
        self._display, self._bars, self._warnings = _new_display(), {}, set()

    def _bar(self, name: str, unit: str) -> rich.Task:
        if name not in self._bars:
            self._display.start()
            self._display.add_task(name, total=0, calls=0, detail=unit)
            self._bars[name] = self._display.tasks[-1]
        return self._bars[name]


def _new_display() -> rich.Progress:
    return rich.Progress(
        rich.SpinnerColumn(finished_text="✓"),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=24),
        rich.TextColumn("{task.completed}/{task.total} {task.fields[detail]}"),
        rich.TimeElapsedColumn(),
        console=stderr,
        disable=not stderr.is_terminal,
        redirect_stdout=False,
    )
