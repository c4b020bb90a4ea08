"""Writing the demo to disk: one folder of videos per episode, a rubric, and the true labels."""

import json
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from flora_assets.demo.drawing import SIZE, draw_cameras
from flora_assets.demo.script import Script, write_script
from flora_assets.errors import UsageError

RUBRIC, RECIPE = "rubric.toml", "recipe.toml"
_FPS, _EPISODES_PER_SEED = 20, 1000


def draw_dataset(folder: Path, episodes: int, seed: int = 0) -> None:
    """Render the episodes that do not exist yet, and write reference labels for all episodes."""
    if folder.exists() and not (folder / RUBRIC).exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files: choose another --folder.")
    (folder / "references").mkdir(parents=True, exist_ok=True)
    for name in (RUBRIC, RECIPE):
        if not (folder / name).exists():
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
    references: dict[str, list[dict[str, Any]]] = defaultdict(list)
    existing = (path.name.removeprefix("episode_") for path in folder.glob("episode_*"))
    wanted = range(seed * _EPISODES_PER_SEED, seed * _EPISODES_PER_SEED + episodes)
    for number in sorted({*wanted, *map(int, filter(str.isdecimal, existing))}):
        script, key = write_script(number), f"episode_{number:03d}"
        if not (folder / key).exists():
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
                _render_episode(script, Path(scratch, key)).rename(folder / key)
        for label, rows in script.references().items():
            references[label] += [{"episode_id": f"{folder.name}/{key}"} | row for row in rows]
    for label, rows in references.items():
        lines = "".join(f"{json.dumps(row)}\n" for row in rows)
        (folder / "references" / f"{label}.jsonl").write_text(lines)


def _render_episode(script: Script, folder: Path) -> Path:
    folder.mkdir()
    (folder / "task.txt").write_text(f"{script.task}\n")
    with ExitStack() as stack:
        files: dict[str, OutputContainer] = {}
        for camera in draw_cameras(script, 0):
            files[camera] = stack.enter_context(av.open(folder / f"{camera}.mp4", "w"))
            stream = files[camera].add_stream("h264", _FPS, {"preset": "veryfast", "g": "20"})
            stream.width, stream.height = SIZE
        for index in range(round(script.duration_s * _FPS)):
            for camera, image in draw_cameras(script, index / _FPS).items():
                frame = av.VideoFrame.from_bytes(image.convert("RGBA").tobytes(), *SIZE)
                files[camera].mux(files[camera].streams.video[0].encode(frame))
        for file in files.values():
            file.mux(file.streams.video[0].encode(None))
    return folder
