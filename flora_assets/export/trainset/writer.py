"""The `trainset` format: a LeRobot dataset for each robot and split, and a list of them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from flora_assets.catalog.views import connect
from flora_assets.core.text import count
from flora_assets.errors import FloraError, UsageError
from flora_assets.export.job import ExportJob
from flora_assets.export.lerobot_scores import weighting_flags
from flora_assets.export.rewards import Rewards
from flora_assets.export.sources import CheckedSources
from flora_assets.export.trainset.dataset import DatasetWriter
from flora_assets.export.trainset.plan import PlannedDataset, plan_datasets
from flora_assets.export.trainset.repeats import GOAL
from flora_assets.export.trainset.rows import ACTION
from flora_assets.export.trainset.trainers import write_configs
from flora_assets.lake.table import Row
from flora_assets.signals.columns import marks_the_end

_ONE_AT_A_TIME = "LeRobot and openpi train on one dataset at a time. GR00T mixes a v2 set's."
_REVIEWERS = """
    SELECT label, reviewer, count(DISTINCT revision) AS episodes FROM applied_reviews
    WHERE label IS NOT NULL AND revision IN (SELECT unnest(?))
    GROUP BY ALL ORDER BY ALL
"""


def write(job: ExportJob, out: Path) -> list[str]:
    """Write the manifest's datasets and `mixture.json`, and return notes for the user."""
    written = write_datasets(job, out)
    notes = [
        f"{row['path']}: {count(row['episodes'], 'episode')} with repeats, "
        f"{count(row['frames'], 'frame')}, at weight {row['weight']:.3g}"
        for row in (_entry(dataset, written) for dataset in written)
    ]
    copied, encoded = sum(d.copied for d in written), sum(d.encoded for d in written)
    return [
        *notes,
        *([_ONE_AT_A_TIME] if sum(each.planned.split == "train" for each in written) > 1 else []),
        f"Videos copied: {copied:,}; encoded again: {encoded:,}. README.md says how to train.",
    ]


def write_datasets(job: ExportJob, out: Path) -> list[DatasetWriter]:
    """Write the manifest's datasets, with their cards and `mixture.json`."""
    if job.manifest is None:
        raise UsageError("A training set is of a manifest: pass --manifest NAME.")
    sources, rewards = CheckedSources(job.lake, job.labels), None
    if job.with_rewards:
        rewards = Rewards.load(job.labels, job.episode_ids, job.discount, job.trimmed)
    if not (planned := plan_datasets(job, sources, rewards)):
        raise FloraError(f"No clip of {job.manifest.title} has a frame to export.")
    job.progress.begin("export", len({p.episode_id for each in planned for p in each.pieces}))
    written = [DatasetWriter(job, each, rewards, out / each.name) for each in planned]
    for dataset in written:
        dataset.write(sources)
    mixture = [_entry(dataset, written) for dataset in written]
    (out / "mixture.json").write_text(json.dumps(mixture, indent=4))
    job.notices.extend(_notices(job, written, rewards))
    if job.layout == "v2":
        write_configs(planned, mixture, job.action_horizon, out)
    write_cards(job, mixture, _shares(planned), rewards, out)
    return written


def _shares(planned: list[PlannedDataset]) -> dict[str, float]:
    """Return each cell's share of the train split, the largest first."""
    hours: dict[str, float] = defaultdict(float)
    for dataset in (dataset for dataset in planned if dataset.split == "train"):
        for cell, own in dataset.hours.items():
            hours[cell] += own
    return {c: hours[c] / sum(hours.values()) for c in sorted(hours, key=lambda c: (-hours[c], c))}


def _entry(dataset: DatasetWriter, written: list[DatasetWriter]) -> Row:
    planned = dataset.planned
    in_split = (each.planned for each in written if each.planned.split == planned.split)
    return {
        "path": planned.name,
        "split": planned.split,
        "weight": sum(planned.hours.values()) / sum(sum(each.hours.values()) for each in in_split),
        "repo_id": f"local/{planned.name}",
        "robot_type": planned.signature.robot,
        "fps": planned.signature.fps,
        "episodes": dataset.episodes,
        "frames": dataset.frames,
        "sources": sorted({piece.episode_id.partition("/")[0] for piece in planned.pieces}),
    }


def _notices(
    job: ExportJob, written: list[DatasetWriter], rewards: Rewards | None
) -> Iterator[str]:
    left_out = {source: names for each in written for source, names in each.left_out.items()}
    for source, names in sorted(left_out.items()):
        if names:
            yield f"{source} also has {', '.join(sorted(names))}, which the export leaves out."
    for dataset in written:
        name, signature = dataset.planned.name, dataset.planned.signature
        if not any(column == ACTION for column, *_ in signature.columns):
            yield f"{name} has no actions, since its source has none. A policy cannot train on it."
        ends = [column for column, *_ in signature.columns if marks_the_end(column)]
        is_by_clip = job.manifest and job.manifest.recipe.unit == "clips"
        if ends and (is_by_clip or "end" in job.cut_idle):
            yield (
                f"{name}: the source's own {', '.join(ends)} stay on their rows, so an episode "
                "that is cut before its last row loses what that row had."
            )
        if columns := ", ".join(dataset.unknown_columns()):
            yield (
                f"{name} has no known value of {columns}. The values stay NaN, and their 0s in "
                "meta/stats.json are only placeholders: do not train on those columns."
            )
        if dataset.planned.error > 2 * GOAL:
            yield f"{name}: a cell's share is {dataset.planned.error:.1%} off the manifest's."
    if rewards and all(each.planned.split == "train" for each in written):
        yield "The manifest's validation split is empty, so there is no dataset for it."
    if rewards and (unknown := rewards.unknown_outcomes):
        yield f"The outcome of {count(unknown, 'episode')} is unknown, so their returns are NaN."


def write_cards(
    job: ExportJob, mixture: list[Row], shares: dict[str, float], rewards: Rewards | None, out: Path
) -> None:
    """Write a README.md for the whole set, and one in each dataset."""
    assert job.manifest is not None
    revisions = job.clips["revision"].unique().to_list()
    values = {
        "job": job,
        "manifest": job.manifest,
        "models": job.models.to_dicts(),
        "reviewers": connect(job.labels).sql(_REVIEWERS, params=[revisions]).pl().to_dicts(),
        "shares": list(shares.items())[:50],
        "rewards": rewards.descriptions if rewards else {},
        "weighting": weighting_flags if rewards and rewards.can_weight else None,
        "is_alone": not job.with_rewards and len(mixture) == 1,  # As `flora clean` writes it.
        "steps": rewards.step_names if rewards else {},
    }
    template = _TEMPLATES.get_template("card.jinja")
    (out / "README.md").write_text(template.render(values, datasets=mixture, own=None), "utf-8")
    for row in mixture:
        card = template.render(values, datasets=[row], own=row)
        (out / row["path"] / "README.md").write_text(card, "utf-8")


def _as_text(value: object) -> str:
    """Names and cells come from users and models, and must not act as Markdown."""
    text = " ".join(str("unknown" if value is None else value).split())
    return re.sub(r"([\\`*\[\]<>|&~])", r"\\\1", text)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""),
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    keep_trailing_newline=True,
)
