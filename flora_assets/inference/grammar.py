"""Constrained decoding for a local model, with the request's grammar and sampling settings."""

import torch
from llguidance import LLMatcher, LLTokenizer

from flora_assets.inference.request import Request, Sample, Token

_END_OF_THOUGHT = "</think>"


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
