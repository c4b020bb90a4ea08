"""Making other labels the current ones, with no call: a trial's, or those of an earlier version."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.datasets import Dataset, earlier_models, load_datasets, save_dataset
from flora_assets.catalog.splitting import batch_members, copy_batch, isolate
from flora_assets.catalog.views import connect
from flora_assets.labels.catalog import with_inputs
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.pipeline.backlog import has_newer_inputs, input_steps
from flora_assets.pipeline.current_labels import completed_rows, completed_spec, last_completions

Completions = dict[str, Row]
"""By step, each after those that it reads."""


@dataclass(frozen=True)
class Switch:
    """One batch's step, whose current version has changed."""

    dataset: str
    step: str
    model: str | None
    version: str
    previous_version: str | None
    episodes: int


def use_trial(lake: Lake, trial: Lake, change_id: str) -> list[Switch]:
    """Copy a trial's labels into the lake, for episodes with the same video and task."""
    query = "SELECT episode_id, (revision, task) FROM episodes"
    in_lake, in_trial = (dict(connect(each).sql(query).fetchall()) for each in (lake, trial))
    switches: list[Switch] = []
    for name, tried in load_datasets(trial).items():
        if name not in load_datasets(lake):
            save_dataset(
                lake, tried.model_copy(update={"steps": (), "pilots": (), "paused": False})
            )
        used: dict[str, Completions] = {}
        for done, members in _alike_batches(trial, name):
            for batch_id, ids in members.items():
                if new := ids - set(in_lake):
                    used[copy_batch(trial, batch_id, new, lake, change_id)] = done
                    switches += [_switch(row, None, len(new)) for row in done.values()]
            shared = {
                id_ for ids in members.values() for id_ in ids if in_lake.get(id_) == in_trial[id_]
            }
            for batch_id in isolate(lake, name, shared):
                used[batch_id] = done
                switches += _copy_labels(
                    Batch.load(lake, batch_id), trial, members, done, change_id
                )
        _adopt_settings(lake, load_datasets(lake)[name], used, trial, is_ordered=bool(tried.steps))
    return switches


def use_versions(lake: Lake, versions: Collection[str], change_id: str) -> list[Switch]:
    """Make these label versions current in every batch that has them.

    The labels that they were made from, and those that were made from them, go back with them.
    """
    having = lake.read(COMPLETIONS, pl.col("label_version").is_in(list(versions)))["batch_id"]
    return _use_by_batch(lake, dict.fromkeys(having, versions), change_id)


def undo_change(lake: Lake, undone_id: str, change_id: str) -> list[Switch]:
    """Bring back what one change replaced, wherever its labels are still current."""
    changed = lake.read(COMPLETIONS, change_id=undone_id)["batch_id"].unique().to_list()
    histories = lake.read(COMPLETIONS, pl.col("batch_id").is_in(changed)).sort("sequence")
    replaced = {
        batch_id: versions
        for (batch_id,), history in histories.group_by("batch_id")
        if (versions := _replaced_by(undone_id, history.to_dicts()))
    }
    return _use_by_batch(lake, replaced, change_id)


def _replaced_by(change_id: str, history: list[Row]) -> set[str]:
    """Return the versions that a change replaced in a batch, of steps that are as it left them."""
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


def _use_by_batch(
    lake: Lake, versions: Mapping[str, Collection[str]], change_id: str
) -> list[Switch]:
    switches: list[Switch] = []
    for name, dataset in load_datasets(lake).items():
        used: dict[str, Completions] = {}
        for batch_id in sorted(versions.keys() & batch_members(lake, name).keys()):
            batch = Batch.load(lake, batch_id)
            history = lake.read(COMPLETIONS, batch_id=batch_id).sort("sequence").to_dicts()
            used[batch_id] = wanted = _going_back(history, versions[batch_id])
            sequence, rows = history[-1]["sequence"], []
            for completion, previous in _changed(wanted, last_completions(batch)):
                sequence += 1
                again = {"sequence": sequence, "written_at": datetime.now(UTC)}
                rows.append(completion | again | {"change_id": change_id})
                switches.append(_switch(completion, previous, len(batch.members)))
            lake.append(COMPLETIONS, rows)
        _adopt_settings(lake, dataset, used, lake, is_ordered=False)
    return switches


def _alike_batches(trial: Lake, dataset: str) -> list[tuple[Completions, dict[str, set[str]]]]:
    """Group a trial's batches, with their episodes, by the label versions that they have."""
    groups: dict[tuple[str, ...], tuple[Completions, dict[str, set[str]]]] = {}
    for batch_id, members in batch_members(trial, dataset).items():
        last = last_completions(Batch.load(trial, batch_id))
        done = _in_order({s: row for s, row in last.items() if not has_newer_inputs(s, last)})
        if done:
            versions = tuple(row["label_version"] for row in done.values())
            groups.setdefault(versions, (done, {}))[1][batch_id] = members
    return list(groups.values())


def _copy_labels(
    batch: Batch,
    trial: Lake,
    trial_members: Mapping[str, set[str]],
    done: Completions,
    change_id: str,
) -> Iterator[Switch]:
    ids = {member["episode_id"] for member in batch.members}
    for completion, previous in _changed(done, last_completions(batch)):
        spec, rows = completed_spec(completion), list[Row]()
        for batch_id, members in trial_members.items():
            if shared := ids & members:
                stored = completed_rows(Batch.load(trial, batch_id), spec.label, [completion])
                rows += stored.filter(pl.col("episode_id").is_in(list(shared))).to_dicts()
        table, version = LABELS[spec.label].table, completion["label_version"]
        batch.write(table, spec.step, version, rows, spec, change_id=change_id)
        yield _switch(completion, previous, len(ids))


def _going_back(history: list[Row], versions: Collection[str]) -> Completions:
    """Return the completions to make current again, from a batch's completions in order."""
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


def _adopt_settings(
    lake: Lake, dataset: Dataset, used: Mapping[str, Completions], origin: Lake, *, is_ordered: bool
) -> None:
    """Store the settings of the labels now in use, so that no backfill undoes the change.

    Where they cover only some batches they become a pilot, so that no backfill pays for the rest.
    """
    models, every_batch = earlier_models(origin), set(batch_members(lake, dataset.name))
    batches_of: dict[str, list[str]] = defaultdict(list)
    specs: dict[str, LabelSpec] = {}
    for batch_id, completions in used.items():
        for row in completions.values():
            batches_of[row["label_version"]].append(batch_id)
            specs.setdefault(row["label_version"], completed_spec(row))
    for version, spec in specs.items():
        # A completion does not record where its model was served.
        served = (model for model in models if model.identity() == spec.model.identity())
        steps = {spec.step: spec.model_copy(update={"model": next(served, spec.model)})}
        if set(batches_of[version]) == every_batch and (is_ordered or spec.step in dataset.steps):
            dataset = dataset.with_steps(steps)
        else:
            dataset = dataset.with_pilot(batches_of[version], steps)
    save_dataset(lake, dataset)


def _in_order(completions: Completions) -> Completions:
    """Keep the steps of registered labels, but imports and retired ones, each after its inputs."""
    labels = with_inputs(LABELS)
    made = {step: row for step, row in completions.items() if row["settings"]}
    return {s: row for name in labels for s, row in made.items() if label_of(s) == name}


def _switch(completion: Row, previous: str | None, episodes: int) -> Switch:
    keys = ("dataset", "step", "model", "label_version")
    dataset, step, model, version = (completion[key] for key in keys)
    return Switch(dataset, step, model, version, previous, episodes)
