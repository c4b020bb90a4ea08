"""What a training set is made from: references, their episodes, and each label's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flora_assets.catalog.arrivals import find_arrivals, find_recordings
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import find_lake, open_lake
from flora_assets.config.schema import RoleName, Settings, Source
from flora_assets.errors import EpisodeError, UsageError
from flora_assets.evaluation.reference_loader import (
    FROM_REVIEWS,
    is_file,
    load_references,
)
from flora_assets.evaluation.references import References
from flora_assets.labels.catalog import label_specs
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake
from flora_assets.pipeline.staleness import wanted_specs
from flora_assets.sources.discovery import list_datasets, list_episodes
from flora_assets.sources.frames import read_recording
from flora_assets.video.recording import Recording

ByLabel = dict[str, References]


@dataclass(frozen=True)
class TrainingEpisode:
    """An episode that training examples are made from."""

    recording: Recording
    embodiment: str | None


def gather_references(location: str, role: RoleName, uris: Sequence[str]) -> ByLabel:
    """Read and merge the references for a role's labels.

    For an episode, later ones win, except that the rewarder's files never override a review.
    """
    labels = [
        label
        for label in LABELS.built_in
        if LABELS[label].role == role and not LABELS[label].is_optional
    ]
    found = []
    for uri in sorted(uris, key=lambda uri: role == "rewarder" and not is_file(uri)):
        lake = find_lake(location) if is_file(uri) else open_lake(location)
        found.append({label: load_references(lake, uri, label) for label in labels})
    merged = {
        label: {id_: rows for each in found for id_, rows in each.get(label, {}).items()}
        for label in labels
    }
    if not any(merged.values()):
        hint = "accept whole episodes in `flora review`, or pass --references FILE"
        hint = hint if FROM_REVIEWS in uris else f"the files hold no {' or '.join(labels)}"
        raise UsageError(f"There are no references for the {role}: {hint}.")
    return merged


def specs_for(
    location: str, references: ByLabel, settings: Settings, *, as_given: bool
) -> list[LabelSpec]:
    """Return the specs that `flora label` would use now, with the rubrics stored in the lake."""
    lake, specs = find_lake(location), label_specs(settings)
    names = {id_.partition("/")[0] for each in references.values() for id_ in each}
    datasets = [dataset for name, dataset in load_datasets(lake).items() if name in names]
    if datasets and not as_given:
        specs = wanted_specs(lake, datasets[0], settings)
    known = {
        s.step: specs[s.label].with_variant(s.variant)
        for d in datasets
        for s in d.specs.values()
        if s.variant and s.is_runnable
    }
    chosen = [s for s in (known | specs).values() if s.is_runnable and references.get(s.label)]
    if any(spec.options.get("strategy") == "sheets" for spec in chosen):
        raise UsageError('The segmenter is trained on windows: set segments.strategy = "windows".')
    graded = {row["rubric"] for rows in references.get("rubric", {}).values() for row in rows}
    rubrics = {spec.variant_name for spec in chosen if spec.variant}
    if unknown := graded - rubrics - ({None} if rubrics else set()):
        name = unknown.pop() or "that the references grade by"
        raise UsageError(f"The rubric {name} is not known: pass --rubric FILE.")
    return chosen


def in_lake(lake: Lake, ids: set[str]) -> Iterator[TrainingEpisode]:
    """Yield these episodes from the lake."""
    embodiments = {row["episode_id"]: row["embodiment"] for row in find_arrivals(lake, ids)}
    return (
        TrainingEpisode(each, embodiments[each.episode_id])
        for _, each in find_recordings(lake, ids)
    )


def in_sources(sources: Sequence[Source], ids: set[str]) -> Iterator[TrainingEpisode]:
    """Yield these episodes from their sources, so that they need not be labeled first."""
    for listing in (listing for source in sources for listing in list_datasets(source)):
        for episode in list_episodes(listing):
            episode_id = f"{listing.source.name}/{episode.key}"
            if episode_id in ids and episode.tracks and not episode.error:
                try:
                    recording = read_recording(episode_id, episode.task, episode.tracks)
                    yield TrainingEpisode(recording, episode.embodiment)
                except EpisodeError:
                    continue  # It is counted with the episodes that were not found.
