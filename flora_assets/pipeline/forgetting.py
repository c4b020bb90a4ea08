"""What forgetting a dataset or an episode removes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from flora_assets.errors import UsageError
from flora_assets.identity import digest
from flora_assets.ingest.datasets import load_datasets
from flora_assets.ingest.forgotten import forgotten_keys
from flora_assets.lake.curation_tables import MIXTURES, TRAINING_MANIFESTS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, EPISODES, FILES, FORGOTTEN

_IN_ITS_PLACE = "(forgotten)"


@dataclass(frozen=True)
class Forgetting:
    """A dataset or one of its episodes, and where the lake and its trials hold it."""

    dataset: str
    key: str | None
    source_path: str
    batches: list[str]
    emptied_batches: list[str]
    revisions: list[str]
    """Those that no other episode has."""
    earlier_ids: list[str] = field(default_factory=list)
    """For an episode: the ids that its video had in the dataset before it was moved."""
    files: list[str] = field(default_factory=list)
    """For an episode: each file that its video or signals were ever read from."""

    @classmethod
    def of(cls, lake: Lake, target: str) -> "Forgetting":
        """Find a dataset by its name, or an episode by its id."""
        name, is_episode, key = target.partition("/")
        lakes = [lake, *map(lake.trial, lake.trials())]
        datasets = {n: d for each in reversed(lakes) for n, d in load_datasets(each).items()}
        ids = [target, *_earlier_ids(lake, name, target)] if is_episode else []
        is_own = _is_of(name, ids)
        is_known = lake.collect(lake.scan(ARRIVALS).filter(is_own).head(1)).height
        if forgotten_keys(lake, name, [key]) and not is_known:
            raise UsageError(f"The lake has already forgotten {target}.")
        if name not in datasets:
            known = ", ".join(datasets) or "none"
            raise UsageError(f"The lake has no dataset {name}. Its datasets: {known}.")
        own = pl.concat(each.scan(ARRIVALS).filter(dataset=name) for each in lakes)
        batches = lake.collect(
            own.with_columns(is_target=is_own)
            .group_by("batch_id")
            .agg(is_held=pl.any("is_target"), is_emptied=pl.all("is_target"))
            .filter("is_held")
            .sort("batch_id")
        )
        if is_episode and batches.is_empty():
            raise UsageError(f"The lake has no episode {target}.")
        read = lake.scan(EPISODES).group_by("revision").agg(is_own.all()).filter("episode_id")
        return cls(
            name,
            key if is_episode else None,
            datasets[name].source.path,
            batches["batch_id"].to_list(),
            batches.filter("is_emptied")["batch_id"].to_list(),
            lake.collect(read)["revision"].drop_nulls().to_list(),
            ids[1:],
            _files(lake.collect(own.filter(is_own))) if is_episode else [],
        )

    @property
    def is_own(self) -> pl.Expr:
        """Whether a row's `episode_id` is one of those to forget."""
        return _is_of(self.dataset, self.episode_ids)

    def apply(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a table's rows without what is forgotten."""
        goes = {
            "episode_id": self.is_own,
            "batch_id": pl.col("batch_id").is_in(self.emptied_batches),
            "dataset": (pl.col("dataset") == self.dataset) & (self.key is None),
        }
        if table is FILES and self.key is not None:
            goes["uri"] = (pl.col("dataset") == self.dataset) & self._may_be_own_file
        if "other_revision" in rows:
            goes["revision"] = pl.any_horizontal(pl.col("^.*revision$").is_in(self.revisions))
        conditions = (each.fill_null(False) for name, each in goes.items() if name in rows)
        rows = rows.filter(~pl.any_horizontal(False, *conditions))
        return reduce(_without_mentions, self.episode_ids, rows)

    @property
    def episode_ids(self) -> list[str]:
        """The ids to forget, or none for a whole dataset."""
        return [] if self.key is None else [f"{self.dataset}/{self.key}", *self.earlier_ids]

    @property
    def _may_be_own_file(self) -> pl.Expr:
        """Whether a file holds the episode, or is named after it, as its task's file is.

        Another episode's file that matches is only opened once more.
        """
        names = "|".join(pl.escape_regex(id_.rpartition("/")[2]) for id_ in self.episode_ids)
        return pl.col("uri").is_in(self.files) | pl.col("uri").str.contains(
            f"(?i)/({names})($|[./])"
        )

    def start(self, lake: Lake) -> None:
        """Keep every later run from taking it in again."""
        key_hash = None if self.key is None else digest(self.key)
        names: Row = {"dataset_hash": digest(self.dataset), "key_hash": key_hash}
        videos = [{"revision_hash": digest(revision)} for revision in self.revisions]
        if names not in lake.read(FORGOTTEN).select(*names).drop_nulls("dataset_hash").to_dicts():
            path = {"path_hash": digest(self.source_path)} if self.key is None else {}
            lake.append(FORGOTTEN, [names | path, *videos])

    def finish(self, lake: Lake) -> None:
        """Mark the manifests that have lost clips, and correct their totals."""
        hours = (pl.col("end_s") - pl.col("start_s")).sum() / 3600
        totals = lake.scan(TRAINING_MANIFESTS).group_by("manifest_id")
        left = lake.collect(totals.agg(left=pl.len().cast(pl.Int64), hours_left=hours))
        mixtures = lake.read(MIXTURES).join(left, "manifest_id", "left", maintain_order="left")
        lost = pl.col("clips") - pl.col("left").fill_null(0)
        if mixtures.select((lost > 0).any()).item():
            marked = mixtures.with_columns(
                forgotten_clips=(pl.col("forgotten_clips").fill_null(0) + lost).replace(0, None),
                clips=pl.col("clips") - lost,
                hours=pl.when(lost > 0).then(pl.col("hours_left").fill_null(0)).otherwise("hours"),
            )
            lake.overwrite(MIXTURES, marked.select(*MIXTURES.columns))


def _is_of(dataset: str, episode_ids: Sequence[str]) -> pl.Expr:
    id_ = pl.col("episode_id")
    return id_.is_in(episode_ids) if episode_ids else id_.str.starts_with(f"{dataset}/")


def _earlier_ids(lake: Lake, dataset: str, episode_id: str) -> list[str]:
    """Return the dataset's episodes that had this one's video when they left the source."""
    last = latest(lake.scan(ARRIVALS).filter(dataset=dataset), "episode_id")
    videos = last.join(lake.scan(EPISODES), ["episode_id", "batch_id"])
    is_target = pl.col("episode_id") == episode_id
    same = videos.filter("removed", ~is_target).join(videos.filter(is_target), "revision", "semi")
    return sorted(lake.collect(same.select("episode_id"))["episode_id"])


def _files(arrivals: pl.DataFrame) -> list[str]:
    tracks = pl.concat([arrivals["tracks"].explode(), arrivals["signals"]])
    return sorted(set(tracks.struct.field("uri").drop_nulls()))


def _without_mentions(rows: pl.DataFrame, episode_id: str) -> pl.DataFrame:
    """Take an episode out of rows that are about its whole batch or dataset."""
    if "episode_ids" in rows:
        rows = pl.DataFrame([_cleared(row, episode_id) for row in rows.to_dicts()], rows.schema)
    lists = [name for name in ("held_episodes", "imported_episodes") if name in rows]
    texts = [name for name in ("message", "settings") if name in rows]
    return rows.with_columns(
        pl.col(lists).list.filter(pl.element() != episode_id),
        pl.col(texts).str.replace_all(rf'{re.escape(episode_id)}([":),])', f"{_IN_ITS_PLACE}$1"),
    )


def _cleared(result: Row, episode_id: str) -> Row:
    """A check that only this episode failed has now passed."""
    ids, messages = result["episode_ids"] or [], result["episode_messages"]
    if episode_id not in ids:
        return result
    others = [i for i, id_ in enumerate(ids) if id_ != episode_id]
    return result | {
        "episode_ids": [ids[i] for i in others] or None,
        "episode_messages": messages and [messages[i] for i in others],
        "status": result["status"] if others else "passed",
        "message": result["message"] if others else "only an episode that was forgotten failed",
    }
