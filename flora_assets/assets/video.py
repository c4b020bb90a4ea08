"""The assets that read and embed a batch's video, and record the windows that models will see."""

from typing import Any

import dagster as dg

from flora_assets.assets.declaring import Materializations, asset_op
from flora_assets.assets.reporting import batch_spec, materialization, step_rows
from flora_assets.catalog.embeddings import embed_missing
from flora_assets.catalog.episodes import read_episodes
from flora_assets.lake.tables import EMBEDDINGS, EPISODES, WINDOWS
from flora_assets.pipeline.windows import write_windows
from flora_assets.resources.flora import FloraResource

sources = dg.AssetSpec(
    "sources", description="The folders and lists that flora.toml watches.", group_name="video"
)


@asset_op(batch_spec(EPISODES, "video", ["sources"]))
def episodes(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Hash each episode's video, and find its clock and cameras."""
    with flora.open_batch(context) as (batch, run):
        result = materialization(batch, EPISODES, read_episodes(batch, run))
    yield result


@asset_op(batch_spec(WINDOWS, "video", [EPISODES.name]))
def windows(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Record the windows that the labels plan, for users to query. No label reads this table."""
    with flora.open_batch(context) as (batch, _):
        made = write_windows(batch.only(flora.recordings.get("windows")))
        result = materialization(batch, WINDOWS, step_rows(batch, WINDOWS, made))
    yield result


@asset_op(batch_spec(EMBEDDINGS, "video", [EPISODES.name]))
def embeddings(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Embed each video once, if its dataset is labeled from examples, or if nothing else is run."""
    with flora.open_batch(context) as (batch, run):
        batch = batch.only(flora.recordings.get(EMBEDDINGS.name))
        specs = (spec for group in batch.groups() for spec in group.dataset.specs.values())
        encoders = {spec.examples["encoder"] for spec in specs if spec.examples}
        if not encoders and len(context.job_def.asset_layer.selected_asset_keys) == 1:
            encoders = {flora.settings().examples.encoder}
        failed = sum(
            len(embed_missing(batch.lake, batch.recordings, e, run.progress)) for e in encoders
        )
    metadata: dict[str, Any] = {"message": "Nothing was embedded: no label comes from examples."}
    if encoders:
        metadata = {"episodes": len(batch.recordings) - failed, "encoder": ", ".join(encoders)}
    yield dg.MaterializeResult(asset_key=EMBEDDINGS.name, metadata=metadata)
