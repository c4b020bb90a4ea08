"""Turning an episode's frames into vectors, with a pretrained image encoder."""

import json
import threading
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flora_assets.errors import FloraError, require_extra
from flora_assets.labels.examples.embedding import FRAME_SIZE, Embedding, Vectors, frame_times
from flora_assets.sources.frames import open_cameras
from flora_assets.video.recording import Camera, Recording
from flora_assets.video.render import nearest_frames
from flora_assets.video.rgb import as_rgb

Pictures = NDArray[np.uint8]

_PIXELS, _GRID = 168 * 126, 3
_DINO_LAYERS = 4
"""Of DINOv2-small's 12. The later ones name things, and tell a task's steps apart no better."""
_FRAMES_AT_ONCE = {"cpu": 16, "cuda": 256}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Encoder:
    """A model from the Hub or a folder, on a GPU if there is one. Any thread may use it."""

    def __init__(self, name: str) -> None:
        require_extra("local", "torch", "transformers")
        import torch
        from transformers import AutoModel
        from transformers.utils import logging
        from transformers.utils.hub import cached_file

        logging.disable_progress_bar()
        try:
            model: Any = AutoModel.from_pretrained(name)
            preprocessing = json.loads(
                Path(str(cached_file(name, "preprocessor_config.json"))).read_text()
            )
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise FloraError(f"Cannot load the encoder {name}: {reason}") from error
        if model.config.model_type == "dinov2":
            del model.encoder.layer[_DINO_LAYERS:]
        self.name, self._lock = name, threading.Lock()
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = getattr(model, "vision_model", model).float().eval().to(self._device)
        self._patch: int | None = getattr(self._model.config, "patch_size", None)
        self._mean, self._spread = (
            255 * torch.tensor(preprocessing.get(key, usual), device=self._device)
            for key, usual in _IMAGENET.items()
        )

    def embed(self, recording: Recording) -> Embedding:
        """Decode and encode a few frames a second of each camera."""
        times, scenes, moving = frame_times(recording.clock), [], []
        for camera in recording.cameras:
            maps = self.feature_maps(self.pictures(recording, camera, times))
            scene, own = zip(*_pooled(maps), strict=True)
            scenes.append(_shortened(np.stack(scene)))
            moving.append(_shortened(np.stack(own)))
        return Embedding(np.array(times), np.stack(scenes), np.stack(moving))

    def pictures(
        self, recording: Recording, camera: Camera, times: list[int]
    ) -> Iterator[Pictures]:
        """Yield a camera's upright frames at these times, scaled to a whole number of patches."""
        patch, scale = self._patch or 1, (_PIXELS / (camera.width * camera.height)) ** 0.5
        size = [
            max(1, round(side * scale / patch)) * patch for side in (camera.width, camera.height)
        ]
        width, height = reversed(size) if camera.rotation % 180 else size
        with open_cameras(recording, [camera]) as readers:
            for frame in nearest_frames(readers[camera], camera, times):
                yield np.rot90(as_rgb(frame, width, height), camera.rotation // 90)

    def feature_maps(self, pictures: Iterator[Pictures]) -> Iterator[Vectors]:
        """Yield each picture's features, with the axes row, column and feature."""
        import torch

        while chunk := list(islice(pictures, _FRAMES_AT_ONCE[self._device])):
            with self._lock, torch.inference_mode():
                pixels = torch.from_numpy(np.stack(chunk)).to(self._device)
                pixels = ((pixels - self._mean) / self._spread).permute(0, 3, 1, 2)
                if self._patch:  # The patches' tokens come after any others.
                    rows, columns = (side // self._patch for side in pixels.shape[2:])
                    tokens = self._model(pixels, interpolate_pos_encoding=True).last_hidden_state
                    maps = tokens[:, -rows * columns :].unflatten(1, (rows, columns))
                else:
                    maps = self._model(pixels).last_hidden_state.permute(0, 2, 3, 1)
            yield from maps.cpu().numpy()


def _pooled(maps: Iterator[Vectors]) -> Iterator[tuple[Vectors, Vectors]]:
    """Yield two vectors for each frame: its features on a coarse grid, and those of what moves.

    The second is the same wherever in the picture the hand and the object are.
    """
    before = now = next(maps)
    for after in chain(maps, [None]):
        change = (((now if after is None else after) - before) ** 2).sum(axis=2) + 1e-6
        bands = np.array_split(now, min(_GRID, now.shape[0]))
        cells = (c for band in bands for c in np.array_split(band, min(_GRID, now.shape[1]), 1))
        scene = np.concatenate([cell.mean(axis=(0, 1)) for cell in cells])
        yield scene, np.tensordot(change / change.sum(), now, 2)
        before, now = now, now if after is None else after


def _shortened(vectors: Vectors) -> Vectors:
    """Scale vectors to a length of 1, and project long ones onto fewer directions."""
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    is_long = vectors.shape[1] > FRAME_SIZE
    return np.asarray(vectors @ _projection(vectors.shape[1]) if is_long else vectors)


@lru_cache(maxsize=1)
def load_encoder(name: str) -> Encoder:
    """Return the encoder of this name, which is loaded once."""
    return Encoder(name)


@cache
def _projection(features: int) -> NDArray[np.float32]:
    """Vectors are stored, so this comes from the one generator whose output NumPy keeps fixed."""
    signs = np.random.RandomState(0).choice([-1, 1], (features, FRAME_SIZE))
    return np.asarray(signs / np.sqrt(FRAME_SIZE), np.float32)
