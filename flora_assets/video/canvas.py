"""Tiling: where each camera goes in the frame that a model sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from flora_assets.video.recording import Camera

_SIDE_MULTIPLE = 32
# Rounding the sides may stretch a view by this much; beyond it, black bars fill the cell.
_MAX_STRETCH = 1.07
_ROLE_NAMES = {
    "main": "the main camera",
    "left_wrist": "the left wrist camera",
    "right_wrist": "the right wrist camera",
    "wrist": "a wrist camera",
    "side": "another view of the scene",
}


@dataclass(frozen=True)
class Panel:
    """One camera's rectangle on a canvas, in pixels. `place` gives its position in words."""

    camera: Camera
    place: str
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Canvas:
    """The size and camera layout of the frames that a model sees."""

    width: int
    height: int
    panels: tuple[Panel, ...]

    def __hash__(self) -> int:
        # Every frame is looked up by its canvas several times, and hashing the panels is slow.
        return hash((self.width, self.height, self.panels[0].camera.content))

    @property
    def legend(self) -> str:
        """Text that tells the model which camera each panel shows.

        It uses roles, because camera names are file names and must not reach the model.
        """
        if len(self.panels) == 1:
            return _ROLE_NAMES[self.panels[0].camera.role]
        return ", ".join(f"{_ROLE_NAMES[p.camera.role]} {p.place}" for p in self.panels)

    @property
    def identity(self) -> list[object]:
        """The values that identify this layout in a request's cache key."""
        panels = [[p.camera.identity, p.x, p.y, p.width, p.height] for p in self.panels]
        return [self.width, self.height, panels]


class GrayCanvas(Canvas):
    """One camera, stretched over a small canvas whose pictures are raw gray pixels."""


def gray(camera: Camera, width: int, height: int) -> GrayCanvas:
    """Return a canvas for the scan's thumbnails of a camera."""
    return GrayCanvas(width, height, (Panel(camera, "", 0, 0, width, height),))


def single(camera: Camera, pixels: int, min_pixels: int = 0) -> Canvas:
    """Return a canvas that shows one camera, scaled to fit a budget of `pixels`."""
    return _fit([Panel(camera, "", 0, 0, camera.width, camera.height)], pixels, min_pixels)


def mosaic(cameras: Sequence[Camera], pixels: int) -> Canvas:
    """Return a canvas with the main camera on top and the left and right wrists below it."""
    return _fit(_mosaic_cells(cameras), pixels)


def thumbnail(cameras: Sequence[Camera], width: int) -> Canvas:
    """Return a mosaic of the given width.

    It becomes part of a larger image, so its sides need not be multiples of 32.
    """
    cells = _mosaic_cells(cameras)
    full_width, full_height = _extent(cells)
    return _scale(
        cells, _round_to_even(width), max(4, _round_to_even(width * full_height / full_width))
    )


def _mosaic_cells(cameras: Sequence[Camera]) -> list[Panel]:
    main, *others = cameras
    if not others:
        return [Panel(main, "", 0, 0, main.width, main.height)]
    half = main.width // 2
    height = max(half * camera.height // camera.width for camera in others[:2])
    left, right, _ = _split_left_right(others[:2])
    cells = [Panel(main, "at the top", 0, 0, main.width, main.height)]
    for camera, place, x in ((left, "at the bottom left", 0), (right, "at the bottom right", half)):
        if camera:
            cells.append(Panel(camera, place, x, main.height, half, height))
    return cells


def row(cameras: Sequence[Camera], pixels: int) -> Canvas:
    """Return a canvas with left wrist, main and right wrist in a row, or four views as 2 x 2."""
    main, *others = cameras
    left, right, rest = _split_left_right(others)
    views = [camera for camera in (left, main, right, *rest) if camera]
    if len(views) == 4:
        places = [
            "at the top left",
            "at the top right",
            "at the bottom left",
            "at the bottom right",
        ]
        width, height = main.width, main.height
        cells = [
            Panel(camera, place, index % 2 * width, index // 2 * height, width, height)
            for index, (camera, place) in enumerate(zip(views, places, strict=True))
        ]
        return _fit(cells, pixels)
    places = ["on the left", *["in the middle"] * (len(views) - 2), "on the right"]
    cells, x = [], 0
    for camera, place in zip(views, places, strict=False):
        width = main.height * camera.width // camera.height
        cells.append(Panel(camera, place, x, 0, width, main.height))
        x += width
    return _fit(cells, pixels)


def _split_left_right(
    others: Sequence[Camera],
) -> tuple[Camera | None, Camera | None, list[Camera]]:
    """Return the left camera, the right camera and the remaining ones.

    Each wrist camera goes on its matching side. Other cameras fill any side that is empty.
    """
    left = next((camera for camera in others if camera.role == "left_wrist"), None)
    right = next((camera for camera in others if camera.role == "right_wrist"), None)
    rest = iter([camera for camera in others if camera is not left and camera is not right])
    return left or next(rest, None), right or next(rest, None), list(rest)


def _fit(cells: list[Panel], pixels: int, min_pixels: int = 0) -> Canvas:
    """Scale a full-resolution layout to fit the pixel budget."""
    return _scale(cells, *_best_size(*_extent(cells), pixels, min_pixels))


def _extent(cells: list[Panel]) -> tuple[int, int]:
    return max(c.x + c.width for c in cells), max(c.y + c.height for c in cells)


def _scale(cells: list[Panel], width: int, height: int) -> Canvas:
    full_width, full_height = _extent(cells)
    scale_x, scale_y = width / full_width, height / full_height
    panels = []
    for cell in cells:
        left = _round_to_even(cell.x * scale_x)
        right = _round_to_even((cell.x + cell.width) * scale_x)
        top = _round_to_even(cell.y * scale_y)
        bottom = _round_to_even((cell.y + cell.height) * scale_y)
        panels.append(_letterbox(cell, left, top, max(2, right - left), max(2, bottom - top)))
    return Canvas(width, height, tuple(panels))


def _best_size(width: int, height: int, pixels: int, min_pixels: int) -> tuple[int, int]:
    """Return the size, in multiples of 32, that best keeps the aspect ratio and the area."""
    area = min(pixels, max(width * height, min_pixels))
    columns = math.sqrt(area * width / height) / _SIDE_MULTIPLE
    rows = math.sqrt(area * height / width) / _SIDE_MULTIPLE
    sizes = [
        (_SIDE_MULTIPLE * max(1, int(columns) + across), _SIDE_MULTIPLE * max(1, int(rows) + down))
        for across in (-1, 0, 1)
        for down in (-1, 0, 1)
    ]

    def penalty(size: tuple[int, int]) -> tuple[bool, bool, float]:
        size_area = size[0] * size[1]
        stretch = abs(math.log(size[0] * height / (size[1] * width)))
        error = 4 * stretch + abs(math.log(size_area / area))
        return size_area > pixels, size_area < min_pixels, error

    return min(sizes, key=penalty)


def _letterbox(cell: Panel, x: int, y: int, width: int, height: int) -> Panel:
    """Center the camera in a rectangle, with black bars if filling it would stretch the image."""
    stretch = width * cell.camera.height / (height * cell.camera.width)
    inner_width = max(2, _round_to_even(width / stretch)) if stretch > _MAX_STRETCH else width
    inner_height = (
        max(2, _round_to_even(height * stretch)) if 1 / stretch > _MAX_STRETCH else height
    )
    x += (width - inner_width) // 4 * 2
    y += (height - inner_height) // 4 * 2
    return Panel(cell.camera, cell.place, x, y, inner_width, inner_height)


def _round_to_even(value: float) -> int:
    # Chroma has half the resolution, so panels sit on even pixels.
    return 2 * round(value / 2)


Moment: TypeAlias = tuple[Canvas, int]
"""A canvas and a time. A canvas holds its cameras' content hashes, so this names one picture."""
