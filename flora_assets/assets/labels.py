"""An asset for each registered label. Labels that share a model share an op, and one decode."""

from collections import defaultdict
from collections.abc import Iterator, Set

import dagster as dg

from flora_assets.assets.reporting import batch_spec, materialization, step_rows
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.inference.budget import Budget
from flora_assets.inference.context import Coordinator, RunContext, headers_by_url
from flora_assets.labels.catalog import with_inputs
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.pipeline.label import run_steps
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import RunOptions
from flora_assets.video.frame_cache import FrameCache


def labels_by_op() -> dict[str, list[str]]:
    """Group the labels into ops, by the op's name.

    Labels of one role share an op if they are equally far from `episodes`, since then none reads
    another. A role's first op has the role's name, and any other op that of its first label.
    """
    depths: dict[str, int] = {}
    groups: dict[tuple[str, int], list[str]] = defaultdict(list)
    for name in with_inputs(LABELS):
        label = LABELS[name]
        depths[name] = max((depths[each] + 1 for each in label.reads), default=0)
        groups["scan" if label.is_scan else label.role or name, depths[name]].append(name)
    ops: dict[str, list[str]] = {}
    for names in groups.values():
        role = "scan" if LABELS[names[0]].is_scan else LABELS[names[0]].role
        ops[role if role and role not in ops else f"label_{names[0]}"] = names
    return ops


def label_assets() -> list[dg.AssetsDefinition]:
    """Return the definitions of all labels' assets."""
    return [_op(name, labels) for name, labels in labels_by_op().items()]


def _spec(name: str) -> dg.AssetSpec:
    label = LABELS[name]
    inputs = [LABELS[each].table.name for each in label.reads] or ["episodes"]
    if label.role:
        inputs.append("motion")  # No model is asked about an episode that the scan holds.
    return batch_spec(label.table, label.group, inputs, skippable=True)


def _labels_of(assets: Set[dg.AssetKey]) -> set[str]:
    return {name for name, label in LABELS.items() if dg.AssetKey(label.table.name) in assets}


def _op(op_name: str, labels: list[str]) -> dg.AssetsDefinition:
    specs = [_spec(name) for name in labels]

    @dg.multi_asset(name=op_name, specs=specs, can_subset=True, pool=LABELS[labels[0]].role)
    def op(
        context: dg.AssetExecutionContext,
        lake: LakeResource,
        options: RunOptions,
        settings: dg.ResourceParam[Settings],
        progress: dg.ResourceParam[Progress],
        budget: dg.ResourceParam[Budget],
        coordinator: dg.ResourceParam[Coordinator],
        frame_cache: dg.ResourceParam[FrameCache | None],
    ) -> Iterator[dg.MaterializeResult[None]]:
        selected = _labels_of(context.selected_asset_keys)
        in_run = _labels_of(context.job_def.asset_layer.selected_asset_keys)
        headers = headers_by_url(settings)
        run = RunContext(progress, budget, options.retry_failed, coordinator, headers, frame_cache)
        with lake.open_batch(context) as batch:
            specs = {s.step: s for group in batch.groups() for s in group.dataset.specs.values()}
            wanted = {
                step: set(options.recordings[step]) if step in options.recordings else None
                for step, spec in specs.items()
                if spec.is_runnable and spec.label in in_run and options.includes(spec)
            }
            steps = {step: ids for step, ids in wanted.items() if label_of(step) in selected}
            later_steps = {step: ids for step, ids in wanted.items() if step not in steps}
            made = run_steps(batch, steps, run, later_steps)
            results = [
                materialization(
                    batch,
                    LABELS[name].table,
                    step_rows(batch, LABELS[name].table, made),
                    name,
                    has_run=name in map(label_of, steps),
                )
                for name in labels
                if name in selected
            ]
        yield from results

    return op
