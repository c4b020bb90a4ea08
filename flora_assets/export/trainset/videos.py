"""Cutting episodes out of their videos, and writing them as mp4 files with a steady rate."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from flora_assets.video.packets import PacketRun, copyable_run
from flora_assets.video.recording import Camera, FrameReader, Recording
from flora_assets.video.rgb import as_rgb
from flora_assets.video.videofile import VideoFile

# Trainers seek to single frames, which frequent keyframes and no B-frames make quick.
_X264 = {"crf": "18", "preset": "veryfast", "g": "10", "bf": "0"}
_SAMPLED_FRAMES, _SAMPLED_SIDE = 4, 32


@dataclass(frozen=True)
class Cut:
    """Some frames of one camera."""

    reader: FrameReader
    camera: Camera
    indices: Sequence[int]
    run: PacketRun | None
    """Its packets, if they can be copied."""

    @classmethod
    def of(cls, recording: Recording, camera: Camera, reader: FrameReader, rows: range) -> "Cut":
        """Find the camera's frame for each of these rows."""
        indices = _frames_for(recording, camera, reader, rows)
        is_as_shown = isinstance(reader, VideoFile) and reader.pixel_aspect == 1
        if is_as_shown and not camera.rotation and (np.diff(indices) == 1).all():
            assert isinstance(reader, VideoFile)
            return cls(reader, camera, indices, copyable_run(reader, indices[0], len(indices)))
        return cls(reader, camera, indices, None)

    def pictures(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield these frames upright, as RGB."""
        distinct, repeats = np.unique(indices, return_counts=True)
        turns = self.camera.rotation // 90
        width, height = (self.camera.width, self.camera.height)[:: -1 if turns % 2 else 1]
        for frame, times in zip(self.reader.frames(distinct.tolist()), repeats, strict=True):
            pixels = as_rgb(frame, width, height)
            yield from [np.ascontiguousarray(np.rot90(pixels, turns))] * times

    def sampled_pixels(self) -> np.ndarray:
        """Return pixels from a few of its frames, from 0 to 1, in LeRobot's shape for colors."""
        places = (np.arange(_SAMPLED_FRAMES) + 0.5) * len(self.indices) / _SAMPLED_FRAMES
        step = max(1, max(self.camera.width, self.camera.height) // _SAMPLED_SIDE)
        pictures = self.pictures([self.indices[int(place)] for place in places])
        pixels = np.array([each[::step, ::step] for each in pictures])
        return np.asarray(pixels.reshape(-1, 3, 1, 1) / 255)

    @property
    def encoding(self) -> object:
        """Cuts can share a file if this is equal."""
        return self.run.encoding if self.run else "encoded again"


def keyframe_row(
    recording: Recording, readers: Mapping[Camera, FrameReader], rows: range
) -> int | None:
    """Return the last of these rows at which every camera has a keyframe, if there is one."""
    is_keyframe = np.ones(len(rows), bool)
    for camera, reader in readers.items():
        if isinstance(reader, VideoFile):
            sizes = reader.packet_sizes
            is_keyframe &= [sizes[n][1] for n in _frames_for(recording, camera, reader, rows)]
    return rows[int(np.flatnonzero(is_keyframe)[-1])] if is_keyframe.any() else None


def _frames_for(
    recording: Recording, camera: Camera, reader: FrameReader, rows: range
) -> list[int]:
    frames, main_frames = len(reader.clock.times), len(recording.clock.times)
    is_by_row = recording.signals and recording.signals.reader != "mcap"
    if is_by_row and abs(frames - main_frames) <= 2:
        return [min(row, frames - 1) for row in rows]
    times = recording.clock.times[rows.start : rows.stop] - camera.offset_us
    return reader.clock.nearest(times.tolist())


class VideoWriter:
    """An mp4 file, to which cuts with one `encoding` are added."""

    def __init__(self, path: Path, fps: float, first: Cut) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._rate = Fraction(fps).limit_denominator(1000)
        self._file = av.open(str(path), "w")
        self.frames = self.size = 0
        self._is_encoding = not first.run
        self._stream: Any
        if first.run:
            self._stream = self._file.add_stream_from_template(first.run.stream, opaque=True)
        else:
            width, height = first.camera.width, first.camera.height
            self._stream = self._file.add_stream("libx264", self._rate, _X264)
            self._stream.width, self._stream.height = width, height
            self._stream.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        self._stream.time_base = 1 / self._rate / 512
        source = first.run.stream if first.run else self._stream
        self.codec = source.codec_context.codec.canonical_name
        self.pixel_format = source.codec_context.pix_fmt

    def add(self, cut: Cut) -> None:
        """Append a cut's frames."""
        if cut.run:
            for position, (place, packet) in enumerate(cut.run.packets()):
                packet.time_base, packet.duration, packet.stream = 1 / self._rate, 1, self._stream
                packet.pts, packet.dts = self.frames + place, self.frames + position - cut.run.delay
                self._mux([packet])
        else:
            for place, picture in enumerate(cut.pictures(cut.indices)):
                frame = av.VideoFrame.from_ndarray(picture, "rgb24")
                frame.pts, frame.time_base = self.frames + place, 1 / self._rate
                if place == 0:
                    frame.pict_type = av.video.frame.PictureType.I
                self._mux(self._stream.encode(frame))
        self.frames += len(cut.indices)

    def close(self) -> None:
        """Finish the file."""
        if self._is_encoding:
            self._mux(self._stream.encode(None))
        self._file.close()

    def abandon(self) -> None:
        """Close the file after an error."""
        with suppress(av.FFmpegError, OSError):
            self._file.close()

    def _mux(self, packets: list[Any]) -> None:
        self.size += sum(packet.size for packet in packets)
        self._file.mux(packets)
