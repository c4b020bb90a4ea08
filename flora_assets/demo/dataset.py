"""Writing the demo to disk: a LeRobot v2.1 dataset, a rubric, a recipe and the true labels."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
import polars as pl
from av.container import OutputContainer

from flora_assets.demo.take import CAMERAS, CHANNELS, FPS, SIZE, Take
from flora_assets.errors import UsageError

RUBRIC, RECIPE = "rubric.toml", "recipe.toml"
_EPISODES_PER_CHUNK = 1000
_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def draw_dataset(folder: Path, episodes: int, seed: int = 0) -> list[Take]:
    """Draw the episodes that do not exist yet. Return all that the folder holds."""
    if folder.exists() and not (folder / RUBRIC).exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files: choose another --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (RUBRIC, RECIPE):
        if not (folder / name).exists():
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
    existing = {int(path.stem.partition("_")[2]) for path in folder.glob("data/*/*.parquet")}
    wanted = range(seed * _EPISODES_PER_CHUNK, seed * _EPISODES_PER_CHUNK + episodes)
    takes = [Take(number) for number in sorted({*wanted, *existing})]

    def draw(take: Take) -> None:
        _write_videos(take, folder)
        _write_rows(take, folder)  # Last, since it marks the episode as drawn.

    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        list(threads.map(draw, (take for take in takes if take.number not in existing)))
    _write_metadata(takes, folder)
    references: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for take in (take for take in takes if take.shows_its_script):
        for label, rows in take.script.references().items():
            references[label] += [{"episode_id": f"{folder.name}/{take.number}"} | r for r in rows]
    for label, rows in references.items():
        _write_lines(folder / "references" / f"{label}.jsonl", rows)
    return takes


def _path(folder: Path, template: str, take: Take, camera: str = "") -> Path:
    chunk, key = take.number // _EPISODES_PER_CHUNK, f"observation.images.{camera}"
    path = folder / template.format(episode_chunk=chunk, episode_index=take.number, video_key=key)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_videos(take: Take, folder: Path) -> None:
    options = {"preset": "veryfast", "g": "20", "crf": "30" if take.fault == "copy" else "23"}
    with ExitStack() as stack:
        files: dict[str, OutputContainer] = {}
        for camera in CAMERAS:
            files[camera] = stack.enter_context(av.open(_path(folder, _VIDEO, take, camera), "w"))
            stream = files[camera].add_stream("h264", FPS, options)
            stream.width, stream.height = SIZE
        for index in range(take.frames):
            for camera, image in take.images(index).items():
                frame = av.VideoFrame.from_bytes(image.convert("RGBA").tobytes(), *SIZE)
                files[camera].mux(files[camera].streams.video[0].encode(frame))
        for file in files.values():
            file.mux(file.streams.video[0].encode(None))


def _write_rows(take: Take, folder: Path) -> None:
    frames = pl.int_range(take.frames)
    rows = pl.DataFrame({"observation.state": take.state(), "action": take.action()})
    rows.with_columns(
        timestamp=frames / FPS,
        frame_index=frames,
        episode_index=take.number,
        task_index=take.number,
    ).write_parquet(_path(folder, _DATA, take))


def _write_metadata(takes: list[Take], folder: Path) -> None:
    signal = {"dtype": "float32", "shape": [len(CHANNELS)], "names": CHANNELS}
    video = {"dtype": "video", "shape": [SIZE[1], SIZE[0], 3]}
    features = {"observation.state": signal, "action": signal}
    info = {
        "codebase_version": "v2.1",
        "robot_type": "drawn",
        "fps": FPS,
        "total_episodes": len(takes),
        "chunks_size": _EPISODES_PER_CHUNK,
        "data_path": _DATA,
        "video_path": _VIDEO,
        "features": features | {f"observation.images.{camera}": video for camera in CAMERAS},
    }
    _write_lines(folder / "meta/info.json", [info])
    tasks = [{"task_index": take.number, "task": take.script.task} for take in takes]
    _write_lines(folder / "meta/tasks.jsonl", tasks)
    episodes = [
        {"episode_index": t.number, "tasks": [t.script.task], "length": t.frames} for t in takes
    ]
    _write_lines(folder / "meta/episodes.jsonl", episodes)


def _write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
