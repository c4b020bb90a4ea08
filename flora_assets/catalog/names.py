"""Datasets' names and paths, which are stored once and joined in wherever rows are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from flora_assets.lake.store import MAIN, Lake
from flora_assets.lake.tables import DATASETS

_SCHEME = "dataset://"
"""A file within a source is stored as `dataset://<dataset_id>/<path>`, so that it moves with it."""
_ROOT = f"^{_SCHEME}([^/]+)"


@dataclass(frozen=True)
class Names:
    """Each dataset's name and source, by the dataset's id."""

    names: Mapping[str, str]
    paths: Mapping[str, str]

    @classmethod
    def load(cls, lake: Lake) -> Self:
        """Read them from the lake."""
        return cls.of(lake.collect((lake.later or lake).scan(DATASETS).drop("settings")), lake.ref)

    @classmethod
    def of(cls, datasets: pl.DataFrame, ref: str) -> Self:
        """Take them from rows of the table `datasets`."""
        history = datasets.sort("sequence")
        # A trial may read a dataset from another place, which does not move the dataset.
        by_path = history.sort(pl.col("ref").is_in([MAIN, ref]), "sequence")
        names, paths = history["dataset_id", "name"], by_path["dataset_id", "source_uri"]
        return cls(dict(names.rows()), dict(paths.rows()))

    def id_of(self, name: str) -> str | None:
        """Return the id of the dataset that has this name."""
        return next((id_ for id_, each in self.names.items() if each == name), None)

    def joined(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Give stored rows their `dataset`, any `episode_id`, and whole paths."""
        name = pl.col("dataset_id").replace_strict(self.names, default=None, return_dtype=pl.String)
        rows = rows.with_columns(dataset=name)
        if "key" in rows.collect_schema():
            rows = rows.with_columns(episode_id=pl.format("{}/{}", "dataset", "key"))
        return _with_paths(rows, self._whole_path)

    def stored(self, rows: pl.DataFrame, dataset_id: str) -> pl.DataFrame:
        """Undo `joined` for rows of one dataset."""
        within = f"(?s)^{pl.escape_regex(self.paths[dataset_id])}(/.*)?$"
        root = f"{_SCHEME}{dataset_id}"
        own = rows.lazy().with_columns(dataset_id=pl.lit(dataset_id))
        if "episode_id" in rows:
            own = own.with_columns(key=pl.col("episode_id").str.splitn("/", 2).struct[1])
        return _with_paths(own, lambda uri: uri.str.replace(within, root + "${1}")).collect()

    def _whole_path(self, uri: pl.Expr) -> pl.Expr:
        id_ = uri.str.extract(_ROOT)
        root = id_.replace_strict(self.paths, default=None, return_dtype=pl.String)
        return pl.coalesce(root + uri.str.replace(_ROOT, ""), uri)


def _with_paths(rows: pl.LazyFrame, change: Callable[[pl.Expr], pl.Expr]) -> pl.LazyFrame:
    def of_track(track: pl.Expr) -> pl.Expr:
        changed = track.struct.with_fields(uri=change(pl.field("uri")))
        return pl.when(track.is_not_null()).then(changed)

    columns = {
        "uri": change(pl.col("uri")),
        "signals": of_track(pl.col("signals")),
        "tracks": pl.col("tracks").list.eval(of_track(pl.element())),
    }
    present = rows.collect_schema()
    if "tracks" in present:  # Elsewhere, `source_uri` is a file that was imported.
        columns["source_uri"] = change(pl.col("source_uri"))
    return rows.with_columns(**{name: each for name, each in columns.items() if name in present})
