"""Recording a source's changes in the lake, and sealing what is new into batches."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import count

import polars as pl

from flora_assets.catalog.arrivals import new_recording_id
from flora_assets.catalog.changes import Change, SourceChanges, listed_columns
from flora_assets.catalog.completions import completions
from flora_assets.catalog.forgotten import forgotten, forgotten_rows
from flora_assets.config.schema import Batches
from flora_assets.core.identity import digest
from flora_assets.lake.store import MAIN, Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, FILES, FORGOTTEN

_USUAL_EPISODES, _USUAL_HOURS = 500, 10
_BATCHES_IN_BACKLOG, _MAX_GROWTH = 100, 10
"""Batches grow once the backlog would fill this many, since each costs commits and a partition."""


def ingest(source: SourceChanges, limits: Batches, max_wait_s: float = 0) -> list[Row]:
    """Record the changes in one commit. Even with other writers, an episode joins one batch."""
    lake = source.lake
    lake.require_not_forgetting()
    source.leave_out_forgotten()  # Again, since listing may have taken long.
    if keys := {episode.key for episode in source.left_out}:  # One may have a new key.
        keys -= forgotten(lake, "key", keys, source.dataset_id)
        lake.append(FORGOTTEN, forgotten_rows("key", keys, source.dataset_id))
    found = [
        dict(zip(("uri", "stamp", "reader", "contents", "error"), (*key, *value), strict=True))
        for key, value in source.listing.inspections.items()
        if key not in source.inspected
    ]
    lake.append(FILES, source.names.stored(FILES.frame(found), source.dataset_id))
    changes = source.by_episode()  # Hash up front, to keep the transaction below short.

    def arrivals(table: pl.LazyFrame) -> list[Row]:
        now = source.by_episode() if source.catch_up(table) else changes
        new = [id_ for id_, change in now.items() if change == "new"]
        batches = list(_pack(source, new, limits, max_wait_s))
        ids = _new_batch_ids(lake, table, source.dataset_id)
        batch_of = {id_: new for batch, new in zip(batches, ids, strict=False) for id_ in batch}
        rows = ARRIVALS.frame(_arrivals(source, now, batch_of))
        return source.names.stored(rows, source.dataset_id).to_dicts()

    written = lake.append_if_unchanged(ARRIVALS, arrivals)
    source.add_arrivals(written)
    source.save_list_positions()
    return written


def _arrivals(
    source: SourceChanges, changes: Mapping[str, Change], batch_of: Mapping[str, str]
) -> list[Row]:
    """Return one row for each recording that has left, changed, moved or arrived."""
    ref, now = source.lake.ref, datetime.now(UTC)
    earlier = [source.known[id_] for id_ in changes if id_ in source.known]
    rows = {row["recording_id"]: row | {"removed": True} for row in earlier}
    for id_, change in changes.items():
        if change == "removed" or (change == "new" and id_ not in batch_of):
            continue
        episode = source.episodes[id_]
        if change == "new":
            recording_id = new_recording_id(batch_of[id_], episode.key)
            row: Row = {"recording_id": recording_id, "batch_id": batch_of[id_]}
        else:
            row = source.moved[id_] if change == "moved" else source.known[id_]
        columns = listed_columns(episode) | {"tracks": [t.to_row() for t in episode.tracks]}
        # One that comes back is scanned again, so that the batch's clips are rebuilt with it.
        if columns["signals"] != row.get("signals") or row.get("removed"):
            columns["signals_changed_at"] = now
        rows[row["recording_id"]] = row | columns | {"episode_id": id_, "removed": False}
    own = [
        row | {"ref": ref, "sequence": row["sequence"] + 1 if row.get("ref") == ref else 1}
        for row in rows.values()
    ]
    in_trials = _in_trials(source.others, rows) if ref == MAIN else []
    return [row | {"written_at": datetime.now(UTC)} for row in own + in_trials]


def _in_trials(others: list[Row], changed: Mapping[str, Row]) -> list[Row]:
    """Move the recordings that trials share with the lake, so that an id means one video in all."""
    tried = [row for row in others if row["ref"] != MAIN and not row["removed"]]
    shared = [(row, now) for row in tried if (now := changed.get(row["recording_id"]))]
    taken = {(row["ref"], now["episode_id"]) for row, now in shared if not now["removed"]}
    displaced = [
        (row, row | {"removed": True})
        for row in tried
        if row["recording_id"] not in changed and (row["ref"], row["episode_id"]) in taken
    ]
    return [now | {"ref": r["ref"], "sequence": r["sequence"] + 1} for r, now in shared + displaced]


def _pack(
    source: SourceChanges, episode_ids: list[str], limits: Batches, max_wait_s: float
) -> Iterator[list[str]]:
    growth = _growth(source, episode_ids)
    max_episodes = limits.max_episodes or _USUAL_EPISODES * growth
    max_hours = limits.max_hours or _USUAL_HOURS * growth
    batch: list[str] = []
    hours = 0.0
    for episode_id in episode_ids:
        length = source.episodes[episode_id].declared_s / 3600
        if batch and (len(batch) >= max_episodes or hours + length > max_hours):
            yield batch
            batch, hours = [], 0
        batch.append(episode_id)
        hours += length
    is_full = len(batch) >= max_episodes or hours >= max_hours
    if is_full or any(source.seconds_unchanged(e) >= source.settle_s + max_wait_s for e in batch):
        yield batch


def _growth(source: SourceChanges, episode_ids: list[str]) -> int:
    """Return how many times their usual size batches should be, given the lake's backlog.

    That is these episodes, and the last day's that have no clips yet.
    """
    hours = sum(source.episodes[id_].declared_s for id_ in episode_ids) / 3600
    if (batches := max(len(episode_ids) / _USUAL_EPISODES, hours / _USUAL_HOURS)) < 1:
        return 1
    lake, is_recent = source.lake, pl.col("written_at") > datetime.now(UTC) - timedelta(days=1)
    finished = completions(lake).filter(is_recent, step="clips")
    sealed = lake.scan(ARRIVALS).filter(is_recent, ref=lake.ref, sequence=1)
    waiting = lake.collect(sealed.join(finished, "batch_id", "anti").select(pl.len())).item()
    backlog = batches * (1 + waiting / len(episode_ids))
    return max(1, min(_MAX_GROWTH, int(backlog / _BATCHES_IN_BACKLOG)))


def _new_batch_ids(lake: Lake, arrivals: pl.LazyFrame, dataset_id: str) -> Iterator[str]:
    """Go on from the dataset's last batch. No id is used twice, even if it was forgotten."""
    is_alike = pl.col("batch_id").str.contains(rf"^{pl.escape_regex(dataset_id)}-\d+$")
    batches = arrivals.select("dataset_id", "batch_id").unique("batch_id")
    taken = batches.filter((pl.col("dataset_id") == dataset_id) | is_alike).collect()["batch_id"]
    barred = set(lake.read(FORGOTTEN, kind="batch")["hash"])
    first = max((int(id_.rpartition("-")[2]) for id_ in taken), default=0) + 1
    ids = (f"{dataset_id}-{number:05d}" for number in count(first))
    yield from (id_ for id_ in ids if digest(id_) not in barred)
