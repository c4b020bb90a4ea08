"""Outcome: how far the episode did its task, from 1 to 5."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flora_assets.config.options import OutcomeOptions
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request, Token
from flora_assets.labels.base import NO_TASK, ModelLabel, even, failed, final_text
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording

_SCORES = ("1", "2", "3", "4", "5")


@dataclass(frozen=True)
class Verdict:
    score: int
    probabilities: list[float] | None
    rationale: str | None

    @property
    def expected_score(self) -> float | None:
        if self.probabilities is None:
            return None
        return sum(score * p for score, p in enumerate(self.probabilities, start=1))


class Outcome(ModelLabel[OutcomeOptions, Verdict]):
    options_type = OutcomeOptions

    def plan(self, recording: Recording) -> list[Question[Verdict]]:
        if recording.task is None:
            return []
        options, clock = self.options, recording.clock
        count = even(clock.duration / SECOND * options.hz, 2, options.frames)
        times = [round(time) for time in np.linspace(0, clock.last, count)]
        canvas = self.row(recording, options.view_pixels)
        video = self.frame_plan(canvas, times, times)
        parts = self.prompt(
            recording, video=video, panels=canvas.legend, rationale=options.rationale
        )
        regex, max_tokens = "Score: [1-5]", options.max_tokens
        if options.rationale:
            max_tokens = options.rationale_max_tokens
            regex = rf"Rationale: [^\n]{{1,{3 * (max_tokens - 16)}}}\n\n{regex}"
        request = Request(parts, None, max_tokens, regex, logprobs=True)
        return [Question("outcome", 0, clock.duration, request, parse)]

    def assemble(self, recording: Recording, results: Sequence[Verdict | Failure]) -> list[Row]:
        (verdict,) = results or [NO_TASK]
        if isinstance(verdict, Failure):
            return [failed(verdict)]
        expected = verdict.expected_score
        return [
            {
                "score": verdict.score,
                "probabilities": verdict.probabilities,
                "expected_score": expected,
                "reward": None if expected is None else min(1, max(0, (expected - 1) / 4)),
                "rationale": verdict.rationale,
            }
        ]


def parse(answer: Answer) -> Verdict:
    sample = answer.samples[0]
    match = re.fullmatch(r"(?:Rationale:(.*)\n)?Score: *([1-5])\.?", final_text(sample), re.DOTALL)
    if match is None:
        raise BadAnswerError("expected 'Score: N', with N from 1 to 5")
    rationale = (match[1] or "").strip() or None
    return Verdict(int(match[2]), _distribution(sample.tokens, match[2]), rationale)


def _distribution(tokens: Sequence[Token], score: str) -> list[float] | None:
    """From the token that holds the digit after the last 'Score:'."""
    positions = [
        m.end() for m in re.finditer(rf"Score:\s*{score}", "".join(t.text for t in tokens))
    ]
    if not positions:
        return None
    ends = np.cumsum([len(token.text) for token in tokens])
    token = tokens[int(np.searchsorted(ends, positions[-1]))]
    mass = [
        sum(math.exp(min(0, p)) for text, p in token.top.items() if text.strip(" :.\n") == digit)
        for digit in _SCORES
    ]
    return [part / sum(mass) for part in mass] if sum(mass) else None
