"""What forgetting a dataset or an episode removes."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import reduce

import polars as pl

from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.forgotten import forgotten_keys
from flora_assets.core.identity import digest
from flora_assets.errors import UsageError
from flora_assets.lake.curation_tables import MIXTURES, TRAINING_MANIFESTS
from flora_assets.lake.import_tables import IMPORTED_METADATA
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, FILES, FORGOTTEN
from flora_assets.pipeline.video_history import (
    chosen_video,
    require_one_meaning,
    under_earlier_ids,
    video_history,
)

_IN_ITS_PLACE = "(forgotten)"


@dataclass(frozen=True)
class Forgetting:
    """A dataset or one of its episodes, and where the lake and its trials hold it."""

    dataset: str
    key: str | None
    source_path: str
    batches: list[str] = field(default_factory=list)
    emptied_batches: list[str] = field(default_factory=list)
    revisions: list[str] = field(default_factory=list)
    """The videos to bar: those that no other episode has now."""
    keeps_id: bool = False
    """Whether only an earlier video of this id goes."""
    vacated_ids: list[str] = field(default_factory=list)
    """Ids that had the video when they left the source. All of their rows go."""
    reused_ids: list[dict[str, str]] = field(default_factory=list)
    """Each `episode_id` that had the video before another, with its `batch_id` and `revision`."""
    files: list[str] = field(default_factory=list)
    """For an episode: each file that its video or signals were ever read from."""
    reviewed_copies: list[dict[str, str]] = field(default_factory=list)
    """For each reviewed `revision` that stays: the `episode_id` and `batch_id` that keep it."""

    @classmethod
    def of(cls, lake: Lake, target: str) -> "Forgetting":
        """Find a dataset by its name, an episode by its id, or a video by `id@revision`."""
        name, is_episode, key = target.partition("/")
        lakes = [lake, *map(lake.trial, lake.trials())]
        datasets = {n: d for each in reversed(lakes) for n, d in load_datasets(each).items()}
        arrivals = pl.concat(each.scan(ARRIVALS).filter(dataset=name) for each in lakes)
        ids = set(lake.collect(arrivals.select("episode_id"))["episode_id"])
        if forgotten_keys(lake, name, [key]) and not (target in ids if is_episode else ids):
            raise UsageError(f"The lake has already forgotten {target}.")
        if name not in datasets:
            known = ", ".join(datasets) or "none"
            raise UsageError(f"The lake has no dataset {name}. Its datasets: {known}.")
        forgetting = cls(name, None, datasets[name].source.path)
        if is_episode:
            episode_id, _, digits = (target, "", None) if target in ids else target.rpartition("@")
            if episode_id not in ids:
                raise UsageError(f"The lake has no episode {target}.")
            forgetting = forgetting._narrowed(lake, episode_id, digits)
        return forgetting._located(lake, arrivals)

    def _narrowed(self, lake: Lake, episode_id: str, digits: str | None) -> "Forgetting":
        """Return the forgetting of one episode, under every id that it has had in the dataset."""
        history = lake.collect(video_history(lake).filter(self.owns(["episode_id"])))
        if digits is None:
            require_one_meaning(history, episode_id)
            keeps_id = False
        else:
            video = chosen_video(history, episode_id, digits)
            keeps_id = not video["is_last"]
        if keeps_id:
            places = history.filter(revision=video["revision"])
        else:
            places = under_earlier_ids(history, episode_id)
        vacated = places.filter("is_last")["episode_id"].to_list()
        reused = places.filter(~pl.col("episode_id").is_in(vacated)).sort("batch_id")
        return replace(
            self,
            key=episode_id.partition("/")[2],
            keeps_id=keeps_id,
            vacated_ids=sorted(vacated),
            reused_ids=reused.select("episode_id", "batch_id", "revision").to_dicts(),
        )

    def _located(self, lake: Lake, arrivals: pl.LazyFrame) -> "Forgetting":
        """Return it with the batches, videos and files that it touches."""
        is_own = self.owns(ARRIVALS.columns)
        batches = lake.collect(
            arrivals.with_columns(is_own=is_own)
            .group_by("batch_id")
            .agg(is_held=pl.any("is_own"), is_emptied=pl.all("is_own"))
            .filter("is_held")
            .sort("batch_id")
        )
        history = video_history(lake)
        staying = history.filter("is_present", ~is_own)
        barred = history.filter(is_own).join(staying, "revision", "anti").select("revision")
        reviewed = lake.scan(REVIEWS).filter(self.owns(REVIEWS.columns))
        copies = staying.join(reviewed, "revision", "semi").sort("episode_id")
        first_copies = copies.select("revision", "episode_id", "batch_id").unique(
            "revision", keep="first"
        )
        return replace(
            self,
            reviewed_copies=lake.collect(first_copies).to_dicts(),
            batches=batches["batch_id"].to_list(),
            emptied_batches=batches.filter("is_emptied")["batch_id"].to_list(),
            revisions=sorted(set(lake.collect(barred)["revision"])),
            files=[] if self.key is None else _files(lake.collect(arrivals.filter(is_own))),
        )

    @property
    def target(self) -> str:
        """The dataset's name, or the episode's id."""
        return self.dataset if self.key is None else f"{self.dataset}/{self.key}"

    @property
    def whole_ids(self) -> list[str]:
        """For an episode: the ids whose rows all go."""
        own = [] if self.key is None or self.keeps_id else [self.target]
        return own + self.vacated_ids

    @property
    def earlier_ids(self) -> list[str]:
        """The ids that the video had before its last."""
        return sorted({*self.vacated_ids, *(each["episode_id"] for each in self.reused_ids)})

    def owns(self, columns: Collection[str]) -> pl.Expr:
        """Return whether a row with an `episode_id` and these columns is one to forget."""
        if self.key is None:
            return pl.col("episode_id").str.starts_with(f"{self.dataset}/")
        is_own = pl.col("episode_id").is_in(self.whole_ids)
        # Within one batch, an id has only one video.
        if column := next((name for name in ("revision", "batch_id") if name in columns), None):
            for each in self.reused_ids:
                is_of_id = pl.col("episode_id") == each["episode_id"]
                is_own |= is_of_id & pl.col(column).eq_missing(each[column])
        return is_own

    def apply(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a table's rows without what is forgotten."""
        if table is REVIEWS and self.reviewed_copies:
            rows = self._moved_to_copies(rows)
        goes = {
            "episode_id": self.owns(rows.columns),
            "batch_id": pl.col("batch_id").is_in(self.emptied_batches),
            "dataset": (pl.col("dataset") == self.dataset) & (self.key is None),
        }
        if table is FILES and self.key is not None:
            goes["uri"] = (pl.col("dataset") == self.dataset) & self._may_be_own_file
        if table is IMPORTED_METADATA:  # A row that names no video may be about the forgotten one.
            is_of_earlier_id = pl.col("episode_id").is_in(self.earlier_ids)
            goes["revision"] = is_of_earlier_id & pl.col("revision").is_null()
        if "other_revision" in rows:
            goes["revision"] = pl.any_horizontal(pl.col("^.*revision$").is_in(self.revisions))
        conditions = (each.fill_null(False) for name, each in goes.items() if name in rows)
        rows = rows.filter(~pl.any_horizontal(False, *conditions))
        return reduce(_without_mentions, self.whole_ids, rows)

    def _moved_to_copies(self, reviews: pl.DataFrame) -> pl.DataFrame:
        """A review applies to every episode with its video, but is stored under only one."""
        copies = pl.DataFrame(self.reviewed_copies).with_columns(is_own=True)
        marked = reviews.with_columns(is_own=self.owns(reviews.columns))
        return marked.update(copies, ["revision", "is_own"]).drop("is_own")

    @property
    def _may_be_own_file(self) -> pl.Expr:
        """Whether a file holds the episode, or is named after it, as its task's file is.

        Another episode's file that matches is only opened once more.
        """
        ids = self.whole_ids + self.earlier_ids
        names = "|".join(pl.escape_regex(id_.rpartition("/")[2]) for id_ in ids)
        uri = pl.col("uri")
        return uri.is_in(self.files) | uri.str.contains(f"(?i)/({names})($|[./])")

    def start(self, lake: Lake) -> None:
        """Keep every later run from taking it in again."""
        rows: list[Row] = [{"revision_hash": digest(revision)} for revision in self.revisions]
        if self.key is None:
            rows += [{"dataset_hash": digest(self.dataset), "path_hash": digest(self.source_path)}]
        elif not self.keeps_id:
            rows += [{"dataset_hash": digest(self.dataset), "key_hash": digest(self.key)}]
        stored, columns = lake.read(FORGOTTEN), list(FORGOTTEN.columns)
        new = FORGOTTEN.frame(rows).join(stored, columns, "anti", nulls_equal=True)
        lake.append(FORGOTTEN, new.to_dicts())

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
