"""Importing labels and metadata for episodes that are in the lake."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from flora_assets.api.import_rows import rows_by_step
from flora_assets.api.postprocess import postprocess_and_curate
from flora_assets.catalog.batch import Batch, find_recordings
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.imports import apply_imports, current_imports
from flora_assets.catalog.views import connect
from flora_assets.config.rows import Line, read_rows
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.core.storage import describe_files
from flora_assets.errors import SourceError, UsageError
from flora_assets.evaluation.reference_loader import is_file
from flora_assets.evaluation.references import (
    EPISODE_COLUMNS,
    in_dataset,
    read_any_references,
)
from flora_assets.evaluation.subtasks import read_subtasks
from flora_assets.lake.import_tables import IMPORTED_LABELS, IMPORTED_METADATA
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.sources.dates import read_times
from flora_assets.sources.frames import has_same_video
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording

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

    @property
    def ok(self) -> bool:
        """Whether every id was known. If not, the command exits with 3."""
        return not self.unknown


def has_source(location: str, uri: str) -> bool:
    """Return whether the lake has a dataset that is read from this place."""
    return any(each.source.path == uri for each in load_datasets(Lake(location)).values())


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
    ids = _episode_ids(lake, given, dataset)
    found = {each.episode_id: (batch, each) for batch, each in find_recordings(lake, ids.values())}
    known = {name: found[id_] for name, id_ in ids.items() if id_ in found}
    _require_any(uri, known, given)
    _require_same_videos([recording for _, recording in known.values()])
    stored, counts, now = [], Counter[str](), datetime.now(UTC)
    datasets, earlier = load_datasets(lake), current_imports(lake, ids.values())
    columns = "episode_id", "label", "source_uri", "rows"
    sources = {row[:2]: row[2:] for row in earlier.select(columns).rows()}
    for label, references in by_label.items():
        for name in (name for name in references if name in known):
            recording = known[name][1]
            shared = {"episode_id": recording.episode_id, "revision": recording.revision}
            duration_s = recording.clock.duration / SECOND
            own = datasets[recording.episode_id.split("/")[0]]
            by_step = rows_by_step(label, name, references[name], duration_s, own, settings)
            for step, rows in by_step.items():
                text = json.dumps(rows)
                if remove and {uri, text}.isdisjoint(sources.get((shared["episode_id"], step), ())):
                    continue  # Another import has replaced it.
                stored.append(shared | {"label": step, "rows": None if remove else text})
                counts[label] += len(rows)
                counts["captions"] += sum("caption" in row for row in rows)
    lake.append(IMPORTED_LABELS, [row | {"source_uri": uri, "imported_at": now} for row in stored])
    batches = [Batch.load(lake, batch_id) for batch_id in sorted({b for b, _ in known.values()})]
    for batch in batches:
        apply_imports(batch)
    changed = [datasets[name] for name in sorted({batch.dataset.name for batch in batches})]
    postprocess_and_curate(lake, changed, settings, progress)
    is_uncaptioned = counts["segments"] > counts["captions"] and not remove
    notes = ["Some actions have no caption. `flora label` captions an episode that has none."]
    return ImportResult(
        len(known), dict(+counts), sorted(given - set(known)), notes if is_uncaptioned else []
    )


def import_metadata(lake: Lake, uri: str, dataset: str | None) -> ImportResult:
    """Add a file's columns to its episodes' metadata. An empty cell changes nothing."""
    lines = _by_id(uri, read_rows(uri, _ID_COLUMNS, parquet=True), load_datasets(lake))
    ids, notes = _episode_ids(lake, lines, dataset), list[str]()
    _require_any(uri, ids, lines)
    times = read_times((lines[name].get("recorded_at") for name in ids), notes.append)
    recordings = [recording for _, recording in find_recordings(lake, ids.values())]
    _require_same_videos(recordings)
    revisions = {recording.episode_id: recording.revision for recording in recordings}
    now = datetime.now(UTC)

    def merged(table: pl.LazyFrame) -> list[Row]:
        last = table.sort("imported_at").unique("episode_id", keep="last").collect()
        earlier, rows = last.rows_by_key("episode_id", named=True, unique=True), []
        for (name, id_), time in zip(ids.items(), times, strict=True):
            old = earlier.get(id_, {"metadata": "{}", "recorded_at": None})
            values = json.dumps(json.loads(old["metadata"]) | lines[name], default=str)
            new = {"metadata": values, "recorded_at": time or old["recorded_at"]}
            if any(old[key] != new[key] for key in new):
                video = {"episode_id": id_, "revision": revisions.get(id_)}
                rows.append(new | video | {"source_uri": uri, "imported_at": now})
        return rows

    lake.append_if_unchanged(IMPORTED_METADATA, merged)
    counts = Counter(key for name in ids for key in lines[name])
    return ImportResult(len(ids), dict(counts), [name for name in lines if name not in ids], notes)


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


def _episode_ids(lake: Lake, names: Iterable[str], dataset: str | None) -> dict[str, str]:
    """Return the id of each name that is an episode's id, or its key."""
    if dataset and dataset not in (datasets := load_datasets(lake)):
        raise UsageError(f"There is no dataset {dataset}, only {', '.join(datasets)}.")
    query = "SELECT episode_id FROM episodes WHERE coalesce(dataset = ?, true) ORDER BY 1"
    ids = {id_: None for (id_,) in connect(lake).execute(query, [dataset]).fetchall()}
    by_key, found = defaultdict(list), dict[str, str]()
    for id_ in ids:
        by_key[id_.partition("/")[2]].append(id_)
    for name in names:
        if len(matches := [name] if name in ids else by_key.get(name, [])) > 1:
            raise UsageError(f"{name} may be {matches[0]} or {matches[1]}: pass --dataset.")
        found |= dict.fromkeys([name], matches[0]) if matches else {}
    if twice := [id_ for id_, uses in Counter(found.values()).items() if uses > 1]:
        raise UsageError(f"{twice[0]} is named both by its id and by its key.")
    return found


def _require_same_videos(recordings: list[Recording]) -> None:
    """An import is tied to the video that the lake has for an id, so that must be up to date."""
    try:
        files = describe_files({recording.tracks[0].uri for recording in recordings})
    except SourceError:  # Importing needs no access to the source.
        return
    for recording in recordings:
        main = recording.tracks[0]
        file = files.get(main.uri)
        is_rewritten = file and not main.fingerprint.startswith(file.fingerprint)
        if is_rewritten and not has_same_video(recording):
            raise UsageError(
                f"The video of {recording.episode_id} has changed since the lake read it, so the "
                "ids may mean other episodes now. Run `flora scan` on its source first."
            )


def _require_any(uri: str, known: Iterable[str], given: Iterable[str]) -> None:
    if not list(known):
        raise UsageError(
            f"The lake has none of the episodes of {uri}, such as {', '.join(sorted(given)[:10])}. "
            "An id is <dataset>/<key>, and `flora scan SOURCE` adds a source's episodes."
        )
