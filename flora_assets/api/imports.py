"""Importing labels and metadata for episodes that are in the lake."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl

from flora_assets.api.import_rows import rows_by_step
from flora_assets.api.postprocess import postprocess_and_curate
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.changes import look_at_source
from flora_assets.catalog.completions import CHANGE_LEASE, Change, commit
from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.catalog.forget_targets import SHOWN_DIGITS
from flora_assets.catalog.import_history import Values, outdated_keys, values_of
from flora_assets.catalog.imports import current_imports, stage_imports
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.config.rows import Line, read_rows
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.core.text import count
from flora_assets.errors import UsageError
from flora_assets.evaluation.reference_loader import is_file
from flora_assets.evaluation.references import (
    EPISODE_COLUMNS,
    in_dataset,
    read_any_references,
)
from flora_assets.evaluation.subtasks import read_subtasks
from flora_assets.labels.spec import label_of
from flora_assets.lake.import_tables import IMPORTED_LABELS, IMPORTED_METADATA
from flora_assets.lake.leases import lease
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, EPISODES
from flora_assets.sources.dates import read_times

_EPISODES = """
    SELECT episode_id, dataset, recording_id, revision, status, duration_s FROM episodes
    WHERE coalesce(dataset = ?, true) ORDER BY 1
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


@dataclass(frozen=True)
class _Target:
    """The episode that a file's id names."""

    dataset: Dataset
    episode: Row
    """Its row of the view `episodes`."""
    names_video: bool
    """Whether the file said which video it means, as `<id>@<revision>`."""

    @property
    def key(self) -> str:
        return str(self.episode["episode_id"]).partition("/")[2]

    def row(self, uri: str, now: datetime) -> Row:
        """Return the columns that the two tables of imports share."""
        ids = {name: self.episode[name] for name in ("recording_id", "revision")}
        own = {"dataset_id": self.dataset.id, "key": self.key}
        return ids | own | {"source_uri": uri, "imported_at": now}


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
    by_label = read_any_references(uri) if is_file(uri) else {"segments": read_subtasks(lake, uri)}
    given = {id_ for references in by_label.values() for id_ in references}
    change, now = Change.new(f"import {uri}"), datetime.now(UTC)
    with lease(lake, CHANGE_LEASE):
        found = _targets(lake, given, dataset)
        targets = {name: each for name, each in found.items() if each.episode["status"] == "ok"}
        _require_any(uri, targets, given)
        lines = defaultdict[str, list[Row]](list)
        for label, references in by_label.items():
            for name in (name for name in references if name in targets):
                own, duration_s = targets[name].dataset, targets[name].episode["duration_s"]
                by_step = rows_by_step(label, name, references[name], duration_s, own, settings)
                shared = targets[name].row(uri, now) | {"change_id": change.id}
                lines[name] += [
                    shared | {"label": s, "rows": json.dumps(r)} for s, r in by_step.items()
                ]
        outdated = [] if remove else _outdated(lake, IMPORTED_LABELS, targets, lines)
        rows = [row for name in lines if name not in outdated for row in lines[name]]
        changed = _store_labels(lake, rows, change, remove=remove)
    counts = Counter[str]()
    for row in changed if remove else rows:
        values = json.loads(row["rows"])
        counts.update(
            {label_of(row["label"]): len(values), "captions": sum("caption" in v for v in values)}
        )
    postprocess_and_curate(
        lake, {t.dataset.id: t.dataset for t in targets.values()}.values(), settings, progress
    )
    notes = _outdated_notes(uri, targets, outdated)
    if counts["segments"] > counts["captions"] and not remove:
        notes.append(
            "Some actions have no caption. `flora label` captions an episode that has none."
        )
    unknown = sorted(given - set(targets))
    return ImportResult(len(targets) - len(outdated), dict(+counts), unknown, notes, outdated)


def _store_labels(lake: Lake, rows: list[Row], change: Change, *, remove: bool) -> list[Row]:
    """Import or remove these rows of `imported_labels` in one commit. Return those that matter."""
    changed, added, pointers = [], [], []
    for dataset_id in sorted({row["dataset_id"] for row in rows}):
        own = [row for row in rows if row["dataset_id"] == dataset_id]
        current = current_imports(lake, dataset_id, {r["recording_id"]: r["revision"] for r in own})
        new = []
        for row in own:
            old = current.get(row["recording_id"], {}).get(row["label"], {})
            is_same = {name: old.get(name) == value for name, value in row.items()}
            if remove and (is_same["rows"] or is_same["source_uri"]):  # Else another replaced it.
                changed.append(row)
                new.append(row | {"rows": None})
            elif not remove and not all(
                map(is_same.get, ("rows", "source_uri", "key", "recording_id"))
            ):
                new.append(row)
        has_video = pl.col("revision").is_in({row["revision"] for row in new})
        read = lake.collect(lake.scan(EPISODES).filter(has_video).select("recording_id"))
        holding = lake.read(
            ARRIVALS,
            pl.col("recording_id").is_in(set(read["recording_id"])),
            ref=lake.ref,
            dataset_id=dataset_id,
        )
        for batch_id in sorted(set(holding["batch_id"])):
            pointers += stage_imports(Batch.load(lake, batch_id), new)
        added += new
    if added:
        lake.append(IMPORTED_LABELS, added)
        commit(lake, pointers, change)
    return changed


def import_metadata(lake: Lake, uri: str, dataset: str | None) -> ImportResult:
    """Add a file's columns to its episodes' metadata. An empty cell changes nothing."""
    lines = _by_id(uri, read_rows(uri, _ID_COLUMNS, parquet=True), load_datasets(lake))
    now, notes = datetime.now(UTC), list[str]()

    def merged(table: pl.LazyFrame) -> list[Row]:
        stored, rows = table.sort("imported_at").collect().to_dicts(), []
        earlier = {(r["dataset_id"], r["revision"]): r for r in stored if r["revision"]}
        own = {row["recording_id"]: row for row in stored}
        for name, time in zip(believed, times, strict=True):
            row = targets[name].row(uri, now)
            old = own.get(row["recording_id"]) or earlier.get(
                (row["dataset_id"], row["revision"]), {}
            )
            values = json.loads(old.get("metadata", "{}")) | lines[name]
            row |= {"metadata": json.dumps(values, default=str)}
            row |= {"recorded_at": time or old.get("recorded_at")}
            if any(old.get(key) != row[key] for key in row.keys() - {"source_uri", "imported_at"}):
                rows.append(row)
        return rows

    with lease(lake, CHANGE_LEASE):
        _require_any(uri, targets := _targets(lake, lines, dataset), lines)
        said = {name: [{"metadata": json.dumps(lines[name], default=str)}] for name in targets}
        outdated = _outdated(lake, IMPORTED_METADATA, targets, said)
        believed = [name for name in targets if name not in outdated]
        times = read_times((lines[name].get("recorded_at") for name in believed), notes.append)
        lake.append_if_unchanged(IMPORTED_METADATA, merged)
    counts = Counter(key for name in believed for key in lines[name])
    unknown = [name for name in lines if name not in targets]
    notes += _outdated_notes(uri, targets, outdated)
    return ImportResult(len(believed), dict(counts), unknown, notes, outdated)


def _outdated(
    lake: Lake, table: Table, targets: Mapping[str, _Target], lines: Mapping[str, list[Row]]
) -> list[str]:
    """Return the file's ids that meant other videos when it was imported before."""
    by_dataset: dict[str, dict[str, tuple[str, Values]]] = defaultdict(dict)
    for name, each in targets.items():
        if not each.names_video:
            said = each.episode["revision"] or "", values_of(lines.get(name, ()))
            by_dataset[each.dataset.id][each.key] = said
    keys = {id_: outdated_keys(lake, table, id_, own) for id_, own in by_dataset.items()}
    return [name for name, each in targets.items() if each.key in keys.get(each.dataset.id, ())]


def _outdated_notes(uri: str, targets: Mapping[str, _Target], outdated: list[str]) -> list[str]:
    if not outdated:
        return []
    first = targets[outdated[0]].episode
    return [
        f"Left out {count(len(outdated), 'episode')}: {', '.join(outdated[:10])}. These ids have "
        f"passed to other videos, and {uri} says what was imported for the earlier ones. Give it "
        "today's ids. If a row is right as it is, name its video, as in "
        f"{first['episode_id']}@{(first['revision'] or '')[:SHOWN_DIGITS]}."
    ]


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


def _targets(lake: Lake, names: Iterable[str], dataset: str | None) -> dict[str, _Target]:
    """Find the episode of each name that is an id or a key, with or without `@<revision>`."""
    datasets = load_datasets(lake)
    if dataset and dataset not in datasets:
        raise UsageError(f"There is no dataset {dataset}, only {', '.join(datasets)}.")
    episodes = connect(lake).sql(_EPISODES, params=[dataset]).pl().to_dicts()
    by_id, by_key, found = {}, defaultdict(list), dict[str, _Target]()
    for row in episodes:
        by_id[row["episode_id"]] = [row]
        by_key[row["episode_id"].partition("/")[2]].append(row)
    for name in names:
        is_plain = name in by_id or name in by_key
        id_, _, digits = (name, "", "") if is_plain else name.rpartition("@")
        rows = by_id.get(id_) or by_key.get(id_, [])
        if len(rows := [row for row in rows if (row["revision"] or "").startswith(digits)]) > 1:
            first, second = rows[0]["episode_id"], rows[1]["episode_id"]
            raise UsageError(f"{name} may be {first} or {second}: pass --dataset.")
        if rows:
            found[name] = _Target(datasets[rows[0]["dataset"]], rows[0], bool(digits))
    uses = Counter(each.episode["episode_id"] for each in found.values())
    if twice := [id_ for id_, times in uses.items() if times > 1]:
        raise UsageError(f"{twice[0]} is named both by its id and by its key.")
    for own in datasets.values():
        read = (t.episode for t in found.values() if t.dataset is own and t.episode["revision"])
        revisions = {row["episode_id"]: row["revision"] for row in read}
        source = look_at_source(lake, own) if revisions else None  # Importing needs no source.
        if source and (ids := [i for i in source.without_video(revisions) if i in source.episodes]):
            raise UsageError(
                f"The video of {ids[0]} has changed since the lake read it, so the ids may mean "
                "other episodes now. Run `flora scan` on its source first."
            )
    return found


def _require_any(uri: str, known: Iterable[str], given: Iterable[str]) -> None:
    if not list(known):
        raise UsageError(
            f"The lake has none of the episodes of {uri}, such as {', '.join(sorted(given)[:10])}. "
            "An id is <dataset>/<key>, and `flora scan SOURCE` adds a source's episodes."
        )
