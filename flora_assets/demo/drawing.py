"""Drawing a demo episode as seen from above and from each wrist."""

from PIL import Image, ImageDraw

from flora_assets.demo.script import COLORS, HOMES, TRAY, Move, Point, Script

SIZE = (480, 352)
_SCENE_SIZE = (2 * SIZE[0], 2 * SIZE[1])  # Drawn large and reduced, for smooth edges.
_WRIST_VIEW_SIZE = (336, 246)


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
    cameras = {"cam_high": scene.reduce(2)}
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
