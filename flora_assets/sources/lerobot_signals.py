"""The state and action in a LeRobot dataset's parquet files."""

import json
import time
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from flora_assets.core.storage import describe_files, is_remote, read_text
from flora_assets.signals.columns import TIMESTAMP, Column, Signals, is_scanned
from flora_assets.sources.lerobot_rows import instruction_columns, read_list, read_tasks
from flora_assets.sources.parquet import open_parquet
from flora_assets.sources.rows import StoredRows
from flora_assets.video.recording import Track

_INDICES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_DEFAULT_COLUMNS = {"state": "observation.state", "action": "action"}


def read_lerobot_signals(track: Track) -> Signals:
    """Read the rows of the episode that the track's selector names."""
    root, *_ = json.loads(str(track.selector))
    features = _metadata(f"{root}/meta/info.json")["features"]
    wanted = tuple(
        name
        for name, feature in features.items()
        if (is_scanned(name) or name == TIMESTAMP)
        and str(feature.get("dtype")).startswith(("float", "int", "uint", "bool"))
    )
    rows, slices = _episode_rows(track, wanted), _modality_slices(root)
    columns = {}
    for name in (name for name in wanted if name in rows.columns):
        column = Column.of(_numbers(rows[name]), _channel_names(features[name].get("names")))
        names = list(column.names or [""] * column.width)
        for part, (start, end) in slices.get(name, {}).items():
            names[start:end] = [f"{part} {each}".strip() for each in names[start:end]]
        columns[name] = Column.of(column.values, names if any(names) else ())
    return columns


def read_lerobot_rows(track: Track) -> StoredRows:
    """Read every column of an episode, with the types that the dataset declares."""
    root, *_ = json.loads(str(track.selector))
    features = _metadata(f"{root}/meta/info.json")["features"]
    modality = _metadata(f"{root}/meta/modality.json")
    others = [
        name
        for name, feature in features.items()
        if feature.get("dtype") in ("video", "image", "audio", "language")
        or name == "subtask_index"
    ]
    wanted = tuple(name for name in features if name not in (*others, *_INDICES))
    rows = _episode_rows(track, (*wanted, "task_index", TIMESTAMP))
    columns, task_columns = {}, dict[str, list[str] | None]()

    def texts(column: str) -> list[str]:
        tasks = _tasks(root, track.fingerprint)
        return [tasks.get(index, "") for index in _numbers(rows[column]).ravel().tolist()]

    for name in (name for name in wanted if name in rows.columns):
        if (dtype := str(features[name].get("dtype"))) == "string":
            columns[name] = rows[name].to_numpy().astype(object)
        elif name in instruction_columns(modality):
            task_columns[name] = None
        elif name.startswith("annotation.") and dtype.startswith("int"):
            task_columns[name] = texts(name)
        else:
            is_bare = rows[name].dtype.is_integer()  # A double would round large ones.
            values = rows[name].to_numpy() if is_bare else _numbers(rows[name])
            is_float = np.dtype(dtype).kind == "f"
            columns[name] = (values if is_float else np.nan_to_num(values)).astype(dtype)
    names = {name: tuple(_channel_names(features[name].get("names"))) for name in columns}
    names = {name: each for name, each in names.items() if len(each) == columns[name][:1].size}
    others += ["sub_tasks"] if _has_sub_tasks(root) else []
    changing = (
        n for n in instruction_columns(modality) if n in rows.columns and rows[n].dtype != pl.String
    )
    frame_tasks = next(map(texts, changing), [])
    frame_tasks = frame_tasks if len(set(frame_tasks)) > 1 else []
    times_s = _numbers(rows[TIMESTAMP]).ravel() if TIMESTAMP in rows.columns else None
    return StoredRows(columns, names, True, task_columns, others, modality, frame_tasks, times_s)


def _episode_rows(track: Track, columns: tuple[str, ...]) -> pl.DataFrame:
    _, episode, *is_by_frame = json.loads(str(track.selector))
    tables = [
        _row_group(track.uri, track.fingerprint, group, columns).filter(episode_index=episode)
        for group, (first, last) in enumerate(_episode_ranges(track.uri, track.fingerprint))
        if first <= episode <= last
    ]
    if not tables or (rows := pl.concat(tables)).is_empty():
        raise ValueError(f"no row is of episode {episode}")
    if is_by_frame:  # A frame without a row gets nulls.
        first, last = (int(edge) for edge in np.sort(rows["frame_index"])[[0, -1]])
        frames = pl.DataFrame({"frame_index": np.arange(first, last + 1.0)})
        rows = frames.join(rows, "frame_index", "left")
    return rows.sort("frame_index", maintain_order=True) if "frame_index" in rows.columns else rows


@lru_cache(maxsize=8)
def _tasks(root: str, fingerprint: str) -> dict[int, str]:
    files = describe_files([f"{root}/meta/tasks.{suffix}" for suffix in ("parquet", "jsonl")])
    return read_tasks(next(iter(files.values()), None))


@lru_cache(maxsize=8)
def _has_sub_tasks(root: str) -> bool:
    files = describe_files([f"{root}/meta/episodes.jsonl"]).values()
    return any(row.get("sub_tasks") for file in files for row in read_list(file))


@lru_cache(maxsize=8)
def _episode_ranges(uri: str, fingerprint: str) -> list[tuple[float, float]]:
    """Return the first and last episode of each row group, so that only one need be read."""
    with open_parquet(uri) as parquet:
        groups = (
            parquet.read_row_group(n, ["episode_index"]) for n in range(parquet.num_row_groups)
        )
        indices = [_numbers(pl.Series(group["episode_index"])) for group in groups]
    return [(each.min(initial=np.inf), each.max(initial=-1)) for each in indices]


@lru_cache(maxsize=4)
def _row_group(uri: str, fingerprint: str, group: int, columns: tuple[str, ...]) -> pl.DataFrame:
    with open_parquet(uri) as parquet:
        wanted = ("episode_index", "frame_index", *columns)
        names = [n for n in wanted if n in parquet.schema_arrow.names]
        rows = pl.DataFrame(parquet.read_row_group(group, names, use_threads=False))
    indices = (name for name in ("episode_index", "frame_index") if name in names)
    return rows.with_columns(pl.Series(name, _numbers(rows[name]).ravel()) for name in indices)


def _metadata(uri: str) -> dict[str, Any]:
    """Read a JSON file, which may be absent. A remote one is read at most once a minute."""
    return _json_at(uri, time.time() // 60 if is_remote(uri) else time.time_ns())


@lru_cache(maxsize=8)
def _json_at(uri: str, when: float) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(uri)))
    except FileNotFoundError:
        return {}


def _numbers(values: pl.Series) -> Any:
    """Return a column of numbers or of lists as an array, with NaN for each null."""
    if not isinstance(values.dtype, pl.List | pl.Array):
        return values.cast(pl.Float64, strict=False).to_numpy()
    if isinstance(values.dtype, pl.List) and values.list.len().n_unique() == 1 and values.count():
        values = values.list.to_array(len(values[0]))
    if isinstance(values.dtype, pl.Array) and values.dtype.inner.is_float() and values.dtype.size:
        return values.to_numpy().astype(np.float64)  # Much faster than going through lists.
    rows = values.to_list()
    blank = np.full(np.shape(next((row for row in rows if row), 0)), np.nan)
    return np.array([row or blank for row in rows], np.float64)


def _channel_names(names: Any) -> list[str]:
    """Names may be a list, or be nested under a key such as `motors`, or in another list."""
    if isinstance(names, dict):
        is_by_position = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if is_by_position else list(names.values())
    if isinstance(names, list):
        return [name for each in names for name in _channel_names(each)]
    return [] if names is None else [str(names)]


def _modality_slices(root: str) -> dict[str, dict[str, tuple[int, int]]]:
    """Return the parts of each column that GR00T's `modality.json` names."""
    slices: dict[str, dict[str, tuple[int, int]]] = {}
    for kind, default in _DEFAULT_COLUMNS.items():
        for part, place in _metadata(f"{root}/meta/modality.json").get(kind, {}).items():
            column = place.get("original_key") or default
            slices.setdefault(column, {})[part] = place["start"], place["end"]
    return slices
