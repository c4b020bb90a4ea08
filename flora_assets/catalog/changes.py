"""Comparing a source with the lake, and sealing what is new into batches."""

import json
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import inf
from typing import Literal

import polars as pl

from flora_assets.catalog.batch import stored_recording, stored_tracks
from flora_assets.catalog.forgotten import files_of, forgotten_keys, is_forgotten
from flora_assets.config.schema import Batches
from flora_assets.core.identity import digest
from flora_assets.core.text import count, ranges
from flora_assets.errors import EpisodeError
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, EPISODES, FILES, SOURCE_FAILURES
from flora_assets.sources.discovery import list_episodes
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.frames import read_recording
from flora_assets.sources.listing import SourceListing
from flora_assets.video.recording import Recording, Track

Change = Literal["none", "new", "metadata_changed", "removed"]
"""How an episode changed.

`metadata_changed` means the same video and task, with other files, times or metadata.
"""


@dataclass
class SourceChanges:
    """The differences between a source's listing and what the lake has recorded."""

    lake: Lake
    listing: SourceListing
    retry_failed: bool = False
    settle_s: float = 0
    """An episode whose files changed within this many seconds is left for a later run."""
    only: Set[str] | None = None
    """For a pilot: the episodes to look at. The others count as unchanged."""
    episodes: dict[str, SourceEpisode] = field(init=False)
    """The listed episodes by id, in the source's order."""

    def __post_init__(self) -> None:
        self._name = str(self.listing.source.name)
        self._known: dict[str, Row] = {}
        self._arrivals_read = 0
        is_listed = self._among("uri", [file.uri for file in self.listing.files.values()])
        files = self.lake.read(FILES, is_listed, dataset=self._name).drop("dataset")
        self._inspected = {row[:3]: row[3:] for row in files.iter_rows()}
        self.listing.inspections = dict(self._inspected)
        self.episodes = {f"{self._name}/{e.key}": e for e in list_episodes(self.listing)}
        self._catch_up(self.lake.scan(ARRIVALS))
        if forgotten := self._leave_out_forgotten():
            self.listing.note(
                f"left out {count(len(forgotten), 'episode')} that the lake has forgotten"
            )
            if not is_forgotten(self.lake, self._name) and all(map(str.isdigit, forgotten)):
                self.listing.note(
                    "these numbers are left out, whichever episodes have them now: "
                    f"{ranges(sorted(forgotten, key=int))}. After a renumbering, label the source "
                    "under a new --name, which repeats no call"
                )
        self._episode_rows: dict[str, dict[str, Row]] = {}
        self._hashed: dict[str, Recording | None] = {}
        self._listed_at = datetime.now(UTC)
        self._modified = {file.uri: file.modified for file in self.listing.files.values()}

    @property
    def missing(self) -> list[str]:
        """The keys of episodes that are listed, but whose video is not there."""
        return [e.key for e in self.episodes.values() if not e.tracks and not e.error]

    def is_another_dataset(self) -> bool:
        """Return whether the lake has readable episodes under this name, but none of these."""
        recordings = (self._recorded(arrival) for arrival in self._known.values())
        matches = (self._is_as_recorded(recording) for recording in recordings if recording)
        first = next(matches, True)
        return not (first or any(matches))

    def by_episode(self) -> dict[str, Change]:
        """Return the change of each episode that has changed and whose files have settled."""
        ids = dict.fromkeys([*self.episodes, *self._known])
        ids = ids if self.only is None else {id_: None for id_ in ids if id_ in self.only}
        settled = (id_ for id_ in ids if self._seconds_unchanged(id_) >= self.settle_s)
        changes = {id_: self._change(id_, self._known.get(id_)) for id_ in settled}
        return {id_: change for id_, change in changes.items() if change != "none"}

    def ingest(self, limits: Batches, max_wait_s: float = 0) -> list[Row]:
        """Record the changes. Even with concurrent writers, an episode joins only one batch."""
        self.lake.require_no_edit()
        self._leave_out_forgotten()  # Again, since listing may have taken long.
        found = [
            (*key, *value)
            for key, value in self.listing.inspections.items()
            if key not in self._inspected
        ]
        self.lake.append(
            FILES, [dict(zip(FILES.columns, (self._name, *row), strict=True)) for row in found]
        )
        changes = self.by_episode()  # Hash up front, to keep the transaction below short.

        def arrivals(table: pl.LazyFrame) -> list[Row]:
            nonlocal changes
            if self._catch_up(table):
                changes = self.by_episode()
            new = [id_ for id_, change in changes.items() if change == "new"]
            batches = enumerate(self._pack(new, limits, max_wait_s), self._last_number(table) + 1)
            batch_of = {
                id_: self.lake.batch_prefix + batch_id(self._name, n)
                for n, batch in batches
                for id_ in batch
            }
            return [
                self._arrival(id_, change, batch_of.get(id_))
                for id_, change in changes.items()
                if change != "new" or id_ in batch_of
            ]

        return self.lake.append_if_unchanged(ARRIVALS, arrivals)

    def hashed(self, episode_id: str) -> Recording | None:
        """Read and hash the episode's current files. Return None if they cannot be read."""
        if episode_id not in self._hashed:
            episode = self.episodes[episode_id]
            try:
                recording = read_recording(episode_id, episode.task, episode.tracks)
                self._hashed[episode_id] = replace(recording, signals=episode.signals)
            except EpisodeError:
                self._hashed[episode_id] = None
        return self._hashed[episode_id]

    def current_recording(self, episode_id: str) -> Recording | None:
        """Return the lake's recording if the episode is unchanged, or else hash its files."""
        known = self._known.get(episode_id)
        unchanged = known and self._change(episode_id, known) == "none"
        return (self._recorded(known) if known and unchanged else None) or self.hashed(episode_id)

    @property
    def batches(self) -> set[str] | None:
        """For a partial listing, the batches that hold its episodes."""
        if not self.listing.is_partial:
            return None
        self._catch_up(self.lake.scan(ARRIVALS))
        return {arrival["batch_id"] for arrival in self._known.values()}

    def _among(self, column: str, listed: list[str]) -> pl.Expr:
        """A partial listing is compared only with its own rows. The range lets files be skipped."""
        if not (self.listing.is_partial and listed):
            return pl.lit(not self.listing.is_partial)
        values = pl.col(column)
        return (values >= min(listed)) & (values <= max(listed)) & values.is_in(listed)

    def _leave_out_forgotten(self) -> set[str]:
        keys = forgotten_keys(self.lake, self._name, (e.key for e in self.episodes.values()))
        if keys:
            files = files_of([e for e in self.episodes.values() if e.key in keys], self.listing)
            self.episodes = {id_: e for id_, e in self.episodes.items() if e.key not in keys}
            inspections = self.listing.inspections.items() if self.episodes else ()
            self.listing.inspections = {k: v for k, v in inspections if k[0] not in files}
        return keys

    def _last_number(self, arrivals: pl.LazyFrame) -> int:
        """Batches may have been forgotten, and a renamed dataset's batches keep their ids."""
        stem = self.lake.batch_prefix + batch_id(self._name, 0).removesuffix("00000")
        ids = arrivals.select("dataset", "batch_id").unique()
        is_alike = pl.col("batch_id").str.contains(rf"^{re.escape(stem)}\d+$")
        taken = ids.filter((pl.col("dataset") == self._name) | is_alike).collect()["batch_id"]
        return max(len(taken), *(int(id_.rpartition("-")[2]) for id_ in taken), 0)

    def _seconds_unchanged(self, episode_id: str) -> float:
        """Return the seconds since its files changed. The storage's clock may be ahead of ours."""
        episode = self.episodes.get(episode_id) or SourceEpisode(episode_id)
        uris = [track.uri for track in episode.tracks] + [episode.damaged_uri or ""]
        times = filter(None, map(self._modified.get, uris))
        return min((abs(self._listed_at - time).total_seconds() for time in times), default=inf)

    def _catch_up(self, arrivals: pl.LazyFrame) -> bool:
        """Read any new arrivals, and return whether there were some. The table is append-only."""
        in_dataset = arrivals.filter(
            self._among("episode_id", [*self.episodes]), dataset=self._name
        )
        total = self.lake.collect(in_dataset.select(pl.len())).item()
        if total == self._arrivals_read:
            return False
        rows = self.lake.collect(latest(in_dataset, "episode_id")).to_dicts()
        self._known, self._arrivals_read = {row["episode_id"]: row for row in rows}, total
        return True

    def _change(self, episode_id: str, known: Row | None) -> Change:
        episode = self.episodes.get(episode_id)
        is_present = episode is not None and bool(episode.tracks or episode.error)
        if known is None or known["removed"]:
            return "new" if is_present else "none"
        if episode is None or not is_present:
            return "removed"
        if episode.is_in_doubt:
            return "none" if known["error"] == episode.error else "new"
        if episode.error:  # Metadata that is being rewritten says nothing about the video.
            return "none"
        if known["error"] or episode.task != known["task"]:
            return "new"
        if episode.tracks != stored_tracks(known):
            return self._change_of_files(episode, known)
        status = (self._episode_row(known) or {}).get("status", "ok")
        if status in SOURCE_FAILURES or (self.retry_failed and status != "ok"):
            return "new" if self.hashed(episode_id) else "none"
        columns = _metadata_columns(episode)
        return "none" if all(known[key] == columns[key] for key in columns) else "metadata_changed"

    def _change_of_files(self, episode: SourceEpisode, known: Row) -> Change:
        if self._episode_row(known) is None:
            # Its batch has not read it yet, and will read the files as they are by then.
            same_locations = _locations(episode.tracks) == _locations(stored_tracks(known))
            return "none" if same_locations else "new"
        recorded = self._recorded(known)
        return "metadata_changed" if recorded and self._is_as_recorded(recorded) else "new"

    def _episode_row(self, arrival: Row) -> Row | None:
        if (batch := arrival["batch_id"]) not in self._episode_rows:
            # All at once, since each read goes through the table's whole list of files.
            compared = self._known.keys() if self.only is None else self._known.keys() & self.only
            batches = {batch, *(self._known[id_]["batch_id"] for id_ in compared)}
            unread = list(batches - self._episode_rows.keys())
            rows = self.lake.read(EPISODES, pl.col("batch_id").is_in(unread))
            self._episode_rows |= {each: {} for each in unread}
            for row in rows.iter_rows(named=True):
                self._episode_rows[row["batch_id"]][row["episode_id"]] = row
        return self._episode_rows[batch].get(arrival["episode_id"])

    def _recorded(self, arrival: Row) -> Recording | None:
        episode_row = self._episode_row(arrival)
        return (
            stored_recording(arrival, episode_row)
            if episode_row and episode_row["status"] == "ok"
            else None
        )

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
        if is_full or any(
            self._seconds_unchanged(id_) >= self.settle_s + max_wait_s for id_ in batch
        ):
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
        columns = _metadata_columns(episode)
        if columns["signals"] != known.get("signals"):
            row["signals_changed_at"] = row["written_at"]
        return row | columns | {"tracks": [t.to_row() for t in episode.tracks]}


def batch_id(dataset: str, number: int) -> str:
    """Return a batch id that is safe as a partition key, and as a folder name on any system."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", dataset.lower())[:40]
    return f"{slug if slug == dataset else f'{slug}-' + digest(dataset, length=6)}-{number:05d}"


def _metadata_columns(episode: SourceEpisode) -> Row:
    return {
        "task": episode.task,
        "embodiment": episode.embodiment,
        "recorded_at": episode.recorded_at,
        "metadata": json.dumps(episode.metadata, default=str, sort_keys=True),
        "error": episode.error,
        "signals": episode.signals and episode.signals.to_row(),
    }


def _locations(tracks: tuple[Track, ...]) -> list[object]:
    return [(t.uri, t.role, t.start_s, t.end_s, t.selector, t.fps, t.corrections) for t in tracks]
