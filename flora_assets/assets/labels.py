"""The five labels: three ops, one a model."""

from collections.abc import Iterator

import dagster as dg

from flora_assets.assets.reporting import batch_spec, report
from flora_assets.config.schema import LABELS, ROLE_OF, RoleName
from flora_assets.inference.budget import Budget
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Table
from flora_assets.lake.tables import LABEL_TABLES, SEGMENTS, WINDOWS
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.label import label_batch
from flora_assets.progress import Progress
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import RunOptions


def _labeled_by(role: RoleName, group: str, reads: Table) -> dg.AssetsDefinition:
    tables = {label: LABEL_TABLES[label] for label in LABELS if ROLE_OF[label] == role}
    specs = [batch_spec(table, group, [reads], skippable=True) for table in tables.values()]

    @dg.multi_asset(name=role, specs=specs, can_subset=True, pool=role)
    def op(
        context: dg.AssetExecutionContext,
        lake: LakeResource,
        options: RunOptions,
        progress: dg.ResourceParam[Progress],
        budget: dg.ResourceParam[Budget],
    ) -> Iterator[dg.MaterializeResult[None]]:
        selected = [
            label
            for label in tables
            if dg.AssetKey(tables[label].name) in context.selected_asset_keys
        ]
        with lake.claim(context) as batch:
            known = batch.dataset.specs
            steps = [
                s for s, spec in known.items() if spec.label in selected and _runs(spec, options)
            ]
            written = list(
                label_batch(batch, steps, RunContext(progress, budget, options.retry_failed))
            )
        for label in selected:
            yield report(
                tables[label], [each for each in written if known[each.step].label == label]
            )

    return op


def _runs(spec: LabelSpec, options: RunOptions) -> bool:
    if spec.rubric is None:
        return spec.label != "rubric"
    return options.rubrics is None or spec.rubric.name in options.rubrics


segmenter = _labeled_by("segmenter", "actions", WINDOWS)
captioner = _labeled_by("captioner", "actions", SEGMENTS)
# Rewards never read segments or captions, so a wrong caption cannot become a wrong reward.
rewarder = _labeled_by("rewarder", "rewards", WINDOWS)
