"""Recognizing the datasets and episodes that were forgotten, so that none is taken in again."""

import re
from collections.abc import Iterable

import polars as pl

from flora_assets.identity import digest
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import FORGOTTEN


def is_forgotten(lake: Lake, dataset: str) -> bool:
    """Return whether a whole dataset was forgotten."""
    return bool(lake.read(FORGOTTEN, dataset_hash=digest(dataset))["key_hash"].null_count())


def is_forgotten_path(lake: Lake, path: str) -> bool:
    """Return whether a dataset that was read from here was forgotten, under whatever name."""
    return not lake.read(FORGOTTEN, path_hash=digest(path)).is_empty()


def forgotten_keys(lake: Lake, dataset: str, keys: Iterable[str]) -> set[str]:
    """Return those of a dataset's episodes that were forgotten."""
    hashes = set(lake.read(FORGOTTEN, dataset_hash=digest(dataset))["key_hash"])
    return {key for key in keys if None in hashes or digest(key) in hashes} if hashes else set()


def forgotten_revisions(lake: Lake, revisions: Iterable[str]) -> set[str]:
    """Return those of these videos that were forgotten, under whatever name."""
    by_hash = {digest(revision): revision for revision in revisions}
    found = lake.read(FORGOTTEN, pl.col("revision_hash").is_in(list(by_hash)))
    return {by_hash[each] for each in found["revision_hash"]}


def own_files_pattern(source_path: str, keys: Iterable[str]) -> str:
    """Return a pattern for the files that are named after these episodes, such as their tasks."""
    return f"^{re.escape(source_path)}/({'|'.join(map(re.escape, keys))})($|[./])"
