"""The `local` back end: a transformers model in this process."""

import asyncio
import io
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

import llguidance.hf
import torch
import transformers
from PIL import Image

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError
from flora_assets.models.grammar import Steering
from flora_assets.models.request import Answer, RefusedError, Request, Sample
from flora_assets.video.render import Jpegs

_SMOLVLM_TILE = 64  # pixels a token, along a side


@asynccontextmanager
async def connect_local(model: Model) -> AsyncIterator["Local"]:
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield Local(model, thread, stopping)
        finally:
            stopping.set()


class Local:
    def __init__(self, model: Model, thread: ThreadPoolExecutor, stopping: threading.Event) -> None:
        self._model, self._thread, self._stopping = model, thread, stopping

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        return await asyncio.wrap_future(self._thread.submit(self._generate, request, jpegs))

    @torch.inference_mode()
    def _generate(self, request: Request, jpegs: Jpegs) -> Answer:
        network, processor, vocabulary = _load(
            self._model.name, self._model.revision, self._model.max_pixels
        )
        parts = list(request.as_images(jpegs))
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in parts
        ]
        prompt = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            enable_thinking=request.thinking,
        )
        images = [Image.open(io.BytesIO(part)) for part in parts if isinstance(part, bytes)]
        inputs = processor(text=prompt, images=images or None, return_tensors="pt")
        inputs = inputs.to(network.device, network.dtype)
        prompt_tokens = inputs["input_ids"].shape[1]
        context = network.config.get_text_config().max_position_embeddings
        if prompt_tokens + request.max_tokens > context:
            raise RefusedError(
                f"{prompt_tokens} prompt and {request.max_tokens} answer tokens do not fit a "
                f"context of {context}: lower max_frames or max_pixels under [models]"
            )

        samples: list[Sample] = []
        completion_tokens = 0
        for index in range(request.samples):
            steering = Steering(
                request,
                vocabulary,
                constrain=self._model.constrain,
                thinking=prompt.rstrip().endswith("<think>"),
                seed=request.seed * request.samples + index,
            )
            network.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=request.max_tokens,
                logits_processor=[steering],
                stopping_criteria=[self._is_stopping],
                eos_token_id=vocabulary.eos_tokens,
            )
            samples.append(steering.sample())
            completion_tokens += len(steering.chosen)
        return Answer(tuple(samples), prompt_tokens, completion_tokens)

    def _is_stopping(self, input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([self._stopping.is_set()], device=input_ids.device)


@lru_cache(maxsize=1)
def _load(name: str, revision: str, max_pixels: int | None) -> tuple[Any, Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    where: dict[str, Any] = {"revision": revision or "main"}
    on_gpu = torch.cuda.is_available()
    try:
        processor = _processor(name, where, max_pixels)
        # On a CPU, bfloat16 is several times slower.
        network = transformers.AutoModelForImageTextToText.from_pretrained(
            name,
            dtype="auto" if on_gpu else torch.float32,
            device_map="auto" if on_gpu else None,
            **where,
        )
    except (OSError, ValueError, ImportError) as error:
        reason = " ".join(str(error).split())[:400]
        raise ServerError(
            f"Cannot load {name} in this process: {reason}\nFor a served model, pass --server."
        ) from error
    ends = network.generation_config.eos_token_id
    size = network.config.get_text_config().vocab_size
    return network, processor, llguidance.hf.from_tokenizer(processor.tokenizer, size, ends)


def _processor(name: str, where: dict[str, Any], max_pixels: int | None) -> Any:
    if transformers.AutoConfig.from_pretrained(name, **where).model_type != "smolvlm":
        return transformers.AutoProcessor.from_pretrained(name, **where)
    # SmolVLM's own processor needs torchvision, for video. Its parent's does the same for images.
    processor: Any = transformers.Idefics3Processor.from_pretrained(name, **where)
    images = processor.image_processor
    side = min(images.max_image_size["longest_edge"], int((max_pixels or 2**24) ** 0.5))
    tiles = side // _SMOLVLM_TILE
    images.do_image_splitting = False
    images.size = images.max_image_size = {"longest_edge": tiles * _SMOLVLM_TILE}
    processor.image_seq_len = tiles**2
    return processor
