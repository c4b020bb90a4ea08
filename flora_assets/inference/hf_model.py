"""Loading a transformers model and encoding requests for it, for both labeling and training."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.utils.hub import cached_file

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError, require_extra
from flora_assets.inference.qwen import as_pairs, qwen_processor
from flora_assets.inference.request import Request
from flora_assets.video.frame_plan import Jpegs

_SMOLVLM_TILE = 64  # pixels per token, along one side


@dataclass(frozen=True)
class InputEncoder:
    """Turns requests into a model's inputs."""

    processor: Any
    in_pairs: bool

    def conversation(
        self, request: Request, jpegs: Jpegs
    ) -> tuple[list[dict[str, Any]], list[Image.Image]]:
        """Return the chat messages, and the images that fill their placeholders."""
        parts = [
            Image.open(io.BytesIO(part)) if isinstance(part, bytes) else part
            for part in (as_pairs(request, jpegs) if self.in_pairs else request.as_images(jpegs))
        ]
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in parts
        ]
        images = [part for part in parts if not isinstance(part, str)]
        system = [{"role": "system", "content": [{"type": "text", "text": request.system}]}]
        return [*(system if request.system else []), {"role": "user", "content": content}], images

    def encode(self, request: Request, jpegs: Jpegs) -> tuple[str, Any]:
        """Return the prompt as text, and as tensors."""
        messages, images = self.conversation(request, jpegs)
        prompt = self.processor.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=request.thinking
        )
        return prompt, self.processor(text=prompt, images=images or None, return_tensors="pt")


@lru_cache(maxsize=2)
def load_input_encoder(model: Model, *, as_video: bool) -> InputEncoder:
    """Load the input encoder for a model's architecture."""
    with _loading(model) as (name, hub_options):
        kind = transformers.AutoConfig.from_pretrained(name, **hub_options).model_type
        if kind.startswith("qwen3_5"):
            return InputEncoder(qwen_processor(name, hub_options, in_pairs=as_video), as_video)
        if kind == "smolvlm":
            return InputEncoder(_smolvlm_processor(name, hub_options, model.max_pixels), False)
        return InputEncoder(transformers.AutoProcessor.from_pretrained(name, **hub_options), False)


def load_hf_model(model: Model, *, dtype: object = None, trainable: bool = False) -> Any:
    """Load a model with its adapter, if any. A trainable one stays on the CPU for accelerate."""
    on_gpu = torch.cuda.is_available() or (torch.backends.mps.is_available() and not trainable)
    with _loading(model) as (name, hub_options):
        hf_model = transformers.AutoModelForImageTextToText.from_pretrained(
            name,
            dtype=dtype or ("auto" if on_gpu else torch.float32),  # bfloat16 is slow on most CPUs.
            device_map="auto" if on_gpu and not trainable else None,
            **hub_options,
        )
        if name == model.name:
            return hf_model
        require_extra("local", "peft")
        from peft import PeftModel

        adapted = PeftModel.from_pretrained(hf_model, model.name, is_trainable=trainable)
        return adapted if trainable else adapted.merge_and_unload()


def original_folder(model: Model) -> Path:
    """Return the folder that holds the model's tokenizer and processor files."""
    with _loading(model) as (name, hub_options):
        return Path(str(cached_file(name, "config.json", **hub_options))).parent


@contextmanager
def _loading(model: Model) -> Iterator[tuple[str, dict[str, Any]]]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    base = model.base or model.adapter().get("base_model_name_or_path")
    try:
        yield (base, {}) if base else (model.name, {"revision": model.revision or "main"})
    except (OSError, ValueError, ImportError) as error:
        reason = " ".join(str(error).split())[:400]
        raise ServerError(
            f"Cannot load {model.name} in this process: {reason}\n"
            "To label with a served model, pass --server."
        ) from error


def _smolvlm_processor(name: str, hub_options: dict[str, Any], max_pixels: int | None) -> Any:
    # SmolVLM's own processor needs torchvision, for video. Its parent's does the same for images.
    processor: Any = transformers.Idefics3Processor.from_pretrained(name, **hub_options)
    images = processor.image_processor
    side = min(images.max_image_size["longest_edge"], int((max_pixels or 2**24) ** 0.5))
    tiles = side // _SMOLVLM_TILE
    images.do_image_splitting = False
    images.size = images.max_image_size = {"longest_edge": tiles * _SMOLVLM_TILE}
    processor.image_seq_len = tiles**2
    return processor
