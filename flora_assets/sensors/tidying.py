"""The sensor that tidies a lake whose small files gather faster than the nightly tidy runs."""

import dagster as dg

from flora_assets.catalog.opening import find_lake
from flora_assets.pipeline.tidying import tidy_if_due
from flora_assets.resources.lake import LakeResource


@dg.sensor(
    minimum_interval_seconds=300,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Merges small files once there are many.",
)
def small_files(lake: LakeResource) -> dg.SkipReason:
    """Tidy within the tick, which costs less than launching a run."""
    return dg.SkipReason("Tidied." if tidy_if_due(find_lake(lake.location)) else "There are few.")
