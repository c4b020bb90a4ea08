"""Tidying a whole lake."""

from dataclasses import dataclass

import polars as pl

from flora_assets.catalog.tables import SHARED_WITH_TRIALS, all_tables
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.leases import lease, lease_if_free
from flora_assets.lake.maintenance import RETENTION_HOURS, tidy
from flora_assets.lake.spool import recover_calls
from flora_assets.lake.store import Lake, latest, where_equal
from flora_assets.lake.tables import COMPLETIONS, WINDOWS

_LEASE = "tidy"
_UNTIDY_FILES = 100
_SMALL_FILE_BYTES = 2**18
"""A frequent tidy merges only up to this size, or it would write whole tables again each time."""


@dataclass(frozen=True)
class TidyResult:
    """What a tidy did."""

    files_merged: int
    files_deleted: int
    bytes_freed: int
    rows_dropped: int
    """Superseded labels."""


def tidy_lake(
    lake: Lake, keep_hours: int = RETENTION_HOURS, *, drop_superseded: bool = False
) -> TidyResult:
    """Merge small files, and delete those that were replaced at least this long ago."""
    with lease(lake, _LEASE):
        before = lake.files("")
        dropped = _drop_superseded(lake) if drop_superseded else 0
        counts = _tidy_tables(lake, keep_hours, None)
        gone = [before[uri].size for uri in before.keys() - lake.files("").keys()]
    return TidyResult(sum(c.get("files merged", 0) for c in counts), len(gone), sum(gone), dropped)


def _is_untidy(lake: Lake) -> bool:
    delta = lake.delta(COMPLETIONS)
    sizes = pl.DataFrame(delta.get_add_actions())["size_bytes"] if delta else pl.Series([0])
    return bool((sizes < _SMALL_FILE_BYTES / 16).sum() >= _UNTIDY_FILES)


def tidy_if_due(lake: Lake) -> bool:
    """Merge small files if there are many and no other process is at it. Return whether it did."""
    if not _is_untidy(lake):
        return False
    with lease_if_free(lake, _LEASE) as is_held:
        if is_held:
            _tidy_tables(lake, RETENTION_HOURS, _SMALL_FILE_BYTES)
        return is_held


def _tidy_tables(lake: Lake, keep_hours: int, file_bytes: int | None) -> list[dict[str, int]]:
    lake.require_no_edit()
    recover_calls(lake)
    return [
        tidy(each, table, keep_hours, file_bytes)
        for each in (lake, *map(lake.trial, lake.trials()))
        for table in all_tables()
        if not (each.trial_name and table in SHARED_WITH_TRIALS)
    ]


def _drop_superseded(lake: Lake) -> int:
    """Delete the rows of label versions that others have replaced. Their answers stay."""
    lake.require_no_edit()
    keys = ["batch_id", "label_version"]

    def superseded(completions: pl.LazyFrame) -> pl.DataFrame:
        made = completions.filter(~pl.col("step").is_in(DERIVED_STEPS))
        old = made.join(latest(made, "batch_id", "step"), keys, "anti")
        return lake.collect(old.select(*keys, "step").unique())

    tables, dropped = {"windows": WINDOWS} | {n: label.table for n, label in LABELS.items()}, 0
    for batch_id in sorted(set(superseded(lake.scan(COMPLETIONS))["batch_id"])):
        with lease(lake, f"{batch_id}.write"):
            for _, version, step in superseded(
                lake.scan(COMPLETIONS).filter(batch_id=batch_id)
            ).rows():
                of_version = where_equal(batch_id=batch_id, label_version=version)
                # First, so that nobody can go back to a version whose rows are gone.
                lake.delete(COMPLETIONS, of_version)
                if table := tables.get(label_of(step)):
                    dropped += lake.read(table, batch_id=batch_id, label_version=version).height
                    lake.delete(table, of_version)
    return dropped
