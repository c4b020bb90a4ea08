"""The assets that read a batch's video, and record the windows that models will see."""

import dagster as dg

from flora_assets.assets.reporting import batch_spec, materialization, step_rows
from flora_assets.catalog.episodes import read_episodes
from flora_assets.core.progress import Progress
from flora_assets.inference.context import Coordinator, RunContext
from flora_assets.lake.tables import EPISODES, WINDOWS
from flora_assets.pipeline.windows import write_windows
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import RunOptions


@dg.multi_asset(specs=[batch_spec(EPISODES, "video", [])])
def episodes(
    context: dg.AssetExecutionContext,
    lake: LakeResource,
    progress: dg.ResourceParam[Progress],
    coordinator: dg.ResourceParam[Coordinator],
) -> dg.MaterializeResult[None]:
    """Hash each episode's video, and find its clock and cameras."""
    with lake.open_batch(context) as batch:
        rows = read_episodes(batch, RunContext(progress, coordinator=coordinator))
        return materialization(batch, EPISODES, rows)


@dg.multi_asset(specs=[batch_spec(WINDOWS, "video", [EPISODES.name])])
def windows(
    context: dg.AssetExecutionContext, lake: LakeResource, options: RunOptions
) -> dg.MaterializeResult[None]:
    """Record the windows that the labels plan, for users to query. No label reads this table."""
    with lake.open_batch(context) as batch:
        results = write_windows(batch.only(options.recordings.get("windows")))
        return materialization(batch, WINDOWS, step_rows(batch, WINDOWS, results))
