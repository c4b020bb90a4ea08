"""Video for Qwen3.5, through its image path.

The model reads a pair of frames exactly as it reads an image, which is one frame twice. So a pair
can travel as one picture, a frame above the other. TRL takes pictures only, and this way it trains
on what vLLM will show. It also needs no torchvision.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image
from transformers import AutoTokenizer, Qwen2VLImageProcessorPil, Qwen3VLProcessor

from flora_assets.inference.request import Request
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import Jpegs


class _PairImageProcessor(Qwen2VLImageProcessorPil):
    def patchify(
        self, image: Any, patch_size: int, merge_size: int, temporal_patch_size: int
    ) -> Any:
        patchify = super().patchify
        halves = [
            patchify(frame, patch_size, merge_size, 1) for frame in np.split(image, 2, axis=1)
        ]
        _, rows, columns = halves[0]
        frames = [patches.reshape(rows * columns, len(image), -1) for patches, *_ in halves]
        return np.stack(frames, axis=2).reshape(rows * columns, -1), rows, columns


class _ImagesOnly(Qwen3VLProcessor):
    def __init__(self, image_processor: Any, tokenizer: Any, chat_template: str | None) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)  # type: ignore[no-untyped-call]


def qwen_processor(name: str, hub_options: dict[str, Any], *, in_pairs: bool) -> Any:
    """Load an image-only Qwen processor. With `in_pairs`, each image is two stacked frames."""
    images = (
        _PairImageProcessor.from_pretrained(name, do_resize=False, **hub_options)
        if in_pairs
        else Qwen2VLImageProcessorPil.from_pretrained(name, **hub_options)
    )
    tokenizer = AutoTokenizer.from_pretrained(name, **hub_options)
    return _ImagesOnly(images, tokenizer, tokenizer.chat_template)


def as_pairs(request: Request, jpegs: Jpegs) -> Iterator[str | Image.Image]:
    """Yield the prompt's text and stacked frame pairs, each pair after its middle timestamp.

    The timestamp is computed as vLLM computes it from what `wire` sends.
    """
    clips = iter(jpegs)
    for part in request.parts:
        if isinstance(part, str):
            yield part
            continue
        frames = [np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB")) for jpeg in next(clips)]
        times = [
            index / request.fps if request.fps else round(shown / 1000) / (SECOND / 1000)
            for index, shown in enumerate(part.shown)
        ]
        for first in range(0, len(frames), 2):
            second = min(first + 1, len(frames) - 1)
            yield f"<{(times[first] + times[second]) / 2:.1f} seconds>"
            yield Image.fromarray(np.vstack([frames[first], frames[second]]))
