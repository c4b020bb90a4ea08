"""The requests that every backend takes, and the answers that it gives."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Protocol, Self

from flora_assets.config.schema import Model
from flora_assets.core.identity import digest
from flora_assets.core.text import without_control_characters
from flora_assets.inference.answer_format import AnswerFormat
from flora_assets.inference.markup import (
    has_unfinished_thinking,
    pieces_without_markup,
    without_markup,
)
from flora_assets.inference.registry import takes_video
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan, Jpegs

SHORT_ANSWER_TOKENS = 24
ANSWER_ROOM = 256
"""Tokens that thinking must leave for the answer."""
_RETRY_TEMPERATURE_STEP = 0.3
_TIME_LABEL_TOKENS = 8


class SystemMessage(str):
    """A prompt's first part, if it is for the role `system`."""


@dataclass(frozen=True)
class Request:
    """A prompt of text and frames, with how to answer it."""

    parts: tuple[str | FramePlan, ...]
    fps: float | None
    """The rate at which every block of frames plays from 0. None to use their `shown` times."""
    max_tokens: int
    answer_format: AnswerFormat
    temperature: float = 0
    samples: int = 1
    thinking: bool = False
    logprobs: bool = False
    seed: int = 0
    system: str = ""

    def __post_init__(self) -> None:
        if self.parts and isinstance(self.parts[0], SystemMessage):
            object.__setattr__(self, "system", str(self.parts[0]))
            object.__setattr__(self, "parts", self.parts[1:])

    @property
    def frame_plans(self) -> list[FramePlan]:
        """Its blocks of frames."""
        return [part for part in self.parts if isinstance(part, FramePlan)]

    @property
    def characters(self) -> int:
        """The length of its text."""
        return len(self.system) + sum(len(part) for part in self.parts if isinstance(part, str))

    def image_sizes(self) -> Counter[tuple[int, int]]:
        """Count its images by width and height, for a server that does not take video."""
        return Counter(size for plan in self.frame_plans for size in plan.image_sizes())

    @property
    def thinking_budget(self) -> int:
        """The most tokens that thinking may take."""
        return max(self.max_tokens - ANSWER_ROOM, self.max_tokens // 2)

    def is_sent_as_video(self, model: Model) -> bool:
        """Return whether this model gets its frames as video. Contact sheets are always images."""
        return takes_video(model) and {clip.sheet for clip in self.frame_plans} == {0}

    def prompt_tokens(self, model: Model) -> int:
        """Estimate as Qwen3.5 counts: a token per 32x32 pixels of an image or a frame pair."""
        frames_per_image = 2 if self.is_sent_as_video(model) else 1
        vision = sum(
            math.ceil(len(clip.times) / frames_per_image)
            * (clip.canvas.width * clip.canvas.height // 32**2 + _TIME_LABEL_TOKENS)
            for clip in self.frame_plans
        )
        return vision + self.characters // 4

    def key(self, model: Model) -> str:
        """Hash all that shapes the answer. Changing it would orphan the stored answers."""
        parts = [part if isinstance(part, str) else part.identity for part in self.parts]
        sampling = [self.max_tokens, float(self.temperature), self.samples, self.thinking]
        return digest(
            model.identity(),
            parts,
            float(self.fps or 0),
            sampling,
            self.logprobs,
            *self.answer_format.identity,
            *([{"system": self.system}] if self.system else []),
        )

    def at_attempt(self, attempt: int) -> Self:
        """Return it for an attempt. Each has a higher temperature, or its answer would repeat."""
        temperature = min(1.0, round(_RETRY_TEMPERATURE_STEP * (attempt - 1), 3))
        return replace(self, temperature=max(self.temperature, temperature), seed=attempt)

    def as_images(self, jpegs: Jpegs) -> Iterator[str | bytes]:
        """Yield its text and JPEGs, with each frame's time written before it."""
        text, frames = "", iter(jpegs)
        for part in self.parts:
            if isinstance(part, str):
                text += part
                continue
            for shown, jpeg in zip(part.shown, next(frames), strict=not part.sheet):
                if label := text if part.sheet else f"{text}<{shown / SECOND:.2f} s>":
                    yield label
                yield jpeg
                text = ""
        if text:
            yield text


GREETING = Request(("Say hello.",), None, 16, AnswerFormat(".+"))
"""The smallest request, for finding out how a server behaves."""


@dataclass(frozen=True)
class Token:
    """One token of an answer."""

    text: str
    top: Mapping[str, float]
    """The likeliest tokens here, with log-probabilities. Kept at digits and in short answers."""

    def __post_init__(self) -> None:
        top = {
            without_control_characters(text): p
            for text, p in sorted(self.top.items(), key=itemgetter(1))
        }
        object.__setattr__(self, "text", without_control_characters(self.text))
        object.__setattr__(self, "top", top)

    def with_text(self, text: str) -> "Token":
        """Return it with another text, which takes over its log-probability."""
        if text == self.text:
            return self
        return Token(text, {text if each == self.text else each: p for each, p in self.top.items()})


@dataclass(frozen=True)
class Sample:
    """One generated text. Control characters are removed from it, so that no table gets any."""

    text: str
    finished: bool = True
    """False when it was cut off, or stopped in any other abnormal way."""
    reasoning: str | None = None
    tokens: tuple[Token, ...] = ()
    """Thinking and special tokens have an empty text here, so that no score is read from them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", without_control_characters(self.text))
        if self.reasoning:
            object.__setattr__(self, "reasoning", without_control_characters(self.reasoning))
        texts = pieces_without_markup([token.text for token in self.tokens])
        object.__setattr__(self, "tokens", tuple(map(Token.with_text, self.tokens, texts)))

    def final_text(self) -> str:
        """Return the text without thinking, special tokens or Markdown fence. Raises if cut off."""
        if not self.finished:
            raise BadAnswerError("the answer was cut off")
        if has_unfinished_thinking(self.text):
            raise BadAnswerError("the answer ended while the model was still thinking")
        text = without_markup(self.text).strip()
        fenced = re.fullmatch(r"```\w*\n(.*)```", text, re.DOTALL)
        return fenced[1].strip() if fenced else text


@dataclass(frozen=True)
class Answer:
    """A model's samples for one request, and the tokens that they took."""

    samples: tuple[Sample, ...]
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int = 0
    """The part of `completion_tokens` that was thinking, where the server tells."""
    cached_tokens: int = 0
    """The part of `prompt_tokens` that came from the server's cache, which costs less."""
    cache_write_tokens: int = 0
    """The part that was written to that cache, which may cost more."""
    model: str | None = None
    """The model that the response names."""

    @property
    def is_cut_off(self) -> bool:
        """Whether no sample ended normally."""
        return not any(sample.finished for sample in self.samples)

    @property
    def text(self) -> str:
        """The final text of its first sample."""
        return self.samples[0].final_text()


class BadAnswerError(Exception):
    """An answer is not in its format."""


class RefusedError(Exception):
    """The model cannot take this one request, though it may take others."""

    def __init__(
        self,
        message: str,
        status: str = "refused",
        usage: Answer | None = None,
        *,
        is_new_limit: bool = False,
        is_transient: bool = False,
    ) -> None:
        super().__init__(without_control_characters(message))
        self.status = status
        self.usage = usage
        """The tokens that were paid for all the same."""
        self.is_new_limit = is_new_limit
        """Whether it suggests that the server takes less than requests are planned for."""
        self.is_transient = is_transient
        """Whether another attempt may succeed."""

    @property
    def tokens_read(self) -> int:
        """The prompt tokens that the server counted, or 0 if it did not say."""
        return (self.usage.prompt_tokens or 0) if self.usage else 0


class Backend(Protocol):
    """Something that runs a model."""

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        """Return the model's answer, or raise `RefusedError`."""

    async def refuses_greeting(self) -> bool:
        """Return whether even a request without frames is refused."""
