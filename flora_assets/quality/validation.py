"""Running a Great Expectations suite. Importing this takes seconds."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import polars as pl
from great_expectations import expectations as gxe
from great_expectations.data_context.types import base as gx_settings
from great_expectations.expectations.expectation import Expectation

from flora_assets.quality.catalog import CheckResult


def between(column: str, low: float | None, high: float | None, fault: str) -> Expectation:
    return gxe.ExpectColumnValuesToBeBetween(
        column=column, min_value=low, max_value=high, description=fault
    )


def holds(column: str, fault: str) -> Expectation:
    return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=[True], description=fault)


def unique(column: str) -> Expectation:
    return gxe.ExpectColumnValuesToBeUnique(column=column, description="a row is there twice")


def mean_at_most(column: str, most: float, fault: str) -> Expectation:
    return gxe.ExpectColumnMeanToBeBetween(column=column, max_value=most, description=fault)


def validate(frame: pl.DataFrame, *expectations: Expectation) -> CheckResult:
    """Most expectations pass on no rows and on nulls, so every suite forbids both."""
    columns = list(dict.fromkeys(each.configuration.kwargs["column"] for each in expectations))
    guards = [
        gxe.ExpectTableRowCountToBeBetween(min_value=1, description="there are no rows"),
        *(
            gxe.ExpectColumnValuesToNotBeNull(column=name, description=f"{name} is missing")
            for name in columns
        ),
    ]
    rows = _batches().get_batch({"dataframe": frame.select(columns).to_pandas()})
    suite = gx.ExpectationSuite("checks", [*guards, *expectations])
    results = rows.validate(suite, result_format="COMPLETE").results
    return _finding(frame["episode_id"], results)


def _finding(episode_ids: pl.Series, results: Sequence[Any]) -> CheckResult:
    details, faults, culprits, blames_batch = [], [], set[str](), False
    for result in results:
        expectation, indices = result.expectation_config, result.result.get("unexpected_index_list")
        named = sorted(set(episode_ids.gather(indices or [])))
        details.append(
            {
                "expectation": expectation.type,
                "column": expectation.kwargs.get("column"),
                "passed": bool(result.success),
                "observed": result.result.get("observed_value", f"{len(named)} episodes at fault"),
            }
        )
        if not result.success:
            share = f" in {len(named)} of {episode_ids.n_unique()} episodes" * bool(named)
            faults.append(expectation.description + share + (f" ({named[0]})" if named else ""))
            culprits |= set(named)
            blames_batch |= not named
    if not faults:
        return CheckResult("passed", f"{episode_ids.n_unique()} episodes pass", details=details)
    return CheckResult(
        "failed", "; ".join(faults), None if blames_batch else sorted(culprits), details
    )


@cache
def _batches() -> Any:
    settings = gx_settings.DataContextConfig(
        store_backend_defaults=gx_settings.InMemoryStoreBackendDefaults(),
        analytics_enabled=False,
        progress_bars=gx_settings.ProgressBarsConfig(globally=False),
    )
    context = gx.get_context(project_config=settings, mode="ephemeral")
    asset = context.data_sources.add_pandas("lake").add_dataframe_asset("labels")
    return asset.add_batch_definition_whole_dataframe("batch")
