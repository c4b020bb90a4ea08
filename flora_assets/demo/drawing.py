"""Drawing a script from above, and from each wrist."""

from PIL import Image, ImageDraw

from flora_assets.demo.script import COLOURS, HOMES, TRAY, Move, Point, Script

SIZE = (480, 352)
_SCENE = (2 * SIZE[0], 2 * SIZE[1])  # Drawn large and reduced, for smooth edges.
_WRIST_VIEW = (336, 246)


def draw_cameras(script: Script, time: float) -> dict[str, Image.Image]:
    scene = Image.new("RGB", _SCENE, "#cdb48c")
    pen = ImageDraw.Draw(scene)
    for plank in range(0, _SCENE[1], 88):
        pen.line([(0, plank), (_SCENE[0], plank)], "#bda27a", 3)
    pen.rounded_rectangle(_box(TRAY, 140, 72), 22, "#eef0f2", "#9aa3ad", 8)
    for move in script.moves:
        pen.rounded_rectangle(_box(move.block_at(time), 28, 28), 6, COLOURS[move.colour], "#333", 3)
    for move in script.moves:
        _draw_arm(pen, move, time)
    cameras = {"cam_high": scene.reduce(2)}
    for move in script.moves:
        x, y = _pixel(move.gripper_at(time))
        width, height = _WRIST_VIEW
        left = min(max(x - width / 2, 0), _SCENE[0] - width)
        top = min(max(y - height / 2, 0), _SCENE[1] - height)
        view = (left, top, left + width, top + height)
        cameras[f"cam_{move.hand}_wrist"] = scene.resize(SIZE, Image.Resampling.BILINEAR, view)
    return cameras


def _draw_arm(pen: ImageDraw.ImageDraw, move: Move, time: float) -> None:
    x, y = _pixel(move.gripper_at(time))
    shoulder = _pixel((HOMES[move.hand][0], 1.15))
    pen.line([shoulder, (x, y + 66)], "#e6e8eb", 40)
    pen.ellipse((x - 26, y + 42, x + 26, y + 94), "#59626e")
    opening = 34 if move.is_closed(time) else 54
    pen.line([(x - opening - 6, y + 42), (x + opening + 6, y + 42)], "#2d333b", 16)
    for side in (-opening, opening):
        pen.line([(x + side, y + 42), (x + side, y - 22)], "#2d333b", 12)


def _pixel(point: Point) -> Point:
    return point[0] * _SCENE[0], point[1] * _SCENE[1]


def _box(centre: Point, half_width: int, half_height: int) -> tuple[float, float, float, float]:
    x, y = _pixel(centre)
    return x - half_width, y - half_height, x + half_width, y + half_height
