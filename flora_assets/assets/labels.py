"""An asset for each registered label. Labels that share a model share an op, and one decode."""

from collections import defaultdict
from collections.abc import Set
from contextlib import nullcontext

import dagster as dg

from flora_assets.assets.declaring import AssetOp, Materializations
from flora_assets.assets.reporting import batch_spec, materialization, step_rows
from flora_assets.catalog.stopped import resume
from flora_assets.labels.catalog import with_inputs
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.pipeline.label import run_steps
from flora_assets.resources.flora import FloraResource
from flora_assets.resources.namespace import Namespace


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


def label_ops() -> list[AssetOp]:
    """Return the ops of all labels' assets."""
    return [
        AssetOp(op, list(map(_spec, labels)), _label, can_subset=True, pool=LABELS[labels[0]].role)
        for op, labels in labels_by_op().items()
    ]


def _spec(name: str) -> dg.AssetSpec:
    label = LABELS[name]
    inputs = [LABELS[each].table.name for each in label.reads] or ["episodes"]
    if label.role:
        inputs.append("motion")  # No model is asked about an episode that the scan holds.
    if name in ("segments", "outcome"):
        inputs.append("embeddings")
    return batch_spec(label.table, label.group, inputs, skippable=True)


def _labels_of(assets: Set[dg.AssetKey], names: Namespace) -> list[str]:
    return [name for name, label in LABELS.items() if names.key(label.table.name) in assets]


def _label(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Run the selected labels on a batch, with the settings that the lake has for its dataset."""
    selected = _labels_of(context.selected_asset_keys, flora.names)
    in_run = _labels_of(context.job_def.asset_layer.selected_asset_keys, flora.names)
    with flora.open_batch(context) as (batch, run):
        specs = {s.step: s for group in batch.groups() for s in group.dataset.specs.values()}
        wanted = {
            step: set(flora.recordings[step]) if step in flora.recordings else None
            for step, spec in specs.items()
            if spec.is_runnable and spec.label in in_run
            if flora.steps is None or step in flora.steps
        }
        steps = {step: ids for step, ids in wanted.items() if label_of(step) in selected}
        later_steps = {step: ids for step, ids in wanted.items() if step not in steps}
        if (
            has_labeler := any(specs[s].role or specs[s].examples for s in steps)
        ) and not flora.trial:
            resume(batch.lake, batch.batch_id)
        with flora.spending(context, batch, run) if has_labeler else nullcontext():
            made = run_steps(batch, steps, run, later_steps)
        results = [
            materialization(
                batch,
                LABELS[name].table,
                step_rows(batch, LABELS[name].table, made),
                name,
                has_run=name in map(label_of, steps),
            )
            for name in selected
        ]
    yield from results
