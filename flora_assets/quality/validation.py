"""Running a Great Expectations suite. Importing this takes seconds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import great_expectations as gx
import polars as pl
from great_expectations import expectations as gxe
from great_expectations.data_context.types import base as gx_settings

from flora_assets.labels.checks import Suite
from flora_assets.quality.catalog import CheckResult


def validate(suite: Suite) -> CheckResult:
    """Run a suite. Most expectations pass on no rows and on nulls, so this forbids both."""
    frame = suite.frame
    columns = list(dict.fromkeys(each.column for each in suite.expectations))
    expectations = [
        gxe.ExpectTableRowCountToBeBetween(min_value=1, description="there are no rows"),
        *(
            gxe.ExpectColumnValuesToNotBeNull(column=name, description=f"{name} is missing")
            for name in columns
        ),
        *(
            getattr(gxe, each.kind)(column=each.column, description=each.fault, **each.arguments)
            for each in suite.expectations
        ),
    ]
    rows = _batch_definition().get_batch({"dataframe": frame.select(columns).to_pandas()})
    results = rows.validate(
        gx.ExpectationSuite("checks", expectations), result_format="COMPLETE"
    ).results
    result = _summarize(frame["episode_id"], results)
    is_summarized = suite.summary and result.status == "passed"
    return replace(result, message=str(suite.summary)) if is_summarized else result


def _summarize(episode_ids: pl.Series, results: Sequence[Any]) -> CheckResult:
    details, faults, at_fault, blames_batch = [], [], set[str](), False
    for result in results:
        expectation, indices = result.expectation_config, result.result.get("unexpected_index_list")
        failing_ids = sorted(set(episode_ids.gather(indices or [])))
        details.append(
            {
                "expectation": expectation.type,
                "column": expectation.kwargs.get("column"),
                "passed": bool(result.success),
                "observed": result.result.get(
                    "observed_value", f"{len(failing_ids)} episodes at fault"
                ),
            }
        )
        if not result.success:
            total = episode_ids.n_unique()
            where = (
                f" in {len(failing_ids)} of {total} episodes ({failing_ids[0]})"
                if failing_ids
                else ""
            )
            faults.append(expectation.description + where)
            at_fault |= set(failing_ids)
            blames_batch |= not failing_ids
    if not faults:
        return CheckResult("passed", f"{episode_ids.n_unique()} episodes pass", details=details)
    return CheckResult(
        "failed", "; ".join(faults), None if blames_batch else sorted(at_fault), details
    )


@cache
def _batch_definition() -> Any:
    settings = gx_settings.DataContextConfig(
        store_backend_defaults=gx_settings.InMemoryStoreBackendDefaults(),
        analytics_enabled=False,
        progress_bars=gx_settings.ProgressBarsConfig(globally=False),
    )
    context = gx.get_context(project_config=settings, mode="ephemeral")
    asset = context.data_sources.add_pandas("lake").add_dataframe_asset("labels")
    return asset.add_batch_definition_whole_dataframe("batch")
