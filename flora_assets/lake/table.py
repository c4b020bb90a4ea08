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


@dataclass(frozen=True, eq=False)
class Table:
    """The declaration of a lake table: its name, description and columns."""

    name: str
    description: str
    columns: Columns
    partition: str | None = "batch_id"
    """The partition column. Writers of different partitions never conflict."""
    own_columns: tuple[str, ...] = ()
    """For a label's table: its columns other than those that every label has."""

    @cached_property
    def schema(self) -> pl.Schema:
        """The columns' Polars schema."""
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})

    @cached_property
    def no_rows(self) -> pl.LazyFrame:
        """The table when it is empty."""
        return self._empty.lazy()

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def kept_versions(self) -> "Table":
        """Return the table that holds this one's pinned versions once its history is deleted."""
        versions = {"versions": (pl.List(INTEGER), "The versions that had this row.")}
        columns = {**self.columns, **versions}
        return Table(f"kept_rows/{self.name}", self.description, columns, self.partition)

    def frame(self, rows: Iterable[Row]) -> pl.DataFrame:
        """Return rows as a data frame with this schema. An undeclared column raises `KeyError`."""
        if not (rows := list(rows)):
            return self._empty.clone()
        if undeclared := {name for row in rows for name in row} - set(self.columns):
            raise KeyError(f"{self.name} has no column {sorted(undeclared)}")
        return pl.DataFrame(rows, self.schema)
