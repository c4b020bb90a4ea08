"""A batch's current labels, as checks and curation read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.import_tables import IMPORT
from flora_assets.lake.tables import ABSTENTIONS

# A missing or all-null row has no status. It is no recorded failure, so the checks see it.
NOT_FAILED = pl.col("status").fill_null("ok") == "ok"


@dataclass(frozen=True)
class BatchLabels:
    """The readable episodes of one batch, and the rows of each label that has run on it."""

    episodes: pl.DataFrame
    """Has episode_id, task, embodiment, metadata, duration_s and cameras."""
    tables: Mapping[str, pl.DataFrame]
    """By label."""
    specs: Sequence[LabelSpec] = ()
    """The specs of the steps that have run."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """The error of each of the batch's other episodes."""
    # Every check asks for these several times.
    _stored_rows: dict[str, pl.DataFrame] = field(default_factory=dict, init=False, compare=False)
    _rows: dict[str, pl.DataFrame] = field(default_factory=dict, init=False, compare=False)

    def stored_rows(self, label: str) -> pl.DataFrame:
        """Return a label's rows as they are stored. Empty if it has not run."""
        if label not in self._stored_rows:
            rows = self.tables.get(label, LABELS[label].table.frame([]))
            self._stored_rows[label] = rows.join(self.episodes, "episode_id", "semi")
        return self._stored_rows[label]

    def rows(self, label: str) -> pl.DataFrame:
        """Return a label's rows but its abstentions, with `duration_s` and with nulls for gaps."""
        if label not in self._rows:
            self._rows[label] = self._expected_rows(label)
        return self._rows[label]

    def _expected_rows(self, label: str) -> pl.DataFrame:
        keys = LABELS[label].expected_keys(self)
        is_optional = LABELS[label].per == "interval"
        rows = keys.join(self.tables[label], keys.columns, "inner" if is_optional else "left")
        rows = rows.remove(pl.col("status").is_in(ABSTENTIONS))
        return rows.join(self.episodes.select("episode_id", "duration_s"), "episode_id")

    def values(self, label: str) -> pl.DataFrame:
        """Return `rows` without the recorded failures."""
        return self.rows(label).filter(NOT_FAILED)

    def without_imports(self, label: str) -> Self:
        """Return it without the episodes whose label was imported, which is not checked."""
        imported = self.stored_rows(label).filter(origin=IMPORT)
        if imported.is_empty():
            return self
        return replace(self, episodes=self.episodes.join(imported, "episode_id", "anti"))

    def has_run(self, label: str) -> bool:
        """Return whether the label has run, and had anything to label."""
        return label in self.tables and not LABELS[label].expected_keys(self).is_empty()

    def has_only_failures(self, label: str) -> bool:
        """Return whether the label has rows, and all of them are failures."""
        return self.values(label).is_empty() and not self.rows(label).is_empty()
