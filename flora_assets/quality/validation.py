"""Running a Great Expectations suite. Importing this takes seconds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from threading import Lock
from typing import Any

import great_expectations as gx
import polars as pl
from great_expectations import expectations as gxe
from great_expectations.data_context.types import base as gx_settings

from flora_assets.labels.checks import Suite
from flora_assets.quality.catalog import CheckResult

# All suites share one data source, which holds one frame at a time.
_DATA_SOURCE_LOCK = Lock()


def validate(suite: Suite) -> CheckResult:
    """Run a suite. Most expectations pass on no rows and on nulls, so this forbids both."""
    frame = suite.frame
    values = frame.select(*dict.fromkeys(each.column for each in suite.expectations)).to_pandas()
    has_rows = gxe.ExpectTableRowCountToBeBetween(min_value=1, description="there are no rows")
    # Each expectation takes milliseconds, so these two kinds are added only where they can fail.
    expectations = [
        *([has_rows] if frame.is_empty() else []),
        *(
            gxe.ExpectColumnValuesToNotBeNull(column=name, description=f"{name} is missing")
            for name in values.columns[values.isna().any()]
        ),
        *(
            getattr(gxe, each.kind)(column=each.column, description=each.fault, **each.arguments)
            for each in suite.expectations
        ),
    ]
    with _DATA_SOURCE_LOCK:
        rows = _batch_definition().get_batch({"dataframe": values})
        rules = gx.ExpectationSuite("checks", expectations)
        results = rows.validate(rules, result_format="BASIC").results
        # Only the complete format says which rows are at fault, and it takes a third longer.
        if any(each.result.get("unexpected_count") for each in results):
            results = rows.validate(rules, result_format="COMPLETE").results
    result = _summarize(frame, results)
    is_summarized = suite.summary and result.status == "passed"
    return replace(result, message=str(suite.summary)) if is_summarized else result


def _summarize(frame: pl.DataFrame, results: Sequence[Any]) -> CheckResult:
    details, faults, blames_batch = [], [], False
    by_episode: dict[str, list[str]] = defaultdict(list)
    total = frame["episode_id"].n_unique()
    for result in results:
        expectation, indices = result.expectation_config, result.result.get("unexpected_index_list")
        column, fault = expectation.kwargs.get("column"), expectation.description
        failing = frame[indices or []].unique("episode_id", keep="first").sort("episode_id")
        measured = {row["episode_id"]: _measured(column, row[column]) for row in failing.to_dicts()}
        observed = result.result.get("observed_value", f"{len(measured)} episodes at fault")
        passed = bool(result.success)
        verdict = {"passed": passed, "observed": observed}
        details.append({"expectation": expectation.type, "column": column} | verdict)
        if passed:
            continue
        for episode_id, value in measured.items():
            by_episode[episode_id].append(fault + value)
        faults.append(fault + (f" in {len(measured)} of {total} episodes" if measured else ""))
        blames_batch |= not measured
    if not faults:
        return CheckResult("passed", f"{total} episodes pass", details=details)
    if blames_batch:
        return CheckResult("failed", "; ".join(faults), details=details)
    messages = ["; ".join(by_episode[id_]) for id_ in sorted(by_episode)]
    return CheckResult("failed", "; ".join(faults), sorted(by_episode), details, messages)


def _measured(column: str, value: object) -> str:
    """Return the value that failed, unless the fault already says all there is to it."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f": {column} is {value:.3g}"
    return f": {value}" if column == "error" and value else ""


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
