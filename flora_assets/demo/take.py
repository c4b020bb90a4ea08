"""One demo episode: its script as the cameras and sensors got it, faults included."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from flora_assets.demo.script import COLORS, HOMES, TRAY, Move, Point, Script, write_script

FPS = 20
CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
CHANNELS = [f"{hand}_{part}" for hand in HOMES for part in ("x", "y", "gripper")]
FAULTS = {3: "late start", 5: "black", 6: "dead sensor", 8: "frozen", 10: "still", 11: "copy"}
"""By episode number. Other seeds have none."""
_WAIT_S, _FREEZES_AT, _LAG_FRAMES = 5, 0.6, 2
SIZE = (320, 240)
_SCENE_SIZE = (3 * SIZE[0], 3 * SIZE[1])  # Drawn large and reduced, for smooth edges.
_WRIST_VIEW_SIZE = (336, 252)


@dataclass(frozen=True)
class Take:
    """The demo episode with this number."""

    number: int

    @property
    def fault(self) -> str | None:
        """What was planted in it, if anything."""
        return FAULTS.get(self.number)

    @property
    def shows_its_script(self) -> bool:
        """Whether the script's labels are true of its video."""
        return self.fault in (None, "dead sensor", "copy")

    @cached_property
    def script(self) -> Script:
        """What the hands do."""
        return write_script(0 if self.fault == "copy" else self.number)

    @property
    def frames(self) -> int:
        """The number of frames, and of rows."""
        wait_s = _WAIT_S if self.fault == "late start" else 0
        return round((self.script.duration_s + wait_s) * FPS)

    def images(self, index: int) -> dict[str, Image.Image]:
        """Return each camera's frame."""
        images = draw_cameras(self.script, self._time(index))
        if self.fault == "black":
            images["cam_high"] = Image.new("RGB", SIZE)
        if self.fault == "frozen" and index > (last := round(_FREEZES_AT * self.frames)):
            images["cam_high"] = draw_cameras(self.script, self._time(last))["cam_high"]
        return images

    def action(self) -> NDArray[np.float32]:
        """Return each hand's commanded position and opening, a row for each frame."""
        moves = sorted(self.script.moves, key=lambda move: move.hand)
        rows = [
            [
                value
                for move in moves
                for value in (*move.gripper_at(time), not move.is_closed(time))
            ]
            for time in map(self._time, range(self.frames))
        ]
        return np.array(rows, np.float32)

    def state(self) -> NDArray[np.float32]:
        """Return what the sensors read: the commands, a little later."""
        state = self.action()[np.arange(-_LAG_FRAMES, self.frames - _LAG_FRAMES).clip(0)]
        if self.fault == "dead sensor":
            state[:, 0] = 0
            state[40:44, 1] = np.nan
        return np.asarray(state)

    def _time(self, index: int) -> float:
        if self.fault == "still":
            return 0
        return max(0, index / FPS - (_WAIT_S if self.fault == "late start" else 0))


def draw_cameras(script: Script, time: float) -> dict[str, Image.Image]:
    """Return each camera's image at `time` seconds, keyed by camera name."""
    scene = Image.new("RGB", _SCENE_SIZE, "#cdb48c")
    draw = ImageDraw.Draw(scene)
    for plank in range(0, _SCENE_SIZE[1], 88):
        draw.line([(0, plank), (_SCENE_SIZE[0], plank)], "#bda27a", 3)
    draw.rounded_rectangle(_box(TRAY, 140, 72), 22, "#eef0f2", "#9aa3ad", 8)
    for move in script.moves:
        draw.rounded_rectangle(_box(move.block_at(time), 28, 28), 6, COLORS[move.color], "#333", 3)
    for move in script.moves:
        _draw_arm(draw, move, time)
    cameras = {"cam_high": scene.reduce(3)}
    for move in script.moves:
        x, y = _pixel(move.gripper_at(time))
        width, height = _WRIST_VIEW_SIZE
        left = min(max(x - width / 2, 0), _SCENE_SIZE[0] - width)
        top = min(max(y - height / 2, 0), _SCENE_SIZE[1] - height)
        view = (left, top, left + width, top + height)
        cameras[f"cam_{move.hand}_wrist"] = scene.resize(SIZE, Image.Resampling.BILINEAR, view)
    return cameras


def _draw_arm(draw: ImageDraw.ImageDraw, move: Move, time: float) -> None:
    x, y = _pixel(move.gripper_at(time))
    shoulder = _pixel((HOMES[move.hand][0], 1.15))
    draw.line([shoulder, (x, y + 66)], "#e6e8eb", 40)
    draw.ellipse((x - 26, y + 42, x + 26, y + 94), "#59626e")
    opening = 34 if move.is_closed(time) else 54
    draw.line([(x - opening - 6, y + 42), (x + opening + 6, y + 42)], "#2d333b", 16)
    for side in (-opening, opening):
        draw.line([(x + side, y + 42), (x + side, y - 22)], "#2d333b", 12)


def _pixel(point: Point) -> Point:
    return point[0] * _SCENE_SIZE[0], point[1] * _SCENE_SIZE[1]


def _box(center: Point, half_width: int, half_height: int) -> tuple[float, float, float, float]:
    x, y = _pixel(center)
    return x - half_width, y - half_height, x + half_width, y + half_height
