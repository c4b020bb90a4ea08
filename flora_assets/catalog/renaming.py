"""Renaming a dataset, and noticing that its folder was renamed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath

from flora_assets.catalog.arrivals import find_recordings, present
from flora_assets.catalog.changes import SourceChanges
from flora_assets.catalog.datasets import Dataset, load_dataset, load_datasets, save_dataset
from flora_assets.catalog.forgotten import forgotten
from flora_assets.catalog.names import Names
from flora_assets.catalog.naming import has_files
from flora_assets.config.files import validate
from flora_assets.config.schema import Source
from flora_assets.core.storage import is_reachable
from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import DATASETS

_COMPARED_EPISODES = 5


@dataclass(frozen=True)
class Renaming:
    """A dataset's old and new name and place."""

    old: str
    new: str
    old_path: str
    new_path: str


def rename(lake: Lake, old: str, new: str, path: str | None = None) -> Renaming:
    """Rename a dataset, by adding one row. If its folder was renamed alike, it follows that."""
    lake.require_not_forgetting()
    names = Names.load(lake)
    if (id_ := names.id_of(old)) is None:
        if (id_ := names.id_of(new)) and lake.read(DATASETS, dataset_id=id_, name=old).height:
            return Renaming(old, new, names.paths[id_], names.paths[id_])  # It is done already.
        raise UsageError(f"There is no dataset {old}, only {', '.join(names.names.values())}.")
    old_path = names.paths[id_]
    if "/" in new:
        raise UsageError(f"A dataset's name cannot have a slash, as {new} does.")
    validate({"path": old_path, "name": new}, Source, "NEW")
    if names.id_of(new) or forgotten(lake, "name", [new]):
        raise UsageError(f"The name {new} is taken, by a dataset or by a forgotten one.")
    beside = old_path.removesuffix(PurePosixPath(old_path).name) + new
    path = path or (beside if not is_reachable(old_path) and is_reachable(beside) else old_path)
    for ref in (lake, *map(lake.trial, lake.trials())):  # So far, only a trial may have it.
        if dataset := load_dataset(ref, id_):
            source = dataset.source.model_copy(update={"name": new, "path": path})
            renamed = dataset.model_copy(update={"source": source, "is_renamed": True})
            save_dataset(ref, renamed, rename=True)
            break
    return Renaming(old, new, old_path, path)


def find_renaming(changes: SourceChanges) -> Renaming | None:
    """If a new dataset has the episodes of one whose files have vanished, return that renaming."""
    lake, source = changes.lake, changes.listing.source
    listed = {episode.key for episode in changes.episodes.values() if episode.tracks}
    for dataset in vanished_originals(changes):
        is_beside = PurePosixPath(dataset.source.path).parent == PurePosixPath(source.path).parent
        keys = lake.collect(present(lake, dataset_id=dataset.id).select("key"))["key"]
        # From another folder, it may be a partial copy of a disk that is only unplugged.
        if is_beside or listed.issuperset(keys):
            return Renaming(dataset.name, str(source.name), dataset.source.path, source.path)
    return None


def vanished_originals(changes: SourceChanges) -> Iterator[Dataset]:
    """Yield each dataset whose files are gone, and whose videos this source has."""
    lake, source = changes.lake, changes.listing.source
    for name, dataset in load_datasets(lake).items():
        is_inside = source.path.startswith(f"{dataset.source.path}/")
        if has_files(lake, dataset) if is_inside else is_reachable(dataset.source.path):
            continue
        ids = {f"{name}/{e.key}": id_ for id_, e in changes.episodes.items() if e.tracks}
        known = list(islice(find_recordings(lake, list(ids)[:1000]), _COMPARED_EPISODES))
        same = [
            (now := changes.hashed(ids[each.episode_id])) and now.revision == each.revision
            for _, each in known
        ]
        if sum(map(bool, same)) > len(same) / 2:
            yield dataset
