"""Migrating a lake of format 1 or 2 to format 3, in place.

The tables' versions are first written down. Each table is then overwritten with what that version
converts to, so after a kill the same work is simply done again.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import polars as pl
from deltalake import write_deltalake

from flora_assets.catalog.arrivals import present
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.changes import SourceChanges, look_at_source
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.forgotten import file_identity, forgotten, forgotten_rows
from flora_assets.catalog.imports import stage_imports
from flora_assets.catalog.migrations.old_lake import TRIAL_FOLDER, OldLake
from flora_assets.catalog.migrations.reviews import list_reviewed_actions
from flora_assets.catalog.migrations.rows import convert, fault_version
from flora_assets.catalog.reviewers import scrub_tokens
from flora_assets.catalog.tables import NOT_READ_BY_MANIFESTS, stored_tables
from flora_assets.errors import FloraError
from flora_assets.lake.history import rows_of_versions
from flora_assets.lake.import_tables import IMPORTED_LABELS
from flora_assets.lake.leases import lease, lease_names
from flora_assets.lake.quality_tables import CHECK_FAULTS, CHECK_RESULTS
from flora_assets.lake.spool import SPOOL_FOLDER
from flora_assets.lake.store import FORMAT_PROPERTY, FORMAT_VERSION, MAIN, Lake, as_arrow, format_of
from flora_assets.lake.table import Table
from flora_assets.lake.tables import (
    ARRIVALS,
    DATASETS,
    EPISODES,
    FORGOTTEN,
    KEPT_VERSIONS,
    MODEL_CALLS,
    PINS,
)

_LEASE, _PLAN_FILE, _CONVERTED = "migration", "unfinished_migration.json", b"{}"
_FILE_BYTES = 2**23


def migrate(lake: Lake) -> None:
    """Bring a lake to the current format, or finish doing so."""
    try:
        lake.require_writable()
        with lease(lake, _LEASE), lake.storage_errors():
            if format_of(lake.writable(DATASETS)) != FORMAT_VERSION:
                _migrate(lake)
    except FloraError as error:
        if "read-only" not in str(error):
            raise
        raise FloraError(
            f"The lake at {lake.uri} was written by an earlier release, and has to be migrated "
            "before it can be read. But it is read-only. Run `flora status` on it once as a user "
            "who may write to it, or use a copy."
        ) from error


def _migrate(lake: Lake) -> None:
    if lake.read_file("unfinished_edit.json"):
        raise FloraError(
            f"An earlier release was interrupted while forgetting or renaming in {lake.uri}. "
            "Run that release's `flora lake tidy` on it, and then try again."
        )
    if (plan := lake.read_file(_PLAN_FILE)) is None:
        lake.write_file(_PLAN_FILE, plan := json.dumps(_shut_out_earlier_releases(lake)).encode())
    if plan != _CONVERTED:
        _convert_tables(old := OldLake(lake, json.loads(plan)))
        _finish_imports(lake)
        list_reviewed_actions(old)
        _bar_forgotten_copies(lake)
        lake.write_file(_PLAN_FILE, _CONVERTED)
    scrub_tokens(lake, {})
    for folder in (TRIAL_FOLDER, "trials", SPOOL_FOLDER):
        lake.delete_files(lake.files(folder))
    lake.delete_files([f"{lake.uri}/last_summary.json"])
    _mark_as_current(lake, DATASETS.name)  # This is what ends the migration.
    lake.delete_files([f"{lake.uri}/{_PLAN_FILE}"])


def _shut_out_earlier_releases(lake: Lake) -> dict[str, int]:
    """Wait for their running steps, make them refuse the lake, and return its tables' versions."""
    for name in (name for name in lease_names(lake) if name != _LEASE):
        with lease(lake, name):
            pass
    folders = [table.name for table in stored_tables(lake)] + lake.folders("kept_rows")
    for folder in (folder for folder in folders if folder != DATASETS.name):
        _mark_as_current(lake, folder)
    folders += [each for trial in lake.folders(TRIAL_FOLDER) for each in lake.folders(trial)]
    return {folder: delta.version() for folder in folders if (delta := lake.open_delta(folder))}


def _mark_as_current(lake: Lake, folder: str) -> None:
    if (delta := lake.open_delta(folder)) and format_of(delta) != FORMAT_VERSION:
        delta.alter.set_table_properties({FORMAT_PROPERTY: str(FORMAT_VERSION)}, False)


def _convert_tables(old: OldLake) -> None:
    """Convert each table's current rows, and move those that manifests read to `kept_rows`."""
    lake, pinned = old.lake, defaultdict[str, set[int]](set)
    unread = {"trials", *(table.name for table in NOT_READ_BY_MANIFESTS)}
    for pin in (pins := [pin for pin in old.rows(PINS.name) if pin["table_name"] not in unread]):
        pinned[pin["table_name"]].add(pin["version"])
    for table in sorted(stored_tables(lake), key=lambda table: table is DATASETS):
        source = CHECK_RESULTS.name if table is CHECK_FAULTS else table.name
        if table not in (PINS, KEPT_VERSIONS):
            _overwrite(lake, table, _current_rows(old, table, source))
        if pinned[source] or f"kept_rows/{source}" in old.versions:
            rows = _pinned_rows(old, table, source, pinned[source])
            _overwrite(lake, table.kept_versions(), rows)
    pinned[CHECK_FAULTS.name] = set(map(fault_version, pinned[CHECK_RESULTS.name]))
    kept = [{"table_name": name, "version": v} for name, each in pinned.items() for v in each]
    lake.replace(KEPT_VERSIONS, KEPT_VERSIONS.frame(kept))
    lake.replace(PINS, PINS.frame(pins))


def _current_rows(old: OldLake, table: Table, source: str) -> Iterator[pl.DataFrame]:
    for ref in old.refs:
        for rows in old.frames(source, ref):
            yield convert(old, table, rows, ref)
    if table is MODEL_CALLS:
        yield from map(partial(convert, old, table, ref=MAIN), old.uncommitted_calls())


def _pinned_rows(
    old: OldLake, table: Table, source: str, versions: set[int]
) -> Iterator[pl.DataFrame]:
    moved = {r["version"] for r in old.rows(KEPT_VERSIONS.name) if r["table_name"] == source}
    in_history = rows_of_versions(old.lake, source, sorted(versions - moved))
    for frames in (old.frames(f"kept_rows/{source}"), in_history):
        yield from (convert(old, table, rows, MAIN) for rows in frames)


def _overwrite(lake: Lake, table: Table, frames: Iterator[pl.DataFrame]) -> None:
    write_deltalake(
        lake.writable(table),
        as_arrow(table, lambda: frames),
        mode="overwrite",
        schema_mode="overwrite",
        partition_by=[table.partition] if table.partition else [],
        target_file_size=_FILE_BYTES,
    )


def _finish_imports(lake: Lake) -> None:
    """An import that was killed may have reached only some of its batches."""
    imported = lake.scan(IMPORTED_LABELS).select("recording_id")
    arrivals = lake.scan(ARRIVALS).filter(ref=MAIN).join(imported, "recording_id", "semi")
    for batch_id in sorted(set(lake.collect(arrivals.select("batch_id"))["batch_id"])):
        batch = Batch.load(lake, batch_id)
        batch.complete(stage_imports(batch))


def _bar_forgotten_copies(lake: Lake) -> None:
    """Bar the forgotten episodes that format 2 kept out by their keys alone.

    It stored no hash of a video that could not be read, or of which a copy stayed.
    """
    with_bars = set(lake.read(FORGOTTEN)["dataset_id"])
    for dataset in (each for each in load_datasets(lake).values() if each.id in with_bars):
        if (source := look_at_source(lake, dataset)) is None:
            continue
        keys = forgotten(lake, "key", (e.key for e in source.episodes.values()), dataset.id)
        for id_, episode in source.episodes.items():
            if episode.key not in keys or id_ in source.known:
                continue
            video = source.hashed(id_)
            if video is None or _has_copy(source, video.revision):
                files = [file_identity(episode.key, episode.tracks)]
                lake.append(FORGOTTEN, forgotten_rows("files", files, dataset.id))


def _has_copy(source: SourceChanges, revision: str) -> bool:
    """A video that the lake has under another key may also just have been renumbered since."""
    ids = set(source.lake.read(EPISODES, revision=revision)["recording_id"])
    copies = source.lake.collect(present(source.lake, pl.col("recording_id").is_in(ids)))
    here = {id_: revision for id_, row in source.known.items() if row["recording_id"] in ids}
    return copies.height > len(source.without_video(here))
