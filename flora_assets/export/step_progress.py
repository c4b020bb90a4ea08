"""Each frame's step, and progress that weights a task's steps by their mean lengths, as in SARM."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from duckdb import DuckDBPyConnection

from flora_assets.catalog.datasets import Dataset
from flora_assets.config.examples import plain, steps_of
from flora_assets.lake.table import Row
from flora_assets.signals.columns import Floats

STEP, STEP_PROGRESS = "flora.step", "flora.step_progress"
STEP_DESCRIPTIONS = {
    STEP: "The place of the frame's step in its task's list, from 0.",
    STEP_PROGRESS: "The share of that step that has passed.",
}
_ACTIONS = """
    SELECT episode_id, dataset, task, start_s, end_s, caption, caption_origin FROM clips
    SEMI JOIN wanted USING (episode_id) WHERE caption IS NOT NULL
    ORDER BY episode_id, start_s, end_s
"""


@dataclass(frozen=True)
class EpisodeSteps:
    """An episode's actions as steps of its task."""

    names: tuple[str, ...]
    """The task's steps, in order."""
    shares: Floats
    """Each one's mean share of an episode's steps."""
    actions: list[tuple[int, float, float]]
    """Each one's step, start and end."""

    def at(self, times_s: Floats) -> Floats:
        """Return the step, the progress within it, and the whole task's progress, at each time.

        Between steps the first two are NaN, and the last stays. Of two at once, the later counts.
        """
        values = np.full((3, len(times_s)), [[np.nan], [np.nan], [0.0]])
        for step, start_s, end_s in self.actions:
            first, after = times_s.searchsorted([start_s - 1e-6, end_s - 1e-6])
            within = ((times_s[first:] - start_s) / (end_s - start_s)).clip(0, 1)
            values[:2, first:after] = np.full(after - first, step), within[: after - first]
            values[2, first:] = self.shares[:step].sum() + self.shares[step] * within
        return values


def load_steps(
    views: DuckDBPyConnection, datasets: Mapping[str, Dataset]
) -> dict[str, EpisodeSteps]:
    """Return the steps of each episode of the table `wanted` whose task has a list of them.

    That is its source's `steps`, or else the names that examples gave, in their usual order.
    """
    if not any(map(_may_have_steps, datasets.values())):
        return {}
    by_task, found = defaultdict(list), dict[str, EpisodeSteps]()
    for row in views.sql(_ACTIONS).pl().iter_rows(named=True):
        by_task[row["task"], steps_of(datasets[row["dataset"]].source.steps, row["task"])].append(
            row
        )
    for (_, listed), rows in by_task.items():
        names = listed or _usual_order([r for r in rows if r["caption_origin"] == "examples"])
        numbers, actions = {plain(name): n for n, name in enumerate(names)}, defaultdict(list)
        for row in (row for row in rows if plain(row["caption"]) in numbers):
            action = numbers[plain(row["caption"])], row["start_s"], row["end_s"]
            actions[row["episode_id"]].append(action)
        if actions:
            shares = np.mean([_shares(own, len(names)) for own in actions.values()], axis=0)
            found |= {id_: EpisodeSteps(names, shares, own) for id_, own in actions.items()}
    return found


def _may_have_steps(dataset: Dataset) -> bool:
    return bool(dataset.source.steps) or any(spec.examples for spec in dataset.specs.values())


def _usual_order(rows: Sequence[Row]) -> tuple[str, ...]:
    starts = defaultdict(list)
    for row in rows:
        starts[row["caption"]].append(row["start_s"])
    return tuple(sorted(starts, key=lambda name: fmean(starts[name])))


def _shares(actions: Sequence[tuple[int, float, float]], steps: int) -> Floats:
    numbers, starts_s, ends_s = map(np.array, zip(*actions, strict=True))
    seconds = np.bincount(numbers, ends_s - starts_s, steps)
    return np.asarray(seconds / seconds.sum())
