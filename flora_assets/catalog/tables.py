"""Every table of a lake."""

from collections import Counter
from contextlib import suppress

import polars as pl

from flora_assets.errors import FloraError
from flora_assets.labels.clip_columns import clips_table
from flora_assets.labels.registry import LABELS
from flora_assets.lake import curation_tables, import_tables, quality_tables, review_tables, tables
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table

_POINTERS = (tables.COMPLETIONS, quality_tables.CHECK_RESULTS, tables.ARRIVALS)
"""These are opened first, so that every row that they point to is in the others."""
_FIXED_TABLES = [
    value
    for module in (tables, quality_tables, curation_tables, review_tables, import_tables)
    for value in vars(module).values()
    if isinstance(value, Table) and value not in _POINTERS
]
NOT_READ_BY_MANIFESTS = (
    *(tables.FILES, tables.WINDOWS, tables.MODEL_CALLS, tables.SPENDING_LEASES, tables.SERVERS),
    *(tables.PINS, tables.KEPT_VERSIONS, tables.FORGOTTEN, tables.EMBEDDINGS),
    *(quality_tables.BASELINES, quality_tables.EVALUATIONS, quality_tables.EVALUATED_EPISODES),
    *(curation_tables.SKILL_COVERAGE, curation_tables.MIXTURES, curation_tables.TRAINING_MANIFESTS),
)
"""No manifest pins these."""


def all_tables() -> list[Table]:
    """Return Flora's own tables and those of the registered labels."""
    found = [*_POINTERS, *_FIXED_TABLES, *(label.table for label in LABELS.values()), clips_table()]
    for name, uses in Counter(table.name for table in found).items():
        if uses > 1 or not name.isidentifier() or not name.islower():
            raise FloraError(f"A label's table needs a lowercase name of its own, not {name}.")
    return found


def stored_tables(lake: Lake) -> list[Table]:
    """Return `all_tables`, and the tables that labels no longer installed have left in the lake."""
    found = {table.name: table for table in all_tables()}
    for name in (name for name in lake.folders() if name not in found):
        with suppress(FloraError):  # Somebody else's table.
            delta = lake.open_delta(name)
            if delta and "label_version" in (schema := pl.scan_delta(delta).collect_schema()):
                own = {column: (kind, "") for column, kind in schema.items()}
                found[name] = Table(name, "", {**own, **tables.label_table(name, "", {}).columns})
    return list(found.values())
