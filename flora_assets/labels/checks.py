"""How a label declares its quality checks. The `quality` package runs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.registry import LABELS

LENGTH_S = pl.col("end_s") - pl.col("start_s")


@dataclass(frozen=True)
class Expectation:
    """One Great Expectations rule about a column, named here without importing that library."""

    kind: str
    column: str
    arguments: Mapping[str, Any]
    fault: str
    """What to tell the user when it fails."""


@dataclass(frozen=True)
class Suite:
    """A frame with an `episode_id` column, and the rules that it must meet."""

    frame: pl.DataFrame
    expectations: Sequence[Expectation]
    summary: str | None = None
    """What was measured, to show when it passes."""


@dataclass(frozen=True)
class Check:
    """A quality check of one batch. Episodes that fail it are held out of manifests."""

    name: str
    description: str
    suite: Callable[[BatchLabels, CheckSettings], Suite | str] | None
    """Builds the suite, or says why there is nothing to check. None for the drift check."""
    reads: tuple[str, ...] = ()
    """The labels that it needs besides the one that declares it."""
    is_warning: bool = False
    """If true, a failure holds nothing."""

    @property
    def asset(self) -> str:
        """The asset that the Dagster UI shows it on."""
        return LABELS[self.reads[0]].table.name if self.reads else "episodes"


@dataclass(frozen=True)
class DriftMeasure:
    """Sorts a label's rows into categories, whose shares are compared with a baseline's."""

    description: str
    noun: str
    """What is counted, as in "the share of actions"."""
    category: pl.Expr
    order: tuple[str, ...] = ()
    """The categories, if they have an order."""
    by_time: bool = False
    """Weight rows by their length, not equally."""


def between(column: str, low: float | None, high: float | None, fault: str) -> Expectation:
    """Expect every value to be from `low` to `high`. None is no bound."""
    bounds = {"min_value": low, "max_value": high}
    return Expectation("ExpectColumnValuesToBeBetween", column, bounds, fault)


def holds(column: str, fault: str) -> Expectation:
    """Expect every value of a boolean column to be true."""
    return one_of(column, [True], fault)


def one_of(column: str, values: list[Any], fault: str) -> Expectation:
    """Expect every value to be one of these."""
    return Expectation("ExpectColumnValuesToBeInSet", column, {"value_set": values}, fault)


def unique(column: str) -> Expectation:
    """Expect no value to occur twice."""
    return Expectation("ExpectColumnValuesToBeUnique", column, {}, "a row is there twice")


def mean_at_most(column: str, limit: float, fault: str) -> Expectation:
    """Expect the column's mean to be at most `limit`. A failure holds the whole batch."""
    return Expectation("ExpectColumnMeanToBeBetween", column, {"max_value": limit}, fault)


def row_key(*columns: str | None) -> pl.Expr:
    """Join `episode_id` and these columns into one, for `unique`."""
    return pl.concat_str("episode_id", *filter(None, columns), separator="\n")


def is_close(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    """Compare two numbers, allowing for rounding."""
    return (a - b).abs() < 1e-5


def category_at(index: pl.Expr, names: tuple[str, ...]) -> pl.Expr:
    """Look up a category's name by its position."""
    return index.cast(pl.Int64).replace_strict(dict(enumerate(names)), default=None)
