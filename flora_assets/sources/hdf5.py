"""HDF5 in ALOHA's layout (one episode per file) or robomimic's (many episodes per file)."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import Column, Signals, is_signal
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.storage import File, open_file
from flora_assets.video.recording import FrameReader, Track
from flora_assets.video.stills import Still, Stills, steady_times
from flora_assets.video.videofile import check_limits

_SUFFIXES = (".hdf5", ".h5")
_ALOHA_CAMERAS = "observations/images"
_ALOHA_FPS, _ROBOMIMIC_FPS = 50, 20


class Hdf5(SourceFormat):
    """HDF5 files in ALOHA's or robomimic's layout."""

    name = "hdf5"
    reader = "hdf5"
    extra = ("hdf5", "h5py")

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(*_SUFFIXES)

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        for path, file in listing.with_suffix(*_SUFFIXES).items():
            key = path.with_suffix("")
            try:
                demos = listing.inspect(file, "hdf5", _find_demos)
            except EpisodeError as error:
                yield SourceEpisode(str(key), error=str(error), damaged_uri=file.uri)
                continue
            for demo in demos:
                tracks = tuple(_tracks(listing, file, demo))
                episode = SourceEpisode(
                    str(key / demo["name"]),
                    tracks,
                    demo["task"],
                    metadata=demo["facts"],
                    signals=_signals_track(tracks, demo["name"]),
                )
                yield listing.with_task_from(episode, path.with_suffix(".txt"))

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return _open_frames(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        found = {}

        def keep(name: str, item: Any) -> None:
            shape = getattr(item, "shape", None)
            is_rows = shape and len(shape) <= 2 and item.dtype.kind in "fib"
            # In robomimic's files, `states` is the simulator's whole state, objects included.
            if is_rows and is_signal(name) and name != "states":
                found[name] = Column.of(item[()])

        with _open(track.uri) as root:
            root[str(track.selector)].visititems(keep)
        return found


def _signals_track(cameras: Sequence[Track], demo: str) -> Track | None:
    group = f"data/{demo}" if demo else "/"
    return (
        replace(cameras[0], camera="signals", selector=group, declared_s=None) if cameras else None
    )


def _tracks(listing: SourceListing, file: File, demo: dict[str, Any]) -> Iterator[Track]:
    fps = listing.frame_rate(demo["fps"], _ROBOMIMIC_FPS if demo["name"] else _ALOHA_FPS)
    bgr = demo["bgr"] if listing.source.bgr is None else listing.source.bgr
    if bgr and listing.source.bgr is None:
        listing.note("swapping red and blue, as ALOHA's recorder needs; bgr = false stops that")
    for dataset, frames in demo["cameras"].items():
        yield Track(
            dataset.rpartition("/")[2],
            file.uri,
            file.fingerprint,
            reader="hdf5",
            selector=json.dumps([dataset, bgr]),
            declared_s=frames / fps,
            fps=fps,
        )


@contextmanager
def _open(uri: str) -> Iterator[Any]:
    import h5py

    with open_file(uri) as file:
        try:
            root = h5py.File(file)
        except OSError as error:
            if error.errno:  # An I/O error, rather than a damaged file.
                raise
            raise unreadable(uri, f"not a whole HDF5 file ({error})") from error
        with root:
            yield root


def _find_demos(uri: str) -> list[dict[str, Any]]:
    with _open(uri) as root:
        if _ALOHA_CAMERAS in root:
            # ALOHA's recorder passes RGB to OpenCV's JPEG encoder, which treats it as BGR.
            demos = [_describe_demo("", root[_ALOHA_CAMERAS], [root], bgr="compress_len" in root)]
        else:
            data = root.get("data")
            names = sorted(data if hasattr(data, "keys") else (), key=lambda n: (len(n), n))
            demos = [
                _describe_demo(name, data[name]["obs"], [root, data, data[name]], bgr=False)
                for name in names
                if f"{name}/obs" in data
            ]
    if not any(demo["cameras"] for demo in demos):
        raise unreadable(uri, f"it has no colour frames under {_ALOHA_CAMERAS} or data/*/obs")
    return demos


def _describe_demo(name: str, cameras: Any, owners: list[Any], *, bgr: bool) -> dict[str, Any]:
    """Describe one episode: its cameras, and the task and frame rate from its attributes."""
    attributes = {key: _to_scalar(value) for owner in owners for key, value in owner.attrs.items()}
    values = attributes | _json_attributes(attributes)
    rates = (values.get(key) for key in ("fps", "frame_rate", "control_freq"))
    return {
        "name": name,
        "cameras": {each.name: len(each) for each in cameras.values() if _is_camera(each)},
        "task": next((values[key] for key in (*TASK_KEYS, "lang") if values.get(key)), None),
        "fps": next((rate for rate in rates if isinstance(rate, int | float) and rate > 0), None),
        "bgr": bgr,
        "facts": {k: v for k, v in attributes.items() if v is not None and len(str(v)) <= 200},
    }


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
    return values


def _is_camera(dataset: Any) -> bool:
    shape = getattr(dataset, "shape", None)
    if not shape:
        return False
    if len(shape) == 1:
        return dataset.dtype.kind in "OS"
    is_padded_jpeg = len(shape) == 2 and shape[1] > 256
    is_color = len(shape) == 4 and 3 in (shape[1], shape[3])
    return dataset.dtype == np.uint8 and (is_padded_jpeg or is_color)


@contextmanager
def _open_frames(track: Track) -> Iterator[Stills]:
    name, bgr = json.loads(str(track.selector))
    with _open(track.uri) as root:
        if name not in root:
            raise EpisodeError("source_changed", f"{track.uri} no longer holds {name}")
        dataset = root[name]
        if dataset.ndim == 4:
            _, height, width = sorted(dataset.shape[1:])
            check_limits(track.uri, width, height, 0)
        check_limits(track.uri, 0, 0, track.declared_s or 0)

        def stills(indices: Sequence[int]) -> Iterator[Still]:
            for stored in (dataset[index] for index in indices):
                if dataset.ndim < 4:
                    yield bytes(stored)
                else:
                    yield stored if stored.shape[2] == 3 else stored.transpose(1, 2, 0)

        yield Stills(track.uri, steady_times(len(dataset), track.fps), stills, bgr=bgr)
