"""Naming the datasets that are found in a source which gives no name."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flora_assets.config.schema import Source
from flora_assets.ingest.datasets import Dataset
from flora_assets.storage import is_reachable


def named_datasets(
    source: Source, found: Sequence[Source], known: Mapping[str, Dataset]
) -> list[Source]:
    """Return the datasets found in a source, each under the name that it has in the lake.

    That is its folder's name, unless it was renamed, or another folder of the source has that
    name too. Then it is its path in the source, such as `2025-03-14-kitchen`.
    """
    uses = Counter(each.name for each in found)
    paths = {name: dataset.source.path for name, dataset in known.items()}
    own_names = {
        dataset.source.path: name
        for name, dataset in known.items()
        if dataset.is_renamed or _is_named_by_path(name, dataset.source.path)
    }

    def name_of(dataset: Source) -> str | None:
        owner = paths.get(str(dataset.name))
        if owner == dataset.path:
            return dataset.name
        if dataset.path in own_names:
            return own_names[dataset.path]
        # A dataset whose folder is gone may have moved here.
        is_taken = owner and owner.startswith(f"{source.path}/") and is_reachable(owner)
        if dataset.path != source.path and (is_taken or uses[dataset.name] > 1):
            return _dashed(dataset.path.removeprefix(f"{source.path}/"))
        return dataset.name

    return [each.model_copy(update={"name": name_of(each)}) for each in found]


def _is_named_by_path(name: str, path: str) -> bool:
    folder = path.rpartition("/")[2]
    return name.endswith(f"-{folder}") and _dashed(path).endswith(f"-{name}")


def _dashed(path: str) -> str:
    return path.replace("/", "-")
