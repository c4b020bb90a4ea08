"""What forgetting a dataset or an episode removes."""

import re
from dataclasses import dataclass

import polars as pl

from flora_assets.errors import UsageError
from flora_assets.identity import digest
from flora_assets.ingest.datasets import load_datasets
from flora_assets.ingest.forgotten import forgotten_keys, own_files_pattern
from flora_assets.lake.curation_tables import MIXTURES, TRAINING_MANIFESTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, EPISODES, FORGOTTEN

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

    @classmethod
    def of(cls, lake: Lake, target: str) -> "Forgetting":
        """Find a dataset by its name, or an episode by its id."""
        name, is_episode, key = target.partition("/")
        lakes = [lake, *map(lake.trial, lake.trials())]
        datasets = {n: d for each in reversed(lakes) for n, d in load_datasets(each).items()}
        is_known = lake.collect(
            lake.scan(ARRIVALS).filter(_is_of(name, key or None)).head(1)
        ).height
        if forgotten_keys(lake, name, [key]) and not is_known:
            raise UsageError(f"The lake has already forgotten {target}.")
        if name not in datasets:
            known = ", ".join(datasets) or "none"
            raise UsageError(f"The lake has no dataset {name}. Its datasets: {known}.")
        own = pl.concat(each.scan(ARRIVALS).filter(dataset=name) for each in lakes)
        is_target = pl.col("episode_id") == target if is_episode else pl.lit(True)
        batches = lake.collect(
            own.with_columns(is_target=is_target)
            .group_by("batch_id")
            .agg(is_held=pl.any("is_target"), is_emptied=pl.all("is_target"))
            .filter("is_held")
            .sort("batch_id")
        )
        if is_episode and batches.is_empty():
            raise UsageError(f"The lake has no episode {target}.")
        is_own = _is_of(name, key if is_episode else None)
        read = lake.scan(EPISODES).group_by("revision").agg(is_own.all()).filter("episode_id")
        return cls(
            name,
            key if is_episode else None,
            datasets[name].source.path,
            batches["batch_id"].to_list(),
            batches.filter("is_emptied")["batch_id"].to_list(),
            lake.collect(read)["revision"].drop_nulls().to_list(),
        )

    @property
    def is_own(self) -> pl.Expr:
        """Whether a row's `episode_id` is one of those to forget."""
        return _is_of(self.dataset, self.key)

    def apply(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a table's rows without what is forgotten."""
        goes = {
            "episode_id": self.is_own,
            "batch_id": pl.col("batch_id").is_in(self.emptied_batches),
            "dataset": (pl.col("dataset") == self.dataset) & (self.key is None),
            "uri": pl.col("uri").str.contains(
                own_files_pattern(self.source_path, [self.key or ""])
            ),
        }
        if "other_revision" in rows:
            goes["revision"] = pl.any_horizontal(pl.col("^.*revision$").is_in(self.revisions))
        conditions = (each.fill_null(False) for name, each in goes.items() if name in rows)
        rows = rows.filter(~pl.any_horizontal(False, *conditions))
        return rows if self.key is None else _without_mentions(rows, f"{self.dataset}/{self.key}")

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


def _is_of(dataset: str, key: str | None) -> pl.Expr:
    id_ = pl.col("episode_id")
    return id_.str.starts_with(f"{dataset}/") if key is None else id_ == f"{dataset}/{key}"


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
