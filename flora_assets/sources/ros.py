"""MCAP files of ROS 2 messages. Each file is an episode, and each image topic is a camera.

Only compressed images are read.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from itertools import islice, pairwise
from typing import Any

import numpy as np
import polars as pl

from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import Column, Signals
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.storage import open_file
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import FrameReader, Track
from flora_assets.video.stills import Stills

_IMAGE_SCHEMA, _TEXT_SCHEMA = "sensor_msgs/msg/CompressedImage", "std_msgs/msg/String"
# If a header's timestamp is further than this from the log time, the camera has a separate clock.
_MAX_LATENCY = 5 * SECOND


class Mcap(SourceFormat):
    """MCAP files of ROS 2 messages, with an episode in each file."""

    name = "mcap"
    reader = "mcap"
    extra = ("mcap", "mcap", "mcap_ros2")

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(".mcap")

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        for path, file in listing.with_suffix(".mcap").items():
            key = str(path.with_suffix(""))
            try:
                topics, metadata = listing.inspect(file, "mcap", _scan_file)
            except EpisodeError as error:
                yield SourceEpisode(key, error=str(error), damaged_uri=file.uri)
                continue
            tracks = tuple(
                Track(topic, file.uri, file.fingerprint, reader="mcap", declared_s=seconds)
                for topic, seconds in topics.items()
            )
            task = next((metadata[name] for name in TASK_KEYS if name in metadata), None)
            signals = Track("signals", file.uri, file.fingerprint, reader="mcap")
            episode = SourceEpisode(key, tracks, task, metadata=metadata, signals=signals)
            yield listing.with_task_from(episode, path.with_suffix(".txt"))

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return _open_topic(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        rows: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)
        with _open(track.uri) as reader:
            topics, origin = set(), None
            for schema, channel, message in reader.iter_messages():
                if schema and schema.name.rpartition("/")[2] in ("JointState", "GripperCommand"):
                    topics.add(channel.topic)
                if origin is None and channel.topic == main_camera.camera:
                    origin = message.log_time
            for _, channel, message, value in (
                reader.iter_decoded_messages(topics) if topics else ()
            ):
                is_joints = hasattr(value, "name")
                positions = (
                    zip(value.name, value.position, strict=False)
                    if is_joints
                    else [("gripper_gap", value.position)]
                )
                rows[channel.topic].setdefault(message.log_time - origin, {}).update(positions)
        return {topic: _column(messages) for topic, messages in rows.items()}


def _column(messages: dict[int, dict[str, float]]) -> Column:
    """Several publishers may share a topic, each with some joints. Each keeps its last value."""
    frame = pl.DataFrame(list(messages.values()), infer_schema_length=None, nan_to_null=False)
    frame = frame.fill_null(strategy="forward").fill_null(strategy="backward")
    return Column(
        frame.to_numpy().astype(float), tuple(frame.columns), np.array(list(messages)) / 1e9
    )


@contextmanager
def _open(uri: str) -> Iterator[Any]:
    from mcap.exceptions import McapError
    from mcap.reader import make_reader
    from mcap_ros2.decoder import DecoderFactory
    from zstandard import ZstdError

    with open_file(uri) as file:
        try:
            yield make_reader(file, True, [DecoderFactory()])
        except (McapError, ZstdError, struct.error, ValueError, RuntimeError) as error:
            raise unreadable(uri, f"not a whole MCAP file of ROS 2 messages ({error!r})") from error


def _scan_file(uri: str) -> tuple[dict[str, float], dict[str, str]]:
    """Return each camera's duration in seconds, and the file's metadata."""
    spans: dict[str, tuple[int, int]] = {}
    metadata: dict[str, str] = {}
    task_topics = set()
    with _open(uri) as reader:
        for record in reader.iter_metadata():
            metadata |= {k.lower(): v for k, v in record.metadata.items() if len(v) <= 4000}
        for schema, channel, message in reader.iter_messages():
            kind, topic = schema and schema.name, channel.topic
            if kind == _IMAGE_SCHEMA:
                spans[topic] = spans.get(topic, (message.log_time,))[0], message.log_time
            elif kind == _TEXT_SCHEMA and topic.rpartition("/")[2] in TASK_KEYS:
                task_topics.add(topic)
        if task_topics:
            for *_, text in islice(reader.iter_decoded_messages(task_topics), 1):
                metadata.setdefault("task", text.data)
    if not spans:
        raise unreadable(uri, f"it has no topic of {_IMAGE_SCHEMA}")
    started = datetime.fromtimestamp(min(spans.values())[0] / 1e9, UTC)
    lengths = {topic: (last - first) / 1e9 for topic, (first, last) in spans.items()}
    return lengths, {"recorded_at": started.isoformat()} | metadata


@contextmanager
def _open_topic(track: Track) -> Iterator[Stills]:
    with _open(track.uri) as reader:
        log_times, header_times = [], []
        for *_, message, image in reader.iter_decoded_messages([track.camera]):
            log_times.append(message.log_time // 1000)
            header_times.append(
                image.header.stamp.sec * SECOND + image.header.stamp.nanosec // 1000
            )
        use_header_times = all(a < b for a, b in pairwise(header_times)) and all(
            abs(a - b) <= _MAX_LATENCY for a, b in zip(log_times, header_times, strict=True)
        )
        # If several messages have the same time, keep the last.
        positions = {
            time: n for n, time in enumerate(header_times if use_header_times else log_times)
        }
        kept = list(positions.values())

        def stills(indices: Sequence[int]) -> Iterator[bytes]:
            wanted = {kept[index] for index in indices}
            messages = islice(reader.iter_decoded_messages([track.camera]), max(wanted) + 1)
            return (bytes(each[3].data) for n, each in enumerate(messages) if n in wanted)

        yield Stills(track.uri, list(positions), stills)
