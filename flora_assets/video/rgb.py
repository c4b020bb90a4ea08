"""Converting a decoded frame to RGB."""

import threading

import av
import numpy as np
from av.video.reformatter import VideoReformatter

_THREAD = threading.local()


def as_rgb(
    frame: av.VideoFrame, width: int | None = None, height: int | None = None, layout: str = "rgb24"
) -> np.ndarray:
    """Return a frame's pixels. PyAV's own converter has threads, which a fork would lose."""
    if not hasattr(_THREAD, "converter"):
        _THREAD.converter = VideoReformatter()
    converter: VideoReformatter = _THREAD.converter
    return converter.reformat(frame, width, height, layout, threads=1).to_ndarray()
