"""Takes of a made-up arm, as LeRobot sets and as bags, in which every value is known."""

from pathlib import Path

import numpy as np
import polars as pl
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests.sources.test_containers import EPOCH, encode
from tests.support.painted import CAMERAS, edit_info, write_frames, write_lerobot_v2
from tests.support.robots import FPS, arm, curve

JOINTS = ["pan", "lift", "elbow", "gripper"]
ROWS, GRIP = 60, (2.0, 4.0)


def take(seed, active=(0, 6)):
    """The command and the measurement in degrees. That lags by a row, and an object stops it."""
    joints = 30 * arm(3, seed, active, seconds=6) + [10, -40, 60]
    gripper = curve((0, 40), (GRIP[0] - 0.05, 2), (GRIP[1] - 0.05, 40), seconds=6)
    command = np.column_stack([joints, gripper])
    state = np.column_stack([joints, gripper.clip(12)])
    return command, np.vstack([state[:1], state[:-1]])


def scene(episode, camera=0, rows=ROWS):
    """A block that slides over a background of the camera's own."""
    slope = np.linspace(40, 160, 96)[None, :] if camera else np.linspace(200, 90, 72)[:, None]
    pictures = np.empty((rows, 72, 96, 3), np.uint8)
    pictures[:] = slope[..., None]
    for row, picture in enumerate(pictures):
        picture[8 + 5 * episode :][:16, 5 + row : 25 + row] = 250
    return pictures


def write_takes(root, change=None, count=6, cameras=1, active=(0, 6)):
    """`change(episode, columns, videos)` may edit an episode in place."""
    root = write_lerobot_v2(root, [ROWS] * count, FPS, CAMERAS[:cameras])
    numbers = {"dtype": "float32", "shape": [4], "names": JOINTS}
    features = {"action": numbers, "observation.state": numbers, "timestamp": {"dtype": "float32"}}
    edit_info(root, lambda info: info["features"].update(features))
    for episode in range(count):
        action, state = take(episode, active)
        frames = np.arange(ROWS)
        columns = {"action": action, "observation.state": state, "frame_index": frames}
        columns["timestamp"] = frames / FPS
        videos = [scene(episode, camera) for camera in range(cameras)]
        if change:
            change(episode, columns, videos)
        rows = pl.DataFrame({name: values.tolist() for name, values in columns.items()})
        rows = rows.with_columns(episode_index=episode, task_index=episode)
        rows.write_parquet(root / f"data/chunk-000/episode_{episode:06d}.parquet")
        for camera, pictures in zip(CAMERAS, videos, strict=False):
            path = root / f"videos/chunk-000/observation.images.{camera}/episode_{episode:06d}.mp4"
            write_frames(path, pictures, FPS, options={"g": "2", "bf": "0"})
    return root


class Bag:
    """Collects messages, and writes them with `rosbags` in the container that the path names."""

    def __init__(self, path):
        self.path, self.is_ros1, self._messages = Path(path), path.endswith(".bag"), []
        self.store = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE)
        gripper = "float64 position\nfloat64 max_effort", "control_msgs/msg/GripperCommand"
        self.store.register(get_types_from_msg(*gripper))

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, seconds, sender=""):
        whole, rest = divmod(round(seconds * 1e9), 10**9)
        stamp = self.make("builtin_interfaces/Time", EPOCH + whole, rest)
        return self.make("std_msgs/Header", *([0] if self.is_ros1 else []), stamp, sender)

    def add(self, topic, seconds, kind, *fields):
        self._messages.append(
            (EPOCH * 10**9 + round(seconds * 1e9), topic, self.make(kind, *fields))
        )

    def camera(self, rows=range(ROWS), latency=0, topic="/cam_high", payloads=None, senders=("",)):
        pictures = scene(0)
        for row in rows:
            data = np.frombuffer(payloads[row] if payloads else encode(pictures[row]), np.uint8)
            fields = (
                self.header(row / FPS, senders[row % len(senders)]),
                "h264" if payloads else "jpeg",
                data,
            )
            self.add(topic, row / FPS + latency, "sensor_msgs/CompressedImage", *fields)
        return self

    def joints(self, topic, values, rows=range(ROWS), order=range(4), latency=0):
        names, none = [JOINTS[n] for n in order], np.empty(0)
        for row in rows:
            fields = self.header(row / FPS), names, values[row, list(order)], none, none
            self.add(topic, row / FPS + latency, "sensor_msgs/JointState", *fields)
        return self

    def write(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        folder = self.path.with_suffix("")
        plugin = rosbag2.StoragePlugin["MCAP" if self.path.suffix == ".mcap" else "SQLITE3"]
        writer = (
            rosbag1.Writer(self.path)
            if self.is_ros1
            else rosbag2.Writer(folder, version=9, storage_plugin=plugin)
        )
        serialize = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        with writer:
            connections = {}
            for time, topic, message in sorted(self._messages, key=lambda each: each[0]):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                writer.write(connections[topic], time, serialize(message, kind))
        if not self.is_ros1:
            next(folder.glob(f"*{self.path.suffix}")).rename(self.path)
            (folder / "metadata.yaml").unlink()
            folder.rmdir()
        return self.path
