"""The episodes behind an export, checked to be as they were when they were labeled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect
from flora_assets.core.storage import describe_files
from flora_assets.errors import EpisodeError, FloraError
from flora_assets.export.job import recordings
from flora_assets.lake.store import Lake
from flora_assets.signals.columns import content_hash
from flora_assets.sources.discovery import list_datasets, list_episodes
from flora_assets.sources.listing import fingerprint_now, has_changed
from flora_assets.sources.signals import read_signals
from flora_assets.video.recording import Recording, Track

_AT_ONCE = 1000


class CheckedSources:
    """Loads recordings a few at a time. `open_cameras` checks their video when it is read."""

    def __init__(self, lake: Lake, labels: Lake) -> None:
        self._lake, self._labels = lake, labels
        self.datasets = load_datasets(lake)
        self._listed: dict[str, dict[str, Track | None]] = {}

    def checked(self, episode_ids: Sequence[str]) -> Iterator[Recording]:
        """Yield these episodes in order. Raise if a file is gone, or if its signals changed."""
        for start in range(0, len(episode_ids), _AT_ONCE):
            ids = list(episode_ids[start : start + _AT_ONCE])
            found = recordings(self._lake, self._labels, ids)
            present = describe_files({t.uri for each in found.values() for t in each.tracks})
            for recording in (self.with_signals(found[id_]) for id_ in ids):
                with naming(recording.episode_id):
                    for track in (track for track in recording.tracks if track.uri not in present):
                        raise EpisodeError("missing", f"{track.uri} is gone")
                    self._require_same_signals(recording)
                yield recording

    def with_signals(self, recording: Recording) -> Recording:
        """Lake format 1 did not record where signals are, so its sources are listed again."""
        name, _, key = recording.episode_id.partition("/")
        if recording.signals or "motion" in self.datasets[name].steps:
            return recording
        if name not in self._listed:
            episodes = list_episodes(list_datasets(self.datasets[name].source)[0])
            self._listed[name] = {episode.key: episode.signals for episode in episodes}
        return replace(recording, signals=self._listed[name].get(key))

    def _require_same_signals(self, recording: Recording) -> None:
        if (track := recording.signals) and has_changed(track):
            # Readers cache what they read by a file's fingerprint.
            track = replace(track, fingerprint=fingerprint_now(track) or "gone")
            try:
                now = content_hash(read_signals(track, recording.tracks[0]))
            except EpisodeError as error:
                raise EpisodeError("source_changed", str(error)) from error
            if now != self._scanned_signals.get(recording.recording_id):
                raise EpisodeError("source_changed", f"{track.uri} has other values")

    @cached_property
    def _scanned_signals(self) -> dict[str | None, str]:
        hashes = connect(self._lake).sql("SELECT recording_id, signals_revision FROM motion")
        return dict(hashes.fetchall())


@contextmanager
def naming(episode_id: str) -> Iterator[None]:
    """Turn a fault of this episode into an error that names it, and says what to do."""
    try:
        yield
    except EpisodeError as error:
        if error.status in ("missing", "source_changed"):
            raise FloraError(
                f"{episode_id} has changed or left since it was labeled: {error}. "
                "Run `flora scan` or `flora label`, and `flora mix` for a manifest."
            ) from error
        raise FloraError(
            f"Cannot export {episode_id}: {error}. Repair it, or leave it out in the recipe."
        ) from error
