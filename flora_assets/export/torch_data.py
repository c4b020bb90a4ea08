"""A manifest as a torch Dataset. It needs torch, which the `local` extra installs."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset, WeightedRandomSampler

from flora_assets.curation.manifests import find_manifest
from flora_assets.export.job import recordings
from flora_assets.lake.store import Lake
from flora_assets.sources.frames import decode
from flora_assets.video.canvas import single
from flora_assets.video.clock import micros
from flora_assets.video.frame_plan import FramePlan


class ClipDataset(Dataset[dict[str, Any]]):
    """A torch Dataset of a manifest's clips.

    Each item has a clip's labels and `video`: uint8 frames of the main camera, as T x C x H x W.
    Only the constructor reads the lake, so a DataLoader's workers may fork.
    """

    def __init__(
        self,
        lake: str | Path,
        manifest: str,
        split: str = "train",
        frames: int = 8,
        size: tuple[int, int] = (224, 224),
    ) -> None:
        """Load one split of a manifest, given as `name` or `name@version`.

        Each item has `frames` frames, padded to `size`, which is (width, height).
        """
        if split not in ("train", "validation"):
            raise ValueError(f"split is 'train' or 'validation', not {split!r}")
        found = find_manifest(Lake.open(lake), manifest)
        labels = "episode_id", "start_s", "end_s", "caption", "skill", "weight"
        rows = found.rows().filter(split=split).select(*labels, pl.col("task").fill_null(""))
        self._clips = found.lake.collect(rows).to_dicts()
        ids = sorted({clip["episode_id"] for clip in self._clips})
        self._recordings = recordings(found.lake, found.lake_as_read, ids)
        self._frames, self._size = frames, size

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip = self._clips[index]
        recording = self._recordings[clip["episode_id"]]
        edges = np.linspace(clip["start_s"], clip["end_s"], 2 * self._frames + 1)
        times = tuple(map(micros, edges[1::2]))
        canvas = single(recording.cameras[0], 2 * self._size[0] * self._size[1])
        ((_, (jpegs,)),) = decode(recording, [[FramePlan(canvas, times, times)]])
        pictures = [ImageOps.pad(Image.open(io.BytesIO(jpeg)), self._size) for jpeg in jpegs]
        return clip | {"video": torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2)}

    def sampler(self, seed: int = 0, samples: int | None = None) -> WeightedRandomSampler:
        """Return a sampler that draws each clip in proportion to its weight times its duration.

        Each group's share of the samples then equals its share of the manifest's weighted hours.
        """
        weights = [clip["weight"] * (clip["end_s"] - clip["start_s"]) for clip in self._clips]
        generator = torch.Generator().manual_seed(seed)
        return WeightedRandomSampler(weights, samples or len(self), generator=generator)
