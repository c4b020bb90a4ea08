"""How a table is declared. Delta schemas, Dagster metadata and docs derive from that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import polars as pl

Row: TypeAlias = dict[str, Any]
Columns: TypeAlias = Mapping[str, tuple[pl.DataType, str]]
"""Each column's type and description, by name."""

TEXT, INTEGER, REAL, BOOLEAN = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean()
TIMESTAMP = pl.Datetime("us", "UTC")
JOINED = ("episode_id", "dataset")
"""Names can change, so no table stores these columns. They are joined in when rows are read."""


@dataclass(frozen=True, eq=False)
class Table:
    """The declaration of a lake table: its name, description and columns."""

    name: str
    description: str
    columns: Columns
    partition: str | None = None
    """Few tables have one. A partition for each batch would keep small files from being merged."""
    own_columns: tuple[str, ...] = ()
    """For a label's table: its columns other than those that every label has."""

    @cached_property
    def schema(self) -> pl.Schema:
        """The Polars schema of all its columns."""
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})

    @cached_property
    def stored_schema(self) -> pl.Schema:
        """The schema on disk. `batch_id` leads, as Delta can skip files only by early columns."""
        names = (name for name in self.columns if name not in JOINED or name in self.own_columns)
        return pl.Schema({n: self.schema[n] for n in sorted(names, key=lambda n: n != "batch_id")})

    def kept_versions(self) -> "Table":
        """Return the table that holds this one's pinned versions once its history is deleted."""
        columns = {**self.columns, "versions": (pl.List(INTEGER), "The versions with this row.")}
        return Table(f"kept_rows/{self.name}", self.description, columns, None, self.own_columns)

    def frame(self, rows: Iterable[Row]) -> pl.DataFrame:
        """Return rows as a data frame with this schema. An undeclared column raises `KeyError`."""
        rows = list(rows)
        if undeclared := {name for row in rows for name in row} - set(self.columns):
            raise KeyError(f"{self.name} has no column {sorted(undeclared)}")
        return pl.DataFrame(rows, self.schema)

    def as_stored(self, rows: pl.LazyFrame, present: Iterable[str]) -> pl.LazyFrame:
        """Select the stored columns from rows that have those in `present`. The rest are null."""
        present = set(present)
        return rows.select(
            pl.col(name) if name in present else pl.lit(None, dtype).alias(name)
            for name, dtype in self.stored_schema.items()
        )
