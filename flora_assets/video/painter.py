"""Composing decoded frames into one JPEG, without converting from YUV to RGB."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from flora_assets.video.canvas import Canvas, Panel

_QUANTIZER = 3  # about quality 90


class Painter:
    """A JPEG encoder that draws each camera's frame into its panel of a canvas."""

    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self._scalers = [VideoReformatter() for _ in canvas.panels]
        encoder = av.CodecContext.create("mjpeg", "w")
        assert isinstance(encoder, av.VideoCodecContext)
        encoder.width, encoder.height = canvas.width, canvas.height
        encoder.pix_fmt, encoder.color_range = "yuv420p", ColorRange.JPEG
        encoder.time_base, encoder.thread_count = Fraction(1), 1
        encoder.qmin = encoder.qmax = _QUANTIZER
        encoder.options = {"huffman": "default"}  # Optimal tables would need a second pass.
        self._encode = encoder.encode
        # The encoder does not keep the picture after it returns, so one buffer is reused.
        self._picture = av.VideoFrame(canvas.width, canvas.height, "yuv420p")
        self._picture.color_range = ColorRange.JPEG
        self._planes = _planes(self._picture)
        for plane, black in zip(self._planes, (0, 128, 128), strict=True):
            plane[:] = black
        self._previous_frames: Sequence[av.VideoFrame | None] = [None] * len(canvas.panels)
        self._jpeg = b""

    def paint(self, frames: Sequence[av.VideoFrame]) -> bytes:
        """Return a JPEG of the canvas, given one frame per panel.

        Nearby times often map to the same frame, so an unchanged panel is not drawn again.
        """
        panels = zip(frames, self._previous_frames, self._canvas.panels, self._scalers, strict=True)
        changed = [(new, panel, scaler) for new, old, panel, scaler in panels if new is not old]
        for frame, panel, scaler in changed:
            self._draw_panel(_scale(frame, panel, scaler), panel)
        if changed:
            self._picture.pts = None  # The encoder assigns a pts, and rejects a repeated one.
            self._jpeg = b"".join(bytes(packet) for packet in self._encode(self._picture))
        self._previous_frames = frames
        return self._jpeg

    def _draw_panel(self, view: av.VideoFrame, panel: Panel) -> None:
        for plane, source, step in zip(self._planes, _planes(view), (1, 2, 2), strict=True):
            upright = np.rot90(source, turns) if (turns := panel.camera.rotation // 90) else source
            top, left = panel.y // step, panel.x // step
            plane[top : top + upright.shape[0], left : left + upright.shape[1]] = upright


class GrayPainter:
    """Like `Painter`, for a `GrayCanvas`."""

    def __init__(self, canvas: Canvas) -> None:
        self._turns = canvas.panels[0].camera.rotation // 90
        self._size = (canvas.width, canvas.height)[:: -1 if self._turns % 2 else 1]
        self._scaler = VideoReformatter()

    def paint(self, frames: Sequence[av.VideoFrame]) -> bytes:
        """Return the upright pixels, row by row."""
        width, height = self._size
        small = self._scaler.reformat(
            frames[0], width, height, "gray", interpolation="AREA", threads=1
        )
        return np.rot90(small.to_ndarray(), self._turns).tobytes()


def _scale(frame: av.VideoFrame, panel: Panel, scaler: VideoReformatter) -> av.VideoFrame:
    sideways = panel.camera.rotation % 180 != 0
    return scaler.reformat(
        frame,
        width=panel.height if sideways else panel.width,
        height=panel.width if sideways else panel.height,
        format="yuv420p",
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        dst_colorspace=Colorspace.ITU601,
        threads=1,
    )


def _planes(frame: av.VideoFrame) -> list[NDArray[np.uint8]]:
    return [
        np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[
            : plane.height, : plane.width
        ]
        for plane in frame.planes
    ]
