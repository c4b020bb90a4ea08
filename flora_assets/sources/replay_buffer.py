"""Zarr replay buffers, as UMI and Diffusion Policy write them: all episodes end to end."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any
from zipfile import BadZipFile

import numpy as np

from flora_assets.core.storage import File, describe_files, is_remote
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.signals.columns import TIMESTAMP, Column, Signals, is_scanned
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.video.recording import FrameReader, Track
from flora_assets.video.stills import Still, Stills, steady_times
from flora_assets.video.videofile import check_limits

# A folder is known by the first chunk of its episodes' ends, which changes with each new episode.
_ENDS = re.compile(r"(^|/)meta/episode_ends/(c/)?0$")
_USUAL_FPS, _UMI_FPS = 10, 59.94


class ReplayBuffer(SourceFormat):
    """A Zarr folder or zip file with `data/<key>` and `meta/episode_ends`."""

    name = "zarr"
    reader = "zarr"
    extra = ("zarr", "zarr", "imagecodecs")
    suffixes = (".zarr.zip",)
    is_conclusive = True

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(".zarr.zip") or any(map(_ENDS.search, listing.files))

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        buffers = {str(path): file for path, file in listing.with_suffix(".zarr.zip").items()}
        buffers |= {_ENDS.sub("", n): file for n, file in listing.files.items() if _ENDS.search(n)}
        for name, file in buffers.items():
            prefix = "" if "" in listing.files else re.sub(r"\.zarr(\.zip)?$", "", name)
            try:
                yield from _episodes(listing, PurePosixPath(name).parent, prefix, file)
            except EpisodeError as error:
                yield SourceEpisode(prefix or "0", error=str(error), damaged_uri=file.uri)

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return _open_frames(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        start, end = json.loads(str(track.selector))
        with _open(track.uri) as root:
            columns = {
                name: Column.of(array[start:end])
                for name, array in root["data"].arrays()
                # UMI repeats each demonstration's first and last pose in all of its rows.
                if array.ndim <= 2 and "demo_" not in name
                if is_scanned(name) or name == TIMESTAMP
            }
        if main_camera.reader == self.reader:
            return columns
        # Diffusion Policy's videos start with the first row, and have a rate of their own.
        stamps = columns.pop(TIMESTAMP).values[:, 0]
        return {name: replace(each, times_s=stamps - stamps[0]) for name, each in columns.items()}


def _episodes(
    listing: SourceListing, folder: PurePosixPath, prefix: str, file: File
) -> Iterator[SourceEpisode]:
    found = listing.inspect(file, "zarr", _inspect)
    usual = _UMI_FPS if "camera0_rgb" in found["cameras"] else _USUAL_FPS
    fps = listing.frame_rate(found["fps"], usual)
    for number, (start, end) in enumerate(pairwise([0, *found["ends"]])):
        selector = json.dumps([start, end])
        signals = Track("signals", file.uri, file.fingerprint, reader="zarr", selector=selector)
        signals = replace(signals, fps=fps)
        tracks = [
            replace(signals, camera=camera, declared_s=(end - start) / fps)
            for camera in found["cameras"]
        ]
        if not tracks and found["fps"]:
            videos = listing.in_folder(folder / "videos" / str(number), "")
            tracks = [listing.video_track(f"camera_{PurePosixPath(v.uri).stem}", v) for v in videos]
            signals = replace(signals, fps=None)
        error = None
        if not start < end <= found["rows"]:
            error = f"{_root(file.uri)}: episode_ends gives it rows {start} to {end}"
        elif not tracks:
            error = f"{_root(file.uri)}: it has no color frames, and no videos beside it"
        key = f"{prefix}/{number}".lstrip("/")
        episode = SourceEpisode(key, tuple(tracks), error=error, signals=signals)
        yield listing.with_task_from(episode, f"{prefix}.txt", folder / "task.txt")


def _root(uri: str) -> str:
    return _ENDS.sub("", uri)


@contextmanager
def _open(uri: str) -> Iterator[Any]:
    if is_remote(uri) and uri.lower().endswith(".zip"):
        raise unreadable(uri, "a zipped replay buffer must be on a disk: download or unzip it")
    try:
        yield _group(uri, describe_files([uri]).get(uri))
    except (BadZipFile, KeyError, ValueError, RuntimeError) as error:
        raise unreadable(_root(uri), f"not a whole Zarr replay buffer ({error})") from error


@lru_cache(maxsize=4)
def _group(uri: str, version: File | None) -> Any:
    """It is kept open, since a zip file lists every frame of every episode when it is opened."""
    import zarr
    from imagecodecs.numcodecs import register_codecs

    register_codecs(verbose=False)  # UMI's frames are JPEG XL.
    is_zip = uri.lower().endswith(".zip")
    return zarr.open_group(zarr.storage.ZipStore(uri) if is_zip else _root(uri), mode="r")


def _inspect(uri: str) -> dict[str, Any]:
    with _open(uri) as root:
        arrays = dict(root["data"].arrays())
        steps = np.diff(arrays[TIMESTAMP][:1000].ravel()) if TIMESTAMP in arrays else np.empty(0)
        period = float(np.median(steps)) if steps.size else 0
        return {
            "ends": root["meta/episode_ends"][:].tolist(),
            "rows": min(array.shape[0] for array in arrays.values()),
            "cameras": sorted(n for n, a in arrays.items() if a.ndim == 4 and 3 in a.shape[1::2]),
            "fps": round(1 / period, 2) if 1e-3 < period < 10 else None,
        }


@contextmanager
def _open_frames(track: Track) -> Iterator[Stills]:
    start, end = json.loads(str(track.selector))
    with _open(track.uri) as root:
        array = root["data"][track.camera]
        _, height, width = sorted(array.shape[1:])
        check_limits(track.uri, width, height, track.declared_s or 0)
        # Frames that are stored as floats go up to 1, or to 255.
        scale = 255 if array.dtype.kind == "f" and array[start].max() <= 1 else 1

        def stills(indices: Sequence[int]) -> Iterator[Still]:
            size, loaded, chunk = array.chunks[0], -1, np.empty(0)
            for number, place in (divmod(start + index, size) for index in indices):
                if number != loaded:
                    loaded, chunk = number, array[number * size : (number + 1) * size]
                pixels = (chunk[place] * scale).round().astype(np.uint8)
                yield pixels if pixels.shape[2] == 3 else pixels.transpose(1, 2, 0)

        yield Stills(track.uri, steady_times(end - start, track.fps), stills)
