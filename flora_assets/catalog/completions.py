"""Completions: the pointers that say which rows are current.

A step's rows are written first, and nothing shows them. They become current when a completion
that points to them is committed. One commit can move any number of pointers.
"""

import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import polars as pl

from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS, RETIRED

CHANGE_LEASE = "change"
"""Imports and changes of version hold this lease."""
_CHANGE_STEP = "change"

Completions = dict[str, Row]
"""By step."""


@dataclass(frozen=True)
class Change:
    """An import, a promotion or an undo. Rows that carry its id count once it is committed."""

    id: str
    target: str
    """What the user asked for."""

    @classmethod
    def new(cls, target: str) -> Self:
        """Return a change with a new id."""
        return cls(secrets.token_hex(4), target)


@dataclass(frozen=True)
class Group:
    """Recordings of one batch that the same completions cover. Most batches are one group."""

    recordings: frozenset[str]
    history: list[Row]
    """Those completions, in order."""

    @cached_property
    def done(self) -> Completions:
        """The current completion of each labeling step."""
        last = {row["step"]: row for row in self.history if row["step"] not in DERIVED_STEPS}
        return {step: last[step] for step in sorted(last) if last[step]["label_version"] != RETIRED}


def groups(
    recordings: Iterable[str], history: list[Row], subsets: Iterable[Collection[str]] = ()
) -> list[Group]:
    """Divide a batch's recordings by the completions that cover them, and by further subsets."""
    parts = [frozenset(recordings)]
    covered = (row["recordings"] for row in history if row["recordings"] is not None)
    for subset in {*map(frozenset, covered), *map(frozenset, subsets)}:
        parts = [side for part in parts for side in (part & subset, part - subset) if side]

    def covers(row: Row, part: frozenset[str]) -> bool:
        return row["recordings"] is None or not part.isdisjoint(row["recordings"])

    return [
        Group(part, [row for row in history if covers(row, part)])
        for part in sorted(parts, key=sorted)
    ]


def completions(lake: Lake) -> pl.LazyFrame:
    """Return a scan of the completions of the lake's ref."""
    return lake.scan(COMPLETIONS).filter(ref=lake.ref)


def histories(lake: Lake, rows: pl.LazyFrame) -> dict[str, list[Row]]:
    """Return these completions by batch, in order."""
    by_batch: dict[str, list[Row]] = {}
    for row in lake.collect(rows.sort("sequence")).to_dicts():
        by_batch.setdefault(row["batch_id"], []).append(row)
    return by_batch


def commit(lake: Lake, rows: list[Row], change: Change | None = None) -> list[Row]:
    """Make these completions current, in one commit, and return them with their sequences."""
    batches = {row["batch_id"] for row in rows}
    shared = {"change_id": change and change.id, "written_at": datetime.now(UTC)}

    def numbered(table: pl.LazyFrame) -> list[Row]:
        own = table.filter(pl.col("batch_id").is_in(list(batches)))
        last, added = dict(own.group_by("batch_id").agg(pl.max("sequence")).collect().rows()), []
        for row in rows:
            last[row["batch_id"]] = sequence = last.get(row["batch_id"], 0) + 1
            added.append(row | shared | {"ref": lake.ref, "sequence": sequence})
        return added + ([change_row(change) | shared] if change else [])

    if not (rows or change):
        return []
    return lake.append_if_unchanged(COMPLETIONS, numbered, scope=batches)[: len(rows)]


def change_row(change: Change) -> Row:
    """Return the row of `completions` that records a change."""
    return {"step": _CHANGE_STEP, "change_id": change.id, "settings": change.target}


def changes(lake: Lake) -> list[Change]:
    """Return the changes that were committed, in order."""
    rows = lake.scan(COMPLETIONS).filter(step=_CHANGE_STEP).sort("written_at")
    return [Change(*row) for row in lake.collect(rows.select("change_id", "settings")).rows()]


def committed(lake: Lake, rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows of changes that were killed, or are still under way."""
    if not rows["change_id"].count():
        return rows
    ids = [change.id for change in changes(lake)]
    return rows.filter(pl.col("change_id").is_in(ids).fill_null(True))


def input_steps(step: str, among: Iterable[str]) -> list[str]:
    """Return those of the steps whose rows this step reads, in a fixed order."""
    label = label_of(step)
    reads = LABELS[label].reads if label in LABELS else ()
    return sorted(other for other in among if label_of(other) in reads)


def has_newer_inputs(step: str, done: Mapping[str, Row]) -> bool:
    """Return whether a step that this one reads has run since it did."""
    return any(done[each]["sequence"] > done[step]["sequence"] for each in input_steps(step, done))
