"""Assigning camera roles. Roles depend only on names, so they are the same across a dataset."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from flora_assets.config.schema import CameraRole

Value = TypeVar("Value")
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
_CAMERA_WORDS = {
    "cam",
    "camera",
    "left",
    "right",
    "side",
    "low",
    "back",
    "rear",
    "depth",
    "fisheye",
}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_camera_name(name: str) -> bool:
    """Return whether a name consists only of words that are typical of camera names."""
    words = set(_words(name)) - _FILLER_WORDS
    return bool(words) and words <= _CAMERA_WORDS | _WRIST_WORDS | set(_MAIN_WORDS)


def is_named(camera: str, name: str) -> bool:
    """Return whether `name` refers to `camera`, with or without a prefix.

    Settings may leave out a prefix such as `observation.images.`, or give one part of a topic.
    """
    camera, name = camera.lower(), name.lower()
    return camera == name or camera.endswith(f".{name}") or f"/{name.strip('/')}/" in f"/{camera}/"


def for_camera(setting: Value | Mapping[str, Value] | None, camera: str) -> Value | None:
    """Return a camera's value of a setting that is given for all cameras, or by camera."""
    if not isinstance(setting, Mapping):
        return setting
    return next((value for name, value in setting.items() if is_named(camera, name)), None)


def assign_roles(
    cameras: Sequence[str], configured: Mapping[str, CameraRole]
) -> dict[str, CameraRole]:
    """Return the role of each camera to use: main first, then wrists, then the rest.

    Within each group, left comes before right.
    """
    chosen = {c: role for c in cameras for name, role in configured.items() if is_named(c, name)}
    roles = {camera: chosen.get(camera) or _infer_role(camera, cameras) for camera in cameras}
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


def _infer_role(camera: str, cameras: Sequence[str]) -> CameraRole:
    words, others = set(_words(camera)), [_words(other) for other in cameras if other != camera]
    is_spare_fisheye = "fisheye" in words and sum("fisheye" not in each for each in others) >= 3
    if "depth" in words or is_spare_fisheye:
        return "ignore"
    if not words & _WRIST_WORDS:
        return "side"
    # In DROID every camera's name ends in `left`, for the left lens of a stereo pair.
    is_lens = camera.endswith("image_left") or (others and all(w[-1:] == ["left"] for w in others))
    if _words(camera)[-1] == "left" and is_lens and not any("right" in each for each in others):
        return "wrist"
    if words & {"left", "l"}:
        return "left_wrist"
    return "right_wrist" if words & {"right", "r"} else "wrist"


def _main_camera_rank(camera: str) -> tuple[int, bool]:
    words = set(_words(camera))
    rank = next((rank for rank, word in enumerate(_MAIN_WORDS) if word in words), len(_MAIN_WORDS))
    return rank, bool(words & {"left", "right", "fisheye"})
