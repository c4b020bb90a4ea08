"""Imported labels as rows of the labels' own tables, where they come before a model's."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

import polars as pl

from flora_assets.catalog.arrivals import batches_with_videos, present
from flora_assets.catalog.batch import Batch, StepResult
from flora_assets.catalog.completions import Change, commit, committed
from flora_assets.core.identity import digest
from flora_assets.labels.dense import with_progress
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.import_tables import IMPORT, IMPORT_SUFFIX, IMPORTED_LABELS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, NOT_IMPORTED, RETIRED


def current_imports(
    lake: Lake,
    dataset_id: str,
    revisions: Mapping[str, str],
    added: Sequence[Row] = (),
    tasks: Mapping[str, str | None] | None = None,
) -> dict[str, dict[str, Row]]:
    """Return the rows of `imported_labels` that count, by recording and then by step.

    `revisions` is by recording, as are the `tasks` of any that the lake does not have yet. `added`
    are imports that are not stored yet.

    A recording without an import of its own takes one of the same video in its dataset, unless
    that is about a copy which is still there with another task.
    """
    has_video = pl.col("revision").is_in(set(revisions.values()))
    stored = committed(lake, lake.read(IMPORTED_LABELS, has_video, dataset_id=dataset_id))
    by_revision = defaultdict(list)
    for row in (*stored.sort("imported_at").to_dicts(), *added):
        by_revision[row["revision"]].append(row)
    if not by_revision or lake.trial_name:
        return {}
    ids = {*revisions, *(row["recording_id"] for rows in by_revision.values() for row in rows)}
    is_involved, columns = pl.col("recording_id").is_in(ids), ("recording_id", "task")
    arrivals = lake.collect(lake.scan(ARRIVALS).filter(is_involved).select(columns))
    tasks = {**(tasks or {}), **dict(arrivals.rows())}
    here = set(lake.collect(present(lake, is_involved))[columns[0]])
    found = {}
    for id_, revision in revisions.items():
        own = [row for row in by_revision[revision] if row["recording_id"] == id_]
        shared = [
            row
            for row in by_revision[revision]
            if (other := row["recording_id"]) not in here or tasks.get(other) == tasks.get(id_)
        ]
        last = {row["label"]: row for row in (*shared, *own)}
        found[id_] = {step: last[step] for step in sorted(last) if last[step]["rows"]}
    return found


def imported_rows(imports: Iterable[Row], duration_s: float) -> dict[str, list[Row]]:
    """Return the labels' rows, by step, for one recording's rows of `imported_labels`."""
    found = defaultdict(list)
    for each in imports:
        shared = {"revision": each["revision"], "status": "ok", "origin": IMPORT}
        for step, row in _label_rows(each, duration_s):
            found[step].append(shared | row)
    return found


def stage_imports(batch: Batch, added: Sequence[Row] = ()) -> list[Row]:
    """Write those of the batch's imported labels that have changed, and return completions."""
    read = {id_: row["revision"] for id_, row in batch.episodes.items() if row["revision"]}
    last, rows = {row["step"]: row for row in batch.history}, defaultdict[str, list[Row]](list)
    for id_, imports in sorted(current_imports(batch.lake, batch.dataset.id, read, added).items()):
        for step, own in imported_rows(imports.values(), batch.episodes[id_]["duration_s"]).items():
            if last.get(step, {}).get("label_version") != RETIRED or step in batch.dataset.steps:
                rows[label_of(step)] += [row | {"recording_id": id_} for row in own]
    staged = []
    for name, label in LABELS.items():
        own, step, table = rows[name], name + IMPORT_SUFFIX, label.table
        if step in last and batch.has_rows(table, last[step], batch.frame(table, own), read):
            continue
        if own or step in last:
            ids = frozenset(row["recording_id"] for row in own)
            result = StepResult(table, step, digest(IMPORT, own, length=16), own, batch.sealed)
            staged.append(batch.stage(replace(result, imported=ids)))
    return list(filter(None, staged))


def store_imports(lake: Lake, rows: list[Row], *, remove: bool) -> list[Row]:
    """Import these rows of `imported_labels` in one commit, or take them out again.

    Return the rows that counted: a label is not removed if another import has replaced it.
    """
    change, counted, added, pointers = Change.new("import"), list[Row](), list[Row](), list[Row]()
    for dataset_id in sorted({row["dataset_id"] for row in rows}):
        own, new = [row for row in rows if row["dataset_id"] == dataset_id], list[Row]()
        current = current_imports(lake, dataset_id, {r["recording_id"]: r["revision"] for r in own})
        for row in own:
            old = current.get(row["recording_id"], {}).get(row["label"], {})
            same = {name for name in row if old.get(name) == row[name]}
            if remove and same.isdisjoint(("rows", "source_uri")):
                continue
            counted.append(row)
            if remove or not same >= row.keys() - {"imported_at"}:
                new.append(row | {"rows": None if remove else row["rows"], "change_id": change.id})
        for batch_id in batches_with_videos(lake, {row["revision"] for row in new}, dataset_id):
            pointers += stage_imports(Batch.load(lake, batch_id), new)
        added += new
    if added:
        lake.append(IMPORTED_LABELS, added)
        commit(lake, pointers, change)
    return counted


def _label_rows(imported: Row, duration_s: float) -> Iterator[tuple[str, Row]]:
    step, rows = imported["label"], json.loads(imported["rows"])
    match label_of(step):
        case "segments":
            yield from _actions(rows, imported["revision"])
        case "dense":
            runs = with_progress(_tiled(rows, duration_s), duration_s)
            yield from (("dense", run) for run in runs)
        case "outcome":
            reward = {"reward": (rows[0]["score"] - 1) / 4, "reward_source": "score"}
            yield "outcome", rows[0] | reward
        case "rubric":
            yield step, rows[0] | {"total": round(sum(rows[0]["step_scores"]), 9)}
        case "answers":
            yield step, rows[0]


def _actions(rows: list[Row], revision: str) -> Iterator[tuple[str, Row]]:
    repeats: dict[object, count[int]] = defaultdict(count)
    for row in rows:
        span = row["start_s"], row["end_s"]
        id_ = {"segment_id": digest(revision, IMPORT, span, next(repeats[span]), length=20)}
        flags = dict.fromkeys(("open_start", "open_end", "unresolved_seam"), False)
        yield "segments", id_ | flags | {"start_s": span[0], "end_s": span[1]}
        if row.get("caption"):
            yield "captions", id_ | {"caption": row["caption"]}


def _tiled(runs: list[Row], duration_s: float) -> list[Row]:
    """Time that the import leaves out stays unknown."""
    tiled, reached = [], 0.0
    for run in [*runs, {"start_s": duration_s}]:
        if run["start_s"] > reached:
            gap = {"start_s": reached, "end_s": run["start_s"], "quality": None}
            tiled.append(gap | {"status": NOT_IMPORTED})
        if "end_s" in run:
            tiled.append(run)
            reached = run["end_s"]
    return tiled
