"""Bags. Each file or split bag is an episode, and each image topic is a camera."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

import yaml

from flora_assets.core.identity import digest
from flora_assets.core.storage import File, read_text
from flora_assets.core.text import ranges
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import Signals
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode, clean_task
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.ros_cameras import CAMERA_KINDS, Topic, shows_color_or_gray, video_codec
from flora_assets.sources.ros_messages import SUFFIXES, messages, read_metadata
from flora_assets.sources.ros_signals import in_order_of_commands, joints_of, read_topics, values_of
from flora_assets.video.recording import FrameReader, Track

_MAX_LISTED_TOPICS = 30
_INSPECTION = "topics and joints"


class Bags(SourceFormat):
    """MCAP, `.db3` and `.bag` files of ROS 1, ROS 2 or Foxglove messages."""

    name = "mcap"
    reader = "mcap"
    extra = ("mcap", "mcap", "mcap_ros2")
    suffixes = SUFFIXES

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(*SUFFIXES)

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        files = listing.with_suffix(*SUFFIXES)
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
            folder = present[0].parent
            is_folder = len(parts) > 1 or str(folder / "metadata.yaml") in listing.files
            beside = [str(part.with_suffix(".txt")) for part in present]
            own = [f"{folder}.txt", str(folder / "task.txt")] if is_folder else []
            yield listing.with_task_from(
                episode,
                *([f"{key}.txt", *own, *beside] if len(parts) > 1 else [*beside, *own]),
                is_whole_folder=is_folder and not folder.name,
            )

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return nullcontext(Topic.read(_selected(track)[0], track.camera).open())

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        parts, joints = _selected(track)
        return read_topics(Topic.read(parts, main_camera.camera), joints)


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
        parts = [folder / f"{name}_{n}{paths[0].suffix}" for n in range(min(last, len(paths)) + 1)]
        if metadata := listing.files.get(str(folder / "metadata.yaml")):
            parts = [folder / part for part in listing.inspect(metadata, "bag", _listed_parts)]
        elif len(parts) > 1 and (cause := _why_separate(listing, files, parts)):
            listing.note(f"{name}: its numbered files {cause}, so each is an episode")
            parts = []
        elif len(parts) > 1:
            joined.append(str(folder) if folder.name else name)
        if len(parts) > 1:
            recordings[str(folder) if folder.name else name] = parts
        others = [path for path in paths if len(parts) < 2 or path not in parts]
        for path in sorted(others, key=lambda path: SUFFIXES.index(path.suffix.lower())):
            key = str(path.with_suffix(""))
            recordings[str(path) if key in recordings else key] = [path]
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
            list(listing.inspect(p, _INSPECTION, _inspect)["cameras"].values()) for p in parts if p
        ]
        gaps = [min(b)[0] - max(end for _, end in a) for a, b in pairwise(spans)]
    except (EpisodeError, ValueError):
        return False
    return len(spans) == len(parts) and all(0 <= gap < 1e9 for gap in gaps)


def _episode(listing: SourceListing, key: str, parts: list[File]) -> SourceEpisode:
    spans: dict[str, tuple[int, int]] = {}
    metadata: dict[str, str] = {}
    topics: dict[str, str] = {}
    signals: dict[str, list[str]] = {}
    videos, tasks = set(), set()
    for part in parts:
        try:
            found = listing.inspect(part, _INSPECTION, _inspect)
        except EpisodeError as error:
            return SourceEpisode(key, error=str(error), damaged_uri=part.uri)
        metadata, topics = found["metadata"] | metadata, topics | found["topics"]
        signals = found["signals"] | signals
        videos |= set(found["videos"])
        tasks |= set(found["tasks"])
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
        # Lakes that hashed a video with its garbled frames must hash it again.
        own = f"{fingerprint}+whole" if name in videos else fingerprint
        return Track(name, parts[0].uri, own, reader="mcap", selector=selector, declared_s=seconds)

    if others := sorted(topics.keys() - {*spans, *signals, *tasks}):
        listing.note(f"not using the topics {', '.join(f'{t} ({topics[t]})' for t in others)}")
    signal_track = track("signals") if signals else None
    if signal_track and (own := in_order_of_commands(signals)):
        usual = listing.remembered("joints", own)
        if own != usual:
            selected = {"parts": [part.uri for part in parts] if selector else [], "joints": usual}
            signal_track = replace(signal_track, selector=json.dumps(selected))
    started = datetime.fromtimestamp(min(spans.values())[0] / 1e9, UTC)
    # ROS publishes one camera both raw and compressed.
    cameras = (topic for topic in spans if f"{topic}/compressed" not in spans)
    return SourceEpisode(
        key,
        tuple(track(topic, (spans[topic][1] - spans[topic][0]) / 1e9) for topic in cameras),
        next((metadata[name] for name in TASK_KEYS if name in metadata), None),
        metadata={"recorded_at": started.isoformat()} | metadata,
        signals=signal_track,
    )


def _inspect(uri: str) -> dict[str, Any]:
    """Return a file's topics with their schemas, what each is used for, and its metadata."""
    topics: dict[str, str] = {}
    cameras: dict[str, tuple[int, int]] = {}
    signals: dict[str, list[str]] = {}
    tasks: dict[str, dict[str | None, None]] = defaultdict(dict)
    metadata = {key.lower(): text for key, text in read_metadata(uri).items() if len(text) <= 4000}
    videos = []
    for message in messages([uri]):
        topic, time = message.topic, message.log_time
        if topic in cameras:
            cameras[topic] = min(cameras[topic][0], time), max(cameras[topic][1], time)
        elif topic not in topics:
            topics[topic] = message.schema
            if message.kind in CAMERA_KINDS and shows_color_or_gray(message):
                cameras[topic] = time, time
                videos += [topic] if video_codec(message.decode()) else []
            if message.kind in ("Image", "RawImage"):
                topics[topic] += f" in {message.decode().encoding}"
        if topic not in signals and values_of(message):
            signals[topic] = joints_of(message)
        if message.kind == "String" and topic.rpartition("/")[2] in TASK_KEYS:
            tasks[topic][clean_task(message.decode().data)] = None
    if texts := dict.fromkeys(text for each in tasks.values() for text in each if text):
        metadata.setdefault("task", "; ".join(texts))
    # Sixteen bits of gray are usually depth, so they count only if there is nothing else.
    cameras = {t: s for t, s in cameras.items() if not topics[t].endswith("mono16")} or cameras
    uses = {"cameras": cameras, "videos": videos, "signals": signals, "tasks": list(tasks)}
    return {"topics": topics, "metadata": metadata} | uses


def _selected(track: Track) -> tuple[list[str], list[str]]:
    """Return a track's files, and its dataset's order of joints if its own is another."""
    selected = json.loads(track.selector or "[]")
    if isinstance(selected, list):
        return selected or [track.uri], []
    return selected["parts"] or [track.uri], selected["joints"]
