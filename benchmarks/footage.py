"""Datasets of any size, made of real footage's packets without encoding anything again."""

import json
import shutil
import time
from itertools import product
from pathlib import Path

import av
import polars as pl

DATA = Path(__file__).parents[2] / "shared" / "data"
LEROBOT = DATA / "v30-robomind-ur"
BOTTLE = DATA / "v21-g1-bottle-20"
CAMERA = "observation.images.camera_top"
PACKED = f"videos/{CAMERA}/chunk-000/file-000.mp4"
H264 = DATA / "dopamine-subtasks/episode_001/cam_high.mp4"


def splice(source, target, episodes):
    """An episode is (first, count) of the source's groups of pictures, which wrap around.

    Returns each episode's frames. Episodes that start apart differ, so none is a duplicate.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(source)) as video, av.open(str(target), "w") as out:
        stream, groups = video.streams.video[0], []
        copy = out.add_stream_from_template(stream, opaque=True)
        for packet in (packet for packet in video.demux(stream) if packet.size):
            groups += [[]] * packet.is_keyframe
            groups[-1].append((bytes(packet), packet.pts, packet.dts))
        period, written, lengths = round(1 / stream.average_rate / stream.time_base), 0, []
        for first, count in episodes:
            before = written
            for index in range(first, first + (count or len(groups))):
                group = groups[index % len(groups)]
                shift = written * period - group[0][1]
                for position, (content, pts, dts) in enumerate(group):
                    packet = av.Packet(content)
                    packet.pts, packet.dts, packet.duration = pts + shift, dts + shift, period
                    packet.time_base, packet.is_keyframe = stream.time_base, position == 0
                    packet.stream = copy
                    out.mux(packet)
                written += len(group)
            lengths.append(written - before)
    return lengths


def lerobot_av1(root, episodes):
    """LeRobot v3, with 13 s episodes packed in one file."""
    shutil.copytree(LEROBOT / "meta", root / "meta", copy_function=shutil.copyfile)
    (length, *_) = splice(LEROBOT / PACKED, root / PACKED, [(n, None) for n in range(episodes)])
    listed, data = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"
    row, frames = pl.read_parquet(LEROBOT / listed), pl.read_parquet(LEROBOT / data)

    def placed(n):
        times = {"from_timestamp": n * length / 30, "to_timestamp": (n + 1) * length / 30}
        place = {f"videos/{CAMERA}/{name}": value for name, value in times.items()}
        indices = {"dataset_from_index": n * length, "dataset_to_index": (n + 1) * length}
        return row.with_columns(episode_index=n, **place, **indices).cast(row.schema)

    (root / data).parent.mkdir(parents=True)
    pl.concat(map(placed, range(episodes))).write_parquet(root / listed)
    pl.concat(
        frames.with_columns(pl.col("index") + n * length, episode_index=n).cast(frames.schema)
        for n in range(episodes)
    ).write_parquet(root / data)
    info = json.loads((root / "meta/info.json").read_text())
    info |= {"total_episodes": episodes, "total_frames": episodes * length}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def bottles(root, copies):
    """The G1 set several times over. Each copy starts two frames later, so none is a duplicate."""
    shutil.copytree(BOTTLE / "meta", root / "meta", copy_function=shutil.copyfile)
    takes, listed = sorted(BOTTLE.glob("videos/*/*/*.mp4")), []
    (root / "data/chunk-000").mkdir(parents=True)
    for index, (copy, video) in enumerate(product(range(copies), takes)):
        name, rows = (
            f"episode_{index:06d}",
            pl.read_parquet(BOTTLE / f"data/chunk-000/{video.stem}.parquet"),
        )
        target = root / video.relative_to(BOTTLE).with_stem(name)
        (length,) = splice(video, target, [(copy, len(rows) // 2 - copy)])
        rows = rows.slice(2 * copy, length).with_columns(
            episode_index=index, frame_index=pl.int_range(length)
        )
        rows.write_parquet(root / f"data/chunk-000/{name}.parquet")
        listed.append({"episode_index": index, "length": length})
    pl.DataFrame(listed).write_ndjson(root / "meta/episodes.jsonl")
    return root


def without_signals(root):
    copy = Path(shutil.copytree(root, f"{root}-bare"))
    info = json.loads((copy / "meta/info.json").read_text())
    info["features"] = {CAMERA: info["features"][CAMERA]}
    (copy / "meta/info.json").write_text(json.dumps(info))
    return copy


def long_gop_h264(root, episodes):
    """Episodes of 40 s or more, with a keyframe every 250 frames at most."""
    for number in range(episodes):
        splice(H264, root / f"episode{number}.mp4", [(number % 6, 6 + number // 6)])
    return root


def three_cameras(root, seconds):
    for first, name in enumerate(("cam_high", "cam_left_wrist", "cam_right_wrist")):
        splice(LEROBOT / PACKED, root / "episode" / f"{name}.mp4", [(60 * first, seconds * 15)])
    return root


def decode_seconds(root):
    """The unit D: the CPU time to decode every video once, whole, on one thread."""
    started = time.process_time()
    for path in root.rglob("*.mp4"):
        with av.open(str(path)) as video:
            video.streams.video[0].codec_context.thread_count = 1
            for _ in video.decode(video=0):
                pass
    return time.process_time() - started
