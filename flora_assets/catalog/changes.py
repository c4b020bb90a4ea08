"""Comparing a source's listing with the recordings that the lake has of it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import inf
from typing import Literal

import polars as pl

from flora_assets.catalog.arrivals import episode_rows, stored_recording, stored_tracks
from flora_assets.catalog.datasets import Dataset
from flora_assets.catalog.forgotten import file_identity, files_of, forgotten
from flora_assets.catalog.list_positions import ListPositions
from flora_assets.catalog.names import Names
from flora_assets.core.storage import File
from flora_assets.core.text import count
from flora_assets.errors import EpisodeError, FloraError, SourceError, UsageError
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, FILES, FORGOTTEN, SOURCE_FAILURES
from flora_assets.sources.discovery import list_datasets, list_episodes
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.frames import read_recording
from flora_assets.sources.listing import Inspections, SourceListing
from flora_assets.video.recording import Recording, Track

Change = Literal["none", "new", "moved", "metadata_changed", "removed"]
"""How an episode changed.

`moved` means a recording that the dataset has had under another key or ref, or that has come back.
`metadata_changed` means the same video and task, with other files, times or metadata.
"""


@dataclass
class SourceChanges:
    """The differences between a source's listing and what the lake has recorded."""

    lake: Lake
    dataset_id: str
    listing: SourceListing
    retry_failed: bool = False
    settle_s: float = 0
    """An episode whose files changed within this many seconds is left for a later run."""
    only: Set[str] | None = None
    """For a pilot: the only episodes to take in. Moves and removals count for all."""
    episodes: dict[str, SourceEpisode] = field(init=False)
    """The listed episodes by id, in the source's order."""
    known: dict[str, Row] = field(init=False)
    """The last arrival of each episode that the lake takes to be present."""
    moved: dict[str, Row] = field(init=False)
    """For each episode that `by_episode` found to be `moved`, its recording's last arrival."""
    left_out: list[SourceEpisode] = field(init=False)
    """The listed episodes that were forgotten."""

    def __post_init__(self) -> None:
        source = self.listing.source
        self.names = Names({self.dataset_id: str(source.name)}, {self.dataset_id: source.path})
        self._positions = ListPositions(self.lake, self.dataset_id)
        self.listing.position_in, self.listing.settle_s = self._positions.of, self.settle_s
        self.inspected: Inspections = {}
        self.listing.inspections, self.listing.recall = {}, self._recall
        self._recall(self.listing.files.values() if self.listing.is_partial else None)
        self.episodes = {f"{source.name}/{e.key}": e for e in list_episodes(self.listing)}
        self.known, self.moved, self.left_out = {}, {}, []
        self.others: list[Row] = []
        """The last arrivals of recordings that have left, and those of other refs."""
        self._in_place: set[str] = set()
        self._last_arrivals, self._arrivals_read = pl.DataFrame(schema=ARRIVALS.stored_schema), 0
        self._episode_rows: dict[str, Row | None] = {}
        self._hashed: dict[str, Recording | None] = {}
        self._listed_at = datetime.now(UTC)
        self._modified = {file.uri: file.modified for file in self.listing.files.values()}
        self.catch_up(self.lake.scan(ARRIVALS))
        if self.listing.is_partial and self.listing.list_tails:
            self._require_new_ids()
        self.leave_out_forgotten()
        if self.left_out:
            episodes = count(len(self.left_out), "episode")
            self.listing.note(f"left out {episodes} that the lake has forgotten")

    def _recall(self, files: Iterable[File] | None) -> None:
        """Give the listing what the lake has read from these files, or for None from all."""
        rows = self.lake.scan(FILES).filter(dataset_id=self.dataset_id)
        if files is not None:
            uris = pl.DataFrame({"uri": [file.uri for file in files]}, {"uri": pl.String})
            stored = self.names.stored(uris, self.dataset_id)["uri"].to_list()
            rows = rows.filter(_among("uri", stored))
        rows = self.names.joined(rows).select("uri", "stamp", "reader", "contents", "error")
        found = {row[:3]: row[3:] for row in self.lake.collect(rows).iter_rows()}
        self.inspected |= found
        self.listing.inspections |= found

    def _require_new_ids(self) -> None:
        """Rows that were appended to a list must not take an earlier row's id."""
        for id_ in self.known.keys() & self.episodes.keys():
            was, now = stored_tracks(self.known[id_]), self.episodes[id_].tracks
            if was and now and {t.uri for t in was}.isdisjoint(t.uri for t in now):
                raise SourceError(
                    f"{self.listing.source.path} lists {now[0].uri} under the id "
                    f"{self.episodes[id_].key!r}, which is already that of {was[0].uri}."
                )

    @property
    def missing(self) -> list[str]:
        """The keys of episodes that are listed, but whose video is not there."""
        return [e.key for e in self.episodes.values() if not e.tracks and not e.error]

    def is_another_dataset(self) -> bool:
        """Return whether the lake has readable episodes under this name, but none of these."""
        recordings = map(self._recorded, self.known.values())
        matches = (self._has_video(each.episode_id, each) for each in recordings if each)
        first = next(matches, True)
        return not (first or any(matches))

    def by_episode(self) -> dict[str, Change]:
        """Return the change of each episode that has changed and whose files have settled."""
        ids = dict.fromkeys([*self.episodes, *self.known])
        settled = (id_ for id_ in ids if self.seconds_unchanged(id_) >= self.settle_s)
        changes = {id_: self._change(id_) for id_ in settled}
        self.moved = self._find_moves(changes)
        changes |= dict.fromkeys(self.moved, "moved")
        for id_ in () if self.only is None else changes.keys() - self.only:
            is_from_another_ref = id_ in self.moved and self.moved[id_]["ref"] != self.lake.ref
            if changes[id_] == "new" or is_from_another_ref:
                changes[id_] = "removed" if id_ in self.known else "none"
        return {id_: change for id_, change in changes.items() if change != "none"}

    def hashed(self, episode_id: str) -> Recording | None:
        """Read and hash the episode's current files. Return None if they cannot be read."""
        if episode_id not in self._hashed:
            self._hashed[episode_id], episode = None, self.episodes.get(episode_id)
            if episode and episode.tracks:
                with suppress(EpisodeError):
                    recording = read_recording(episode_id, episode.task, episode.tracks)
                    self._hashed[episode_id] = replace(recording, signals=episode.signals)
        return self._hashed[episode_id]

    def current_recording(self, episode_id: str) -> Recording | None:
        """Return the lake's recording if the episode's files are unchanged, or else hash them."""
        known, listed = self.known.get(episode_id), self.episodes.get(episode_id)
        recorded = self._recorded(known) if known else None
        if recorded and listed and listed.tracks == recorded.tracks:
            return replace(recorded, task=listed.task, signals=listed.signals)
        return self.hashed(episode_id)

    def without_video(self, revisions: Mapping[str, str]) -> list[str]:
        """Return those of these episode ids under which the source no longer has that revision."""
        now = {id_: self.current_recording(id_) for id_ in revisions}
        return [id_ for id_, each in now.items() if not each or each.revision != revisions[id_]]

    def recording_ids(self, episode_ids: Iterable[str]) -> set[str]:
        """Return the recordings that the lake now has under these ids."""
        self.catch_up(self.lake.scan(ARRIVALS))
        return {self.known[id_]["recording_id"] for id_ in episode_ids if id_ in self.known}

    @property
    def batches(self) -> set[str] | None:
        """For a partial listing, the batches that hold its episodes."""
        if not self.listing.is_partial:
            return None
        self.catch_up(self.lake.scan(ARRIVALS))
        return {arrival["batch_id"] for arrival in self.known.values()}

    def seconds_unchanged(self, episode_id: str) -> float:
        """Return the seconds since its files changed. The storage's clock may be ahead of ours."""
        episode = self.episodes.get(episode_id) or SourceEpisode(episode_id)
        uris = [track.uri for track in episode.tracks] + [episode.damaged_uri or ""]
        times = filter(None, map(self._modified.get, uris))
        return min((abs(self._listed_at - time).total_seconds() for time in times), default=inf)

    def catch_up(self, arrivals: pl.LazyFrame) -> bool:
        """Read any new arrivals, and return whether there may be some. They are only appended."""
        if (total := self.lake.collect(arrivals.select(pl.len())).item()) == self._arrivals_read:
            return False
        own = arrivals.filter(dataset_id=self.dataset_id)
        if self.listing.is_partial:
            keys, columns = [e.key for e in self.episodes.values()], ("batch_id", "recording_id")
            listed = self.lake.collect(own.filter(_among("key", keys)).select(columns))
            own = own.filter(*(_among(name, listed[name].unique().to_list()) for name in columns))
        self._keep(own, total)
        return True

    def add_arrivals(self, written: list[Row]) -> None:
        """Take in the rows that were appended right after the last `catch_up`, with no search."""
        if written:
            new = ARRIVALS.frame(written).select(self._last_arrivals.columns)
            self._keep(
                pl.concat([self._last_arrivals, new]).lazy(), self._arrivals_read + new.height
            )

    def _keep(self, arrivals: pl.LazyFrame, total: int) -> None:
        self._last_arrivals = self.lake.collect(latest(arrivals, "ref", "recording_id"))
        last = self.names.joined(self._last_arrivals.lazy()).collect()
        self.known, self.others, self._arrivals_read = {}, [], total
        self._in_place = set(last.filter(ref=self.lake.ref, removed=False)["recording_id"])
        for row in last.sort("written_at").to_dicts():
            if row["removed"] or row["ref"] != self.lake.ref:
                self.others.append(row)
            elif row["episode_id"] in self.episodes or not self.listing.is_partial:
                self.known[row["episode_id"]] = row

    def save_list_positions(self) -> None:
        """After an ingest, remember which rows of episode lists need not be read again."""
        if not self.listing.list_tails or self.only is not None or self.lake.trial_name:
            return
        waiting = {
            episode.key
            for id_, episode in self.episodes.items()
            if episode.tracks
            if id_ not in self.known or self.seconds_unchanged(id_) < self.settle_s
        }
        incomplete = {e.key for e in self.episodes.values() if e.absent_cameras}
        self._positions.advance(self.listing.list_tails, waiting, incomplete)

    def leave_out_forgotten(self) -> None:
        """Drop the listed episodes that were forgotten, and what is known of their files.

        Hashing takes time, so a key that is new to the lake is tried only if another video has
        come to an old one, as in a renumbering.
        """
        lake, dataset = self.lake, self.dataset_id
        if lake.read(FORGOTTEN, dataset_id=dataset).is_empty():
            return
        keys = forgotten(lake, "key", (e.key for e in self.episodes.values()), dataset)
        keys |= {row["key"] for row in (*self.known.values(), *self.others)}
        changed = {i for i, e in self.episodes.items() if not _is_alike(e, self.known.get(i))}
        suspects = {id_ for id_ in changed if self.episodes[id_].key in keys}
        if (ids := self._forgotten_among(suspects)) != suspects:
            ids |= self._forgotten_among(changed - suspects)
        if gone := [self.episodes.pop(id_) for id_ in sorted(ids)]:
            self.left_out += gone
            files, inspections = files_of(gone, self.listing), self.listing.inspections
            self.listing.inspections = {k: v for k, v in inspections.items() if k[0] not in files}

    def _forgotten_among(self, episode_ids: Set[str]) -> set[str]:
        episodes = self.episodes
        files = {i: file_identity(episodes[i].key, episodes[i].tracks) for i in episode_ids}
        barred = forgotten(self.lake, "files", files.values(), self.dataset_id)
        ids = {id_ for id_ in files if files[id_] in barred}
        hashed = list(filter(None, map(self.hashed, files.keys() - ids)))
        videos = forgotten(self.lake, "video", (each.revision for each in hashed), self.dataset_id)
        return ids | {each.episode_id for each in hashed if each.revision in videos}

    def _change(self, episode_id: str) -> Change:
        episode, known = self.episodes.get(episode_id), self.known.get(episode_id)
        if episode is None or not (episode.tracks or episode.error):
            return "removed" if known else "none"
        if known is None:
            return "new"
        if episode.is_in_doubt:
            return "none" if known["error"] == episode.error else "new"
        if episode.error:  # Metadata that is being rewritten says nothing about the video.
            return "none"
        if known["error"] or episode.task != known["task"]:
            return "new"
        row = self._episode_row(known)
        if episode.tracks != stored_tracks(known):
            if row is None:  # Its batch has not read it yet, and will read the files as they are.
                is_in_place = _locations(episode.tracks) == _locations(stored_tracks(known))
                return "none" if is_in_place else "new"
            is_same = self._has_video(episode_id, self._recorded(known))
            return "metadata_changed" if is_same else "new"
        status = row["status"] if row else "ok"
        if status in SOURCE_FAILURES or (self.retry_failed and status != "ok"):
            is_readable = status != "forgotten" and self.hashed(episode_id)
            return "new" if is_readable else "none"
        columns = listed_columns(episode)
        return "none" if all(known[key] == columns[key] for key in columns) else "metadata_changed"

    def _find_moves(self, changes: Mapping[str, Change]) -> dict[str, Row]:
        """Match new episodes with recordings that have no place, and the same video and task.

        Hashing takes time, so an episode is tried only if its key has been in use, or if it is as
        long as one that has just left.
        """
        new = [id_ for id_, change in changes.items() if change == "new"]
        replaced = (id_ for id_ in changes if changes[id_] in ("new", "removed"))
        leaving = [self.known[id_] for id_ in replaced if id_ in self.known]
        if not (new and (leaving or self.others)):
            return {}
        spare = [row for row in reversed(self.others) if row["recording_id"] not in self._in_place]
        spare.sort(key=lambda row: row["ref"] != self.lake.ref)
        by_key, by_revision, own = defaultdict(list), defaultdict(list), dict[str, Row]()
        for row in (*leaving, *spare):
            by_key[row["episode_id"]].append(row)
            if row["ref"] == self.lake.ref:
                own[row["recording_id"]] = row
            if revision := (self._episode_row(row) or {}).get("revision"):
                by_revision[revision, row["task"]].append(row)
        lengths = {SourceEpisode("", stored_tracks(row)).declared_s for row in leaving}
        moves, taken = dict[str, Row](), set[str]()
        for id_ in new:
            episode = self.episodes[id_]
            of_other_refs = (row for row in by_key.get(id_, ()) if row["recording_id"] not in own)
            matches = [row for row in of_other_refs if _is_alike(episode, row)]
            if not (matches or episode.error) and (id_ in by_key or episode.declared_s in lengths):
                now = self.hashed(id_)
                alike = by_revision[now.revision, now.task] if now else []
                matches = [row for row in alike if self._has_video(id_, self._recorded(row))]
            if row := next((r for r in matches if r["recording_id"] not in taken), {}):
                moves[id_] = own.get(row["recording_id"], row)
                taken.add(row["recording_id"])
        return moves

    def _episode_row(self, arrival: Row) -> Row | None:
        if arrival["recording_id"] not in self._episode_rows:
            # All at once, since each read goes through the table's whole list of files.
            arrivals = (arrival, *self.known.values(), *self.others)
            unread = [row for row in arrivals if row["recording_id"] not in self._episode_rows]
            self._episode_rows |= dict.fromkeys(row["recording_id"] for row in unread)
            self._episode_rows |= episode_rows(self.lake, unread)
        return self._episode_rows[arrival["recording_id"]]

    def _recorded(self, arrival: Row) -> Recording | None:
        return stored_recording(arrival, self._episode_row(arrival))

    def _has_video(self, episode_id: str, recorded: Recording | None) -> bool:
        now = recorded and self.hashed(episode_id)
        return now is not None and recorded is not None and _videos(now) == _videos(recorded)


def look_at_source(lake: Lake, dataset: Dataset) -> SourceChanges | None:
    """List a dataset's source again. Return None if it cannot be reached or read from here."""
    with suppress(FloraError):
        for listing in list_datasets(dataset.source.model_copy(update={"name": None})):
            if listing.source.path == dataset.source.path:
                listing.source = dataset.source
                return SourceChanges(lake, dataset.id, listing)
    return None


def require_same_videos(lake: Lake, dataset: Dataset, revisions: Mapping[str, str]) -> None:
    """Raise if the source can be reached, and has another video under one of these episode ids."""
    source = look_at_source(lake, dataset) if revisions else None
    if source and (ids := [i for i in source.without_video(revisions) if i in source.episodes]):
        raise UsageError(
            f"The video of {ids[0]} has changed since the lake read it, so the ids may mean "
            "other episodes now. Run `flora scan` on its source first."
        )


def listed_columns(episode: SourceEpisode) -> Row:
    """Return what `arrivals` stores of an episode, besides its tracks."""
    return {
        "task": episode.task,
        "embodiment": episode.embodiment,
        "recorded_at": episode.recorded_at,
        "metadata": json.dumps(episode.metadata, default=str, sort_keys=True),
        "error": episode.error,
        "signals": episode.signals and episode.signals.to_row(),
    }


def _is_alike(episode: SourceEpisode, arrival: Row | None) -> bool:
    """Return whether an episode has the files and the task that it arrived with."""
    if arrival is None or (episode.task, episode.error) != (arrival["task"], arrival["error"]):
        return False
    return episode.tracks == stored_tracks(arrival)


def _among(column: str, listed: list[str]) -> pl.Expr:
    """The range lets files be skipped."""
    values = pl.col(column)
    is_in_range = (values >= min(listed, default="")) & (values <= max(listed, default=""))
    return is_in_range & values.is_in(listed)


def _videos(recording: Recording) -> list[object]:
    return [(camera.role, camera.identity) for camera in recording.cameras]


def _locations(tracks: tuple[Track, ...]) -> list[object]:
    return [(t.uri, t.role, t.start_s, t.end_s, t.selector, t.fps, t.corrections) for t in tracks]
