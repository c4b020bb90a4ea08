"""The check that goes red when a watched source is quiet, or labeling falls behind it."""

from collections.abc import Mapping

import dagster as dg

from flora_assets.assets.reporting import as_markdown
from flora_assets.catalog.opening import find_lake
from flora_assets.config.schema import Settings
from flora_assets.pipeline.freshness import freshness_problems
from flora_assets.resources.lake import LakeResource


@dg.asset_check(asset="episodes")
def freshness(lake: LakeResource, settings: dg.ResourceParam[Settings]) -> dg.AssetCheckResult:
    """The watched sources deliver episodes, and labeling keeps up with them."""
    problems = freshness_problems(find_lake(lake.location), settings)
    return dg.AssetCheckResult(passed=not problems, description=describe(problems))


def describe(problems: Mapping[str, str]) -> str:
    """Return the check's description."""
    return as_markdown(" ".join(problems.values()) or "No watched source is quiet or behind.")
