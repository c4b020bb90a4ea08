"""Unpacking local copies of public benchmarks into an episode list and references."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flora_assets.config.rows import read_rows
from flora_assets.core.identity import digest
from flora_assets.errors import EpisodeError, UsageError
from flora_assets.lake.table import Row
from flora_assets.sources.parquet import open_parquet

_WGO_SUBSETS = ("homer", "galaxea", "robointer_droid")


@dataclass(frozen=True)
class BenchmarkItem:
    """One episode of a benchmark, with its references."""

    key: str
    task: str
    video: Any
    """A path or an mp4's bytes, either bare or in Hugging Face's `{bytes, path}` form."""
    references: list[Row]


@dataclass(frozen=True)
class Benchmark:
    """A public benchmark: the labels it scores, its file patterns, and how to read a row."""

    labels: tuple[str, ...]
    files: tuple[str, ...]
    item: Callable[[Row, str], BenchmarkItem]
    """Builds an item from a row and its file's folder, relative to the benchmark's root."""


def _wgo(row: Row, _: str) -> BenchmarkItem:
    subset = next((name for name in _WGO_SUBSETS if row["id"].startswith(name)), "other")
    references = [
        {
            "start_s": s["start_sec"],
            "end_s": s["end_sec"],
            "caption": s["subtask"],
            "subset": subset,
        }
        for s in row["segments"]
    ]
    return BenchmarkItem(row["id"], row["instruction"], row["video"], references)


def _roboreward(row: Row, split: str) -> BenchmarkItem:
    """One video may be listed under several tasks, each with its own score."""
    path = Path(row["file_name"])
    key = f"{Path(split, path.with_suffix('')).as_posix()}-{digest(row['task'], length=6)}"
    reference = {"score": row["reward"], "subset": path.parts[0] if path.parts[1:] else None}
    return BenchmarkItem(key, row["task"], row["file_name"], [reference])


def _robometer(row: Row, _: str) -> BenchmarkItem:
    completion = row.get("partial_success")
    score = {"failure": 1, "successful": 5}.get(row["quality_label"])
    reference = {"quality_label": row["quality_label"], "subset": row["data_source"]}
    reference["score"] = score if completion is None else 1 + round(4 * completion)
    return BenchmarkItem(str(row["id"]), row["task"], row["frames"], [reference])


BENCHMARKS = {
    "wgo-bench": Benchmark(("segments", "captions"), ("*.parquet",), _wgo),
    "roborewardbench": Benchmark(("outcome",), ("metadata.jsonl",), _roboreward),
    "robometer": Benchmark(("outcome",), ("*.parquet", "*.jsonl"), _robometer),
}


def unpack(name: str, source: Path, folder: Path) -> tuple[Path, Path]:
    """Write a benchmark's episode list and references into `folder`, and return both paths."""
    benchmark, root = BENCHMARKS[name], source if source.is_dir() else source.parent
    if root.resolve() in (folder.resolve(), *folder.resolve().parents) and source.is_dir():
        raise UsageError(f"Flora never writes into {source}: pass another --folder.")
    files = [file for pattern in benchmark.files for file in sorted(source.rglob(pattern))]
    if not (files := files if source.is_dir() else [source]):
        raise UsageError(f"{source} holds no {' or '.join(benchmark.files)}.")
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    episodes, references = [], []
    for file in files:
        try:
            for row in _rows(file):
                item = benchmark.item(row, str(file.parent.relative_to(root)))
                video = _video_path(item, [file.parent, root, root.parent], folder / "videos")
                episodes.append({"id": item.key, "task": item.task, "video": str(video.absolute())})
                references += [{"episode_id": f"{name}/{item.key}"} | r for r in item.references]
        except (EpisodeError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{file} does not have {name}'s schema: {error!r}") from error
    paths = folder / "episodes.jsonl", folder / "references.jsonl"
    for path, rows in zip(paths, (episodes, references), strict=True):
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return paths


def _rows(file: Path) -> Iterator[Row]:
    if file.suffix.lower() != ".parquet":
        yield from (row for _, row in read_rows(str(file), ["task"]))
        return
    with open_parquet(str(file)) as parquet:
        for batch in parquet.iter_batches(1):
            yield from batch.to_pylist()


def _video_path(item: BenchmarkItem, bases: list[Path], videos: Path) -> Path:
    video = item.video
    if isinstance(video, dict):
        video = video.get("bytes") or video["path"]
    if isinstance(video, str):
        return next((base / video for base in bases if (base / video).exists()), bases[0] / video)
    if not isinstance(video, bytes):
        raise TypeError(f"the video of {item.key} is neither a path nor an mp4's bytes")
    path = videos / f"{digest(item.key, length=16)}.mp4"
    if not path.exists() or path.read_bytes() != video:
        path.write_bytes(video)
    return path
