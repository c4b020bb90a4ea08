"""Keeping imports with their video, when a move or a renumbering gives it another id."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from flora_assets.ingest.batch import Batch, find_recordings
from flora_assets.lake.import_tables import IMPORTED_LABELS, IMPORTED_METADATA
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES

_VIDEO = {"episode_id": pl.String, "revision": pl.String}
_NO_METADATA = {"metadata": "{}", "recorded_at": None, "source_uri": None}


def follow_moved_videos(batch: Batch, revisions: Mapping[str, str]) -> None:
    """Store each video's imports under its id in this batch. `revisions` are by episode id."""
    if not batch.lake.trial_name:
        videos = _BatchVideos(batch, revisions)
        batch.lake.append_if_unchanged(IMPORTED_LABELS, videos.label_rows)
        batch.lake.append_if_unchanged(IMPORTED_METADATA, videos.metadata_rows)


def ids_that_changed_hands(videos: pl.DataFrame) -> set[str]:
    """Return the ids that have had several videos, of which one has also had another id.

    An id that has only had videos of its own is one episode, which was encoded or recorded again.
    """
    pairs = videos.select(*_VIDEO).drop_nulls().unique()
    shared = pairs.filter(pl.len().over("episode_id") > 1, pl.len().over("revision") > 1)
    return set(shared["episode_id"])


@dataclass(frozen=True)
class _BatchVideos:
    batch: Batch
    revisions: Mapping[str, str]

    def label_rows(self, table: pl.LazyFrame) -> list[Row]:
        if (imports := self._related(table)).is_empty():
            return []
        last = self._with_owners(imports).unique(["owner", "label"], keep="last")
        moved = last.filter(pl.col("episode_id") != pl.col("owner")).to_dicts()
        return [self._row_for(row["owner"], row) for row in moved]

    def metadata_rows(self, table: pl.LazyFrame) -> list[Row]:
        """The view shows an id's latest row, so an id whose video has changed gets a new one."""
        if (imports := self._related(table)).is_empty():
            return []
        by_id = {row["episode_id"]: row for row in imports.to_dicts()}
        by_owner = {row["owner"]: row for row in self._with_owners(imports).to_dicts()}
        arrived_at = {member["episode_id"]: member["written_at"] for member in self.batch.members}
        earlier = self.batch.lake.scan(EPISODES).filter(self._is_in_dataset).select(*_VIDEO)
        videos = pl.concat([self.batch.lake.collect(earlier), self._videos])
        changed_hands = ids_that_changed_hands(videos)
        rows = []
        for id_, revision in self.revisions.items():
            shown, wanted = by_id.get(id_, {}), by_owner.get(id_, {})
            if shown and not shown["revision"] and shown["imported_at"] > arrived_at[id_]:
                wanted = shown  # It was imported for this video, before the video was read.
            elif shown and not wanted:
                wanted = _NO_METADATA if id_ in changed_hands else shown
            is_shown = shown.get("revision") == revision and shown.items() <= wanted.items()
            if wanted and not is_shown:
                rows.append(self._row_for(id_, wanted))
        return rows

    @property
    def _videos(self) -> pl.DataFrame:
        return pl.DataFrame(list(self.revisions.items()), _VIDEO, orient="row")

    @property
    def _is_in_dataset(self) -> pl.Expr:
        return pl.col("episode_id").str.starts_with(f"{self.batch.dataset.name}/")

    def _related(self, table: pl.LazyFrame) -> pl.DataFrame:
        """Return the dataset's rows that have one of the batch's ids or videos, oldest first."""
        has_id = pl.col("episode_id").is_in(list(self.revisions))
        has_video = pl.col("revision").is_in(list(self.revisions.values()))
        related = table.filter(self._is_in_dataset, has_id | has_video)
        return self.batch.lake.collect(related.sort("imported_at"))

    def _with_owners(self, imports: pl.DataFrame) -> pl.DataFrame:
        """Pair each row with its `owner`: the episode of the batch that has its video now.

        A copy takes nothing while the episode that the rows are about still has the video.
        """
        present = find_recordings(self.batch.lake, set(imports["episode_id"]))
        now = {each.episode_id: each.revision for _, each in present} | dict(self.revisions)
        has_moved = pl.col("episode_id").replace_strict(now, default="") != pl.col("revision")
        owners = self._videos.rename({"episode_id": "owner"})
        pairs = imports.join(owners, "revision", maintain_order="left")
        is_own = pl.col("episode_id") == pl.col("owner")
        is_copy = (~has_moved & ~is_own).any().over("owner")
        return pairs.filter(is_own | ~is_copy)

    def _row_for(self, episode_id: str, row: Row) -> Row:
        values = {name: value for name, value in row.items() if name != "owner"}
        video = {"episode_id": episode_id, "revision": self.revisions[episode_id]}
        return values | video | {"imported_at": datetime.now(UTC)}
