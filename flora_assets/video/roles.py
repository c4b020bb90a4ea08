"""Assigning camera roles. Roles depend only on names, so they are the same across a dataset."""

import re
from collections.abc import Iterable, Mapping

from flora_assets.config.schema import CameraRole

MAX_VIEWS = 4
_WRIST_WORDS = {"wrist", "hand", "gripper", "eef", "ee", "arm", "handeye"}
# In order of preference as the main view.
_MAIN_WORDS = (
    *("main", "primary", "high", "head", "ego", "egoview", "top", "overhead", "front"),
    *("agentview", "base", "global", "scene", "exterior", "external", "center", "chest"),
)
_FILLER_WORDS = {
    "observation",
    "images",
    "image",
    "img",
    "view",
    "rgb",
    "color",
    "video",
    "eye",
    "in",
}
_CAMERA_WORDS = {"cam", "camera", "left", "right", "side", "low", "back", "rear", "depth"}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_camera_name(name: str) -> bool:
    """Return whether a name consists only of words that are typical of camera names."""
    words = set(_words(name)) - _FILLER_WORDS
    return bool(words) and words <= _CAMERA_WORDS | _WRIST_WORDS | set(_MAIN_WORDS)


def is_named(camera: str, name: str) -> bool:
    """Return whether `name` refers to `camera`, with or without a prefix.

    Settings may leave out a prefix such as `observation.images.`.
    """
    return camera.lower() == name.lower() or camera.lower().endswith(f".{name.lower()}")


def assign_roles(
    cameras: Iterable[str], configured: Mapping[str, CameraRole]
) -> dict[str, CameraRole]:
    """Return the role of each camera to use: main first, then wrists, then the rest.

    Within each group, left comes before right.
    """
    chosen = {c: role for c in cameras for name, role in configured.items() if is_named(c, name)}
    roles = {camera: chosen.get(camera) or _infer_role(camera) for camera in cameras}
    used = [camera for camera in sorted(roles) if roles[camera] != "ignore"]
    if not used:
        return {}
    main = min(used, key=lambda c: (roles[c] != "main", roles[c] != "side", _main_camera_rank(c)))
    others = sorted(
        (camera for camera in used if camera != main),
        key=lambda c: (roles[c] == "side", "left" not in _words(c), "right" not in _words(c)),
    )
    main_role: CameraRole = "main" if roles[main] == "side" else roles[main]
    return {main: main_role} | {camera: roles[camera] for camera in others[: MAX_VIEWS - 1]}


def _infer_role(camera: str) -> CameraRole:
    words = set(_words(camera))
    if "depth" in words:
        return "ignore"
    if not words & _WRIST_WORDS:
        return "side"
    if words & {"left", "l"}:
        return "left_wrist"
    return "right_wrist" if words & {"right", "r"} else "wrist"


def _main_camera_rank(camera: str) -> tuple[int, bool]:
    words = set(_words(camera))
    rank = next((rank for rank, word in enumerate(_MAIN_WORDS) if word in words), len(_MAIN_WORDS))
    return rank, bool(words & {"left", "right"})
