"""An episode's rows as its source stores them, under the names that trainers look for."""

import json
import re
from dataclasses import dataclass, replace

import numpy as np

from flora_assets.errors import EpisodeError
from flora_assets.signals.columns import (
    Column,
    Signals,
    is_action,
    is_signal,
    require_row_for_each_frame,
    words,
)
from flora_assets.sources.base import format_of
from flora_assets.sources.listing import reading
from flora_assets.sources.rows import StoredRows
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording

ACTION, STATE = "action", "observation.state"
_USUAL_NAMES = {
    ACTION: ("action", "actions", "joint_action/vector"),
    STATE: ("observation.state", "observation/state", "observations/qpos"),
}


@dataclass(frozen=True)
class Signature:
    """What episodes must share to be in one LeRobot dataset."""

    robot: str | None
    fps: float
    cameras: tuple[tuple[str, int, int], ...]
    """The name, height and width of each."""
    columns: tuple[tuple[str, str, tuple[int, ...], tuple[str, ...]], ...]
    """The name, type, shape and channel names of each."""
    parts: str
    """JSON: how GR00T's `modality.json` divides the state and the action."""
    unknown: tuple[str, ...]
    """The channels of the state and the action that have no value in any row."""


def read_rows(recording: Recording) -> StoredRows:
    """Return an episode's rows, of which row n belongs to frame n. Video alone has no columns."""
    if not (track := recording.signals):
        return StoredRows()
    (source_format := format_of(track)).require_extra()
    try:
        with reading(track.uri):
            rows = source_format.read_rows(track, recording)
    except (ValueError, TypeError, LookupError) as error:
        raise EpisodeError("bad_signals", f"{track.uri} has no sound rows ({error})") from error
    for values in rows.columns.values():
        require_row_for_each_frame(len(values), recording.clock)
    return _with_usual_names(rows)


def signature_of(recording: Recording, rows: StoredRows, robot: str | None) -> Signature:
    """Return the signature of an episode with these rows."""
    fps = recording.tracks[0].fps or (recording.signals and recording.signals.fps)
    # Unlike the mean, the usual time between frames is not changed by a few dropped ones.
    usual = SECOND / float(
        np.median(np.diff(recording.clock.times, append=recording.clock.duration))
    )
    fps, slack = (fps, 0.002) if fps and abs(fps / usual - 1) < 0.1 else (usual, 0.025)
    names = camera_names(recording)
    cameras = ((n, c.height, c.width) for n, c in zip(names, recording.cameras, strict=True))
    columns = (
        (name, dtype_name(values), values.shape[1:], rows.names.get(name, ()))
        for name, values in rows.columns.items()
    )
    rate = round(fps) if abs(round(fps) / fps - 1) < slack else round(fps, 1) or 0.1
    parts = json.dumps([rows.modality.get(kind) for kind in ("state", "action")], sort_keys=True)
    unknown = (
        f"{name}[{index}]"
        for name, column in trained_on(rows).items()
        for index in np.flatnonzero(~np.isfinite(column.values).any(axis=0))
    )
    layout = tuple(sorted(cameras)), tuple(sorted(columns))
    return Signature(robot, rate, *layout, parts, tuple(unknown))


def trained_on(rows: StoredRows) -> Signals:
    """Return the state and the action, as far as there are any."""
    return {name: Column.of(rows.columns[name]) for name in (ACTION, STATE) if name in rows.columns}


def camera_names(recording: Recording) -> list[str]:
    """Return each camera's feature name. A LeRobot source's cameras keep theirs."""
    names = [camera.name for camera in recording.cameras]
    if recording.signals and recording.signals.reader == "parquet":
        return names
    short = (re.sub(r"^(steps/)?observations?[./](images\.)?|/compressed$", "", n) for n in names)
    plain = [re.sub(r"\W+", "_", name).strip("_") for name in short]
    return [
        f"observation.images.{name}{f'_{n}' if name in plain[:n] else ''}"
        for n, name in enumerate(plain)
    ]


def dtype_name(values: np.ndarray) -> str:
    """Return a column's type as LeRobot names it."""
    return "string" if values.dtype == object else values.dtype.name


def _with_usual_names(rows: StoredRows) -> StoredRows:
    """Make `action` and `observation.state` from the columns that hold them, if need be."""
    columns, names = dict(rows.columns), dict(rows.names)
    numeric = [name for name, values in columns.items() if values.dtype.kind in "fi"]
    parts = {
        ACTION: [n for n in numeric if is_action(n) and not words(n) & {"terminate", "annotation"}],
        STATE: [n for n in numeric if is_signal(n) and not is_action(n)],
    }
    for feature, usual in _USUAL_NAMES.items():
        if (found := next((name for name in usual if name in numeric), None)) is not None:
            columns[feature], names[feature] = columns.pop(found), names.pop(found, ())
        elif parts[feature]:
            length = min(len(columns[name]) for name in parts[feature])
            flat = {name: columns[name][:length].reshape(length, -1) for name in parts[feature]}
            columns[feature] = np.hstack(list(flat.values())).astype(np.float32)
            names[feature] = tuple(
                f"{name}.{channel}"
                for name, values in flat.items()
                for channel in names.get(name) or range(values.shape[1])
            )
    if not rows.has_lerobot_names:
        # LeRobot's policies take every feature named `observation` or `action` as their own.
        new = {
            n: n if n in _USUAL_NAMES else "source." + n.strip("/").replace("/", ".")
            for n in columns
        }
        columns = {new[name]: values for name, values in columns.items()}
        names = {new[name]: each for name, each in names.items() if name in new}
    return replace(rows, columns=columns, names=names)
