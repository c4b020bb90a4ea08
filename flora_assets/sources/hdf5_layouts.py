"""Finding the episodes and cameras in an HDF5 file, by its maker's layout or by a setting."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from flora_assets.errors import unreadable
from flora_assets.sources.episode import TASK_KEYS

_TASK_NAMES = (*TASK_KEYS, "lang", "language_raw")
# These of RoboMIND's robots passed RGB to OpenCV's JPEG encoder, as ALOHA and RoboTwin do.
_SWAPPED_IN_ROBOMIND = re.compile(r"h5_(agilex|tienkung|sim)")
_MAX_LISTED = 10
_READABLE = "It reads encoded images, and arrays of RGB as uint8"
_IMAGE_STARTS = (b"\xff\xd8", b"\x89PNG", b"RIFF")


@dataclass(frozen=True)
class Layout:
    """Where one kind of file keeps its frames."""

    name: str
    images: tuple[str, ...]
    """Paths in which `*` stands for part of a camera's name, and `{episode}` for an episode's."""
    usual_fps: float = 30


LAYOUTS = (
    Layout("ALOHA", ("observations/images/*",), 50),
    Layout("RoboMIND", ("observations/rgb_images/*",)),
    Layout("RoboTwin", ("observation/*/rgb",)),
    Layout("robomimic", ("data/{episode}/obs/*",), 20),
)


def find_demos(uri: str, root: Any, given: Sequence[str]) -> list[dict[str, Any]]:
    """Describe each episode in a file, by the `given` image paths or else by a known layout."""
    arrays: dict[str, Any] = {}
    root.visititems(lambda path, item: arrays.update({path: item}) if _is_camera(item) else None)
    for layout in [Layout("as set", tuple(given))] if given else LAYOUTS:
        episodes: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for pattern in map(_as_regex, layout.images):
            for path in arrays:
                if match := pattern.fullmatch(path):
                    name = match.groupdict().get("episode", "")
                    group = path[: match.end("episode")] if name else "/"
                    episodes[name, group][f"/{path}"] = len(arrays[path])
        if episodes:
            # An episode without frames would otherwise be passed over in silence.
            parent: Any = next((root[group].parent for name, group in episodes if name), {})
            for name, group in parent.items():
                if hasattr(group, "keys") and re.search(r"\d$", name):
                    episodes.setdefault((name, group.name.lstrip("/")), {})
            return [
                _describe(uri, root, layout, *key, episodes[key])
                if episodes[key]
                else {"name": key[0], "error": f"{key[1]} has no color frames"}
                for key in sorted(episodes, key=lambda key: (len(key[0]), key))
            ]
    found = ", ".join(list(arrays)[:_MAX_LISTED])
    hint = f"Name them with images under [[sources]]. It has {found}" if found else _READABLE
    raise unreadable(uri, f"no color frames are where Flora looks for them. {hint}")


def camera_name(path: str, others: Sequence[str]) -> str:
    """Return the last part of an array's path, or as much of it as tells the cameras apart."""
    parts = path.strip("/").split("/")
    names = ("/".join(parts[-length:]) for length in range(1, len(parts) + 1))
    if parts[-1] == "rgb" and len(parts) == 3:
        return parts[-2]
    return next((n for n in names if sum(other.endswith(f"/{n}") for other in others) == 1), path)


def _as_regex(pattern: str) -> re.Pattern[str]:
    escaped = re.escape(pattern.strip("/")).replace(r"\*", "[^/]*")
    return re.compile(escaped.replace(r"\{episode\}", "(?P<episode>[^/]+)", 1))


def _describe(
    uri: str, root: Any, layout: Layout, name: str, group: str, cameras: dict[str, int]
) -> dict[str, Any]:
    """Describe one episode: its cameras, and the task and frame rate from its attributes."""
    owners = [root, root[group].parent, root[group]]
    attributes = {key: _to_scalar(value) for owner in owners for key, value in owner.attrs.items()}
    values = attributes | _json_attributes(attributes)
    rates = (values.get(key) for key in ("fps", "frame_rate", "control_freq"))
    stored = [_first_text(root[group].get(key)) for key in _TASK_NAMES]
    own = {key: _to_scalar(value) for key, value in root[group].attrs.items()}
    own |= _json_attributes(own)
    tasks = [*map(own.get, _TASK_NAMES), *stored] if name else []
    tasks += [*map(values.get, _TASK_NAMES), *stored]
    beside = root[next(iter(cameras))].parent
    skipped = [each.name for each in beside.values() if _is_other_picture(each)]
    is_encoded = root[next(iter(cameras))].ndim < 4
    is_swapped = {
        "ALOHA": "compress_len" in root,
        "RoboMIND": is_encoded and bool(_SWAPPED_IN_ROBOMIND.search(uri)),
        "RoboTwin": is_encoded,
    }
    return {
        "name": name,
        "group": group,
        "layout": layout.name,
        "cameras": cameras,
        "task": next((task for task in tasks if isinstance(task, str) and task), None),
        "skipped": skipped,
        "fps": next((rate for rate in rates if isinstance(rate, int | float) and rate > 0), None),
        "usual_fps": layout.usual_fps,
        "bgr": is_swapped.get(layout.name, False),
        "is_upside_down": values.get("macros_image_convention") == "opengl",
        "facts": {k: v for k, v in attributes.items() if v is not None and len(str(v)) <= 200},
    }


def _first_text(array: Any) -> object:
    if getattr(array, "dtype", None) is None or array.dtype.kind not in "OS" or not array.size:
        return None
    return _to_scalar(array[(0,) * array.ndim])


def _to_scalar(value: Any) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float) else None


def _json_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Parse the JSON attributes in which robomimic, LIBERO and RoboCasa keep the rate and task."""
    values: dict[str, Any] = {}
    for key in ("env_args", "problem_info", "ep_meta"):
        with suppress(KeyError, ValueError, TypeError):
            values |= json.loads(attributes[key])
            values |= values.get("env_kwargs", {})
    with suppress(KeyError, TypeError, ZeroDivisionError):  # Isaac Lab acts at every few steps.
        values["fps"] = round(1 / values["sim_args"]["dt"] / values["sim_args"]["decimation"], 3)
    return values


def _is_other_picture(array: Any) -> bool:
    shape = list(getattr(array, "shape", None) or ())
    return len(shape) == 4 and bool({3, 4} & {shape[1], shape[3]}) and not _is_camera(array)


def _is_camera(array: Any) -> bool:
    shape = getattr(array, "shape", None)
    if not shape or array.name.rpartition("/")[2] in _TASK_NAMES:
        return False
    if len(shape) == 1:
        is_bytes = array.dtype.kind in "OS" and shape[0]
        return bool(is_bytes) and bytes(array[0]).startswith(_IMAGE_STARTS)
    is_padded_jpeg = len(shape) == 2 and shape[1] > 256
    is_color = len(shape) == 4 and 3 in (shape[1], shape[3])
    return array.dtype == np.uint8 and (is_padded_jpeg or is_color)
