"""Making other labels the current ones, with no call: a trial's, or those of an earlier version.

Only pointers move, and all of them in one commit.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.arrivals import batch_members, present
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import (
    Change,
    Completions,
    commit,
    completions,
    has_newer_inputs,
    input_steps,
)
from flora_assets.catalog.datasets import (
    Dataset,
    Pilot,
    earlier_models,
    load_datasets,
    save_dataset,
)
from flora_assets.labels.catalog import with_inputs
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS
from flora_assets.pipeline.current_labels import completed_spec

_Choice = tuple[Batch, Completions]
"""A group of recordings, and the completions that it is to have, each after those that it reads."""


@dataclass(frozen=True)
class Switch:
    """A step whose current version has changed, for some episodes of one batch."""

    dataset: str
    step: str
    model: str | None
    version: str
    previous_version: str | None
    episodes: int


def use_trial(lake: Lake, trial: Lake, change: Change) -> list[Switch]:
    """Make a trial's labels current, for the recordings that are still in their source."""
    choices: list[_Choice] = []
    tried = load_datasets(trial).values()
    for dataset in tried:
        _take_in(lake, trial, dataset)
        for batch_id in batch_members(trial, dataset.id):
            batch = Batch.load(lake, batch_id)
            for theirs in Batch.load(trial, batch_id).groups():
                done = theirs.done
                labels = _in_order({s: r for s, r in done.items() if not has_newer_inputs(s, done)})
                for group in batch.only(theirs.ids).groups() if labels else ():
                    first = (done.keys() - group.done.keys()) & {"episodes", "windows"}
                    choices.append((group, {step: done[step] for step in sorted(first)} | labels))
    return _switch(lake, choices, change, {dataset.id for dataset in tried if dataset.steps})


def use_versions(lake: Lake, versions: Collection[str], change: Change) -> list[Switch]:
    """Make these label versions current for every recording that has them.

    The labels that they were made from, and those that were made from them, go back with them.
    """
    having = pl.col("label_version").is_in(list(versions))
    return _go_back(lake, having, lambda history: versions, change)


def undo_change(lake: Lake, undone_id: str, change: Change) -> list[Switch]:
    """Bring back what one change replaced, wherever its labels are still current."""
    changed = pl.col("change_id") == undone_id
    return _go_back(lake, changed, lambda history: _replaced_by(undone_id, history), change)


def can_undo(lake: Lake, change_id: str) -> bool:
    """Return whether a change replaced labels that `undo_change` would bring back."""
    changed = _groups_with(lake, pl.col("change_id") == change_id)
    return any(_replaced_by(change_id, group.group.history) for group in changed)


def _groups_with(lake: Lake, completion: pl.Expr) -> Iterator[Batch]:
    batches = lake.collect(completions(lake).filter(completion).select("batch_id").unique())
    for batch_id in sorted(batches["batch_id"]):
        yield from Batch.load(lake, batch_id).groups()


def _take_in(lake: Lake, trial: Lake, dataset: Dataset) -> None:
    """Add the episodes that only the trial has. Like a scan, that changes no label."""
    if dataset.name not in load_datasets(lake):
        save_dataset(lake, dataset.model_copy(update={"steps": (), "pilots": (), "paused": False}))
    tried = present(trial, dataset_id=dataset.id)

    def arrivals(table: pl.LazyFrame) -> list[Row]:
        own = table.filter(ref=lake.ref, dataset_id=dataset.id)
        new = tried.join(own, "recording_id", "anti").join(own, "key", "anti").collect()
        now = {"ref": lake.ref, "sequence": 1, "written_at": datetime.now(UTC)}
        return [row | now for row in new.to_dicts()]

    lake.append_if_unchanged(ARRIVALS, arrivals)


def _go_back(
    lake: Lake, where: pl.Expr, versions_for: Callable[[list[Row]], Collection[str]], change: Change
) -> list[Switch]:
    histories = ((group, group.group.history) for group in _groups_with(lake, where))
    choices = [(group, _going_back(rows, versions_for(rows))) for group, rows in histories]
    return _switch(lake, choices, change, ())


def _switch(
    lake: Lake, choices: list[_Choice], change: Change, requested_for_all: Collection[str]
) -> list[Switch]:
    """Store the settings that go with the labels, and then commit the change."""
    pointers, switches = [], []
    for group, wanted in choices:
        for row, previous in _changed(wanted, group.done):
            pointers.append(row | group.completion(row["step"], row["label_version"], group.ids))
            if row["settings"]:
                made = row["step"], row["model"], row["label_version"]
                switches.append(Switch(group.dataset.name, *made, previous, len(group.ids)))
    for dataset in load_datasets(lake).values():
        own = [choice for choice in choices if choice[0].dataset.id == dataset.id]
        adopted = _with_settings_of(lake, dataset, own, dataset.id in requested_for_all)
        if adopted != dataset:
            save_dataset(lake, adopted, change if pointers else None)
    if pointers:
        commit(lake, pointers, change)
    return switches


def _with_settings_of(
    lake: Lake, dataset: Dataset, choices: list[_Choice], is_requested_for_all: bool
) -> Dataset:
    """Return a dataset with the settings of these labels, so that no backfill undoes them.

    Where they cover only some recordings they become a pilot, so that none pays for the rest.
    """
    models, members = earlier_models(lake), batch_members(lake, dataset.id)
    covered: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    examples: dict[str, Row] = {}
    for group, wanted in choices:
        for row in (row for row in wanted.values() if row["settings"]):
            covered[row["label_version"]][group.batch_id] |= group.ids
            examples[row["label_version"]] = row
    for version, by_batch in covered.items():
        spec = completed_spec(examples[version])
        # A completion does not record where its model was served.
        served = (model for model in models if model.identity() == spec.model.identity())
        specs = {spec.step: spec.model_copy(update={"model": next(served, spec.model)})}
        if by_batch == members and (is_requested_for_all or spec.step in dataset.steps):
            dataset = dataset.with_steps(specs)
            continue
        sealed = {group.batch_id: group.sealed for group, _ in choices}
        whole = [batch for batch, ids in by_batch.items() if ids == sealed[batch]]
        rest = sorted(id_ for batch, ids in by_batch.items() if batch not in whole for id_ in ids)
        pilot = Pilot(batches=tuple(whole), recordings=tuple(rest), specs=specs)
        dataset = dataset.with_pilot(pilot)
    return dataset


def _replaced_by(change_id: str, history: list[Row]) -> set[str]:
    """Return the versions that a change replaced in a group, of steps that are as it left them."""
    current, earlier, replaced = {row["step"]: row for row in history}, dict[str, str](), set()
    for row in history:
        step, version = row["step"], row["label_version"]
        if (
            row["change_id"] == change_id
            and version == current[step]["label_version"]
            and not has_newer_inputs(step, current)
            and earlier.get(step, version) != version
        ):
            replaced.add(earlier[step])
        earlier[step] = version
    return replaced


def _going_back(history: list[Row], versions: Collection[str]) -> Completions:
    """Return the completions to make current again, from a group's completions in order."""
    current: Completions = {}
    made_from: dict[int, Completions] = {}
    for row in history:
        made_from[row["sequence"]] = {s: current[s] for s in input_steps(row["step"], current)}
        current[row["step"]] = row
    wanted: Completions = {}

    def want(row: Row) -> None:
        wanted[row["step"]] = row
        for input_row in made_from[row["sequence"]].values():
            want(input_row)

    def fits(row: Row) -> bool:
        now, inputs = current | wanted, made_from[row["sequence"]].items()
        return all(now[step]["label_version"] == each["label_version"] for step, each in inputs)

    for row in history:
        if row["label_version"] in versions:
            want(row)
    for step in _in_order(current):
        if step not in wanted and input_steps(step, wanted):
            fitting = (row for row in reversed(history) if row["step"] == step and fits(row))
            wanted |= {step: row} if (row := next(fitting, {})) else {}
    return _in_order(wanted)


def _changed(wanted: Completions, current: Completions) -> Iterator[tuple[Row, str | None]]:
    """Yield each completion that must be written, with the version that it replaces."""
    written: list[str] = []
    for step, completion in wanted.items():
        previous = current[step]["label_version"] if step in current else None
        is_current = previous == completion["label_version"] and not has_newer_inputs(step, current)
        if not is_current or input_steps(step, written):
            written.append(step)
            yield completion, previous


def _in_order(completions: Completions) -> Completions:
    """Keep the steps of registered labels, but imports and retired ones, each after its inputs."""
    labels = with_inputs(LABELS)
    made = {step: row for step, row in completions.items() if row["settings"]}
    return {s: row for name in labels for s, row in made.items() if label_of(s) == name}
