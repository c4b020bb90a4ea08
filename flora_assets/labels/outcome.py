"""Outcome: how much of its task an episode achieved, from 1 to 5."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import Field

from flora_assets.config.checks import CheckSettings
from flora_assets.config.section import Frames, Hertz, Pixels
from flora_assets.inference.answer_format import (
    WORD_CHARACTER,
    AnswerFormat,
    unchanged_since_format_1,
)
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request, Token
from flora_assets.labels.base import Agreement, failed
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import (
    Check,
    DriftMeasure,
    Suite,
    between,
    category_at,
    holds,
    is_close,
    unique,
)
from flora_assets.labels.model_label import PROMPTS, ModelLabel, PromptOptions
from flora_assets.labels.robot_checks import SOURCE_AGREES, SUCCESSES_GRIP
from flora_assets.lake.import_tables import IMPORT
from flora_assets.lake.table import INTEGER, REAL, TEXT, Row
from flora_assets.lake.tables import label_table
from flora_assets.video.recording import Recording

_SCORES = ("1", "2", "3", "4", "5")
_CATEGORIES = tuple(f"score {score}" for score in _SCORES)
_RATIONALE_TOKENS = 60

OUTCOME_REWARDS = label_table(
    "outcome_rewards",
    "An episode's result.",
    {
        "score": (INTEGER, "1 (complete failure) to 5 (complete success)."),
        "probabilities": (pl.List(REAL), "Of scores 1 to 5. Null without log-probabilities."),
        "expected_score": (REAL, "The mean of that distribution."),
        "reward": (
            REAL,
            "From 0 to 1: see reward_source. Not a calibrated probability of success.",
        ),
        "reward_source": (
            TEXT,
            "`logprobs` for (expected_score - 1) / 4. Without them, `score` for (score - 1) / 4.",
        ),
        "rationale": (TEXT, "The model's reason, if asked for."),
    },
)


class OutcomeOptions(PromptOptions):
    """The `[outcome]` table of flora.toml."""

    max_tokens: int = Field(12, ge=8, le=65536)
    """The longest answer without a rationale."""
    rationale: bool = False
    """Ask for a reason before the score."""
    rationale_max_tokens: int = Field(160, ge=32, le=65536)
    """The longest answer with a rationale."""
    frames: Frames = 64
    """The most frames."""
    hz: Hertz = 10
    """The most frames per second."""
    view_pixels: Pixels = 100_000
    """Pixels per camera."""


@dataclass(frozen=True)
class Verdict:
    """A parsed answer."""

    score: int
    probabilities: list[float] | None
    rationale: str | None

    @property
    def expected_score(self) -> float | None:
        """The mean of the scores, weighted by their probabilities."""
        if self.probabilities is None:
            return None
        return sum(score * p for score, p in enumerate(self.probabilities, start=1))


def _agrees_with_dense(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    has_dense_step = any(spec.label == "dense" for spec in labels.specs)
    if not has_dense_step and IMPORT in labels.tables["dense"]["origin"]:
        return "the batch's dense labels were imported"
    ends = labels.rows("dense").sort("end_s").unique("episode_id", keep="last")
    ends = ends.select("episode_id", "quality", is_unknown=pl.col("status").fill_null("ok") != "ok")
    is_consistent = (pl.col("score") < limits.success_score) | (pl.col("quality") != 1)
    frame = labels.values("outcome").join(ends, "episode_id")
    when_scored = pl.when(pl.col("score").is_not_null()).then(is_consistent | pl.col("is_unknown"))
    frame = frame.select("episode_id", is_consistent=when_scored)
    return Suite(frame, [holds("is_consistent", "a success ends in failure")])


class Outcome(ModelLabel[OutcomeOptions, Verdict]):
    """Scores a whole episode from 1 (complete failure) to 5 (complete success)."""

    name = "outcome"
    table = OUTCOME_REWARDS
    options_type = OutcomeOptions
    template = PROMPTS / "outcome.jinja"
    group = "rewards"
    needs_task = True
    typical_answer_tokens = 6
    agreement_measure = "share of episodes with the same score"
    shown_columns = ("score", "reward", "rationale")
    clip_columns = {
        "score": (INTEGER, "The episode's outcome, from 1 to 5."),
        "reward": (REAL, "The episode's outcome, from 0 to 1."),
    }
    checks = (
        Check(
            "outcome_against_dense", "No success ends in failure.", _agrees_with_dense, ("dense",)
        ),
        SUCCESSES_GRIP,
        SOURCE_AGREES,
    )
    drift = DriftMeasure(
        "Scores are spread about as in the baseline.",
        "episodes",
        category_at(pl.col("score") - 1, _CATEGORIES),
        _CATEGORIES,
    )
    unhashed_options = {
        "max_tokens": 12,
        "rationale": False,
        "rationale_max_tokens": 160,
        "frames": 64,
        "hz": 10.0,
        "view_pixels": 100000,
    }

    def plan(self, recording: Recording) -> list[Question[Verdict]]:
        options = self.options
        video = self.whole_episode(recording, options.frames, options.view_pixels, options.hz)
        parts = self.prompt(
            recording, video=video, panels=video.canvas.legend, rationale=options.rationale
        )
        max_tokens = options.rationale_max_tokens if options.rationale else options.max_tokens
        answer_format = _answer_format(options.rationale, max_tokens)
        request = Request(parts, None, max_tokens, answer_format, logprobs=True)
        return [Question(self.name, 0, recording.clock.duration, request, parse)]

    def assemble(self, recording: Recording, results: Sequence[Verdict | Failure]) -> list[Row]:
        (verdict,) = results
        if isinstance(verdict, Failure):
            return [failed(verdict)]
        expected = verdict.expected_score
        return [
            {
                "score": verdict.score,
                "probabilities": verdict.probabilities,
                "expected_score": expected,
                "reward": min(1, max(0, ((expected or verdict.score) - 1) / 4)),
                "reward_source": "score" if expected is None else "logprobs",
                "rationale": verdict.rationale,
            }
        ]

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        old, new = current[0]["score"], trial[0]["score"]
        return Agreement(float(old == new), f"score {old}", f"score {new}", abs(old - new) / 4)

    def answer_tokens(self, request: Request) -> int:
        return self.typical_answer_tokens + (_RATIONALE_TOKENS if self.options.rationale else 0)

    @classmethod
    def example_rows(cls, recording: Recording) -> list[Row]:
        return [dict.fromkeys(cls.table.own_columns) | {"score": 5, "reward": 1.0}]

    @classmethod
    def invariants(cls, labels: BatchLabels) -> Suite:
        adds_up = is_close(pl.col("probabilities").list.sum(), pl.lit(1))
        adds_up &= is_close(pl.col("reward"), (pl.col("expected_score") - 1) / 4)
        from_score = (pl.col("score") - 1) / 4
        is_from_score = is_close(pl.col("reward"), from_score)
        has_none = pl.col("probabilities").is_null() & is_from_score
        return Suite(
            labels.values(cls.name).with_columns(adds_up=has_none | adds_up),
            [
                unique("episode_id"),
                between("score", 1, 5, "a score is not from 1 to 5"),
                holds("adds_up", "the probabilities and the reward disagree"),
            ],
        )


@unchanged_since_format_1("357547c1b3aa", [(False, 12), (True, 160)])
def _answer_format(with_rationale: bool, max_tokens: int) -> AnswerFormat:
    rationale = rf"Rationale: [^\n]{{1,{3 * (max_tokens - 16)}}}\n\n" if with_rationale else ""
    quick = rf"Rationale: {WORD_CHARACTER}{{1,{min(300, 3 * (max_tokens - 16))}}}\n\n"
    return AnswerFormat(
        f"{rationale}Score: [1-5]", quick_regex=rationale and f"{quick}Score: [1-5]"
    )


def parse(answer: Answer) -> Verdict:
    """Read the score, its probabilities and any rationale from an answer."""
    sample = answer.samples[0]
    match = re.fullmatch(r"(?:Rationale:(.*)\n)?Score: *([1-5])\.?", sample.final_text(), re.DOTALL)
    if match is None:
        raise BadAnswerError("expected 'Score: N', with N from 1 to 5")
    rationale = (match[1] or "").strip() or None
    return Verdict(int(match[2]), _distribution(sample.tokens, match[2]), rationale)


def _distribution(tokens: Sequence[Token], score: str) -> list[float] | None:
    """Read the five scores' probabilities at the digit after the last 'Score:'."""
    generated = "".join(t.text for t in tokens)
    positions = [m.end() for m in re.finditer(rf"Score:\s*{score}", generated)]
    if not positions:
        return None
    ends = np.cumsum([len(token.text) for token in tokens])
    token = tokens[int(np.searchsorted(ends, positions[-1]))]
    mass = [
        sum(math.exp(min(0, p)) for text, p in token.top.items() if text.strip(" :.\n") == digit)
        for digit in _SCORES
    ]
    return [part / sum(mass) for part in mass] if sum(mass) else None
