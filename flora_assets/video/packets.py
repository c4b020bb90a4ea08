"""Finding out whether some frames of a video can be copied without decoding them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

import av
from av.video.stream import VideoStream

from flora_assets.video.videofile import Packet, ReorderedAvi, VideoFile

# A keyframe of these two codecs may still depend on what came before. Only these units do not.
_FRESH_STARTS = {"h264": (0, 0x1F, {5}), "hevc": (1, 0x3F, {19, 20})}
_COPIED_CODECS = (*_FRESH_STARTS, "av1", "vp9")


@dataclass(frozen=True)
class PacketRun:
    """Consecutive packets that hold exactly some consecutive frames, and need no others."""

    video: VideoFile
    places: dict[int, int]
    """By timestamp, each frame's place in the run."""
    delay: int
    """How many frames a decoder must hold back to show them in order."""

    @property
    def stream(self) -> VideoStream:
        """The stream that it is in."""
        return self.video.stream

    @property
    def encoding(self) -> object:
        """One run can follow another in a file if this is equal."""
        context = self.stream.codec_context
        colors = context.pix_fmt, context.colorspace, context.color_range
        return context.name, context.extradata, context.width, context.height, colors, self.delay

    def packets(self) -> Iterator[tuple[int, Packet]]:
        """Yield a copy of each packet in decoding order, with its frame's place."""
        for pts, packet in _packets_at(self.video, min(self.places), len(self.places)):
            copy: Any = av.Packet(bytes(packet))
            copy.is_keyframe = packet.is_keyframe
            yield self.places[pts], copy


def copyable_run(video: VideoFile, first: int, count: int) -> PacketRun | None:
    """Return the packets of `count` frames from the `first` on, unless they need other frames."""
    codec = video.stream.codec_context.codec.canonical_name
    if isinstance(video, ReorderedAvi) or codec not in _COPIED_CODECS:
        return None
    places = {pts: place for place, pts in enumerate(video.timestamps[first : first + count])}
    delay = seen = 0
    for seen, (pts, packet) in enumerate(_packets_at(video, min(places), count), start=1):
        is_first_or_key = seen == 1 or packet.is_keyframe
        # Trainers seek to keyframes, and cannot get the frames just before one of an open GOP.
        if pts not in places or (is_first_or_key and not _starts_afresh(video, codec, packet)):
            return None
        delay = max(delay, seen - 1 - places[pts])
    return PacketRun(video, places, delay) if seen == count else None


def _packets_at(video: VideoFile, first_pts: int, count: int) -> Iterator[tuple[int, Packet]]:
    packets = dropwhile(lambda each: each[0] != first_pts, video.packets_from(first_pts))
    return islice(packets, count)


def _starts_afresh(video: VideoFile, codec: str, packet: Packet) -> bool:
    if not packet.is_keyframe or codec not in _FRESH_STARTS:
        return packet.is_keyframe
    if not (video.stream.codec_context.extradata or b"").startswith(b"\1"):
        return False  # Its units do not begin with their lengths, as those of an mp4 file do.
    (shift, mask, kinds), data, offset = _FRESH_STARTS[codec], bytes(packet), 0
    while offset + 4 < len(data):
        if data[offset + 4] >> shift & mask in kinds:
            return True
        offset += 4 + int.from_bytes(data[offset : offset + 4])
    return False
