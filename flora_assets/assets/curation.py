"""Assets from labels to manifests. Skills and clips are per batch; the rest cover the lake."""

import json
from typing import Any

import dagster as dg

from flora_assets.assets.declaring import AssetOp, Materializations, asset_op
from flora_assets.assets.reporting import (
    batch_spec,
    materialization,
    picture,
    table_spec,
    text_table,
)
from flora_assets.catalog.opening import open_lake
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import read_recipes
from flora_assets.curation.coverage import chart, refresh_coverage, thinnest
from flora_assets.curation.manifests import Manifest, find_manifest, publish
from flora_assets.curation.mixture import describe_unseen
from flora_assets.errors import FloraError, InfeasibleError, UsageError
from flora_assets.export.delta import export_delta
from flora_assets.labels.clip_columns import clips_table
from flora_assets.labels.registry import LABELS
from flora_assets.lake.curation_tables import (
    FAILURE_MODES,
    MIXTURES,
    NEAR_DUPLICATES,
    SKILL_COVERAGE,
    SKILLS,
    TRAINING_MANIFESTS,
)
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.pipeline.postprocess import write_near_duplicates, write_skills_and_clips
from flora_assets.resources.flora import FloraResource

_CHECKED_CLIPS = ("clips", CHECK_RESULTS.name)
_PREVIEW_COLUMNS = ("episode_id", "start_s", "end_s", "caption", "skill", "weight", "split")
_LATEST_REVIEWS = """
    SELECT episode_id, change, label, caption, score, reviewer, reviewed_at FROM reviews
    ORDER BY reviewed_at DESC LIMIT 10
"""
_NO_RECIPE = 'No manifest was made. List recipes in flora.toml, as in recipes = ["pretraining"].'

reviews = table_spec(REVIEWS, "curation", [])


def skills_and_clips_op() -> AssetOp:
    """Return the op that gathers a batch's labels into skills and clips."""
    clips = clips_table()
    labels = [label.table.name for label in LABELS.values() if label.clip_columns]
    specs = [
        batch_spec(SKILLS, "actions", ["captions"]),
        batch_spec(FAILURE_MODES, "rewards", ["dense_rewards", "outcome_rewards"]),
        batch_spec(clips, "curation", [SKILLS.name, FAILURE_MODES.name, *labels, REVIEWS.name]),
    ]
    return AssetOp("skills_and_clips", specs, _skills_and_clips)


def _skills_and_clips(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Gather a batch's labels into skills and clips."""
    with flora.open_batch(context) as (batch, _):
        written = write_skills_and_clips(batch)
        results = [materialization(batch, table, rows) for table, rows in written.items()]
    yield from results


@asset_op(batch_spec(NEAR_DUPLICATES, "signals", ["motion"]))
def near_duplicates(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Find the recordings in the lake that are copies of the batch's."""
    with flora.open_batch(context) as (batch, _):
        result = materialization(batch, NEAR_DUPLICATES, write_near_duplicates(batch))
    yield result


@asset_op(table_spec(SKILL_COVERAGE, "curation", _CHECKED_CLIPS))
def skill_coverage(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Count the clips and hours of each skill, embodiment and quality."""
    cells = refresh_coverage(tables := open_lake(flora.location, to_write=True))
    edits = tables.collect(tables.scan(REVIEWS).select("sequence"))
    if edits.height:  # No run writes them.
        latest = text_table(connect(tables).sql(_LATEST_REVIEWS).pl().to_dicts())
        counts: dict[str, Any] = {"dagster/row_count": edits.height, "preview": latest}
        context.log_event(dg.AssetObservation(flora.names.key(REVIEWS.name), metadata=counts))
    metadata: dict[str, Any] = {"dagster/row_count": cells.height}
    if cells.height:
        metadata |= {
            "hours": float(cells["hours"].sum()),
            "chart": picture(chart(cells), "png"),
            "thinnest cells": text_table(thinnest(cells).to_dicts()),
            "preview": text_table(cells.head(10).to_dicts()),
        }
    yield dg.MaterializeResult(asset_key=SKILL_COVERAGE.name, metadata=metadata)


@asset_op(
    table_spec(
        MIXTURES, "curation", (*_CHECKED_CLIPS, "motion", NEAR_DUPLICATES.name), skippable=True
    ),
    table_spec(TRAINING_MANIFESTS, "curation", [MIXTURES.name], skippable=True),
)
def manifests(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Publish a training manifest for each recipe in the settings."""
    published, errors = [], list[FloraError]()
    tables = open_lake(flora.location, to_write=True)
    versions = find_manifest(tables, flora.as_of).versions if flora.as_of else None
    for recipe in read_recipes(flora.settings().recipes):
        try:
            published.append(publish(tables, recipe, versions))
        except (InfeasibleError, UsageError) as error:  # The other recipes are still published.
            errors.append(error)
    if published:
        yield from _report(published)
    elif not errors:  # A backfill would end as failed if nothing were materialized.
        for table in (MIXTURES, TRAINING_MANIFESTS):
            yield dg.MaterializeResult(asset_key=table.name, metadata={"message": _NO_RECIPE})
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))


@asset_op(
    dg.AssetSpec(
        "delta_export",
        description="The current rows as plain Delta tables, at the setting `delta_export`.",
        deps=_CHECKED_CLIPS,
        group_name="curation",
        kinds={"deltalake"},
    )
)
def delta_export(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Bring the Delta export up to date."""
    metadata: dict[str, Any] = {"message": "flora.toml has no delta_export."}
    if out := flora.settings().delta_export:
        metadata = {"tables": text_table(export_delta(open_lake(flora.location), out))}
    yield dg.MaterializeResult(asset_key="delta_export", metadata=metadata)


def _report(published: list[Manifest]) -> Materializations:
    mixture_metadata, manifest_metadata = dict[str, Any](), dict[str, Any]()
    for manifest in published:
        name, summary = manifest.summary["manifest"], manifest.summary
        mixture_metadata[f"{name}: funnel"] = text_table(json.loads(summary["funnel"]))
        shares = json.loads(summary["shares"])["skill"]
        mixture_metadata[f"{name}: shares"] = text_table(shares[:30])
        first = manifest.lake.collect(manifest.rows().select(_PREVIEW_COLUMNS).head(10))
        manifest_metadata[manifest.title] = text_table(first.to_dicts())
        if unseen := summary["unseen_batches"]:
            manifest_metadata[f"{name}: incomplete"] = describe_unseen(unseen).strip()
    versions = published[0].lake.read(MIXTURES).sort("created_at", descending=True)
    columns = "manifest", "version", "clips", "hours", "unseen_batches", "manifest_id"
    mixture_metadata["dagster/row_count"] = versions.height
    mixture_metadata["preview"] = text_table(versions.select(columns).head(10).to_dicts())
    manifest_metadata["dagster/row_count"] = sum(each.summary["clips"] for each in published)
    version = dg.DataVersion(" ".join(each.summary["manifest_id"] for each in published))
    for table, metadata in ((MIXTURES, mixture_metadata), (TRAINING_MANIFESTS, manifest_metadata)):
        yield dg.MaterializeResult(asset_key=table.name, metadata=metadata, data_version=version)
