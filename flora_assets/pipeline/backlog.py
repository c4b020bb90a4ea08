"""What is left to do, judged from the lake alone."""

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from flora_assets.catalog.arrivals import present
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import (
    Group,
    completions,
    groups,
    has_newer_inputs,
    histories,
    input_steps,
)
from flora_assets.catalog.datasets import Dataset
from flora_assets.catalog.episodes import EPISODES_VERSION
from flora_assets.labels.base import Inputs
from flora_assets.labels.catalog import make_label
from flora_assets.labels.registry import LABELS
from flora_assets.lake.import_tables import IMPORT_SUFFIX
from flora_assets.lake.store import Lake
from flora_assets.pipeline.windows import windows_version
from flora_assets.quality.gate import held_episodes

Steps = dict[str, set[str] | None]
"""Steps, each after those that it reads, with the recordings that it is for. None means all."""
Backlog = dict[str, Steps]
"""By batch."""


@dataclass(frozen=True)
class GroupState:
    """What is known of a group of recordings without loading its batch."""

    batch_id: str
    group: Group
    dataset: Dataset
    """With the settings of its pilots."""
    is_whole_batch: bool
    signals_changed_at: datetime | None


def group_states(
    lake: Lake, dataset: Dataset, among: Collection[str] | None = None
) -> Iterator[GroupState]:
    """Yield the groups of all of a dataset's batches, or of those in `among`."""
    is_wanted = pl.lit(True) if among is None else pl.col("batch_id").is_in(list(among))
    done = completions(lake).filter(is_wanted, dataset_id=dataset.id).drop("settings")
    history = histories(lake, done)
    members = present(lake, is_wanted, dataset_id=dataset.id).group_by("batch_id")
    batches = members.agg("recording_id", "signals_changed_at").sort("batch_id")
    for batch_id, ids, times in lake.collect(batches).iter_rows():
        changes = dict(zip(ids, times, strict=True))
        for group in groups(ids, history.get(batch_id, []), dataset.piloted_recordings):
            own = dataset.for_group(batch_id, group.recordings)
            changed_at = max(filter(None, map(changes.get, group.recordings)), default=None)
            yield GroupState(batch_id, group, own, len(group.recordings) == len(ids), changed_at)


def backlog(
    lake: Lake,
    dataset: Dataset,
    steps: Sequence[str] | None = None,
    *,
    retry_failed: bool = False,
    among: Collection[str] | None = None,
    only: Set[str] | None = None,
) -> Backlog:
    """Return the steps that never finished, or whose last version is not the dataset's.

    By default it looks at the steps that have been requested for each recording. `among` narrows
    it to some batches, and `only` to some recordings.
    """
    pending: Backlog = {}
    judge = _Judge(lake, steps, retry_failed)
    for state in group_states(lake, dataset, among):
        due = state.group.recordings if only is None else state.group.recordings & only
        for step in judge.pending_steps(state) if due else ():
            own = pending.setdefault(state.batch_id, {})
            is_for_all = state.is_whole_batch and due == state.group.recordings
            own[step] = None if is_for_all else {*(own.get(step) or ()), *due}
    return pending


class _Judge:
    """Decides which steps a group needs."""

    def __init__(self, lake: Lake, steps: Sequence[str] | None, retry_failed: bool) -> None:
        self._lake, self._steps, self._retry_failed = lake, steps, retry_failed
        self._versions: dict[object, str] = {}

    def pending_steps(self, state: GroupState) -> list[str]:
        dataset, done, pending = state.dataset, state.group.done, list[str]()
        asked = dataset.steps if self._steps is None else self._steps
        wanted = (s for s, spec in dataset.specs.items() if s in asked and spec.is_runnable)
        for step in ("episodes", "windows", *wanted):
            inputs = tuple(done[each]["label_version"] for each in input_steps(step, done))
            if (
                step not in done
                or input_steps(step, pending)
                or has_newer_inputs(step, done)
                or done[step]["label_version"] != self._version(dataset, step, inputs)
                or self._must_repeat(state, step, "motion" in pending)
            ):
                pending.append(step)
        # It has no completion, since a video's embedding is there or not, whatever its batch.
        is_taught = any(dataset.specs[s].examples for s in pending if s in dataset.specs)
        return ["embeddings", *pending] if is_taught else pending

    def _version(self, dataset: Dataset, step: str, inputs: tuple[str, ...]) -> str:
        if step == "episodes":
            return EPISODES_VERSION
        # All groups' settings share the same few spec objects.
        key = step, inputs, *map(id, dataset.specs.values())
        if key not in self._versions:
            self._versions[key] = (
                windows_version(dataset)
                if step == "windows"
                else make_label(dataset.specs[step], Inputs(versions=inputs)).version
            )
        return self._versions[key]

    def _must_repeat(self, state: GroupState, step: str, is_scan_due: bool) -> bool:
        """Return whether a finished step must run again, though its version is the same."""
        dataset, done, own = state.dataset, state.group.done, state.group.recordings
        if (spec := dataset.specs.get(step)) is None:
            return False
        completion, label = done[step], LABELS[spec.label].made_by(spec.options)
        seen, changed = completion["signals_changed_at"], state.signals_changed_at
        if (label.reads_signals or spec.examples) and changed and (seen is None or changed > seen):
            return True
        held = own.intersection(completion["held"] or ())
        # A new scan may release episodes that the last one held, or find other idle time.
        if is_scan_due and (held or spec.skips_idle):
            return True
        if spec.skips_idle and done.get("motion", completion)["sequence"] > completion["sequence"]:
            return True
        if completion["source_failures"] or (self._retry_failed and completion["failures"]):
            return True
        imports = {} if dataset.label_imported else done.get(spec.label + IMPORT_SUFFIX, {})
        if own.intersection(completion["imported"] or ()).difference(imports.get("imported", ())):
            return True
        if not held:
            return False
        batch = Batch.load(self._lake, state.batch_id).only(held)
        return len(held_episodes(batch, dataset.checks)) < len(held)
