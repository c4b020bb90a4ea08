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
    first_frame: int
    last_frame: int
    """The frames that its first and last rows name."""

    def is_for_more_frames(self, frames: float) -> bool:
        """Return whether rows were taken out, and a video of so many frames still has theirs."""
        named = self.last_frame + 1
        return named - 0.5 < frames + 1 and abs(frames - named) < abs(frames - self.count) - 0.5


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
            listed = self.listing.inspect(
                file, f"rows and frames by {columns[0]}", partial(_inspect, columns)
            )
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


def read_list(file: File, errors: list[str] | None = None) -> list[dict[str, Any]]:
    """Read a list of episodes or of tasks, without any statistics.

    With `errors`, a damaged line is added to those, and the others are read.
    """
    if file.uri.endswith(".parquet"):
        with open_parquet(file.uri) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            return list(parquet.read(names).to_pylist())
    rows = []
    for number, line in enumerate(read_text(file.uri).split("\n"), start=1):
        try:
            rows += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError) as error:
            fault = unreadable(file.uri, f"line {number} is not valid JSON Lines")
            if errors is None:
                raise fault from error
            errors.append(str(fault))
    return rows


def read_tasks(file: File | None) -> dict[int, str]:
    """Return each task's text by its index."""
    return dict(read_task_rows(file))


def read_task_rows(file: File | None) -> list[tuple[int, str]]:
    """Return each task's index and text."""
    return [
        (int(row["task_index"]), row.get("task", row.get("__index_level_0__", "")))
        for row in (read_list(file) if file else [])
    ]


def _inspect(task_columns: tuple[str, ...], uri: str) -> list[tuple[object, ...]]:
    frames: dict[int, list[Any]] = {}
    tasks: dict[int, dict[int | str, None]] = {}
    with open_parquet(uri) as parquet:
        names = parquet.schema_arrow.names
        episodes = scalars(parquet, "episode_index") if "episode_index" in names else []
        column = next((name for name in task_columns if name in names), None)
        values: list[Any] = scalars(parquet, column) if column else [None] * len(episodes)
        named = scalars(parquet, "frame_index") if "frame_index" in names else [0] * len(episodes)
    for episode, task, frame in zip(episodes, values, named, strict=False):
        if isinstance(episode, int):
            frames.setdefault(episode, []).append(frame)
            tasks.setdefault(episode, {})[task] = None
    return [(i, len(own), list(tasks[i]), *_first_and_last(own)) for i, own in frames.items()]


def _first_and_last(frames: list[Any]) -> tuple[int, int]:
    are_sound = all(isinstance(n, int) and n >= 0 for n in frames) and len({*frames}) == len(frames)
    return (min(frames), max(frames)) if are_sound else (0, len(frames) - 1)
