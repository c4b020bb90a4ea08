"""Every table of a lake."""

from collections import Counter

from flora_assets.errors import FloraError
from flora_assets.labels.registry import LABELS
from flora_assets.lake import curation_tables, import_tables, quality_tables, review_tables, tables
from flora_assets.lake.table import Table

_FIXED_TABLES = [
    value
    for module in (tables, quality_tables, curation_tables, review_tables, import_tables)
    for value in vars(module).values()
    if isinstance(value, Table)
]
SHARED_WITH_TRIALS = (
    tables.EPISODES,
    tables.FILES,
    tables.FORGOTTEN,
    tables.KEPT_VERSIONS,
    tables.MODEL_CALLS,
    tables.SERVERS,
    tables.SPENDING_LEASES,
    tables.TRIALS,
    quality_tables.EVALUATIONS,
    quality_tables.EVALUATED_EPISODES,
    review_tables.REVIEWS,
    import_tables.IMPORTED_METADATA,
)
"""A trial has its own copy of every other table. So it can reuse answers, but change no label."""
NOT_READ_BY_MANIFESTS = (
    *(tables.FILES, tables.WINDOWS, tables.MODEL_CALLS, tables.SPENDING_LEASES, tables.SERVERS),
    *(tables.TRIALS, tables.PINS, tables.KEPT_VERSIONS, tables.FORGOTTEN),
    *(quality_tables.BASELINES, quality_tables.EVALUATIONS, quality_tables.EVALUATED_EPISODES),
    *(curation_tables.SKILL_COVERAGE, curation_tables.MIXTURES, curation_tables.TRAINING_MANIFESTS),
)
"""No manifest pins these."""


def all_tables() -> list[Table]:
    """Return Flora's own tables and those of the registered labels."""
    found = [*_FIXED_TABLES, *(label.table for label in LABELS.values())]
    found.append(curation_tables.clips_table())
    for name, uses in Counter(table.name for table in found).items():
        if uses > 1 or not name.isidentifier() or not name.islower():
            raise FloraError(f"A label's table needs a lowercase name of its own, not {name}.")
    return found
