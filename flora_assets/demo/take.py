"""One recorded demo episode: its script as the cameras and sensors got it, faults included."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flora_assets.demo.drawing import SIZE, draw_cameras
from flora_assets.demo.script import HOMES, Script, write_script

FPS = 20
CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
CHANNELS = [f"{hand}_{part}" for hand in HOMES for part in ("x", "y", "gripper")]
FAULTS = {3: "late start", 5: "black", 6: "dead sensor", 8: "frozen", 10: "still", 11: "copy"}
"""By episode number. Other seeds have none."""
_WAIT_S, _FREEZES_AT, _LAG_FRAMES = 5, 0.6, 2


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
        return round(
            (self.script.duration_s + (_WAIT_S if self.fault == "late start" else 0)) * FPS
        )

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
