"""MCAP recordings. Each file or split bag is an episode, and each image topic is a camera."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import polars as pl
import yaml

from flora_assets.core.identity import digest
from flora_assets.core.storage import File, read_text
from flora_assets.core.text import ranges
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import Column, Signals
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode, clean_task
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.ros_cameras import CAMERA_KINDS, open_topic, shows_color_or_gray
from flora_assets.sources.ros_messages import messages, open_mcap
from flora_assets.video.recording import FrameReader, Track

_SIGNAL_KINDS = ("JointState", "GripperCommand")
_MAX_LISTED_TOPICS = 30


class Mcap(SourceFormat):
    """MCAP files of ROS 1, ROS 2 or Foxglove messages."""

    name = "mcap"
    reader = "mcap"
    extra = ("mcap", "mcap", "mcap_ros2")

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(".mcap")

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        files = listing.with_suffix(".mcap")
        for key, parts in _recordings(listing, files).items():
            present = [part for part in parts if part in files]
            if not present or present != parts[len(parts) - len(present) :]:
                # Without its end or its middle, a recording would be scored on the wrong frames.
                absent = next(part for part in reversed(parts) if part not in files)
                yield SourceEpisode(key, expected_uri=f"{listing.source.path}/{absent}")
                continue
            if present != parts:
                listing.note(
                    f"{key}: only the last {len(present)} of its {len(parts)} parts are here"
                )
            episode = _episode(listing, key, [files[part] for part in present])
            own = [f"{key}.txt", str(present[0].parent / "task.txt")] if len(parts) > 1 else []
            yield listing.with_task_from(
                episode,
                *own,
                *(part.with_suffix(".txt") for part in present),
                is_whole_folder=len(parts) > 1 and not present[0].parent.name,
            )

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return nullcontext(open_topic(_parts(track), track.camera))

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        rows: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)
        origin = 0
        for message in messages(_parts(track)):
            if message.topic == main_camera.camera:
                origin = origin or message.log_time
            elif message.kind in _SIGNAL_KINDS and (positions := _positions(message.decode())):
                rows[message.topic].setdefault(message.log_time, {}).update(positions)
        return {topic: _column(by_time, origin) for topic, by_time in rows.items()}


def _recordings(
    listing: SourceListing, files: dict[PurePosixPath, File]
) -> dict[str, list[PurePosixPath]]:
    """Return each episode's parts by its key. Some of a bag's parts may be absent."""
    by_folder: dict[PurePosixPath, list[PurePosixPath]] = defaultdict(list)
    for path in files:
        by_folder[path.parent].append(path)
    recordings, joined = {}, []
    for folder, paths in by_folder.items():
        name = folder.name or PurePosixPath(listing.source.path).name
        # A recorder that was killed leaves no metadata.yaml, but names its parts after the folder.
        numbered = (re.fullmatch(rf"{re.escape(name)}_(\d+)", path.stem) for path in paths)
        last = max((int(match[1]) for match in numbered if match), default=0)
        parts = [folder / f"{name}_{number}.mcap" for number in range(min(last, len(paths)) + 1)]
        if metadata := listing.files.get(str(folder / "metadata.yaml")):
            parts = [folder / part for part in listing.inspect(metadata, "bag", _listed_parts)]
        elif len(parts) > 1 and (cause := _why_separate(listing, files, parts)):
            listing.note(f"{name}: its numbered files {cause}, so each is an episode")
            parts = []
        elif len(parts) > 1:
            joined.append(str(folder) if folder.name else name)
        if len(parts) > 1:
            recordings[str(folder) if folder.name else name] = parts
        others = (path for path in paths if len(parts) < 2 or path not in parts)
        recordings |= {str(path.with_suffix("")): [path] for path in others}
    if joined:
        listing.note(
            f"{ranges(joined)}: there is no metadata.yaml, but the numbered files follow on, so "
            "they are joined as one episode. If they are separate takes, rename them"
        )
    return recordings


def _listed_parts(uri: str) -> list[str]:
    try:
        paths = yaml.safe_load(read_text(uri))["rosbag2_bagfile_information"]["relative_file_paths"]
        return [PurePosixPath(path).name for path in paths]
    except (yaml.YAMLError, ValueError, KeyError, TypeError):
        return []


def _why_separate(
    listing: SourceListing, files: dict[PurePosixPath, File], parts: list[PurePosixPath]
) -> str | None:
    """Return why these numbered files are not the parts of one recording, or None if they are."""
    if not _are_consecutive(listing, [files.get(part) for part in parts]):
        return "do not follow on"
    alone = (
        listing.with_task_from(_episode(listing, "", [files[part]]), part.with_suffix(".txt"))
        for part in parts
    )
    tasks = {clean_task(episode.task) for episode in alone} - {None}
    return "have different tasks" if len(tasks) > 1 else None


def _are_consecutive(listing: SourceListing, parts: list[File | None]) -> bool:
    """Return whether each file's cameras go on within a second of the one before."""
    try:
        spans = [
            list(listing.inspect(p, "topics", _inspect)["cameras"].values()) for p in parts if p
        ]
        gaps = [min(b)[0] - max(end for _, end in a) for a, b in pairwise(spans)]
    except (EpisodeError, ValueError):
        return False
    return len(spans) == len(parts) and all(0 <= gap < 1e9 for gap in gaps)


def _episode(listing: SourceListing, key: str, parts: list[File]) -> SourceEpisode:
    spans: dict[str, tuple[int, int]] = {}
    metadata: dict[str, str] = {}
    topics: dict[str, str] = {}
    for part in parts:
        try:
            found = listing.inspect(part, "topics", _inspect)
        except EpisodeError as error:
            return SourceEpisode(key, error=str(error), damaged_uri=part.uri)
        metadata, topics = found["metadata"] | metadata, topics | found["topics"]
        for topic, (first, last) in found["cameras"].items():
            spans[topic] = spans.get(topic, (first,))[0], last
    if not spans:
        listed = [f"{topic} ({schema})" for topic, schema in topics.items()][:_MAX_LISTED_TOPICS]
        cause = f"it has no camera that Flora reads. Its topics: {', '.join(listed) or 'none'}"
        return SourceEpisode(
            key, error=str(unreadable(parts[0].uri, cause)), damaged_uri=parts[0].uri
        )
    fingerprint, selector = parts[0].fingerprint, None
    if len(parts) > 1:
        fingerprint += f"+{digest([part.fingerprint for part in parts], length=12)}"
        selector = json.dumps([part.uri for part in parts])

    def track(name: str, seconds: float | None = None) -> Track:
        uri = parts[0].uri
        return Track(name, uri, fingerprint, reader="mcap", selector=selector, declared_s=seconds)

    started = datetime.fromtimestamp(min(spans.values())[0] / 1e9, UTC)
    # ROS publishes one camera both raw and compressed.
    cameras = (topic for topic in spans if f"{topic}/compressed" not in spans)
    has_signals = any(schema.endswith(_SIGNAL_KINDS) for schema in topics.values())
    return SourceEpisode(
        key,
        tuple(track(topic, (spans[topic][1] - spans[topic][0]) / 1e9) for topic in cameras),
        next((metadata[name] for name in TASK_KEYS if name in metadata), None),
        metadata={"recorded_at": started.isoformat()} | metadata,
        signals=track("signals") if has_signals else None,
    )


def _inspect(uri: str) -> dict[str, Any]:
    """Return a file's topics with their schemas, its cameras' log times, and its metadata."""
    topics: dict[str, str] = {}
    cameras: dict[str, tuple[int, int]] = {}
    tasks: dict[str | None, None] = {}
    with open_mcap(uri) as reader:
        fields = (item for record in reader.iter_metadata() for item in record.metadata.items())
        metadata = {key.lower(): value for key, value in fields if len(value) <= 4000}
    for message in messages([uri]):
        topic, time = message.topic, message.log_time
        if topic in cameras:
            cameras[topic] = min(cameras[topic][0], time), max(cameras[topic][1], time)
        elif topic not in topics:
            topics[topic] = message.schema
            if message.kind in CAMERA_KINDS and shows_color_or_gray(message):
                cameras[topic] = time, time
            if message.kind in ("Image", "RawImage"):
                topics[topic] += f" in {message.decode().encoding}"
        if message.kind == "String" and topic.rpartition("/")[2] in TASK_KEYS:
            tasks[clean_task(message.decode().data)] = None
    if any(tasks):
        metadata.setdefault("task", "; ".join(filter(None, tasks)))
    # Sixteen bits of gray are usually depth, so they count only if there is nothing else.
    cameras = {t: s for t, s in cameras.items() if not topics[t].endswith("mono16")} or cameras
    return {"topics": topics, "cameras": cameras, "metadata": metadata}


def _parts(track: Track) -> list[str]:
    return list(json.loads(track.selector)) if track.selector else [track.uri]


def _positions(message: Any) -> dict[str, float]:
    if hasattr(message, "name"):
        return dict(zip(message.name, message.position, strict=False))
    return {"gripper_gap": message.position} if hasattr(message, "position") else {}


def _column(by_time: dict[int, dict[str, float]], origin: int) -> Column:
    """Several publishers may share a topic, each with some joints. Each keeps its last value."""
    times = sorted(by_time)
    frame = pl.DataFrame([by_time[time] for time in times], infer_schema_length=None)
    frame = frame.fill_null(strategy="forward").fill_null(strategy="backward")
    times_s = np.array([time - origin for time in times]) / 1e9
    return Column(frame.to_numpy().astype(float), tuple(frame.columns), times_s)
