"""RLDS: TFRecord shards with one episode per record, read without TensorFlow."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from flora_assets.core.storage import open_file
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import Column, Signals, is_scanned, words
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode, clean_task
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.rows import StoredRows
from flora_assets.video.recording import FrameReader, Recording, Track
from flora_assets.video.stills import Stills, steady_times

_SHARD = re.compile(r"(?P<folder>.*/)?(?:[^/]*-)?(?P<split>\w+)\.tfrecord-(?P<shard>\d+)-of-\d+")
# Datasets of Open X-Embodiment with red and blue swapped, and how those cameras' names end.
_SWAPPED = {
    "stanford_hydra": "",
    "utaustin_mutex": "",
    "berkeley_fanuc": "",
    "berkeley_autolab_ur5": "hand_image",
}
_HEADER = struct.Struct("<Q4s")
_DEFAULT_FPS = 5
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_PNG_COLOR_TYPE_OFFSET, _PNG_GRAYSCALE = 25, 0


class Rlds(SourceFormat):
    """TFRecord shards, with an episode in each record."""

    name = "rlds"
    reader = "rlds"
    extra = ("rlds", "tfrecord")

    def detect(self, listing: SourceListing) -> bool:
        return any(_SHARD.fullmatch(name) for name in listing.files)

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        fps = listing.frame_rate(None, _DEFAULT_FPS)
        for name, file in listing.files.items():
            if (shard := _SHARD.fullmatch(name)) is None:
                continue
            prefix = f"{shard['folder'] or ''}{shard['split']}-{shard['shard']}"
            for number, record in enumerate(listing.inspect(file, "records", _scan_shard)):
                tracks = tuple(
                    Track(
                        camera,
                        file.uri,
                        file.fingerprint,
                        reader="rlds",
                        selector=str(record["offset"]),
                        declared_s=frames / fps,
                        fps=fps,
                        corrections=_known_corrections(listing, name, camera),
                    )
                    for camera, frames in record.get("cameras", {}).items()
                )
                metadata = {"split": shard["split"], **record.get("facts", {})}
                key, task, error = f"{prefix}/{number}", record.get("task"), record.get("error")
                yield SourceEpisode(
                    key,
                    tracks,
                    task,
                    metadata=metadata,
                    error=error,
                    damaged_uri=error and file.uri,
                    signals=replace(tracks[0], camera="signals") if tracks else None,
                )

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return _open_steps(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        return _read_numbers(
            track, main_camera, lambda name: is_scanned(name.removeprefix("steps/"))
        )

    def read_rows(self, track: Track, recording: Recording) -> StoredRows:
        def is_wanted(name: str) -> bool:
            return not words(name) & {"embedding", "instruction", "depth"}

        return StoredRows.of(_read_numbers(track, recording.tracks[0], is_wanted))


def _read_numbers(track: Track, main_camera: Track, is_wanted: Callable[[str], bool]) -> Signals:
    features = _read_episode(track)
    steps = len(features[main_camera.camera])
    return {
        name.removeprefix("steps/"): Column.of(np.reshape(list(values), (steps, -1)))
        for name, values in features.items()
        if name.startswith("steps/") and is_wanted(name)
        if values and not isinstance(values[0], bytes) and len(values) % steps == 0
    }


def _known_corrections(listing: SourceListing, shard: str, camera: str) -> tuple[str, ...]:
    name = shard.rpartition("/")[2]
    swapped = tuple(end for dataset, end in _SWAPPED.items() if name.startswith(dataset))
    if not camera.endswith(swapped):
        return ()
    if listing.source.bgr is None:
        listing.note(f"swapping red and blue in {camera}, as it needs; bgr = false stops that")
    return ("bgr",)


def _read_record(uri: str, file: IO[bytes]) -> dict[str, Any]:
    """Read the record at the file's current position, and return each feature's values."""
    from google.protobuf.message import DecodeError
    from tfrecord import TFRecordWriter, example_pb2

    damaged = unreadable(uri, f"the record at byte {file.tell()} is cut off or damaged")
    header = file.read(_HEADER.size)
    if TFRecordWriter.masked_crc(header[:8]) != header[8:]:
        raise damaged
    record = file.read(_HEADER.unpack(header)[0])
    if TFRecordWriter.masked_crc(record) != file.read(4):
        raise damaged
    try:
        features = example_pb2.Example.FromString(record).features.feature
    except DecodeError as error:
        raise damaged from error
    return {
        name: getattr(feature, feature.WhichOneof("kind") or "bytes_list").value
        for name, feature in sorted(features.items())
    }


def _scan_shard(uri: str) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    with open_file(uri) as file:
        size = file.seek(0, 2)
        file.seek(0)
        while (offset := file.tell()) < size or not records:
            try:
                records.append({"offset": offset} | _describe_record(uri, _read_record(uri, file)))
            except EpisodeError as error:
                return [*records, {"error": str(error)}]
    return records


def _describe_record(uri: str, features: dict[str, Any]) -> dict[str, Any]:
    steps = {name: values for name, values in features.items() if name.startswith("steps/")}
    cameras = {name: len(values) for name, values in steps.items() if _is_camera(values)}
    if not cameras:
        return {"error": f"{uri}: the episode's steps hold no colour JPEG or PNG"}
    tasks = (
        clean_task(text)
        for name, values in features.items()
        if re.sub(r"_\d$", "", name.rpartition("/")[2]) in TASK_KEYS
        for text in _texts(values, max(cameras.values()) if name in steps else 1)
    )
    metadata = {
        name.removeprefix("episode_metadata/"): _decode_bytes(values[0])
        for name, values in features.items()
        if name not in steps and len(values) == 1
    }
    short = {name: value for name, value in metadata.items() if len(str(value)) <= 1000}
    # DROID has up to three instructions, and keeps its successes in a folder of that name.
    task, *others = dict.fromkeys(filter(None, tasks)) or [None]
    if others and "steps/language_instruction_2" in steps:
        short["other_instructions"] = others
    if verdict := re.search("/(success|failure)/", str(short.get("file_path"))):
        short.setdefault("success", verdict[1] == "success")
    return {"cameras": cameras, "task": task, "facts": short}


def _texts(values: Any, steps: int) -> Iterator[object]:
    """Yield each step's text. Language Table stores it as character codes, padded with zeros."""
    if values and isinstance(values[0], int) and len(values) > steps:
        width = len(values) // steps
        rows = [values[n : n + width] for n in range(0, len(values), width)]
        values = [bytes(code for code in row if 0 < code < 256) for row in rows]
    return (_decode_bytes(value) for value in values if isinstance(value, bytes))


def _is_camera(values: Any) -> bool:
    """Return whether the values are color images. Grayscale PNGs are depth maps or masks."""
    first = values[0] if values and isinstance(values[0], bytes) else b""
    color_type = first[_PNG_COLOR_TYPE_OFFSET : _PNG_COLOR_TYPE_OFFSET + 1]
    is_color_png = first.startswith(_PNG) and color_type != bytes([_PNG_GRAYSCALE])
    return first.startswith(_JPEG) or is_color_png


def _decode_bytes(value: object) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_episode(track: Track) -> dict[str, Any]:
    with open_file(track.uri) as file:
        file.seek(int(str(track.selector)))
        return _read_record(track.uri, file)


@contextmanager
def _open_steps(track: Track) -> Iterator[Stills]:
    images = _read_episode(track).get(track.camera, [])
    times = steady_times(len(images), track.fps)
    yield Stills(track.uri, times, lambda indices: (images[index] for index in indices))
