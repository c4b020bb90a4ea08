"""The `local` backend: a transformers model in this process."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

import llguidance.hf
import torch

from flora_assets.config.schema import Model
from flora_assets.inference.grammar import GrammarLogitsProcessor
from flora_assets.inference.hf_model import load_hf_model, load_input_encoder
from flora_assets.inference.request import Answer, RefusedError, Request, Sample
from flora_assets.video.frame_plan import Jpegs


@asynccontextmanager
async def connect_local(model: Model) -> AsyncIterator["LocalBackend"]:
    """Yield a local backend, and stop its generation on exit."""
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield LocalBackend(model, thread, stopping)
        finally:
            stopping.set()


class LocalBackend:
    """Answers requests one at a time, in a worker thread."""

    def __init__(self, model: Model, thread: ThreadPoolExecutor, stopping: threading.Event) -> None:
        self._model, self._thread, self._stopping = model, thread, stopping

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        """Generate the answer to a request."""
        return await asyncio.wrap_future(self._thread.submit(self._generate, request, jpegs))

    async def refuses_greeting(self) -> bool:
        """Return False: a local model refuses only requests that are too long."""
        return False

    @torch.inference_mode()
    def _generate(self, request: Request, jpegs: Jpegs) -> Answer:
        weights = Model(**self._model.model_dump(include={"name", "revision", "base"}))
        hf_model, vocabulary = _load(weights)
        encoder = load_input_encoder(self._model, as_video=request.is_sent_as_video(self._model))
        prompt, inputs = encoder.encode(request, jpegs)
        inputs = inputs.to(hf_model.device, hf_model.dtype)
        prompt_tokens = inputs["input_ids"].shape[1]
        context = hf_model.config.get_text_config().max_position_embeddings
        if prompt_tokens + request.max_tokens > context:
            raise RefusedError(
                f"{prompt_tokens} prompt and {request.max_tokens} answer tokens do not fit a "
                f"context of {context}: lower max_frames or max_pixels under [models]"
            )

        samples: list[Sample] = []
        completion_tokens = 0
        for index in range(request.samples):
            processor = GrammarLogitsProcessor(
                request,
                vocabulary,
                constrain=self._model.constrain,
                thinking=prompt.rstrip().endswith("<think>"),
                seed=request.seed * request.samples + index,
            )
            hf_model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=request.max_tokens,
                logits_processor=[processor],
                stopping_criteria=[self._is_stopping],
                eos_token_id=vocabulary.eos_tokens,
            )
            samples.append(processor.sample())
            completion_tokens += len(processor.chosen)
        return Answer(tuple(samples), prompt_tokens, completion_tokens)

    def _is_stopping(self, input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([self._stopping.is_set()], device=input_ids.device)


@lru_cache(maxsize=1)
def _load(model: Model) -> tuple[Any, Any]:
    hf_model, tokenizer = (
        load_hf_model(model),
        load_input_encoder(model, as_video=False).processor.tokenizer,
    )
    eos_token_ids = hf_model.generation_config.eos_token_id
    size = hf_model.config.get_text_config().vocab_size
    return hf_model, llguidance.hf.from_tokenizer(tokenizer, size, eos_token_ids)
