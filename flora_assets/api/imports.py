"""Importing labels and metadata for episodes that are in the lake."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flora_assets.api.import_rows import rows_by_step
from flora_assets.api.import_targets import describe_outdated, find_targets, outdated_ids
from flora_assets.api.postprocess import postprocess_and_curate
from flora_assets.catalog.completions import CHANGE_LEASE
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.imports import store_imports
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.config.rows import Line, read_rows
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.errors import UsageError
from flora_assets.evaluation.reference_loader import is_file
from flora_assets.evaluation.references import EPISODE_COLUMNS, LabelFile, in_dataset, read_labels
from flora_assets.evaluation.subtasks import read_subtasks
from flora_assets.labels.spec import label_of
from flora_assets.lake.import_tables import IMPORTED_LABELS, IMPORTED_METADATA
from flora_assets.lake.leases import lease
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.sources.dates import read_times

_CAPTIONS = """
    SELECT episode_id, segments.start_s, segments.end_s, caption
    FROM segments JOIN captions USING (episode_id, segment_id)
    WHERE captions.origin = 'import' AND caption NOTNULL AND episode_id IN (SELECT unnest(?))
"""
_VAGUE_ID_COLUMNS = ("id", "key")
_ID_COLUMNS = (*EPISODE_COLUMNS, *_VAGUE_ID_COLUMNS)


@dataclass(frozen=True)
class ImportResult:
    """What an import brought in."""

    episodes: int
    imported: dict[str, int]
    """The number of values, by label or by metadata key."""
    unknown: list[str]
    """The ids in the file that are of no readable episode in the lake."""
    notes: list[str]
    outdated: list[str] = field(default_factory=list)
    """The ids that were left out, since the file still uses a numbering that has changed."""

    @property
    def ok(self) -> bool:
        """Whether every id was imported. If not, the command exits with 3."""
        return not (self.unknown or self.outdated)


def has_source(location: str, uri: str) -> bool:
    """Return whether the lake has a dataset that is read from this place."""
    return any(each.source.path == uri for each in load_datasets(find_lake(location)).values())


def import_labels(
    lake: Lake,
    uri: str,
    dataset: str | None,
    settings: Settings,
    progress: Progress,
    *,
    remove: bool,
) -> ImportResult:
    """Store a file's or a dataset's labels, or take them out again, and rebuild the clips."""
    file = read_labels(uri) if is_file(uri) else LabelFile({}, read_subtasks(lake, uri), [])
    by_label = {label: each for label, each in file.by_label.items() if label != "captions"}
    by_label["segments"] = file.actions
    given = {id_ for references in by_label.values() for id_ in references}
    now = datetime.now(UTC)
    with lease(lake, CHANGE_LEASE):
        targets = {name: t for name, t in find_targets(lake, given, dataset).items() if t.revision}
        _require_any(uri, targets, given)
        lines = defaultdict[str, list[Row]](list)
        _keep_captions(
            lake, {targets[n].episode_id: r for n, r in file.actions.items() if n in targets}
        )
        for label, references in by_label.items():
            for name in (name for name in references if name in targets):
                own, duration_s = targets[name].dataset, targets[name].duration_s
                by_step = rows_by_step(label, name, references[name], duration_s, own, settings)
                for step, rows in by_step.items():
                    stored = {"label": step, "rows": json.dumps(rows)}
                    lines[name].append(targets[name].row(uri, now) | stored)
        may_be_old = is_file(uri) and not remove  # A dataset's own subtasks have its numbers.
        outdated = outdated_ids(lake, IMPORTED_LABELS, targets, lines) if may_be_old else []
        believed = [row for name in lines if name not in outdated for row in lines[name]]
        counted = store_imports(lake, believed, remove=remove)
    counts = Counter[str]()
    for row in counted:
        counts[label_of(row["label"])] += len(rows := json.loads(row["rows"]))
        counts["captions"] += sum("caption" in each for each in rows)
    datasets = {each.dataset.id: each.dataset for each in targets.values()}
    postprocess_and_curate(lake, datasets.values(), settings, progress)
    notes = file.notes + describe_outdated(uri, targets, outdated)
    if counts["segments"] > counts["captions"] and not remove:
        notes += ["Some actions have no caption. `flora label` captions an episode that has none."]
    unknown = sorted(given - set(targets))
    episodes = len({row["recording_id"] for row in counted})
    return ImportResult(episodes, dict(+counts), unknown, notes, outdated)


def _keep_captions(lake: Lake, actions: dict[str, list[Row]]) -> None:
    """An action that is imported again without a caption keeps the one that it was given."""
    if not (ids := [id_ for id_, rows in actions.items() if not all("caption" in r for r in rows)]):
        return
    for id_, start_s, end_s, caption in connect(lake).sql(_CAPTIONS, params=[ids]).fetchall():
        for row in actions[id_]:
            if abs(row["start_s"] - start_s) + abs(row["end_s"] - end_s) < 1e-5:
                row.setdefault("caption", caption)


def import_metadata(lake: Lake, uri: str, dataset: str | None) -> ImportResult:
    """Add a file's columns to its episodes' metadata. An empty cell changes nothing."""
    lines = _by_id(uri, read_rows(uri, _ID_COLUMNS, parquet=True), load_datasets(lake))
    now, notes = datetime.now(UTC), list[str]()
    with lease(lake, CHANGE_LEASE):
        _require_any(uri, targets := find_targets(lake, lines, dataset), lines)
        said = {name: [{"metadata": json.dumps(lines[name], default=str)}] for name in targets}
        outdated = outdated_ids(lake, IMPORTED_METADATA, targets, said)
        believed = [name for name in lines if name in targets and name not in outdated]
        times = read_times((lines[name].get("recorded_at") for name in believed), notes.append)
        rows = [
            targets[name].row(uri, now) | said[name][0] | {"recorded_at": time}
            for name, time in zip(believed, times, strict=True)
        ]
        lake.append(IMPORTED_METADATA, _with_earlier_metadata(lake, rows))
    counts = Counter(key for name in believed for key in lines[name])
    unknown = [name for name in lines if name not in targets]
    notes += describe_outdated(uri, targets, outdated)
    return ImportResult(len(believed), dict(counts), unknown, notes, outdated)


def _with_earlier_metadata(lake: Lake, rows: list[Row]) -> list[Row]:
    """Merge each row with what its episode shows now, and leave out those that add nothing."""
    stored, merged = lake.read(IMPORTED_METADATA).sort("imported_at").to_dicts(), []
    own = {row["recording_id"]: row for row in stored}
    shared = {(row["dataset_id"], row["revision"]): row for row in stored if row["revision"]}
    for row in rows:
        old = own.get(row["recording_id"]) or shared.get((row["dataset_id"], row["revision"]), {})
        values = json.loads(old.get("metadata", "{}")) | json.loads(row["metadata"])
        time = row["recorded_at"] or old.get("recorded_at")
        new = row | {"metadata": json.dumps(values), "recorded_at": time}
        if any(old.get(key) != new[key] for key in new.keys() - {"source_uri", "imported_at"}):
            merged.append(new)
    return merged


def _by_id(uri: str, lines: list[Line], datasets: Iterable[str]) -> dict[str, Row]:
    columns = {name for _, row in lines for name in row}
    if not (column := next((name for name in _ID_COLUMNS if name in columns), None)):
        raise UsageError(f"{uri} needs rows, with a column such as {', '.join(_ID_COLUMNS)}.")
    prefixes = tuple(f"{dataset}/" for dataset in datasets)
    with_ids = [name for name, value in lines[0][1].items() if str(value).startswith(prefixes)]
    if column in _VAGUE_ID_COLUMNS and with_ids and column not in with_ids:
        raise UsageError(
            f"{uri}: either {column} or {with_ids[0]} may name the episodes. "
            "Call that column episode_id."
        )
    rows, seen = {}, dict[str, str]()
    for where, row in lines:
        row.pop("", None)  # pandas saves its row numbers without a name.
        if (value := row.pop(column, None)) is None:
            raise UsageError(f"{where}: it has no {column}.")
        name = in_dataset(value, row.pop("dataset", None))
        if seen.setdefault(name, where) != where:
            raise UsageError(f"{where}: {name} is also in {seen[name]}.")
        rows[name] = row
    return rows


def _require_any(uri: str, known: Iterable[str], given: Iterable[str]) -> None:
    if not list(known):
        raise UsageError(
            f"The lake has none of the episodes of {uri}, such as {', '.join(sorted(given)[:10])}. "
            "An id is <dataset>/<key>, and `flora scan SOURCE` adds a source's episodes."
        )
