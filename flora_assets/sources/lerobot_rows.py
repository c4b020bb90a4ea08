"""What a LeRobot dataset's data files say about each episode: its rows and its tasks."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from flora_assets.core.storage import File, read_text
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.parquet import open_parquet, scalars

_TASK_COLUMNS = ("annotation.human.action.task_description", "task_index")


@dataclass(frozen=True)
class EpisodeRows:
    """One episode's rows in a data file."""

    file: File
    count: int
    tasks: list[int | str]
    """Its distinct task indices, or texts, in order of appearance."""


@dataclass
class DataFiles:
    """Finds an episode's rows, even if its metadata points at the wrong file."""

    listing: SourceListing
    modality: dict[str, Any]
    is_packed: bool

    def rows(self, episode: int, stated: File | None) -> EpisodeRows | None:
        """Return an episode's rows, or None if no file has any. Raise if its file is damaged."""
        found = self._in_file(stated).get(episode) if stated else None
        if not found and self.is_packed and (found := self.everywhere.get(episode)):
            self.listing.note(
                "some episodes point at the wrong data file; using the one that has their rows"
            )
        return found

    @cached_property
    def everywhere(self) -> dict[int, EpisodeRows]:
        """The rows of every episode in every readable data file."""
        found: dict[int, EpisodeRows] = {}
        for path, file in self.listing.files.items():
            if path.startswith("data/") and path.endswith(".parquet"):
                try:
                    found |= self._in_file(file)
                except EpisodeError:
                    continue  # The episodes that point at it report that.
        return found

    @cached_property
    def _read(self) -> dict[str, dict[int, EpisodeRows]]:
        return {}

    def _in_file(self, file: File) -> dict[int, EpisodeRows]:
        if file.uri not in self._read:
            columns = instruction_columns(self.modality)
            listed = self.listing.inspect(file, f"rows by {columns[0]}", partial(_inspect, columns))
            self._read[file.uri] = {index: EpisodeRows(file, *rest) for index, *rest in listed}
        return self._read[file.uri]


def instruction_columns(modality: dict[str, Any]) -> tuple[str, ...]:
    """Return the columns that may hold the instruction. GR00T's `modality.json` may name one."""
    named = [
        place.get("original_key") or f"annotation.{key}"
        for key, place in modality.get("annotation", {}).items()
        if any(word in key for word in ("task", "instruction", "description"))
    ]
    return (*named, *_TASK_COLUMNS)


def read_list(file: File) -> list[dict[str, Any]]:
    """Read a list of episodes or of tasks, without any statistics."""
    if file.uri.endswith(".parquet"):
        with open_parquet(file.uri) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            return list(parquet.read(names).to_pylist())
    try:
        return [json.loads(line) for line in read_text(file.uri).split("\n") if line.strip()]
    except ValueError as error:
        raise unreadable(file.uri, f"not valid JSON Lines ({error})") from error


def read_tasks(file: File | None) -> dict[int, str]:
    """Return each task's text by its index."""
    return dict(read_task_rows(file))


def read_task_rows(file: File | None) -> list[tuple[int, str]]:
    """Return each task's index and text."""
    return [
        (int(row["task_index"]), row.get("task", row.get("__index_level_0__", "")))
        for row in (read_list(file) if file else [])
    ]


def _inspect(task_columns: tuple[str, ...], uri: str) -> list[tuple[int, int, list[int | str]]]:
    counts: dict[int, int] = {}
    tasks: dict[int, dict[int | str, None]] = {}
    with open_parquet(uri) as parquet:
        names = parquet.schema_arrow.names
        episodes = scalars(parquet, "episode_index") if "episode_index" in names else []
        column = next((name for name in task_columns if name in names), None)
        values: list[Any] = scalars(parquet, column) if column else [None] * len(episodes)
    for episode, task in zip(episodes, values, strict=False):
        if episode is not None:
            counts[episode] = counts.get(episode, 0) + 1
            tasks.setdefault(episode, {})[task] = None
    return [(index, count, list(tasks[index])) for index, count in counts.items()]
