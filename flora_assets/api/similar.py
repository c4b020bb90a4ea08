"""Listing what looks like an episode."""

from collections.abc import Callable

from flora_assets.catalog.arrivals import batch_members, find_recordings
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.embeddings import embed_missing
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.curation.similar import encoder_of, similar_episodes, similar_stretches
from flora_assets.errors import EpisodeError, FloraError, UsageError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND


def similar(
    lake: Lake,
    episode_id: str,
    span: tuple[float | None, float | None],
    top: int,
    settings: Callable[[], Settings],
    progress: Progress,
) -> list[Row]:
    """Search the lake's embeddings. If the episode has none, its dataset is embedded first."""
    if not (found := find_recordings(lake, [episode_id])):
        raise UsageError(f"The lake has no readable episode {episode_id}. An id is DATASET/KEY.")
    ((batch_id, recording),) = found
    duration_s, revision = recording.clock.duration / SECOND, recording.revision
    start_s, end_s = span[0] or 0, duration_s if span[1] is None else min(span[1], duration_s)
    if not 0 <= start_s < end_s:
        raise UsageError(f"--start must be before --end, within the episode's {duration_s:g} s.")
    if not (encoder := encoder_of(lake, revision)):
        encoder, errors = settings().examples.encoder, dict[str, EpisodeError]()
        for each in batch_members(lake, Batch.load(lake, batch_id).dataset.id):
            batch = Batch.load(lake, each)
            errors |= embed_missing(lake, batch.only(batch.episodes).recordings, encoder, progress)
        if revision in errors:
            raise FloraError(f"Cannot embed {episode_id}: {errors[revision]}")
    if span == (None, None):
        return similar_episodes(lake, revision, encoder, top)
    return similar_stretches(lake, revision, encoder, top, start_s, end_s)
