"""A manifest as a torch Dataset. It needs torch, which the `local` extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset, WeightedRandomSampler

from flora_assets.catalog.opening import open_lake
from flora_assets.curation.manifests import find_manifest
from flora_assets.errors import EpisodeError
from flora_assets.export.job import recordings
from flora_assets.export.rewards import DISCOUNT, Rewards
from flora_assets.export.sources import CheckedSources, naming
from flora_assets.export.subtasks import frames_of
from flora_assets.export.trainset.rows import ACTION, STATE, read_rows
from flora_assets.export.trainset.videos import Cut
from flora_assets.sources.frames import open_cameras, open_track
from flora_assets.sources.listing import has_changed
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.corrections import CorrectedReader
from flora_assets.video.recording import FrameReader, Recording
from flora_assets.video.videofile import VideoFile


class ClipDataset(Dataset[dict[str, Any]]):
    """A torch Dataset of a manifest's clips.

    Each item has a clip's labels, `video` (uint8 frames of the main camera, as T x C x H x W), and
    each frame's rewards. Only the constructor reads the lake.
    """

    def __init__(
        self,
        lake: str | Path,
        manifest: str,
        split: str = "train",
        frames: int = 8,
        size: tuple[int, int] = (224, 224),
        *,
        actions: int = 0,
        discount: float = DISCOUNT,
    ) -> None:
        """Load one split of a manifest, given as `name` or `name@version`.

        Each item has `frames` frames, padded to `size`, which is (width, height). With `actions`,
        it also has each frame's `state`, and as `action` that many actions from that frame on.
        """
        if split not in ("train", "validation"):
            raise ValueError(f"split is 'train' or 'validation', not {split!r}")
        found = find_manifest(open_lake(lake), manifest)
        rows = found.lake.collect(
            found.rows().select(
                *("episode_id", "start_s", "end_s", "weight", "split"),
                pl.coalesce("caption", "task", pl.lit("")),
                pl.col("skill", "task").fill_null(""),
            )
        )
        self._rewards = Rewards.load(found.lake_as_read, set(rows["episode_id"]), discount)
        self._clips = rows.filter(split=split).drop("split").to_dicts()
        ids = sorted({clip["episode_id"] for clip in self._clips})
        self._recordings = recordings(found.lake, found.lake_as_read, ids)
        self._frames, self._size, self._actions = frames, size, actions
        self._numbers = {id_: number for number, id_ in enumerate(ids)}
        # Shared by the workers, so that each episode's video file is hashed only once.
        self._first_frame_s = torch.full((len(ids),), torch.nan, dtype=torch.float64)
        self._first_frame_s.share_memory_()  # type: ignore[no-untyped-call]
        self._rows: dict[str, dict[str, np.ndarray]] = {}
        if actions:
            self._load_rows(CheckedSources(found.lake, found.lake_as_read), ids)

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip = self._clips[index]
        recording = self._recordings[clip["episode_id"]]
        edges = np.linspace(clip["start_s"], clip["end_s"], 2 * self._frames + 1)
        first, after = frames_of(clip, recording.clock)
        nearest = recording.clock.nearest(list(map(micros, edges[1::2])))
        frames = np.minimum(np.maximum(nearest, first), max(after - 1, 0))
        rewards = self._rewards.by_frame(recording.episode_id, recording.clock.times)
        arrays = {
            name.removeprefix("flora."): values[frames].astype(np.float32)
            for name, values in rewards.items()
        }
        arrays["video"] = self._pictures(recording, frames).transpose(0, 3, 1, 2)
        if self._actions:
            arrays |= self._states_and_actions(recording.episode_id, frames, after)
        return clip | {name: torch.from_numpy(values) for name, values in arrays.items()}

    def sampler(self, seed: int = 0, samples: int | None = None) -> WeightedRandomSampler:
        """Return a sampler that draws each clip in proportion to its weight times its duration.

        Each group's share of the samples then equals its share of the manifest's weighted hours.
        """
        weights = [clip["weight"] * (clip["end_s"] - clip["start_s"]) for clip in self._clips]
        generator = torch.Generator().manual_seed(seed)
        return WeightedRandomSampler(weights, samples or len(self), generator=generator)

    def _load_rows(self, sources: CheckedSources, episode_ids: list[str]) -> None:
        """Parquet's readers may hang in a forked worker, so states and actions stay in memory."""
        for recording in sources.checked(episode_ids):
            with naming(recording.episode_id):
                columns = read_rows(recording).columns
                if ACTION not in columns:
                    raise EpisodeError("no_signals", "its source has no actions")
            state = columns.get(STATE, columns[ACTION][..., :0])
            self._rows[recording.episode_id] = {
                name: values.reshape(len(values), values[0].size).astype(np.float32)
                for name, values in (("state", state), ("action", columns[ACTION]))
            }
        self._widths = {
            name: max((rows[name].shape[1] for rows in self._rows.values()), default=0)
            for name in ("state", "action")
        }

    def _states_and_actions(
        self, episode_id: str, frames: np.ndarray, after: int
    ) -> dict[str, np.ndarray]:
        """Robots with fewer channels than others are padded with zeros."""
        rows, chunks = self._rows[episode_id], frames[:, None] + np.arange(self._actions)
        last = min(after, *map(len, rows.values())) - 1
        arrays = {"action_is_pad": chunks > last}
        for name, wanted in (("state", frames), ("action", chunks)):
            values, width = rows[name][wanted.clip(0, last)], self._widths[name]
            padding = [(0, 0)] * wanted.ndim + [(0, width - values.shape[-1])]
            arrays[name] = np.pad(values, padding)
            arrays[f"{name}_mask"] = np.arange(width) < values.shape[-1]
        return arrays

    def _pictures(self, recording: Recording, frames: np.ndarray) -> np.ndarray:
        with self._open(recording, int(frames[0]), int(frames[-1])) as (reader, skipped):
            cut = Cut(reader, recording.cameras[0], (frames - skipped).tolist(), None)
            pictures = map(Image.fromarray, cut.pictures(cut.indices))
            return np.array([ImageOps.pad(picture, self._size) for picture in pictures])

    @contextmanager
    def _open(
        self, recording: Recording, first: int, last: int
    ) -> Iterator[tuple[FrameReader, int]]:
        """Yield a reader that has these frames, and how many of the episode's frames it skips."""
        track, camera, clock = recording.tracks[0], recording.cameras[0], recording.clock
        number, is_unchanged = self._numbers[recording.episode_id], not has_changed(track)
        origin_s = float(self._first_frame_s[number])
        if is_unchanged and track.reader != "video":
            with open_track(track) as reader:
                yield reader, 0
            return
        if is_unchanged and not np.isnan(origin_s):
            edges_s = origin_s + np.append(clock.times, clock.duration) / SECOND
            part = replace(track, start_s=edges_s[first], end_s=edges_s[last + 1])
            with open_track(part) as reader:
                # At an uneven frame rate, a range of time may not hold exactly these frames.
                is_in_place = abs(_first_frame_s(reader) - edges_s[first]) < 1e-4
                if is_in_place and len(reader.clock.times) == last + 1 - first:
                    yield reader, first
                    return
        with open_cameras(recording, [camera]) as readers:
            self._first_frame_s[number] = _first_frame_s(readers[camera])
            yield readers[camera], 0


def _first_frame_s(reader: FrameReader) -> float:
    video = reader.uncorrected if isinstance(reader, CorrectedReader) else reader
    seconds = video.first_frame_s if isinstance(video, VideoFile) else None
    return np.nan if seconds is None else seconds
