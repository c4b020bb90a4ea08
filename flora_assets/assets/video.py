"""The assets that ask no model."""

import dagster as dg

from flora_assets.assets.reporting import batch_spec, report
from flora_assets.lake.tables import EPISODES, WINDOWS
from flora_assets.pipeline.survey import plan_windows, read_episodes
from flora_assets.progress import Progress
from flora_assets.resources.lake import LakeResource


@dg.multi_asset(specs=[batch_spec(EPISODES, "video", [])])
def episodes(
    context: dg.AssetExecutionContext, lake: LakeResource, progress: dg.ResourceParam[Progress]
) -> dg.MaterializeResult[None]:
    with lake.claim(context) as batch:
        return report(EPISODES, [read_episodes(batch, progress)])


@dg.multi_asset(specs=[batch_spec(WINDOWS, "video", [EPISODES])])
def windows(context: dg.AssetExecutionContext, lake: LakeResource) -> dg.MaterializeResult[None]:
    with lake.claim(context) as batch:
        return report(WINDOWS, [plan_windows(batch)])
