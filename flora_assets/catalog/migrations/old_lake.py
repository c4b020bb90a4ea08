"""Reading a lake of format 1 or 2, and giving its datasets and recordings their ids.

Those formats knew an episode by its batch and its `episode_id`. A trial had tables of its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from flora_assets.catalog.arrivals import new_recording_id, slug
from flora_assets.catalog.names import Names
from flora_assets.lake.history import rows_of_versions
from flora_assets.lake.spool import SPOOL_FOLDER
from flora_assets.lake.store import MAIN, TRIAL_PREFIX, Lake
from flora_assets.lake.table import Row

TRIAL_FOLDER = "trial_tables"


@dataclass
class OldEpisode:
    """An episode in one batch, and the recording that it becomes."""

    ref: str
    episode_id: str
    revision: str | None
    task: str | None
    arrived_at: datetime
    recording_id: str
    batch_id: str
    """That of its recording. A trial shares the lake's own recording if it has the same video."""
    is_shared: bool = False
    left_at: datetime | None = None


class OldLake:
    """The tables as they were when the migration began."""

    def __init__(self, lake: Lake, versions: Mapping[str, int]) -> None:
        self.lake, self.versions = lake, versions
        trials = {name.split("/")[1] for name in versions if name.startswith(f"{TRIAL_FOLDER}/")}
        self.refs = [MAIN, *(TRIAL_PREFIX + name for name in sorted(trials))]
        self.dataset_sequences: dict[tuple[str, str, int], int] = {}
        """The new number of each row of `datasets`, by its ref, dataset and old number."""
        counts, paths = defaultdict[str, int](int), dict[str, dict[str, str]]()
        for ref in self.refs:
            for row in sorted(self.rows("datasets", ref), key=lambda row: row["sequence"]):
                counts[name := row["dataset"]] += 1
                self.dataset_sequences[ref, name, row["sequence"]] = counts[name]
                paths.setdefault(ref, {})[slug(name)] = row["source_uri"]
        names = {slug(name): name for name in counts}
        any_path = {id_: path for own in reversed(paths.values()) for id_, path in own.items()}
        self.names = {ref: Names(names, any_path | paths.get(ref, {})) for ref in self.refs}
        self.episodes: dict[tuple[str, str], OldEpisode] = {}
        """By old batch and episode id."""
        self.replaced: dict[tuple[str, str, int], Row] = {}
        """By an arrival's ref, episode and sequence: the arrival in another batch that it ended."""
        self._read_arrivals()
        self.by_batch: dict[str, list[OldEpisode]] = defaultdict(list)
        self._by_id: dict[str, list[OldEpisode]] = defaultdict(list)
        for (batch_id, episode_id), episode in self.episodes.items():
            self.by_batch[batch_id].append(episode)
            self._by_id[episode_id].append(episode)

    def frames(self, table: str, ref: str = MAIN) -> Iterator[pl.DataFrame]:
        """Yield a table's rows, a file at a time."""
        folder = table if ref == MAIN else f"{TRIAL_FOLDER}/{ref.partition(':')[2]}/{table}"
        versions = [self.versions[folder]] if folder in self.versions else []
        for rows in rows_of_versions(self.lake, folder, versions):
            yield rows if table.startswith("kept_rows/") else rows.drop("versions")

    def rows(self, table: str, ref: str = MAIN) -> list[Row]:
        """Return all of a table's rows."""
        return [row for rows in self.frames(table, ref) for row in rows.to_dicts()]

    def uncommitted_calls(self) -> Iterator[pl.DataFrame]:
        """Yield the calls that killed writers have left in their files alone."""
        names = (uri.rpartition("/")[2] for uri in self.lake.files(SPOOL_FOLDER))
        keys = ["request_key", "attempt", "called_at"]
        for content in filter(None, (self.lake.read_file(f"{SPOOL_FOLDER}/{n}") for n in names)):
            delta = self.lake.open_delta("model_calls", self.versions["model_calls"])
            assert delta is not None
            stored = pl.scan_delta(delta).select(keys).collect()
            yield pl.read_parquet(content).join(stored, keys, "anti", nulls_equal=True)

    def find(
        self, episode_id: str, revision: str | None = None, at: datetime | None = None
    ) -> OldEpisode | None:
        """Return the last recording that had an id: with this video, or else by this time."""
        found = [
            each
            for each in self._by_id.get(episode_id, ())
            if (each.revision == revision if revision else at is None or each.arrived_at <= at)
        ]
        return max(found, key=lambda each: (each.ref == MAIN, each.arrived_at), default=None)

    def _read_arrivals(self) -> None:
        read = (rows["batch_id", "episode_id", "revision"] for rows in self.frames("episodes"))
        revisions = {row[:2]: row[2] for rows in read for row in rows.rows()}
        homes: dict[object, OldEpisode] = {}
        for ref in self.refs:
            last: dict[str, Row] = {}
            for row in sorted(self.rows("arrivals", ref), key=lambda row: row["sequence"]):
                key = batch_id, id_ = row["batch_id"], row["episode_id"]
                before, now = last.get(id_), row["written_at"]
                if before and before["batch_id"] != batch_id and not before["removed"]:
                    self.replaced[ref, id_, row["sequence"]] = before
                    self.episodes[before["batch_id"], id_].left_at = now
                ids = new_recording_id(batch_id, id_.partition("/")[2]), batch_id
                new = OldEpisode(ref, id_, revisions.get(key), row["task"], now, *ids)
                self.episodes.setdefault(key, new).left_at = now if row["removed"] else None
                last[id_] = row
            for own in (self.episodes[row["batch_id"], id_] for id_, row in last.items()):
                if own.revision and not own.left_at:
                    home = homes.setdefault((own.episode_id, own.revision, own.task), own)
                    own.recording_id, own.batch_id = home.recording_id, home.batch_id
                    own.is_shared = home is not own
