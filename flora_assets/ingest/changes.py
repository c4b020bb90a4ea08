"""Comparing a source with the lake, and sealing what is new into batches."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from typing import Literal

import polars as pl

from flora_assets.config.schema import Batches
from flora_assets.errors import EpisodeError
from flora_assets.identity import digest
from flora_assets.ingest.batch import stored_recording, stored_tracks
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, EPISODES, FILES
from flora_assets.sources.discovery import list_episodes
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.frames import read_recording
from flora_assets.sources.listing import SourceListing
from flora_assets.video.recording import Recording, Track

Change = Literal["none", "new", "restated", "removed"]
"""`restated`: the same video and task, with other files, times or metadata."""


@dataclass
class SourceChanges:
    lake: Lake
    listing: SourceListing
    retry_failed: bool = False
    settle_s: float = 0
    """An episode whose files changed more lately than this is left for another time."""
    episodes: dict[str, SourceEpisode] = field(init=False)
    """By episode_id, in the source's order."""

    def __post_init__(self) -> None:
        self._name = str(self.listing.source.name)
        self._known: dict[str, Row] = {}
        self._arrivals_read = 0
        self._catch_up(self.lake.scan(ARRIVALS))
        files = self.lake.read(FILES, dataset=self._name).drop("dataset")
        self._inspected = {row[:3]: row[3:] for row in files.iter_rows()}
        self.listing.inspections = dict(self._inspected)
        self.episodes = {f"{self._name}/{e.key}": e for e in list_episodes(self.listing)}
        self._probed: dict[str, dict[str, Row]] = {}
        self._hashed: dict[str, Recording | None] = {}
        self._listed_at = datetime.now(UTC)
        self._modified = {file.uri: file.modified for file in self.listing.files.values()}

    @property
    def missing(self) -> list[str]:
        """The keys of episodes that are listed, but whose video is not there."""
        return [e.key for e in self.episodes.values() if not e.tracks and not e.error]

    def is_another_dataset(self) -> bool:
        """Whether the lake holds readable episodes under this name, and none of them is here."""
        recordings = (self._recorded(arrival) for arrival in self._known.values())
        matches = (self._is_as_recorded(recording) for recording in recordings if recording)
        first = next(matches, True)
        return not (first or any(matches))

    def by_episode(self) -> dict[str, Change]:
        ids = dict.fromkeys([*self.episodes, *self._known])
        settled = (id_ for id_ in ids if self._quiet_s(id_) >= self.settle_s)
        changes = {id_: self._change(id_, self._known.get(id_)) for id_ in settled}
        return {id_: change for id_, change in changes.items() if change != "none"}

    def ingest(self, limits: Batches, max_wait_s: float = 0) -> list[Row]:
        """Record the changes. Whoever else runs at once, an episode lands in one batch."""
        found = [
            (*key, *value)
            for key, value in self.listing.inspections.items()
            if key not in self._inspected
        ]
        self.lake.append(
            FILES, [dict(zip(FILES.columns, (self._name, *row), strict=True)) for row in found]
        )
        changes = self.by_episode()  # Hashes now, to keep the race below short.

        def arrivals(table: pl.LazyFrame) -> list[Row]:
            nonlocal changes
            if self._catch_up(table):
                changes = self.by_episode()
            sealed = table.filter(dataset=self._name).select(pl.col("batch_id").n_unique())
            new = [id_ for id_, change in changes.items() if change == "new"]
            batches = enumerate(self._pack(new, limits, max_wait_s), sealed.collect().item() + 1)
            batch_of = {id_: batch_id(self._name, n) for n, batch in batches for id_ in batch}
            return [
                self._arrival(id_, change, batch_of.get(id_))
                for id_, change in changes.items()
                if change != "new" or id_ in batch_of
            ]

        return self.lake.append_if_unchanged(ARRIVALS, arrivals)

    def hashed(self, episode_id: str) -> Recording | None:
        """The episode as its files are now, or None if they cannot be read."""
        if episode_id not in self._hashed:
            episode = self.episodes[episode_id]
            try:
                self._hashed[episode_id] = read_recording(episode_id, episode.task, episode.tracks)
            except EpisodeError:
                self._hashed[episode_id] = None
        return self._hashed[episode_id]

    def current_recording(self, episode_id: str) -> Recording | None:
        """Like `hashed`, but from the lake where that knows."""
        known = self._known.get(episode_id)
        unchanged = known and self._change(episode_id, known) == "none"
        return (self._recorded(known) if known and unchanged else None) or self.hashed(episode_id)

    def _quiet_s(self, episode_id: str) -> float:
        """Since its files last changed. The storage's clock may be ahead of this one."""
        episode = self.episodes.get(episode_id) or SourceEpisode(episode_id)
        uris = [track.uri for track in episode.tracks] + [episode.damaged_uri or ""]
        times = filter(None, map(self._modified.get, uris))
        return min((abs(self._listed_at - time).total_seconds() for time in times), default=inf)

    def _catch_up(self, arrivals: pl.LazyFrame) -> bool:
        """Returns whether the dataset has gained arrivals. The table only grows."""
        own = arrivals.filter(dataset=self._name)
        count = self.lake.collect(own.select(pl.len())).item()
        if count == self._arrivals_read:
            return False
        rows = self.lake.collect(latest(own, "episode_id")).to_dicts()
        self._known, self._arrivals_read = {row["episode_id"]: row for row in rows}, count
        return True

    def _change(self, episode_id: str, known: Row | None) -> Change:
        episode = self.episodes.get(episode_id)
        is_there = episode is not None and bool(episode.tracks or episode.error)
        if known is None or known["removed"]:
            return "new" if is_there else "none"
        if episode is None or not is_there:
            return "removed"
        if episode.error:  # Metadata that is being rewritten says nothing about the video.
            return "none"
        if known["error"] or episode.task != known["task"]:
            return "new"
        if episode.tracks != stored_tracks(known):
            return self._change_of_files(episode, known)
        if self.retry_failed and self._probe_of(known) and not self._recorded(known):
            return "new" if self.hashed(episode_id) else "none"
        described = _description(episode)
        return "none" if all(known[key] == described[key] for key in described) else "restated"

    def _change_of_files(self, episode: SourceEpisode, known: Row) -> Change:
        if self._probe_of(known) is None:
            # Its batch has yet to read it, and will find the files as they are then.
            same_places = _places(episode.tracks) == _places(stored_tracks(known))
            return "none" if same_places else "new"
        recorded = self._recorded(known)
        return "restated" if recorded and self._is_as_recorded(recorded) else "new"

    def _probe_of(self, arrival: Row) -> Row | None:
        batch = arrival["batch_id"]
        if batch not in self._probed:
            rows = self.lake.read(EPISODES, batch_id=batch).to_dicts()
            self._probed[batch] = {row["episode_id"]: row for row in rows}
        return self._probed[batch].get(arrival["episode_id"])

    def _recorded(self, arrival: Row) -> Recording | None:
        probed = self._probe_of(arrival)
        return stored_recording(arrival, probed) if probed and probed["status"] == "ok" else None

    def _is_as_recorded(self, recorded: Recording) -> bool:
        episode = self.episodes.get(recorded.episode_id)
        now = self.hashed(recorded.episode_id) if episode and episode.tracks else None
        return now is not None and [(c.role, c.identity) for c in now.cameras] == [
            (c.role, c.identity) for c in recorded.cameras
        ]

    def _pack(
        self, episode_ids: list[str], limits: Batches, max_wait_s: float
    ) -> Iterator[list[str]]:
        batch: list[str] = []
        hours = 0.0
        for episode_id in episode_ids:
            length = self.episodes[episode_id].declared_s / 3600
            if batch and (len(batch) >= limits.max_episodes or hours + length > limits.max_hours):
                yield batch
                batch, hours = [], 0
            batch.append(episode_id)
            hours += length
        is_full = len(batch) >= limits.max_episodes or hours >= limits.max_hours
        if is_full or any(self._quiet_s(id_) >= self.settle_s + max_wait_s for id_ in batch):
            yield batch

    def _arrival(self, episode_id: str, change: Change, batch: str | None) -> Row:
        known = self._known.get(episode_id, {})
        row = known | {
            "episode_id": episode_id,
            "dataset": self._name,
            "sequence": known.get("sequence", 0) + 1,
            "batch_id": batch or known["batch_id"],
            "removed": change == "removed",
            "written_at": datetime.now(UTC),
        }
        if change == "removed":
            return row
        episode = self.episodes[episode_id]
        return row | _description(episode) | {"tracks": [t.to_row() for t in episode.tracks]}


def batch_id(dataset: str, number: int) -> str:
    """Safe as a folder name and a partition key, on any file system."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", dataset.lower())[:40]
    return f"{slug if slug == dataset else f'{slug}-' + digest(dataset, length=6)}-{number:05d}"


def _description(episode: SourceEpisode) -> Row:
    return {
        "task": episode.task,
        "embodiment": episode.embodiment,
        "recorded_at": episode.recorded_at,
        "metadata": json.dumps(episode.metadata, default=str, sort_keys=True),
        "error": episode.error,
    }


def _places(tracks: tuple[Track, ...]) -> list[object]:
    return [(t.uri, t.role, t.start_s, t.end_s, t.selector, t.fps) for t in tracks]
