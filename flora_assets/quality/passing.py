"""Recognizing a suite that passes, without Great Expectations, which takes seconds to import.

Nearly every suite passes. Any other, and any with a rule that is not known here, goes to it.
"""

import polars as pl

from flora_assets.labels.checks import Expectation, Suite
from flora_assets.lake.table import Row
from flora_assets.quality.catalog import CheckResult


def passing_result(suite: Suite) -> CheckResult | None:
    """Return the suite's result if it surely passes, and else None."""
    frame, columns = suite.frame, list(dict.fromkeys(each.column for each in suite.expectations))
    if frame.is_empty() or not all(
        _is_met(each, frame[each.column]) for each in suite.expectations
    ):
        return None
    details = [_detail("ExpectTableRowCountToBeBetween", None, frame.height)]
    details += [_detail("ExpectColumnValuesToNotBeNull", name) for name in columns]
    for each in suite.expectations:
        observed = [frame[each.column].mean()] if "Mean" in each.kind else []
        details.append(_detail(each.kind, each.column, *observed))
    message = suite.summary or f"{frame['episode_id'].n_unique()} episodes pass"
    return CheckResult("passed", message, details=details)


def _is_met(expectation: Expectation, values: pl.Series) -> bool:
    if values.has_nulls() or (values.dtype.is_float() and values.is_nan().any()):
        return False
    match expectation.kind, dict(expectation.arguments):
        case "ExpectColumnValuesToBeUnique", {}:
            return values.n_unique() == len(values)
        case "ExpectColumnValuesToBeInSet", {"value_set": allowed}:
            return set(values) <= set(allowed)
        case "ExpectColumnValuesToBeBetween", {"min_value": low, "max_value": high, **more} if (
            not more
        ):
            return (low is None or values.min() >= low) and (high is None or values.max() <= high)
        case "ExpectColumnMeanToBeBetween", {"max_value": high, **more} if not more:
            return bool(values.mean() <= high)
    return False


def _detail(kind: str, column: str | None, observed: object = "0 episodes at fault") -> Row:
    name = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in kind)
    return {"expectation": name[1:], "column": column, "passed": True, "observed": observed}
