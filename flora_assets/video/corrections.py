"""Correcting a camera's frames: HDR, swapped colors, and a picture that is flipped or turned."""

from collections.abc import Iterator, Sequence
from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

from flora_assets.core.identity import digest
from flora_assets.video.recording import FrameReader
from flora_assets.video.rgb import as_rgb

PQ, HLG = 16, 18
"""FFmpeg's numbers for the two HDR transfer curves."""
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_KNEE = 0.75
_MAX_HDR_SIDE = 1280
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_BT2020_LUMA = np.array([0.2627, 0.678, 0.0593], np.float32)


class CorrectedReader:
    """A `FrameReader` that applies a track's corrections to another one's frames."""

    def __init__(self, reader: FrameReader, corrections: Sequence[str]) -> None:
        self.uncorrected, self._corrections = reader, corrections
        self.clock, self.started_at = reader.clock, reader.started_at
        self.pixel_aspect = 1.0

    @property
    def content(self) -> str:
        """A hash of the other reader's frames, and of the corrections."""
        return digest(self.uncorrected.content, list(self._corrections))

    def frames(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield the frames at these indices, which must be in ascending order."""
        for frame in self.uncorrected.frames(indices):
            width = round(frame.width * self.uncorrected.pixel_aspect)
            if "hdr" in self._corrections:
                pixels = _tone_mapped(frame, width)
            else:
                pixels = as_rgb(frame, width)
            pixels = np.rot90(pixels, round(frame.rotation / 90))
            for correction in self._corrections:
                pixels = _apply(correction, pixels)
            yield av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), "rgb24")


def _apply(correction: str, pixels: np.ndarray) -> np.ndarray:
    kind, _, value = correction.partition("=")
    if kind == "flip":
        return pixels[::-1] if value == "vertical" else pixels[:, ::-1]
    if kind == "rotate":
        return np.rot90(pixels, -int(value) // 90)
    return pixels[..., ::-1] if kind == "bgr" else pixels


def _tone_mapped(frame: av.VideoFrame, width: int) -> np.ndarray:
    """Convert HDR to ordinary RGB. Reference white stays white, and highlights are compressed."""
    scale = min(1, _MAX_HDR_SIDE / max(width, frame.height))  # No request shows more.
    small = as_rgb(frame, round(width * scale), round(frame.height * scale), "rgb48le")
    light = _light_by_code(frame.color_trc)[small]
    if frame.color_trc == HLG:
        # Its codes are scene light, which a display raises to the power 1.2.
        light *= (light @ _BT2020_LUMA)[..., None] ** 0.2 * _HLG_PEAK_NITS
    light = (light @ _BT2020_TO_BT709.T / _WHITE_NITS).clip(0)
    peak = light.max(axis=2, keepdims=True).clip(_KNEE)
    light *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    return np.asarray((255 * light ** (1 / 2.3)).round())


@cache
def _light_by_code(curve: int) -> NDArray[np.float32]:
    """Return the linear light of each 16-bit code, by the formulas of ITU-R BT.2100."""
    code = np.linspace(0, 1, 2**16)
    if curve == HLG:
        upper = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(code <= 0.5, code**2 / 3, upper).astype(np.float32)
    root = code ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125), np.float32)
