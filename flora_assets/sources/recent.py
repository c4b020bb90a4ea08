"""Listing a source without the folders that are named after earlier days."""

import re
from datetime import date

from flora_assets.storage import File, list_files, list_folders

_DATE = re.compile(
    r"(?:^|[/=])(20\d\d)(?:[-_/]?(?:\w+=)?(0[1-9]|1[0-2])(?:[-_/]?(?:\w+=)?([0-3]\d))?)?$"
)
_MAX_UNDATED = 1000
"""More folders than this are listed together, which takes a bucket far fewer requests."""


def list_recent_files(root: str, since: date, folder: str = "") -> dict[str, File]:
    """Like `list_files`, but leave out folders such as `2025-03-14` or `2025/03` before a day.

    A year alone could be an episode's number, so it is searched.
    """
    uri = f"{root}/{folder}".removesuffix("/")
    parts = _date_parts(folder)
    if len(parts) > 1 and parts < (since.year, since.month, since.day)[: len(parts)]:
        return {}
    prefix = f"{folder}/" if folder else ""
    children = None if len(parts) == 3 else list_folders(uri)
    if children is None or (len(children) > _MAX_UNDATED and not _date_parts(prefix + children[0])):
        return {prefix + name: file for name, file in list_files(uri).items()}
    found = (list_recent_files(root, since, prefix + name) for name in children)
    return {name: file for files in found for name, file in files.items()}


def _date_parts(folder: str) -> tuple[int, ...]:
    match = _DATE.search(folder)
    return tuple(int(part) for part in match.groups() if part) if match else ()
