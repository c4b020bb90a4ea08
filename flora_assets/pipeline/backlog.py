"""What is left to do, judged from the lake alone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial

import polars as pl

from flora_assets.catalog.datasets import Dataset
from flora_assets.catalog.episodes import EPISODES_VERSION
from flora_assets.labels.base import Inputs
from flora_assets.labels.catalog import make_label
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.import_tables import IMPORT_SUFFIX
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, RETIRED
from flora_assets.pipeline.windows import windows_version
from flora_assets.quality.gate import held_episodes

Backlog = dict[str, list[str]]
"""Steps by batch. Each step comes after those that it reads."""


def backlog(
    lake: Lake,
    dataset: Dataset,
    steps: Sequence[str] | None = None,
    *,
    retry_failed: bool = False,
    among: Collection[str] | None = None,
) -> Backlog:
    """Return the steps that never finished, or whose last version is not the dataset's.

    By default it looks at the steps that have been requested for each batch, and at all
    batches.
    """
    is_wanted = pl.lit(True) if among is None else pl.col("batch_id").is_in(list(among))
    arrivals = lake.scan(ARRIVALS).filter(is_wanted | (pl.col("sequence") > 1))
    present = latest(arrivals.filter(dataset=dataset.name), "episode_id").filter(is_wanted)
    batches = present.filter(removed=False).group_by("batch_id").agg(pl.max("signals_changed_at"))
    signals_changed_at = dict(lake.collect(batches.sort("batch_id")).rows())
    done: dict[str, dict[str, Row]] = defaultdict(dict)
    completions = lake.scan(COMPLETIONS).filter(is_wanted, dataset=dataset.name)
    last = latest(completions, "batch_id", "step")
    for completion in lake.collect(
        last.drop("settings").filter(pl.col("label_version") != RETIRED)
    ).to_dicts():
        done[completion["batch_id"]][completion["step"]] = completion
    piloted = {batch for pilot in dataset.pilots for batch in pilot.batches}

    @cache
    def due(pilot_batch: str) -> tuple[list[str], Callable[[str, tuple[str, ...]], str]]:
        own = dataset.for_batch(pilot_batch)
        fixed = {"episodes": EPISODES_VERSION, "windows": windows_version(own)}
        asked = own.steps if steps is None else steps
        wanted = [step for step, spec in own.specs.items() if step in asked and spec.is_runnable]

        @cache
        def version(step: str, input_versions: tuple[str, ...]) -> str:
            inputs = Inputs(versions=input_versions)
            return fixed.get(step) or make_label(own.specs[step], inputs).version

        return [*fixed, *wanted], version

    def must_repeat(batch: str, step: str, is_scan_due: bool) -> bool:
        """Return whether a finished step must run again, though its version is the same."""
        if (spec := dataset.for_batch(batch).specs.get(step)) is None:
            return False
        completion, label = done[batch][step], LABELS[spec.label].made_by(spec.options)
        seen, changed = completion["signals_changed_at"], signals_changed_at[batch]
        if label.reads_signals and changed and (seen is None or changed > seen):
            return True
        # A new scan may release episodes that the last one held, or find other idle time.
        if is_scan_due and (completion["held_episodes"] or spec.skips_idle):
            return True
        scanned = done[batch].get("motion", completion)
        if spec.skips_idle and scanned["sequence"] > completion["sequence"]:
            return True
        if completion["source_failures"] or (retry_failed and completion["failures"]):
            return True
        imports = {} if dataset.label_imported else done[batch].get(spec.label + IMPORT_SUFFIX, {})
        if not set(completion["imported_episodes"] or ()) <= set(
            imports.get("imported_episodes", ())
        ):
            return True
        held = set(completion["held_episodes"] or ())
        return bool(held) and not held <= set(held_episodes(lake, batch, dataset.checks))

    pending = {
        batch: _pending(
            *due(batch if batch in piloted else ""), done[batch], partial(must_repeat, batch)
        )
        for batch in signals_changed_at
    }
    return {batch: left for batch, left in pending.items() if left}


def input_steps(step: str, among: Iterable[str]) -> list[str]:
    """Return those of the steps whose rows this step reads, in a fixed order."""
    label = label_of(step)
    reads = LABELS[label].reads if label in LABELS else ()
    return sorted(other for other in among if label_of(other) in reads)


def has_newer_inputs(step: str, done: Mapping[str, Row]) -> bool:
    """Return whether a step that this one reads has run since it did."""
    return any(done[each]["sequence"] > done[step]["sequence"] for each in input_steps(step, done))


def _pending(
    steps: Collection[str],
    version: Callable[[str, tuple[str, ...]], str],
    done: dict[str, Row],
    must_repeat: Callable[[str, bool], bool],
) -> list[str]:
    pending: list[str] = []
    for step in steps:
        inputs = tuple(done[each]["label_version"] for each in input_steps(step, done))
        if (
            step not in done
            or input_steps(step, pending)
            or has_newer_inputs(step, done)
            or done[step]["label_version"] != version(step, inputs)
            or must_repeat(step, "motion" in pending)
        ):
            pending.append(step)
    return pending
