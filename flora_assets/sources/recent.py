"""Listing a source without the folders that are named after earlier days or earlier shards."""

import re
from datetime import date

from flora_assets.core.storage import File, list_files, list_folders

_DATE = re.compile(
    r"(?:^|[/=])(20\d\d)(?:[-_/]?(?:\w+=)?(0[1-9]|1[0-2])(?:[-_/]?(?:\w+=)?([0-3]\d))?)?$"
)
_SHARD = re.compile(r"(?:shard|chunk|batch|part)[-_=]?(\d+)", re.IGNORECASE)
_RECENT_SHARDS = 2
"""The one that is being filled, and the one before, whose last files may still be arriving."""
_MAX_UNDATED = 1000
"""More folders than this are listed together, which takes a bucket far fewer requests."""


def list_recent_files(root: str, since: date, folder: str = "") -> dict[str, File]:
    """Like `list_files`, but leave out folders such as `2025-03-14` or `2025/03` before a day.

    A year alone could be an episode's number, so it is searched. Of top-level folders such as
    `shard-0042`, all but the last ones are left out too.
    """
    uri = f"{root}/{folder}".removesuffix("/")
    parts = _date_parts(folder)
    if len(parts) > 1 and parts < (since.year, since.month, since.day)[: len(parts)]:
        return {}
    prefix = f"{folder}/" if folder else ""
    children = None if len(parts) == 3 else list_folders(uri)
    if children and not folder:  # Deeper shards may each hold just one camera of an episode.
        children = _without_earlier_shards(children)
    if children is None or (len(children) > _MAX_UNDATED and not _date_parts(prefix + children[0])):
        return {prefix + name: file for name, file in list_files(uri).items()}
    found = (list_recent_files(root, since, prefix + name) for name in children)
    return {name: file for files in found for name, file in files.items()}


def _without_earlier_shards(names: list[str]) -> list[str]:
    shards = (match for name in names if (match := _SHARD.fullmatch(name)))
    in_order = sorted(shards, key=lambda match: int(match[1]))
    earlier = {match[0] for match in in_order[:-_RECENT_SHARDS]}
    return [name for name in names if name not in earlier]


def _date_parts(folder: str) -> tuple[int, ...]:
    match = _DATE.search(folder)
    return tuple(int(part) for part in match.groups() if part) if match else ()
