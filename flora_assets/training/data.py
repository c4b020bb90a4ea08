"""Writing a training set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from flora_assets.catalog.opening import open_lake
from flora_assets.config.schema import RoleName, Settings, Source
from flora_assets.core.identity import digest
from flora_assets.core.progress import Progress
from flora_assets.errors import EpisodeError, FloraError, UsageError
from flora_assets.evaluation.reference_loader import FROM_REVIEWS, locate_references
from flora_assets.evaluation.references import check_times
from flora_assets.inference import request
from flora_assets.inference.question import Failure
from flora_assets.labels.spec import LabelSpec
from flora_assets.sources.frames import decode
from flora_assets.training import inputs
from flora_assets.training.samples import (
    CARD,
    SPLITS,
    DatasetCard,
    FrameBlock,
    TrainingExample,
    store_frame,
)
from flora_assets.training.targets import Target, targets
from flora_assets.video.clock import SECOND

NOT_FOUND = "episodes that are not there, or cannot be read"


@dataclass(frozen=True)
class TrainingSetConfig:
    """What to build a training set from, and where to write it."""

    role: RoleName
    out: Path
    references: Sequence[str] = ()
    """Where the reference labels are. By default, the lake's reviews."""
    sources: Sequence[Source] = ()
    """Where the episodes are. By default, in the lake."""
    validation: float = 0.1
    as_given: bool = False
    """Plan for the configured model even if it is the tiny one and the lake has a better one."""


def write_training_set(
    location: str, settings: Settings, config: TrainingSetConfig, progress: Progress
) -> DatasetCard:
    """Write a training set to `config.out`, and return its card."""
    if config.out.exists() and any(config.out.iterdir()):
        raise UsageError(f"{config.out} is not empty: choose another --out.")
    uris = list(map(locate_references, config.references or [FROM_REVIEWS]))
    references = inputs.gather_references(location, config.role, uris)
    specs = inputs.specs_for(location, references, settings, as_given=config.as_given)
    ids = {episode_id for each in references.values() for episode_id in each}
    if config.sources:
        episodes = inputs.in_sources(config.sources, ids)
    else:
        episodes = inputs.in_lake(open_lake(location), ids)
    config.out.parent.mkdir(parents=True, exist_ok=True)
    progress.begin("samples", len(ids))
    with TemporaryDirectory(dir=config.out.parent, prefix=".flora-") as scratch:
        (draft := Path(scratch, "set")).mkdir()
        by_revision, left_out = dict[str, list[TrainingExample]](), Counter({NOT_FOUND: len(ids)})
        for episode in episodes:
            try:
                samples = _samples(episode, specs, references, draft, left_out)
                by_revision[episode.recording.revision] = list(samples)
                left_out[NOT_FOUND] -= 1
            except EpisodeError as error:
                progress.warn(f"{episode.recording.episode_id}: {error}")
            progress.episode_done()
        if not any(by_revision.values()):
            reasons = "; ".join(f"{count} {reason}" for reason, count in (+left_out).items())
            raise FloraError(
                f"No sample could be made ({reasons}). The references name episodes such as "
                f"{min(ids)}: label those first, or pass --source."
            )
        with_samples = {key: items for key, items in by_revision.items() if items}
        splits = _split(with_samples, config.validation)
        lines = {
            name: [f"{s.model_dump_json()}\n" for s in items] for name, items in splits.items()
        }
        card = DatasetCard(
            data_id=digest(lines, length=16),
            role=config.role,
            references=uris,
            specs=specs,
            episodes={name: len({s.episode_id for s in items}) for name, items in splits.items()},
            samples={name: Counter(str(s.label) for s in items) for name, items in splits.items()},
            left_out=+left_out,
        )
        for name, items in lines.items():
            (draft / f"{name}.jsonl").write_text("".join(items), "utf-8")
        (draft / CARD).write_text(card.model_dump_json(indent=2, exclude_defaults=True), "utf-8")
        draft.rename(config.out)
    return card


def _samples(
    episode: inputs.TrainingEpisode,
    specs: list[LabelSpec],
    references: inputs.ByLabel,
    folder: Path,
    left_out: Counter[str],
) -> Iterator[TrainingExample]:
    recording, usable = episode.recording, []
    for spec in specs:
        if (rows := references[spec.label].get(recording.episode_id)) is None:
            continue
        check_times(recording.episode_id, recording.clock.duration / SECOND, rows)
        if spec.role == "rewarder" and recording.task is None:
            left_out[f"{spec.label} references of episodes without a task"] += 1
        for target in targets(spec, recording, rows):
            if target.question.request.system:
                raise UsageError(f"{spec.label}.prompt: training takes no system message.")
            if isinstance(parsed := _parse_target(target), Failure):
                left_out[f"{spec.label} samples: {parsed.error}"] += 1
            else:
                usable.append((spec.label, target))
    plans = [target.question.request.frame_plans for _, target in usable]
    for index, jpegs in decode(recording, plans):
        (label, target), blocks = usable[index], iter(jpegs)
        model_request = target.question.request
        yield TrainingExample(
            episode_id=recording.episode_id,
            dataset=recording.episode_id.partition("/")[0],
            embodiment=episode.embodiment,
            label=label,
            start_s=target.question.start / SECOND,
            end_s=target.question.end / SECOND,
            answer=str(target.answer),
            prompt=[
                part
                if isinstance(part, str)
                else FrameBlock(
                    files=[store_frame(folder, j) for j in next(blocks)], shown_us=part.shown
                )
                for part in model_request.parts
            ],
            fps=model_request.fps,
            max_tokens=model_request.max_tokens,
            window=target.window,
        )


def _parse_target(target: Target) -> object:
    """Parse a target as labeling would, so that no model is trained on an invalid answer."""
    if isinstance(target.answer, Failure):
        return target.answer
    return target.question.read(request.Answer((request.Sample(target.answer),)))


def _split(
    by_revision: dict[str, list[TrainingExample]], share: float
) -> dict[str, list[TrainingExample]]:
    """Split by the recording's hash, so that an episode stays in its split.

    With two or more recordings, each split gets at least one.
    """
    revisions = sorted(by_revision)
    held_out = sum(int(revision, 16) / 16 ** len(revision) < share for revision in revisions)
    held_out = min(max(held_out, 1), len(revisions) - 1)
    sides = revisions[held_out:], revisions[:held_out]
    return {
        name: [sample for revision in side for sample in by_revision[revision]]
        for name, side in zip(SPLITS, sides, strict=True)
    }
