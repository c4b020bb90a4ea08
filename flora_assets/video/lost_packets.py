"""Noticing that a video stream has lost packets. Most decoders hide that, and show garbage."""

import re
from collections.abc import Sequence

import numpy as np

_SLICE, _KEY_SLICE, _PARAMETERS = 1, 5, 7
_START_CODE = re.compile(b"\0\0\1")
_HEADER_BYTES = 256
_PROFILES_WITH_CHROMA = {100, 110, 122, 244, 44, 83, 86, 118, 128, 138, 139, 134, 135}


def packet_headers(codec: str, packet: bytes) -> list[bytes]:
    """Return the starts of an H.264 packet's parameter sets, and of its first slice."""
    headers = []
    for match in _START_CODE.finditer(packet) if codec == "h264" else ():
        header = packet[match.end() : match.end() + _HEADER_BYTES].replace(b"\0\0\3", b"\0\0")
        kind = header[0] & 0x1F if header else None
        if kind == _PARAMETERS:
            headers.append(header)
        elif kind in (_SLICE, _KEY_SLICE):
            return [*headers, header[:16]]
    return headers


def garbled_packets(codec: str, headers: Sequence[list[bytes]], times: Sequence[int]) -> set[int]:
    """Return the numbers of the packets that follow a lost one. A keyframe ends the damage.

    H.264 counts its frames, so a camera that only skipped one is not taken for a loss. HEVC's
    decoder notices a loss by itself. For any other codec, a gap in time is all there is to go by.
    """
    if codec == "hevc" or len(times) < 3:
        return set()
    order = np.argsort(times)
    steps = np.diff(np.take(times, order))
    periods = dict(zip(order[1:].tolist(), steps / max(1, np.median(steps)), strict=True))
    if codec != "h264":
        return {number for number, step in periods.items() if step > 1.75}
    lost, counter_bits, last = set(), 0, 0
    for number, own in enumerate(headers):
        for header in own:
            if header[0] & 0x1F == _PARAMETERS:
                counter_bits = _counter_bits(_Bits(header))
            elif counter_bits:
                bits = _Bits(header)
                bits.skip_numbers(3)
                counter, wrap = bits.read(counter_bits), 2**counter_bits
                may_have_wrapped = periods.get(number, 0) > wrap - 0.5
                if (counter - last) % wrap > 1 or may_have_wrapped:
                    lost.add(number)
                # Only a frame that others refer to advances the count.
                last = counter if header[0] & 0x60 else counter - 1
    return lost


class _Bits:
    """Reads a header as ITU-T H.264 lays it out. Past its end, there are only ones."""

    def __init__(self, header: bytes) -> None:
        self._bits = iter(np.unpackbits(np.frombuffer(header, np.uint8, offset=1)).tolist())

    def read(self, count: int) -> int:
        return sum(next(self._bits, 1) << place for place in reversed(range(count)))

    def number(self) -> int:
        """Read an Exp-Golomb code."""
        zeros = 0
        while not self.read(1):
            zeros += 1
        return (1 << zeros) - 1 + self.read(zeros)

    def skip_numbers(self, count: int) -> None:
        for _ in range(count):
            self.number()


def _counter_bits(bits: _Bits) -> int:
    """Return the width of `frame_num`, from a sequence parameter set."""
    profile = bits.read(24) >> 16
    bits.skip_numbers(1)
    if profile in _PROFILES_WITH_CHROMA:
        is_full_chroma = bits.number() == 3
        bits.read(is_full_chroma)
        bits.skip_numbers(2)
        has_scaling_lists = bits.read(2) & 1
        for index in range((12 if is_full_chroma else 8) if has_scaling_lists else 0):
            left, scale = (16 if index < 6 else 64) * bits.read(1), 8
            while left and scale:
                code = bits.number()
                left, scale = left - 1, (scale + (code + 1) // 2 * (1 if code % 2 else -1)) % 256
    return min(bits.number(), 12) + 4
