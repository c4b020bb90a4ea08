"""A batch's active labels, beside the rows that it ought to have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from flora_assets.config.rubric import Rubric
from flora_assets.config.schema import LabelName

# A row that is missing, or all null, has no status, and so is not excused.
NOT_EXCUSED = pl.col("status").fill_null("ok") == "ok"


@dataclass(frozen=True)
class BatchLabels:
    episodes: pl.DataFrame
    """With episode_id, task, embodiment, duration_s and cameras; unreadable ones left out."""
    tables: Mapping[LabelName, pl.DataFrame]
    """Of the labels that have run."""
    rubrics: Sequence[Rubric] = ()

    def due(self, label: LabelName) -> pl.DataFrame:
        """The keys that the label has to answer for."""
        if label == "segments":
            return self.episodes.select("episode_id")
        if label == "captions":
            return self.rows("segments").filter(status="ok").select("episode_id", "segment_id")
        tasks = self.episodes.select("episode_id", "task").drop_nulls()
        if label != "rubric":
            return tasks.select("episode_id")
        pairs = [
            (episode_id, rubric.name)
            for episode_id, task in tasks.iter_rows()
            for rubric in self.rubrics
            if rubric.applies_to(task)
        ]
        return pl.DataFrame(pairs, dict.fromkeys(("episode_id", "rubric"), pl.String), orient="row")

    def rows(self, label: LabelName) -> pl.DataFrame:
        """A row of nulls stands for one that is missing. An episode may well have no segments."""
        due = self.due(label)
        rows = due.join(self.tables[label], due.columns, "inner" if label == "segments" else "left")
        return rows.join(self.episodes.select("episode_id", "duration_s"), "episode_id")

    def values(self, label: LabelName) -> pl.DataFrame:
        """The rows that are not recorded failures."""
        return self.rows(label).filter(NOT_EXCUSED)

    def has_run(self, label: LabelName) -> bool:
        return label in self.tables and not self.due(label).is_empty()

    def has_only_failures(self, label: LabelName) -> bool:
        return self.values(label).is_empty() and not self.rows(label).is_empty()
