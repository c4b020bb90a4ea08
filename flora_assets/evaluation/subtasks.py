"""Reading a LeRobot dataset's subtasks as reference segments."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import PurePosixPath

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.datasets import load_datasets
from flora_assets.core.storage import File, list_files, read_text
from flora_assets.errors import EpisodeError, UsageError
from flora_assets.evaluation.references import References
from flora_assets.lake.store import Lake
from flora_assets.sources.parquet import open_parquet, scalars
from flora_assets.video.clock import SECOND

Subtask = tuple[int, int, int, str]
"""The episode, its first frame, the frame after its last, and its text."""


def read_subtasks(lake: Lake, root: str) -> References:
    """Read a dataset's subtasks. Row n belongs to frame n, so times come from the video."""
    by_path = {dataset.source.path: name for name, dataset in load_datasets(lake).items()}
    name, files = by_path.get(root, PurePosixPath(root).name), list_files(root)
    try:
        subtasks = list(_from_index_column(files)) or list(_from_episode_list(files))
    except (EpisodeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"Cannot read the subtasks of {root}: {error}") from error
    if not subtasks:
        raise UsageError(
            f"{root} is neither a .csv or .jsonl file, nor a LeRobot dataset with subtasks."
        )
    references: References = {f"{name}/{subtask[0]}": [] for subtask in subtasks}
    edges = {
        r.episode_id: [*r.clock.times, r.clock.duration]
        for _, r in find_recordings(lake, references)
    }
    for index, first, after, text in subtasks:
        times = edges.get(f"{name}/{index}", [0])
        start, end = (float(times[min(n, len(times) - 1)]) / SECOND for n in (first, after))
        if start < end:
            references[f"{name}/{index}"].append({"start_s": start, "end_s": end, "caption": text})
    return references


def _from_index_column(files: dict[str, File]) -> Iterator[Subtask]:
    """Yield subtasks from a `subtask_index` column, with texts from meta/subtasks.parquet."""
    if "meta/subtasks.parquet" not in files:
        return
    with open_parquet(files["meta/subtasks.parquet"].uri) as parquet:
        rows = parquet.read().to_pylist()
    texts = {row["subtask_index"]: row.get("subtask", row.get("__index_level_0__")) for row in rows}
    frames = defaultdict(list)
    for path, file in files.items():
        if path.startswith("data/") and path.endswith(".parquet"):
            with open_parquet(file.uri) as parquet:
                columns = scalars(parquet, "episode_index"), scalars(parquet, "subtask_index")
            for episode, subtask in zip(*columns, strict=True):
                frames[episode].append(texts.get(subtask))
    for episode, labels in frames.items():
        starts = [next(run)[0] for _, run in groupby(enumerate(labels), lambda each: each[1])]
        for first, after in pairwise([*starts, len(labels)]):
            if text := labels[first]:
                yield episode, first, after, text


def _from_episode_list(files: dict[str, File]) -> Iterator[Subtask]:
    """Yield subtasks from GR00T's `sub_tasks` lists."""
    if "meta/episodes.jsonl" in files:
        lines = read_text(files["meta/episodes.jsonl"].uri).split("\n")
        for row in map(json.loads, filter(str.strip, lines)):
            for each in row.get("sub_tasks") or ():
                yield row["episode_index"], int(each["start"]), int(each["end"]), each["text"]
