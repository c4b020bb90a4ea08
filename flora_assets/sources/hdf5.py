"""HDF5 files, with one episode or many in each."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from flora_assets.core.storage import File, open_file, read_text
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import Column, Signals, is_scanned, is_signal
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.hdf5_layouts import camera_name, find_demos
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.rows import StoredRows
from flora_assets.video.recording import FrameReader, Recording, Track
from flora_assets.video.roles import for_camera
from flora_assets.video.stills import Still, Stills, steady_times
from flora_assets.video.videofile import check_limits

_SUFFIXES = (".hdf5", ".h5")
# The simulator's whole state, objects included, and what only repeats the state or the action.
_NOT_THE_ROBOTS = re.compile(
    r"(states|initial_state|next_obs|compress_len|processed_actions|obs/actions|(obs/)?datagen_info"
    r"|action/robot_state|action/\w+/index)(/|$)"
)


class Hdf5(SourceFormat):
    """HDF5 files in the layouts of ALOHA, robomimic, LIBERO, RoboMIND and RoboTwin, or as set."""

    name = "hdf5"
    reader = "hdf5"
    extra = ("hdf5", "h5py")
    suffixes = _SUFFIXES

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(*_SUFFIXES)

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        images = list(listing.source.images)
        for path, file in listing.with_suffix(*_SUFFIXES).items():
            key = path.with_suffix("")
            try:
                demos = listing.inspect(file, f"episodes at {images}", partial(_inspect, images))
            except EpisodeError as damage:
                yield SourceEpisode(str(key), error=str(damage), damaged_uri=file.uri)
                continue
            for demo in demos:
                if error := demo.get("error"):
                    yield SourceEpisode(str(key / demo["name"]), error=f"{file.uri}: {error}")
                    continue
                tracks = tuple(_tracks(listing, file, demo))
                episode = SourceEpisode(
                    str(key / demo["name"]),
                    tracks,
                    demo["task"],
                    metadata=demo["facts"],
                    signals=replace(
                        tracks[0], camera="signals", selector=demo["group"], corrections=()
                    ),
                )
                episode = _with_robotwin_task(listing, episode, path)
                yield listing.with_task_from(episode, path.with_suffix(".txt"))

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return _open_frames(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        return _read_arrays(track, is_scanned)

    def read_rows(self, track: Track, recording: Recording) -> StoredRows:
        arrays = _read_arrays(track, lambda name: True)
        frames = len(recording.clock.times)
        kept = {n: a for n, a in arrays.items() if is_signal(n) or len(a.values) == frames}
        return StoredRows.of(kept)


def _read_arrays(track: Track, is_wanted: Callable[[str], bool]) -> Signals:
    found = {}

    def keep(name: str, item: Any) -> None:
        shape = getattr(item, "shape", None)
        is_rows = shape and shape[0] > 1 and len(shape) <= 2 and item.dtype.kind in "fib"
        if is_rows and is_wanted(name) and not _NOT_THE_ROBOTS.match(name):
            found[name] = Column.of(item[()])

    with _open(track.uri) as root:
        root[str(track.selector)].visititems(keep)
    return found


def _tracks(listing: SourceListing, file: File, demo: dict[str, Any]) -> Iterator[Track]:
    fps, source = listing.frame_rate(demo["fps"], demo["usual_fps"]), listing.source
    if demo["bgr"] and source.bgr is None:
        listing.note(f"swapping red and blue, as {demo['layout']} needs; bgr = false stops that")
    if demo["is_upside_down"] and source.flip is None:
        listing.note('the frames are stored bottom row first; flip = "none" keeps them so')
    for name in sorted({path.rpartition("/")[2] for path in demo["skipped"]}):
        listing.note(f"not using camera {name}, whose frames are not RGB as uint8")
    for path, frames in demo["cameras"].items():
        camera = camera_name(path, list(demo["cameras"]))
        bgr = for_camera(source.bgr, camera)
        yield Track(
            camera,
            file.uri,
            file.fingerprint,
            reader="hdf5",
            selector=json.dumps([path, demo["bgr"] if bgr is None else bgr]),
            declared_s=frames / fps,
            fps=fps,
            corrections=("flip=vertical",) if demo["is_upside_down"] else (),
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


def _inspect(images: Sequence[str], uri: str) -> list[dict[str, Any]]:
    with _open(uri) as root:
        return find_demos(uri, root, images)


def _with_robotwin_task(
    listing: SourceListing, episode: SourceEpisode, path: PurePosixPath
) -> SourceEpisode:
    """RoboTwin keeps each episode's instructions in a folder beside the one with its file."""
    file = listing.files.get(str(path.parent.parent / "instructions" / f"{path.stem}.json"))
    if episode.task or not file:
        return episode
    try:
        task = listing.inspect(file, "instructions", _first_instruction)
        return replace(episode, task=task, task_uri=file.uri)
    except EpisodeError as error:
        return replace(episode, error=str(error), damaged_uri=file.uri)


def _first_instruction(uri: str) -> str:
    try:
        return str(json.loads(read_text(uri))["seen"][0])
    except (ValueError, LookupError, TypeError) as error:
        raise unreadable(uri, 'it is not JSON with a list "seen" of instructions') from error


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
