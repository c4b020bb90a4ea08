"""Keeping imports with their video, when a move or a renumbering gives it another id."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from flora_assets.catalog.batch import Batch, find_recordings
from flora_assets.lake.import_tables import IMPORTED_LABELS, IMPORTED_METADATA
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES

_VIDEO = {"episode_id": pl.String, "revision": pl.String}
_NO_METADATA = {"metadata": "{}", "recorded_at": None, "source_uri": None}
"""An empty row that hides an id's earlier metadata. Only such a row has no `source_uri`."""


def follow_moved_videos(batch: Batch, revisions: Mapping[str, str]) -> list[str]:
    """Store each video's imports under its id in this batch. `revisions` are by episode id.

    Return the ids that are left without their metadata, because it was about another video.
    """
    if batch.lake.trial_name:
        return []
    videos = _BatchVideos(batch, revisions)
    batch.lake.append_if_unchanged(IMPORTED_LABELS, videos.label_rows)
    rows = batch.lake.append_if_unchanged(IMPORTED_METADATA, videos.metadata_rows)
    return [row["episode_id"] for row in rows if _NO_METADATA.items() <= row.items()]


@dataclass(frozen=True)
class _BatchVideos:
    batch: Batch
    revisions: Mapping[str, str]

    def label_rows(self, table: pl.LazyFrame) -> list[Row]:
        """Return the rows to add to `imported_labels`."""
        if (imports := self._related(table)).is_empty():
            return []
        last = self._with_owners(imports).unique(["owner", "label"], keep="last")
        moved = last.filter(pl.col("episode_id") != pl.col("owner")).to_dicts()
        return [self._row_for(row["owner"], row) for row in moved]

    def metadata_rows(self, table: pl.LazyFrame) -> list[Row]:
        """Return a new row for each id whose latest row, which the view shows, is not its own."""
        if (imports := self._related(table)).is_empty():
            return []
        by_id = {row["episode_id"]: row for row in imports.to_dicts()}
        with_data = imports.drop_nulls("source_uri")
        by_owner = {row["owner"]: row for row in self._with_owners(with_data).to_dicts()}
        arrived_at = {member["episode_id"]: member["written_at"] for member in self.batch.members}
        replaced, rows = self._ids_with_earlier_videos, []
        for id_, revision in self.revisions.items():
            shown, wanted = by_id.get(id_, {}), by_owner.get(id_, {})
            if shown and not shown["revision"]:  # It was imported before the video was read.
                is_for_this_video = id_ not in replaced or shown["imported_at"] > arrived_at[id_]
                wanted = shown if is_for_this_video else wanted
            if shown and not wanted and shown["source_uri"]:
                wanted = _NO_METADATA
            is_shown = shown.get("revision") == revision and shown.items() <= wanted.items()
            if wanted and not is_shown:
                rows.append(self._row_for(id_, wanted))
        return rows

    @property
    def _videos(self) -> pl.DataFrame:
        return pl.DataFrame(list(self.revisions.items()), _VIDEO, orient="row")

    @cached_property
    def _ids_with_earlier_videos(self) -> set[str]:
        lake, has_id = self.batch.lake, pl.col("episode_id").is_in(list(self.revisions))
        read = lake.collect(lake.scan(EPISODES).filter(has_id).select(*_VIDEO).drop_nulls())
        return set(read.join(self._videos, list(_VIDEO), "anti")["episode_id"])

    def _related(self, table: pl.LazyFrame) -> pl.DataFrame:
        """Return the dataset's rows that have one of the batch's ids or videos, oldest first."""
        in_dataset = pl.col("episode_id").str.starts_with(f"{self.batch.dataset.name}/")
        has_id = pl.col("episode_id").is_in(list(self.revisions))
        has_video = pl.col("revision").is_in(list(self.revisions.values()))
        related = table.filter(in_dataset, has_id | has_video)
        return self.batch.lake.collect(related.sort("imported_at"))

    def _with_owners(self, imports: pl.DataFrame) -> pl.DataFrame:
        """Pair each row with every `owner`, an episode of the batch that has its video.

        The row that counts comes last. Rows of another id that still has the video come first,
        because that may be a copy with imports of its own.
        """
        present = find_recordings(self.batch.lake, set(imports["episode_id"]))
        now = {each.episode_id: each.revision for _, each in present} | dict(self.revisions)
        has_moved = pl.col("episode_id").replace_strict(now, default="") != pl.col("revision")
        pairs = imports.join(self._videos.rename({"episode_id": "owner"}), "revision")
        is_own = pl.col("episode_id") == pl.col("owner")
        # After a pilot, the lake may not know yet that a renumbered video has left its old id.
        is_renumbered = pl.col("owner").is_in(self._ids_with_earlier_videos)
        return pairs.sort(has_moved | is_own | is_renumbered, "imported_at")

    def _row_for(self, episode_id: str, row: Row) -> Row:
        values = {name: value for name, value in row.items() if name != "owner"}
        video = {"episode_id": episode_id, "revision": self.revisions[episode_id]}
        return values | video | {"imported_at": datetime.now(UTC)}
