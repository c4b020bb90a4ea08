"""What renaming a dataset changes, and noticing that its folder was renamed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath

import polars as pl

from flora_assets.catalog.batch import find_recordings
from flora_assets.catalog.changes import SourceChanges
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.forgotten import is_forgotten
from flora_assets.catalog.names import has_files
from flora_assets.catalog.splitting import batch_members
from flora_assets.config.files import validate
from flora_assets.config.schema import Source
from flora_assets.core.identity import digest
from flora_assets.core.storage import is_reachable
from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table
from flora_assets.lake.tables import ARRIVALS, DATASETS

_COMPARED_EPISODES = 5


@dataclass(frozen=True)
class Renaming:
    """A dataset's old and new name and place. Its batches keep their ids."""

    old: str
    new: str
    old_path: str
    new_path: str
    batches: list[str]

    @classmethod
    def of(cls, lake: Lake, old: str, new: str, path: str | None = None) -> "Renaming":
        """Plan to rename a dataset. If its folder was renamed alike, it follows that."""
        lakes = [lake, *map(lake.trial, lake.trials())]
        datasets = {n: d for each in reversed(lakes) for n, d in load_datasets(each).items()}
        if old not in datasets:
            raise UsageError(f"There is no dataset {old}, only {', '.join(datasets)}.")
        old_path = datasets[old].source.path
        if "/" in new:
            raise UsageError(f"A dataset's name cannot have a slash, as {new} does.")
        validate({"path": old_path, "name": new}, Source, "NEW")
        if new in datasets or is_forgotten(lake, new):
            raise UsageError(f"The name {new} is taken, by a dataset or by a forgotten one.")
        beside = old_path.removesuffix(PurePosixPath(old_path).name) + new
        has_moved = not is_reachable(old_path) and is_reachable(beside)
        own = pl.concat(each.scan(ARRIVALS).filter(dataset=old) for each in lakes)
        batches = lake.collect(own.select("batch_id").unique())["batch_id"].to_list()
        return cls(old, new, old_path, path or (beside if has_moved else old_path), batches)

    def apply(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a table's rows under the new name and place."""
        if table is DATASETS:
            texts = [
                self._settings(text) if name == self.old else text
                for name, text in rows["dataset", "settings"].rows()
            ]
            rows = rows.with_columns(settings=pl.Series(texts, dtype=pl.String))
        is_own = pl.col("dataset") == self.old if "dataset" in rows else pl.lit(False)
        track = pl.element().struct.with_fields(uri=self._uri(pl.field("uri")))
        moved = {
            "uri": self._uri(pl.col("uri")),
            "source_uri": self._uri(pl.col("source_uri")),
            "tracks": pl.col("tracks").list.eval(track),
            "signals": pl.col("signals").struct.with_fields(uri=self._uri(pl.field("uri"))),
        }
        changes = {
            name: pl.when(is_own & pl.col(name).is_not_null()).then(each).otherwise(name)
            for name, each in moved.items()
        }
        changes |= {
            "dataset": pl.col("dataset").replace(self.old, self.new),
            "dataset_hash": pl.col("dataset_hash").replace(digest(self.old), digest(self.new)),
            "episode_id": self._id(pl.col("episode_id")),
            "message": pl.col("message").str.replace_all(
                f"({self.old}/", f"({self.new}/", literal=True
            ),
        }
        for name in ("episode_ids", "held_episodes", "imported_episodes"):
            changes[name] = pl.col(name).list.eval(self._id(pl.element()))
        names = [name for name in changes if name in rows and name not in table.own_columns]
        return rows.with_columns(changes[name].alias(name) for name in names)

    def _id(self, text: pl.Expr) -> pl.Expr:
        return _with_prefix(text, f"{self.old}/", f"{self.new}/")

    def _uri(self, text: pl.Expr) -> pl.Expr:
        return _with_prefix(text + "/", f"{self.old_path}/", f"{self.new_path}/").str.head(-1)

    def _settings(self, text: str) -> str:
        settings = json.loads(text)
        settings["source"] |= {"name": self.new, "path": self.new_path}
        settings["is_renamed"] = True
        if sample := (settings.get("robot") or {}).get("sample"):
            settings["robot"]["sample"] = [self.new + id_.removeprefix(self.old) for id_ in sample]
        return json.dumps(settings)


def find_renaming(changes: SourceChanges) -> Renaming | None:
    """If a new dataset has the episodes of one whose files have vanished, return that renaming."""
    lake, source = changes.lake, changes.listing.source
    for name, old_path in vanished_originals(changes):
        is_beside = PurePosixPath(old_path).parent == PurePosixPath(source.path).parent
        known_ids = set[str]().union(*batch_members(lake, name).values())
        # From another folder, it may be a partial copy of a disk that is only unplugged.
        if is_beside or known_ids <= set(_ids_under(name, changes)):
            return Renaming.of(lake, name, str(source.name), source.path)
    return None


def vanished_originals(changes: SourceChanges) -> Iterator[tuple[str, str]]:
    """Yield the name and path of each dataset whose files are gone, and whose videos this has."""
    lake, source = changes.lake, changes.listing.source
    for name, dataset in load_datasets(lake).items():
        is_inside = source.path.startswith(f"{dataset.source.path}/")
        if has_files(lake, name) if is_inside else is_reachable(dataset.source.path):
            continue
        ids = _ids_under(name, changes)
        known = list(islice(find_recordings(lake, list(ids)[:1000]), _COMPARED_EPISODES))
        same = [
            (now := changes.hashed(ids[each.episode_id])) and now.revision == each.revision
            for _, each in known
        ]
        if sum(map(bool, same)) > len(same) / 2:
            yield name, dataset.source.path


def _ids_under(dataset: str, changes: SourceChanges) -> dict[str, str]:
    """Return the listed episodes' ids, by the ids that they would have in this dataset."""
    return {f"{dataset}/{e.key}": id_ for id_, e in changes.episodes.items() if e.tracks}


def _with_prefix(text: pl.Expr, old: str, new: str) -> pl.Expr:
    return pl.when(text.str.starts_with(old)).then(new + text.str.slice(len(old))).otherwise(text)
