"""Videos whose every frame spells out its episode, camera and frame number."""

import io
import json
import zlib
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

COLUMNS, ROWS = 8, 5
SIZE = (128, 96)
CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
FAST = {
    "libx264": {"preset": "veryfast", "g": "30"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:keyint=30:pools=none"},
    "libsvtav1": {"preset": "12", "g": "2"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "g": "30"},
}


class Mark(NamedTuple):
    episode: int
    frame: int
    camera: int = 0


def paint(mark, size=SIZE):
    payload = bytes([mark.episode, mark.frame >> 8, mark.frame & 255, mark.camera])
    bits = np.unpackbits(np.frombuffer(payload + bytes([zlib.crc32(payload) & 255]), np.uint8))
    cells = Image.fromarray(bits.reshape(ROWS, COLUMNS) * 255)
    return np.asarray(cells.resize(size, Image.Resampling.NEAREST).convert("RGB"))


def read_mark(jpeg, box=(0, 0, 1, 1)):
    """The mark in this part of a picture, given as fractions (left, top, right, bottom)."""
    grey = np.asarray(Image.open(io.BytesIO(jpeg)).convert("L"))
    left, top, right, bottom = box
    xs = (left + (np.arange(COLUMNS) + 0.5) / COLUMNS * (right - left)) * grey.shape[1]
    ys = (top + (np.arange(ROWS) + 0.5) / ROWS * (bottom - top)) * grey.shape[0]
    *payload, check = np.packbits(grey[np.ix_(ys.astype(int), xs.astype(int))] > 127).tolist()
    assert zlib.crc32(bytes(payload)) & 255 == check, "the picture holds no legible mark"
    return Mark(payload[0], payload[1] << 8 | payload[2], payload[3])


def write_frames(path, pictures, fps=10, codec="libx264", options=None, times=None, **extra):
    """`times` are in milliseconds, for a variable rate."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=extra.get("container", {})) as file:
        stream = file.add_stream(codec, Fraction(fps), options or FAST.get(codec, {}))
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = extra.get("pix_fmt", "yuv420p")
        if times is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if "rotation" in extra:
            stream.set_display_rotation(extra["rotation"])
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts = index if times is None else times[index]
            frame.time_base = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return Path(path)


def write_video(path, episode, frames, fps=10, camera=0, size=SIZE, **options):
    pictures = [paint(Mark(episode, frame, camera), size) for frame in range(frames)]
    return write_frames(path, pictures, fps, **options)


def write_episode(folder, episode, seconds, task="Tidy the table.", cameras=1, fps=10):
    """An episode of a video folder, under the key `ep<number>`."""
    base = Path(folder, f"ep{episode}")
    paths = [base / f"{name}.mp4" for name in CAMERAS[:cameras]]
    for camera, path in enumerate(paths if cameras > 1 else [base.with_suffix(".mp4")]):
        write_video(path, episode, round(seconds * fps), fps, camera)
    if task:
        base.with_suffix(".txt").write_text(task)
    return Path(folder)


def pack(path, parts):
    """Join videos without re-encoding, as a LeRobot v3 recorder does."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as packed:
        stream, offset = None, 0
        for part in parts:
            with av.open(str(part)) as video:
                source = video.streams.video[0]
                stream = stream or packed.add_stream_from_template(source, opaque=True)
                for packet in video.demux(source):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = stream
                        packed.mux(packet)
                offset += source.duration


def write_parquet(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def edit_info(root, change):
    path = Path(root, "meta/info.json")
    info = json.loads(path.read_text())
    change(info)
    path.write_text(json.dumps(info))


def _write_info(root, version, lengths, cameras, fps, **paths):
    features = {f"observation.images.{name}": {"dtype": "video"} for name in cameras}
    info = {"codebase_version": version, "fps": fps, "robot_type": "rig", "chunks_size": 1000}
    info |= {"total_frames": sum(lengths)}
    info |= {"total_episodes": len(lengths), "features": features, **paths}
    Path(root, "meta").mkdir(parents=True, exist_ok=True)
    Path(root, "meta/info.json").write_text(json.dumps(info))


def write_lerobot_v2(root, lengths, fps=10, cameras=CAMERAS[:1]):
    root = Path(root)
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    _write_info(root, "v2.1", lengths, cameras, fps, video_path=video_path, data_path=data_path)
    episodes, tasks = [], []
    for index, length in enumerate(lengths):
        episodes.append({"episode_index": index, "tasks": [f"Task {index}"], "length": length})
        tasks.append({"task_index": index, "task": f"Task {index}"})
        place = {"episode_chunk": 0, "episode_index": index}
        rows = [{"episode_index": index, "task_index": index}] * length
        write_parquet(root / data_path.format(**place), rows)
        for camera, name in enumerate(cameras):
            path = video_path.format(video_key=f"observation.images.{name}", **place)
            write_video(root / path, index, length, fps, camera)
    for name, rows in (("episodes", episodes), ("tasks", tasks)):
        (root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)) + "\n")
    return root


def write_lerobot_v3(root, lengths, fps=10, cameras=CAMERAS[:1], a_file=(99, 99), a_list=99):
    """Camera c rolls to a new file every `a_file[c]` episodes, and the metadata every `a_list`."""
    root = Path(root)
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    _write_info(root, "v3.0", lengths, cameras, fps, video_path=video_path, data_path=data_path)
    rows = [
        {"episode_index": i, "tasks": ["listed"], "length": length}
        | {"data/chunk_index": 0, "data/file_index": i // a_list}
        for i, length in enumerate(lengths)
    ]
    for camera, name in enumerate(cameras):
        key = f"observation.images.{name}"
        for number, first in enumerate(range(0, len(rows), a_file[camera])):
            parts, offset = [], 0.0
            for row in rows[first : first + a_file[camera]]:
                index, end = row["episode_index"], offset + row["length"] / fps
                part = root / f".parts/{index}.mp4"
                parts.append(write_video(part, index, row["length"], fps, camera))
                place = {"chunk_index": 0, "file_index": number}
                place |= {"from_timestamp": offset, "to_timestamp": end}
                row |= {f"videos/{key}/{column}": value for column, value in place.items()}
                offset = end
            pack(root / video_path.format(video_key=key, chunk_index=0, file_index=number), parts)
    for number, first in enumerate(range(0, len(rows), a_list)):
        listed = rows[first : first + a_list]
        write_parquet(root / f"meta/episodes/chunk-000/file-{number:03d}.parquet", listed)
        frames = [
            {"episode_index": index, "task_index": index % 3, "timestamp": frame / fps}
            | {"index": sum(lengths[:index]) + frame}
            for index in (row["episode_index"] for row in listed)
            for frame in range(lengths[index])
        ]
        write_parquet(root / data_path.format(chunk_index=0, file_index=number), frames)
    tasks = [{"task_index": index, "__index_level_0__": f"Task {index}"} for index in (2, 0, 1)]
    write_parquet(root / "meta/tasks.parquet", tasks)
    return root
