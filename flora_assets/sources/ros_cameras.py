"""A camera topic's frames: raw images, compressed images, or the packets of a video."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import av
import numpy as np

from flora_assets.errors import unreadable
from flora_assets.sources.ros_messages import Message, are_stamps_sound, messages, payload, stamp
from flora_assets.video.lost_packets import garbled_packets, packet_headers
from flora_assets.video.rgb import as_rgb
from flora_assets.video.stills import Still, Stills
from flora_assets.video.videofile import check_limits

CAMERA_KINDS = ("Image", "RawImage", "CompressedImage", "CompressedVideo")
# FFmpeg's name for each of ROS's encodings, and its bytes per pixel.
_PIXEL_FORMATS = {
    "rgb8": ("rgb24", 3),
    "bgr8": ("bgr24", 3),
    "8uc3": ("bgr24", 3),
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "8uc4": ("bgra", 4),
    "rgb16": ("rgb48le", 6),
    "bgr16": ("bgr48le", 6),
    "mono8": ("gray", 1),
    "8uc1": ("gray", 1),
    "mono16": ("gray16le", 2),
    "yuv422": ("uyvy422", 2),
    "uyvy": ("uyvy422", 2),
    "yuv422_yuy2": ("yuyv422", 2),
    "yuyv": ("yuyv422", 2),
    "nv12": ("nv12", 1),
    "nv21": ("nv21", 1),
    **{f"bayer_{order}8": (f"bayer_{order}8", 1) for order in ("rggb", "bggr", "gbrg", "grbg")},
}
_VIDEO_CODECS = {
    "264": "h264",
    "avc": "h264",
    "265": "hevc",
    "hevc": "hevc",
    "vp9": "vp9",
    "av1": "libdav1d",
}


def shows_color_or_gray(first: Message) -> bool:
    """Return whether a topic's first message is a picture that can be read, and no depth map."""
    image = first.decode()
    if first.kind in ("Image", "RawImage"):
        return str(image.encoding).lower() in _PIXEL_FORMATS
    return "depth" not in str(image.format).lower()


@dataclass(frozen=True)
class Topic:
    """When each message of a camera was taken and logged, in microseconds."""

    parts: Sequence[str]
    name: str
    times: list[int]
    log_times: list[int]
    codec: str | None
    """Set if the messages are the packets of a video, as are the next two."""
    content: bytes
    garbled: set[int]

    @classmethod
    def read(cls, parts: Sequence[str], name: str) -> Self:
        """Go through a topic's messages, without decoding any picture."""
        log_times, stamps, senders, starts = [], [], [], []
        codec, content = None, hashlib.sha256()
        for message in messages(parts, [name]):
            image = message.decode()
            log_times.append(message.log_time // 1000)
            stamps.append(stamp(image))
            senders.append(getattr(getattr(image, "header", image), "frame_id", ""))
            if codec := codec or video_codec(image):
                content.update(payload(image))
            starts.append(packet_headers(codec, payload(image)) if codec else [])
        if sum(a != b for a, b in pairwise(senders)) > 2 and len(known := set(senders)) <= 4:
            frames = " and ".join(sorted(known))
            raise unreadable(parts[0], f"two publishers share {name}: its frames are of {frames}")
        # A video's stamps are not in order if it has B-frames.
        is_sound = are_stamps_sound(sorted(stamps) if codec else stamps, log_times)
        times = stamps if is_sound else log_times
        garbled = garbled_packets(codec, starts, times) if codec else set()
        return cls(parts, name, times, log_times, codec, content.digest(), garbled)

    def first_frame(self) -> int:
        """Return the number of the message that holds the first frame that can be shown."""
        if self.codec:
            return next((frame.pts or 0 for frame in self._decoded()), 0)
        return int(np.argmin(self.times))

    def open(self) -> Stills:
        """Return a reader of its frames."""
        parts = self.parts
        if self.codec:
            shown = sorted(self.times[frame.pts or 0] for frame in self._decoded())
            return _stills(parts, shown, self._decoded, as_rgb, self.content)
        return _stills(
            parts, self.times, lambda: messages(parts, [self.name]), partial(_still, parts[0])
        )

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Yield the frames that have all that they refer to. `pts` is their message's number."""
        decoder = av.CodecContext.create(str(self.codec), "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.thread_count, whole = 1, range(0)

        def packets() -> Iterator[Any]:
            for number, message in enumerate(messages(self.parts, [self.name])):
                packet = av.Packet(payload(message.decode()))
                packet.pts = number
                yield packet
            yield None

        for packet in packets():
            with suppress(av.FFmpegError):  # A recording may begin between two keyframes.
                for frame in decoder.decode(packet):
                    if frame.key_frame and frame.pts is not None:
                        later = (number for number in self.garbled if number > frame.pts)
                        whole = range(min(later, default=len(self.times)))
                    if frame.pts in whole and not frame.is_corrupt:
                        yield frame


def _stills(
    parts: Sequence[str],
    times: list[int],
    items: Callable[[], Iterable[Any]],
    convert: Callable[[Any], Still],
    content: bytes | None = None,
) -> Stills:
    # If several frames have the same time, keep the last.
    positions = dict(sorted({time: position for position, time in enumerate(times)}.items()))
    kept = list(positions.values())

    def read(indices: Sequence[int]) -> Iterator[Still]:
        wanted, stream, early = {kept[i] for i in indices}, enumerate(items()), dict[int, Any]()
        for position in (kept[index] for index in indices):
            while position not in early:
                reached, item = next(stream)
                if reached in wanted:
                    early[reached] = item
            yield convert(early.pop(position))

    return Stills(parts[0], list(positions), read, content=content)


def video_codec(image: Any) -> str | None:
    """Return the decoder for a message that is a packet of a video, or else None."""
    stated = str(getattr(image, "format", "")).lower()
    codec = next((name for word, name in _VIDEO_CODECS.items() if word in stated), None)
    has_start_code = hasattr(image, "format") and payload(image).startswith(
        (b"\0\0\0\1", b"\0\0\1")
    )
    return codec or ("h264" if has_start_code else None)


def _still(uri: str, message: Message) -> Still:
    image = message.decode()
    if message.kind not in ("Image", "RawImage"):
        return payload(image)
    check_limits(uri, image.width, image.height, 0)
    layout, size = _PIXEL_FORMATS.get(str(image.encoding).lower(), ("", 0))
    try:
        if getattr(image, "is_bigendian", False):
            layout = layout.replace("le", "be")
        frame, offset = av.VideoFrame(image.width, image.height, layout), 0
        data, step = np.frombuffer(payload(image), np.uint8), image.step or image.width * size
        for plane in frame.planes:
            rows = data[offset : (offset := offset + plane.height * step)].reshape(-1, step)
            target = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
            target[: plane.height, : image.width * size] = rows[:, : image.width * size]
    except ValueError as error:
        raise unreadable(
            uri, f"an image of {message.topic} does not have its stated size"
        ) from error
    return as_rgb(frame)
