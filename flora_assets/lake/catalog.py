"""Every table of a lake."""

from flora_assets.lake import curation_tables, quality_tables, review_tables, tables
from flora_assets.lake.table import Table

TABLES = tuple(
    value
    for module in (tables, quality_tables, curation_tables, review_tables)
    for value in vars(module).values()
    if isinstance(value, Table)
)
