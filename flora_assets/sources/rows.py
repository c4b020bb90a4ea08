"""Everything that a source stores for each frame of an episode, for exporting it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from flora_assets.signals.columns import Signals


@dataclass(frozen=True)
class StoredRows:
    """An episode's columns other than its cameras and indices. Row n belongs to frame n."""

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By column, the names of its channels."""
    has_lerobot_names: bool = False
    task_columns: Mapping[str, Sequence[str] | None] = field(default_factory=dict)
    """Columns of indices into the tasks, with each row's text. None if it is the instruction."""
    left_out: Sequence[str] = ()
    """What else the source has for these frames."""
    modality: Mapping[str, Any] = field(default_factory=dict)
    """GR00T's `modality.json`."""
    frame_tasks: Sequence[str] = ()
    """Each row's task, if that changes within the episode."""
    times_s: np.ndarray | None = None
    """When the source says that each row was recorded."""

    @classmethod
    def of(cls, signals: Signals) -> Self:
        """Make rows of signals that have a row for each frame."""
        columns = {name: column.values.astype(np.float32) for name, column in signals.items()}
        return cls(columns, {name: column.names for name, column in signals.items()})
