"""The `local` backend: a transformers model in this process, with constrained decoding."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

import llguidance.hf
import torch
from llguidance import LLMatcher, LLTokenizer

from flora_assets.config.schema import Model
from flora_assets.inference.hf_model import load_hf_model, load_input_encoder
from flora_assets.inference.request import Answer, RefusedError, Request, Sample, Token
from flora_assets.video.frame_plan import Jpegs

_END_OF_THOUGHT = "</think>"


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
    hf_model = load_hf_model(model)
    tokenizer = load_input_encoder(model, as_video=False).processor.tokenizer
    eos_token_ids = hf_model.generation_config.eos_token_id
    size = hf_model.config.get_text_config().vocab_size
    return hf_model, llguidance.hf.from_tokenizer(tokenizer, size, eos_token_ids)


class GrammarLogitsProcessor:
    """A logits processor that picks each token itself, masks all others, and records its picks."""

    def __init__(
        self,
        request: Request,
        vocabulary: LLTokenizer,
        *,
        constrain: bool,
        thinking: bool,
        seed: int,
    ) -> None:
        self._request, self._vocabulary = request, vocabulary
        grammar = LLMatcher.grammar_from_regex(request.answer_format.regex)
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0) if constrain else None
        self._random = torch.Generator().manual_seed(seed)
        self._end_of_thought = vocabulary.tokenize_str(_END_OF_THOUGHT, parse_special=True)[-1]
        self._answer_from: int | None = None if thinking else 0
        self._tokens: list[Token] = []
        self.chosen: list[int] = []

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        logits = scores[0].float().cpu()
        token = self._think(logits) if self._answer_from is None else self._answer(logits)
        self.chosen.append(token)
        masked = torch.full_like(scores, -torch.inf)
        masked[0, token] = 0
        return masked

    def sample(self) -> Sample:
        """Return the generated text, split into reasoning and answer."""
        finished = self.chosen[-1] in self._vocabulary.eos_tokens
        ids = self.chosen[:-1] if finished else self.chosen
        split = len(ids) if self._answer_from is None else self._answer_from
        text, reasoning = map(self._vocabulary.decode_str, (ids[split:], ids[:split]))
        return Sample(text, finished, reasoning or None, tuple(self._tokens))

    def _think(self, logits: torch.Tensor) -> int:
        out_of_budget = len(self.chosen) >= self._request.thinking_budget
        token = self._end_of_thought if out_of_budget else self._pick(logits)
        if token == self._end_of_thought:
            self._answer_from = len(self.chosen) + 1
        return token

    def _answer(self, logits: torch.Tensor) -> int:
        if self._matcher:
            allowed = torch.frombuffer(
                bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8
            )
            logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
        token = self._pick(logits)
        if self._matcher:
            self._matcher.consume_token(token)
        if self._request.logprobs:
            self._tokens.append(self._describe(token, logits))
        return token

    def _pick(self, logits: torch.Tensor) -> int:
        if not self._request.temperature:
            return int(logits.argmax())
        weights = torch.softmax(logits / self._request.temperature, 0)
        return int(torch.multinomial(weights, 1, generator=self._random))

    def _describe(self, token: int, logits: torch.Tensor) -> Token:
        text = self._vocabulary.decode_str([token])
        top = torch.log_softmax(logits, 0).topk(20)
        pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return Token(text, {self._vocabulary.decode_str([i]): p for i, p in pairs if p > -9999})
