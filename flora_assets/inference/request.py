"""What every back end takes and gives."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

from flora_assets.config.schema import Model
from flora_assets.identity import digest
from flora_assets.inference.answer_format import AnswerFormat
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan, Jpegs

ANSWER_ROOM = 256
"""Tokens that thinking must leave for the answer."""
_RETRY_TEMPERATURE_STEP = 0.3
_TIME_LABEL_TOKENS = 8


@dataclass(frozen=True)
class Request:
    parts: tuple[str | FramePlan, ...]
    fps: float | None
    """The one rate at which every clip plays from zero; None for each clip's `shown` times."""
    max_tokens: int
    answer_format: AnswerFormat
    temperature: float = 0
    samples: int = 1
    thinking: bool = False
    logprobs: bool = False
    seed: int = 0

    @property
    def frame_plans(self) -> list[FramePlan]:
        return [part for part in self.parts if isinstance(part, FramePlan)]

    @property
    def thinking_budget(self) -> int:
        return max(self.max_tokens - ANSWER_ROOM, self.max_tokens // 2)

    def is_sent_as_video(self, model: Model) -> bool:
        return model.takes_video and {clip.sheet for clip in self.frame_plans} == {0}

    def prompt_tokens(self, model: Model) -> int:
        """By Qwen3.5's rule: a token for 32x32 pixels of an image, or of a pair of frames."""
        frames_a_picture = 2 if self.is_sent_as_video(model) else 1
        vision = sum(
            math.ceil(len(clip.times) / frames_a_picture)
            * (clip.canvas.width * clip.canvas.height // 32**2 + _TIME_LABEL_TOKENS)
            for clip in self.frame_plans
        )
        return vision + sum(len(part) for part in self.parts if isinstance(part, str)) // 4

    def key(self, model: Model) -> str:
        """All that shapes the answer, known without decoding. Changing it orphans paid answers."""
        parts = [part if isinstance(part, str) else part.identity for part in self.parts]
        sampling = [self.max_tokens, float(self.temperature), self.samples, self.thinking]
        return digest(
            model.identity(),
            parts,
            float(self.fps or 0),
            sampling,
            self.logprobs,
            *self.answer_format.identity,
        )

    def at_attempt(self, attempt: int) -> Self:
        """A greedy answer would only repeat, so later attempts sample, warmer each time."""
        temperature = min(1.0, round(_RETRY_TEMPERATURE_STEP * (attempt - 1), 3))
        return replace(self, temperature=max(self.temperature, temperature), seed=attempt)

    def as_images(self, jpegs: Jpegs) -> Iterator[str | bytes]:
        """The request with each frame as an image after its time."""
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


@dataclass(frozen=True)
class Token:
    text: str
    top: Mapping[str, float]
    """The likeliest tokens here, with their log-probabilities. Kept only at digits."""


@dataclass(frozen=True)
class Sample:
    text: str
    finished: bool = True
    """False when it was cut off, or stopped in any other abnormal way."""
    reasoning: str | None = None
    tokens: tuple[Token, ...] = ()

    def final_text(self) -> str:
        """Return the text without any thinking or Markdown fence. Raises if it was cut off."""
        if not self.finished:
            raise BadAnswerError("the answer was cut off")
        text = self.text.rpartition("</think>")[2].strip()
        fenced = re.fullmatch(r"```\w*\n(.*)```", text, re.DOTALL)
        return fenced[1].strip() if fenced else text


@dataclass(frozen=True)
class Answer:
    samples: tuple[Sample, ...]
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def text(self) -> str:
        """The final text of its first sample."""
        return self.samples[0].final_text()


class BadAnswerError(Exception):
    """An answer is not in its format."""


class RefusedError(Exception):
    """The model cannot take this one request, though it may take others."""


class Backend(Protocol):
    async def answer(self, request: Request, jpegs: Jpegs) -> Answer: ...
