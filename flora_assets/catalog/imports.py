"""Writing imported labels into the labels' own tables, where they come before a model's."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.core.identity import digest
from flora_assets.labels.dense import with_progress
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.import_tables import IMPORT, IMPORT_SUFFIX, IMPORTED_LABELS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS, NOT_IMPORTED, RETIRED
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording


def current_imports(lake: Lake, episode_ids: Iterable[str]) -> pl.DataFrame:
    """Return these episodes' rows of `imported_labels` that nothing has replaced or removed."""
    imports = lake.read(IMPORTED_LABELS, pl.col("episode_id").is_in(list(episode_ids)))
    last = imports.sort("imported_at").unique(["episode_id", "revision", "label"], keep="last")
    return last.drop_nulls("rows")


def imported_rows(
    lake: Lake, recordings: Iterable[Recording]
) -> dict[tuple[str, str], dict[str, list[Row]]]:
    """Return the imported rows of these recordings: by episode id and revision, then by step."""
    by_key = {(each.episode_id, each.revision): each for each in recordings}
    current = current_imports(lake, (id_ for id_, _ in by_key))
    found: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for each in current.sort("episode_id", "label").to_dicts():
        if recording := by_key.get(key := (each["episode_id"], each["revision"])):
            shared = {"episode_id": key[0], "revision": key[1], "status": "ok", "origin": IMPORT}
            for step, row in _label_rows(each["label"], json.loads(each["rows"]), recording):
                found[key][step].append(shared | row)
    return found


def apply_imports(batch: Batch) -> None:
    """Bring the batch's imported rows up to date with the table `imported_labels`."""
    lake, rows = batch.lake, defaultdict[str, list[Row]](list)
    if lake.collect(lake.scan(IMPORTED_LABELS).select("label").head(1)).is_empty():
        return
    done = latest(lake.scan(COMPLETIONS).filter(batch_id=batch.batch_id), "step")
    versions = dict(lake.collect(done.select("step", "label_version")).rows())
    for by_step in imported_rows(lake, batch.recordings).values():
        for step, own in by_step.items():
            if versions.get(step) != RETIRED or step in batch.dataset.steps:
                rows[label_of(step)] += own
    for name, label in LABELS.items():
        own = rows[name]
        step, version = name + IMPORT_SUFFIX, digest(IMPORT, own, length=16)
        if (own or step in versions) and versions.get(step) != version:
            imported = sorted({row["episode_id"] for row in own})
            batch.write(label.table, step, version, own, imported_episodes=imported)


def _label_rows(step: str, rows: list[Row], recording: Recording) -> Iterator[tuple[str, Row]]:
    duration_s = recording.clock.duration / SECOND
    match label_of(step):
        case "segments":
            yield from _actions(rows, recording.revision)
        case "dense":
            yield from (
                ("dense", run) for run in with_progress(_tiled(rows, duration_s), duration_s)
            )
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
