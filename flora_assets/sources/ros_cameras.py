"""A camera topic's frames: raw images, compressed images, or the packets of a video."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import av
import numpy as np

from flora_assets.errors import unreadable
from flora_assets.sources.ros_messages import Message, messages, payload, stamp
from flora_assets.video.clock import SECOND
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
# If a header's timestamp is further than this from the log time, the camera has a separate clock.
_MAX_LATENCY = 5 * SECOND


def shows_color_or_gray(first: Message) -> bool:
    """Return whether a topic's first message is a picture that can be read, and no depth map."""
    image = first.decode()
    if first.kind in ("Image", "RawImage"):
        return str(image.encoding).lower() in _PIXEL_FORMATS
    return "depth" not in str(image.format).lower()


def open_topic(parts: Sequence[str], topic: str) -> Stills:
    """Read a topic's times, and return a reader of its frames."""
    log_times, header_times, codec, content = [], [], None, hashlib.sha256()
    for message in messages(parts, [topic]):
        image = message.decode()
        log_times.append(message.log_time // 1000)
        header_times.append(stamp(image))
        if codec := codec or _video_codec(image):
            content.update(payload(image))
    # A video's headers are not in order if it has B-frames.
    in_order = sorted(header_times) if codec else header_times
    are_headers_sound = all(a < b for a, b in pairwise(in_order)) and all(
        abs(a - b) <= _MAX_LATENCY for a, b in zip(log_times, header_times, strict=True)
    )
    times = header_times if are_headers_sound else log_times
    if codec:
        shown = sorted(times[frame.pts or 0] for frame in _decoded(parts, topic, codec))
        return _stills(
            parts, shown, lambda: _decoded(parts, topic, codec), as_rgb, content.digest()
        )
    return _stills(parts, times, lambda: messages(parts, [topic]), lambda m: _still(parts[0], m))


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


def _video_codec(image: Any) -> str | None:
    stated = str(getattr(image, "format", "")).lower()
    codec = next((name for word, name in _VIDEO_CODECS.items() if word in stated), None)
    has_start_code = hasattr(image, "format") and payload(image).startswith(
        (b"\0\0\0\1", b"\0\0\1")
    )
    return codec or ("h264" if has_start_code else None)


def _decoded(parts: Sequence[str], topic: str, codec: str) -> Iterator[av.VideoFrame]:
    """Yield a video's frames from its first keyframe on. `pts` is the number of their message."""
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count, has_started = 1, False

    def packets() -> Iterator[Any]:
        for number, message in enumerate(messages(parts, [topic])):
            packet = av.Packet(payload(message.decode()))
            packet.pts = number
            yield packet
        yield None

    for packet in packets():
        with suppress(av.FFmpegError):  # A recording may begin between two keyframes.
            for frame in decoder.decode(packet):
                has_started = has_started or frame.key_frame
                if has_started and not frame.is_corrupt:
                    yield frame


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
