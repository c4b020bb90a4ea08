"""Naming the datasets that are found in a source."""

from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from flora_assets.catalog.arrivals import present
from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.catalog.names import Names
from flora_assets.config.schema import Source
from flora_assets.core.storage import describe_files, is_reachable, is_within
from flora_assets.errors import SourceError
from flora_assets.lake.store import Lake
from flora_assets.sources.discovery import is_dataset

_SAMPLED_EPISODES = 100


def named_datasets(
    source: Source, found: Sequence[Source], known: Mapping[str, Dataset]
) -> list[Source]:
    """Return the datasets found in a source, each under the name that it has in the lake.

    A dataset is named after its folder, unless the source gives a name or it has been renamed.
    If another folder in the source has the same name, it is named after its path instead, as in
    `2025-03-14-kitchen`.
    """
    if source.name:
        return list(found)
    name_counts = Counter(each.name for each in found)
    paths = {name: dataset.source.path for name, dataset in known.items()}
    kept_names = {
        dataset.source.path: name
        for name, dataset in known.items()
        if dataset.is_renamed or _is_named_by_path(name, dataset.source.path)
    }

    def name_of(dataset: Source) -> str | None:
        known_path = paths.get(str(dataset.name), "")
        if known_path == dataset.path:
            return dataset.name
        if dataset.path in kept_names:
            return kept_names[dataset.path]
        # If the folder that had the name is gone, this may be the same dataset after a move.
        is_taken = known_path.startswith(f"{source.path}/") and is_reachable(known_path)
        if dataset.path != source.path and (is_taken or name_counts[dataset.name] > 1):
            return _dashed(dataset.path.removeprefix(f"{source.path}/"))
        return dataset.name

    return [each.model_copy(update={"name": name_of(each)}) for each in found]


def require_no_nested_dataset(
    lake: Lake, source: Source, found: Sequence[Source], known: Mapping[str, Dataset]
) -> None:
    """Raise if a known dataset has become a folder of datasets, and still has its episodes.

    They would be left out, or else come in a second time under their folders' names.
    """
    name = next((name for name, each in known.items() if each.source.path == source.path), None)
    if name is None or all(each.path == source.path for each in found):
        return
    paths = (dataset.source.path for dataset in known.values())
    known_folders = tuple(f"{path}/" for path in paths if path.startswith(f"{source.path}/"))
    if has_files(lake, known[name], outside=known_folders):
        nested = ", ".join(each.path for each in found if is_dataset(each.path))
        raise SourceError(
            f"{source.path} is the dataset {name}, and now has a LeRobot dataset inside it. "
            f"Move {nested} out of it, and label that separately."
        )


def has_files(lake: Lake, dataset: Dataset, outside: tuple[str, ...] = ()) -> bool:
    """Return whether any of a sample of a dataset's videos is still there, outside some folders."""
    sample = _video_files(lake, dataset).head(_SAMPLED_EPISODES)
    uris = [each for each in lake.collect(sample)["uri"] if not each.startswith(outside)]
    return bool(describe_files(uris))


def datasets_with_files(lake: Lake, source: Source, uris: Sequence[str]) -> list[str]:
    """Return the other datasets that have any of these video files of a source."""
    return [
        name
        for name, dataset in load_datasets(lake).items()
        if name != source.name
        and _overlap(dataset.source.path, source.path)
        and lake.collect(
            _video_files(lake, dataset).filter(pl.col("uri").is_in(uris)).head(1)
        ).height
    ]


def _video_files(lake: Lake, dataset: Dataset) -> pl.LazyFrame:
    arrivals = Names.load(lake).joined(present(lake, dataset_id=dataset.id))
    uri = pl.col("tracks").list.first().struct.field("uri")
    return arrivals.select(uri).drop_nulls()


def _overlap(path: str, other: str) -> bool:
    return is_within(path, other) or is_within(other, path)


def _is_named_by_path(name: str, path: str) -> bool:
    folder = path.rpartition("/")[2]
    return name.endswith(f"-{folder}") and _dashed(path).endswith(f"-{name}")


def _dashed(path: str) -> str:
    return path.replace("/", "-")
